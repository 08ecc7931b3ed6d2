"""Finding calls, and reading one trace or one session."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, get_args

from agent_reach.api.admin.operations.tasks import show_task
from agent_reach.api.admin.operations.traces import list_traces, show_trace
from agent_reach.api.admin.paging import Page, Paging, page_of_list
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Link, page
from agent_reach.console.request import PageRequest, url
from agent_reach.protocol.replies import Refusal, Status, http_status

_FILTERS = ("tenant", "app", "action", "connector", "version", "user_id")
_MOST_TASKS = 10
_ID = re.compile("(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")
Entry = Mapping[str, Any]
# In percent. A shorter bar could not be seen.
_THINNEST = 0.6


@page("/traces", "traces.html", Link("Traces", "", 20, "M4 6h9M8 12h9M13 18h7"))
async def traces(request: PageRequest) -> Context:
    shown: Context = {"statuses": get_args(Status)}
    if pasted := request.query.text("id"):
        if address := await _address_of(request, pasted.lower()):
            return {"go": address}
        shown["error"] = InputError(
            "No trace or task has this id. It may be older than what is kept.", field="id", status=404
        )
    return shown | {"entries": await _found(request, request.query.text("session_id"), request.paging())}


@page("/traces/{trace}", "trace.html")
async def trace(request: PageRequest) -> Context:
    found = await show_trace(request.actor, request.path["trace"])
    entries = found["calls"]
    tree = tree_of(entries)
    places = page_of_list(
        ({"at": at} for at in range(len(tree))), request.paging(), lambda each: (each["at"],)
    )
    rows = places.of(tree[each["at"]] for each in places.items)
    own = dict.fromkeys(
        each["task_id"] for _, each in rows.items if each["task_id"] and not each.get("parent")
    )
    tasks = []
    for task_id in list(own)[:_MOST_TASKS]:
        # A task may have been pruned before its trace.
        with suppress(Refusal):
            tasks.append(await show_task(request.actor, task_id))
    return {
        "trace_id": found["trace_id"],
        "first": entries[0],
        "rows": rows,
        "axis": axis_of(entries),
        "tasks": tasks,
    }


@page("/session", "session.html")
async def session(request: PageRequest) -> Context:
    if not (session_id := request.query["id"]):
        raise InputError("Choose a session on the page of traces.", status=404)
    paging = replace(request.paging(), sort=request.query["sort"] or "ended_at")
    return {"statuses": get_args(Status), "entries": await _found(request, session_id, paging)}


async def _found(request: PageRequest, session_id: str | None, paging: Paging) -> Page[Any]:
    query = request.query
    wanted: dict[str, Any] = {name: query.text(name) for name in _FILTERS}
    wanted |= {name: request.moment(query[name], name) for name in ("since", "until")}
    wanted["status"] = query.words("status") or None
    return await list_traces(request.actor, session_id=session_id, paging=paging, **wanted)


async def _address_of(request: PageRequest, pasted: str) -> str | None:
    """Of the first task's or trace's id in the text, which may be a `traceparent` or a line of a ticket."""
    if found := _ID.search(pasted):
        for kind, show in (("tasks", show_task), ("traces", show_trace)):
            try:
                await show(request.actor, found[0])
            except Refusal as refusal:
                if http_status(refusal.reply) != 404:
                    raise
            else:
                return url(kind, found[0])
    return None


@dataclass(frozen=True, slots=True)
class Axis:
    start: float
    ms: float

    def bar(self, at: float, ms: float) -> tuple[float, float]:
        """Its left edge and width, in percent."""
        width = min(max(100 * ms / self.ms, _THINNEST), 100)
        return round(min(100_000 * (at - self.start) / self.ms, 100 - width), 2), round(width, 2)


def axis_of(entries: Sequence[Entry]) -> Axis:
    start = min(each["started_at"] for each in entries)
    ends = ((each["started_at"] - start) * 1000 + each["duration_ms"] for each in entries)
    return Axis(start, max(0.001, *ends))


def tree_of(entries: Sequence[Entry]) -> list[tuple[int, Entry]]:
    """Each entry with its depth. Steps follow the first entry of their run, if the trace has one."""
    tasks = {each["task_id"] for each in entries}
    under: dict[str | None, list[Entry]] = defaultdict(list)
    for each in entries:
        run = (each.get("parent") or {}).get("task_id")
        under[run if run in tasks else None].append(each)

    def walk(run: str | None, depth: int) -> list[tuple[int, Entry]]:
        return [
            row for each in under.pop(run, ()) for row in [(depth, each), *walk(each["task_id"], depth + 1)]
        ]

    return walk(None, 0)
