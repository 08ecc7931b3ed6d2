"""A tenant's newest stored calls, as an operator may see them: from its tasks, and else from its traces."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from sqlalchemy import func, null, select

from agent_reach.api.services import Services
from agent_reach.calls.context import Run
from agent_reach.calls.records import run_for
from agent_reach.ledger.task import FOR_CALLER
from agent_reach.policy.rehearsal import PastCall
from agent_reach.protocol import jsonio
from agent_reach.protocol.requests import Caller
from agent_reach.store.tables import task as tasks

# Each of tasks and of traces. Small pages keep each turn of the event loop short.
MAX_ROWS, _PAGE = 5000, 50
_MAX_BYTES = 16 * 1024 * 1024
# A larger task is left to its trace, which says that its params were cut.
_MAX_TASK_BYTES = 64 * 1024
_NO_EFFECT = ("FAILED", "CANCELLED")

# The time of a stored row, and its call unless no rule would have seen it.
_Rows = AsyncIterator[tuple[float, PastCall | None]]


async def past_calls(services: Services, tenant: str, since: float) -> tuple[list[PastCall], float]:
    """Oldest first, with the time from which none is missing. With many, it is after `since`."""
    calls, task_ids = list[PastCall](), set[str]()
    for source in (_of_tasks, _of_traces):
        rows = size = 0
        async for at, call in source(services, tenant, since, task_ids):
            if call:
                calls.append(call)
                size += len(jsonio.dumps(call.params))
            if (rows := rows + 1) >= MAX_ROWS or size > _MAX_BYTES:
                since = max(since, at)
                break
    return sorted((each for each in reversed(calls) if each.at >= since), key=lambda each: each.at), since


async def _of_tasks(services: Services, tenant: str, since: float, task_ids: set[str]) -> _Rows:
    def call_of(run: Run) -> tuple[float, PastCall | None]:
        task = run.task
        assert task is not None
        if not task.call.origin.is_for_caller:
            return task.created_at, None
        params, erased = services.masker.of(run).params, bool(task.call.erased)
        about = task.created_at, task.trace_id, run.action, task.caller
        return task.created_at, PastCall(
            *about, None if erased else params, task.state not in _NO_EFFECT, erased
        )

    columns = (null().label("result") if each.name == "result" else each for each in tasks.c)
    # An id begins with its time.
    wanted = select(*columns).where(tasks.c.tenant == tenant, tasks.c.id > f"{int(since * 1000):012x}")
    wanted = wanted.where(func.length(tasks.c.admitted) <= _MAX_TASK_BYTES).order_by(tasks.c.id.desc())
    before = "g"
    while rows := await services.database.rows(wanted.where(tasks.c.id < before).limit(_PAGE)):
        found = await asyncio.to_thread(list, map(services.ledger.codec.task, rows))
        task_ids.update(each.id for each in found)
        runs = [await run_for(each, services.catalog) for each in found]
        for each in await asyncio.to_thread(list, map(call_of, runs)):
            yield each
        before = rows[-1]["id"]


async def _of_traces(services: Services, tenant: str, since: float, task_ids: set[str]) -> _Rows:
    actions, past = services.policies.served(tenant), None
    while entries := await services.traces.find(limit=_PAGE, tenant=tenant, since=since, past=past):
        for entry in entries:
            if not (_was_judged(entry) and entry["action"] in actions) or entry["task_id"] in task_ids:
                yield entry["started_at"], None
                continue
            task_ids.update(filter(None, [entry["task_id"]]))
            whole = "params" in entry and "params" not in entry.get("cut_in_trace", ())
            who = (entry.get(key) for key in ("user_id", "session_id", "agent_id"))
            caller = Caller(tenant, entry["app_id"], entry.get("app") or "", *who)
            counts = entry["status"] in ("success", "accepted", "unknown") or entry["code"] == "denied"
            about = entry["started_at"], entry["trace_id"], actions[entry["action"]][0], caller
            params = entry["params"] if whole else None
            yield entry["started_at"], PastCall(*about, params, counts, bool(entry["user_key"]))
        past = entries[-1]["id"]


def _was_judged(entry: dict[str, Any]) -> bool:
    """Not a repeat, nor a call that was refused before any rule could see it."""
    if entry["kind"] != "call" or entry.get("replayed") or entry.get("origin", "agent") not in FOR_CALLER:
        return False
    if entry["status"] == "rejected" and entry["code"] == "denied":
        return "rule" in (entry["error"].get("details") or {})
    return entry["status"] != "rejected" or (entry["code"] != "invalid_params" and bool(entry.get("params")))
