"""Finding calls, and reading one trace or one session."""

import re
from contextlib import suppress
from typing import get_args

from agent_reach.console.language import Mistake
from agent_reach.console.page import Context, page
from agent_reach.console.paging import newest, slice_of
from agent_reach.console.visit import Visit, url
from agent_reach.console.waterfall import axis_of, tree_of
from agent_reach.protocol.replies import Refusal, Status, http_status

_FILTERS = ("tenant", "app", "action", "connector", "status", "session_id", "user_id")
_MOST_TASKS = 10
_ID = re.compile("(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")


@page("/traces", "traces.html")
async def traces(visit: Visit) -> Context:
    wanted = {name: visit.query.text(name) for name in _FILTERS}
    shown: Context = {"statuses": get_args(Status)}
    try:
        if pasted := visit.query.text("id"):
            return {"go": await _address_of(visit, pasted.lower())}
        times = {name: visit.moment(visit.query[name]) for name in ("since", "until")}
        return shown | {"entries": await newest(visit, "traces", **wanted, **times)}
    except (Refusal, Mistake) as error:
        # The search stays on the page, to be corrected.
        return shown | {"error": error}


@page("/traces/{trace}", "trace.html")
async def trace(visit: Visit) -> Context:
    found = await visit.admin.get(("traces", visit.path["trace"]))
    entries = found["calls"]
    rows = slice_of(visit, tree_of(entries))
    own = dict.fromkeys(
        each["task_id"] for _, each in rows.items if each["task_id"] and not each.get("parent")
    )
    tasks = []
    for task_id in list(own)[:_MOST_TASKS]:
        # A task may have been pruned before its trace.
        with suppress(Refusal):
            tasks.append(await visit.admin.get(("tasks", task_id)))
    return {
        "trace_id": found["trace_id"],
        "first": entries[0],
        "rows": rows,
        "axis": axis_of(entries),
        "tasks": tasks,
    }


@page("/session", "session.html")
async def session(visit: Visit) -> Context:
    if not (session_id := visit.query["id"]):
        raise Mistake("Choose a session on the page of traces.", status=404)
    return {"entries": await newest(visit, "traces", tenant=visit.tenant, session_id=session_id)}


async def _address_of(visit: Visit, pasted: str) -> str:
    """Of the first task's or trace's id in the text, which may be a `traceparent` or a line of a ticket."""
    if found := _ID.search(pasted):
        for kind in ("tasks", "traces"):
            try:
                await visit.admin.get((kind, found[0]))
            except Refusal as refusal:
                if http_status(refusal.reply) != 404:
                    raise
            else:
                return url(kind, found[0])
    raise Mistake("No trace or task has this id. It may be older than what is kept.", status=404)
