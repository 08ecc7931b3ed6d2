"""Callbacks."""

from typing import Any

from agent_reach.api.admin.operations.callbacks import drop_callbacks, list_callbacks, replay_callbacks
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.pages.tasks import task
from agent_reach.console.request import PageRequest

_GONE = {"not_found": InputError("This callback is no longer dead. Nothing was done.")}


@page(
    "/callbacks", "callbacks.html", Link("Callbacks", "operate", 60, "M9 5L4 10l5 5M4 10h10a5 5 0 010 10h-2")
)
async def callbacks(request: PageRequest) -> Context:
    wanted: dict[str, Any] = {name: request.query.text(name) for name in ("tenant", "app", "state")}
    return {"callbacks": await list_callbacks(request.actor, paging=request.paging(), **wanted)}


@callbacks.does("replay-all", runs=replay_callbacks)
async def replay_all(request: PageRequest) -> Done:
    if count := (await replay_callbacks(request.actor, tenant=request.tenant))["count"]:
        return Done("Callbacks queued to be sent again: {count}.", count=count)
    return Done("No callback is dead, so none was queued.", tone="plain")


@task.does("replay", runs=replay_callbacks, explains=_GONE)
@callbacks.does("replay", runs=replay_callbacks, explains=_GONE)
async def replay(request: PageRequest) -> Done:
    await replay_callbacks(request.actor, id=_chosen(request))
    return Done("Callback {id} is queued to be sent again.", id=_chosen(request))


@task.does("drop", runs=drop_callbacks, explains=_GONE)
@callbacks.does("drop", runs=drop_callbacks, explains=_GONE)
async def drop(request: PageRequest) -> Done:
    await drop_callbacks(request.actor, id=_chosen(request))
    return Done("Callback {id} is given up.", id=_chosen(request))


def _chosen(request: PageRequest) -> str:
    """With no id, the operations would act on all."""
    if (chosen := request.form.text("id")) is None:
        raise InputError("The form could not be read. Reload the page, and send it again.")
    return chosen
