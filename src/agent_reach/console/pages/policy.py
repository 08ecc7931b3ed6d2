"""A tenant's policy, edited beside what it would have changed."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from agent_reach.api.admin.operation import Actor
from agent_reach.api.admin.operations.policies import rehearse_policy, set_policy, show_policy
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.request import PageRequest
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.policy.document import PolicyDocument
from agent_reach.policy.files import read_policy, with_lines
from agent_reach.protocol.replies import Refusal

T = TypeVar("T")

_NAME = "policy.yaml"
_ICON = "M12 3l8 3v6c0 5-4 8-8 9-4-1-8-4-8-9V6zM9 12l2 2 4-4"


@page("/policy", "policy.html", Link("Policy", "configure", 125, _ICON))
async def policy(request: PageRequest) -> Context:
    from agent_reach.importers.writing import yaml_text

    if (tenant := request.one_tenant) is None:
        return {}
    shown = await show_policy(request.actor, tenant)
    return {
        "shown": shown,
        "text": await asyncio.to_thread(yaml_text, shown["policy"]) if shown["policy"] else "",
    }


@policy.does("edit", runs=set_policy)
async def edit(request: PageRequest) -> Done | Context:
    if "save" not in request.form:
        return {"tested": await _send(request, rehearse_policy)}
    saved = await _send(request, set_policy)
    return Done(
        "The policy of {tenant} is saved.", once={"cautions": saved["warnings"]}, tenant=saved["tenant"]
    )


async def _send(request: PageRequest, operation: Callable[[Actor, str, PolicyDocument], Awaitable[T]]) -> T:
    if (tenant := request.one_tenant) is None:
        raise InputError("Choose a tenant.")
    # As in a file, though there are no variables to fill here.
    text = request.form["text"].replace("$${", "${")
    try:
        return await operation(request.actor, tenant, await asyncio.to_thread(read_policy, text, _NAME))
    except InvalidConnector as error:
        raise Refusal("invalid_request", str(error), field="text") from None
    except Refusal as refusal:
        assert refusal.reply.error is not None
        if located := await asyncio.to_thread(with_lines, refusal.reply.error.details, text, _NAME):
            raise Refusal("invalid_request", located, field="text") from None
        raise
