"""The debug call. It is a real one."""

from typing import Any

from agent_reach.console.forms import given
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, page
from agent_reach.console.request import PageRequest
from agent_reach.console.schema_form import fields_of, params_of
from agent_reach.protocol.ids import new_id


@page("/connectors/{name}/call", "call.html")
async def call(request: PageRequest) -> Context:
    connector, action = await _chosen(request)
    return {
        "connector": connector,
        "action": action,
        "may_write": _may_write(connector, action),
        "fields": fields_of(action),
        "apps": await request.admin.get("apps", tenant=connector["tenant"]),
        # Sending one form twice replays the first answer.
        "key": new_id(),
    }


@call.does("call")
async def make_call(request: PageRequest) -> Context:
    form = request.form
    connector, action = await _chosen(request)
    if _may_write(connector, action) and "confirmed" not in form:
        raise InputError("This call can change a real system. Tick the box to confirm it.")
    params = form.json("params") if form.text("params") else params_of(fields_of(action), form)
    metadata = given(
        idempotency_key=form.text("key"), user_id=form.text("user_id"), session_id=form.text("session_id")
    )
    body = {
        "action": action["name"],
        "params": params,
        "mode": form.text("mode") or "sync",
        "metadata": metadata,
    }
    _, reply = await request.admin.exchange(
        "POST", "invoke", body, tenant=connector["tenant"], app=form["app"]
    )
    return {"reply": reply, "sent": form}


def actions_of(connector: dict[str, Any]) -> list[dict[str, Any]]:
    """Each as the manifest has it, with the effect and scopes that the gateway gave it."""
    written = {each["name"]: each for each in connector["manifest"].get("actions", ())}
    return [written.get(each["name"], {"input_schema": {}}) | each for each in connector["actions"]]


def _may_write(connector: dict[str, Any], action: dict[str, Any]) -> bool:
    """The page knows neither a canary's effect nor a fallback's."""
    return bool(action["effect"] != "read" or action.get("fallback") or connector["canary"])


async def _chosen(request: PageRequest) -> tuple[dict[str, Any], dict[str, Any]]:
    connector = await request.admin.get(("connectors", request.path["name"]), tenant=request.tenant)
    # A form names the action that it showed, which another version may not list first.
    wanted = request.form["shown"] or request.query["action"]
    for action in actions_of(connector):
        if wanted in ("", action["name"]):
            return connector, action
    raise InputError("This connector has no such action.", status=404)
