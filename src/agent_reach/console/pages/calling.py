"""The debug call. It is a real one, of the version whose form is on screen."""

from dataclasses import dataclass

from agent_reach.api.admin.operations.apps import list_apps
from agent_reach.api.admin.operations.calls import invoke
from agent_reach.api.admin.paging import Paging
from agent_reach.catalog.releases.offer import Offer
from agent_reach.catalog.versions import Action
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, page
from agent_reach.console.request import PageRequest
from agent_reach.console.schema_form import SchemaForm
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Reply
from agent_reach.protocol.requests import InvokeRequest, Metadata

_MOST_APPS = 1000
_LONGEST_LABEL = 255
_EXPLAINED = {"not_found": InputError("It is not there, or not any more.", field="app")}
_LEFT_BLANK, _UNUSABLE = InputError("Fill this in."), InputError("This value cannot be used.")


@dataclass(frozen=True, slots=True)
class Target:
    tenant: str
    offer: Offer
    action: Action
    form: SchemaForm

    @property
    def may_write(self) -> bool:
        return self.action.effect != "read" or self.action.spec.fallback is not None

    @property
    def is_served(self) -> bool:
        return self.action.version in self.offer.live and not self.offer.release.disabled


@page("/connectors/{name}/call", "call.html")
async def call(request: PageRequest) -> Context:
    target = _target(request)
    # Each write takes a tick of its own.
    request.form.pop("confirmed", None)
    apps = await list_apps(request.actor, tenant=target.tenant, paging=Paging(_MOST_APPS))
    return {
        "target": target,
        "apps": [each["name"] for each in apps.items if not (each["disabled"] or each["expired"])],
    }


@call.does("call", runs=invoke, explains=_EXPLAINED)
async def make_call(request: PageRequest) -> Context:
    form, target = request.form, _target(request)
    if form["more"]:
        return {}
    if form["version"] != (number := target.action.version.number):
        raise InputError(
            "This form was for version {before}, and is now for {now}. Nothing was sent. "
            "Check it, and send it again.",
            status=409,
            before=form["version"],
            now=number,
        )
    params = form.json("params") if form.text("params") else target.form.params()
    if not isinstance(params, dict):
        raise InputError("Enter a JSON object.", field="params")
    for name in ("user_id", "session_id"):
        if len(form[name]) > _LONGEST_LABEL:
            raise InputError("Use at most {max_length} characters.", field=name, max_length=_LONGEST_LABEL)
    if target.may_write and not form.ticked("confirmed"):
        raise InputError("This call can change a real system. Tick the box to confirm it.", field="confirmed")
    metadata = Metadata(request.form_key, form.text("session_id"), form.text("user_id"))
    body = InvokeRequest(target.action.name, params, "async" if form["mode"] == "async" else "sync", metadata)
    reply = await invoke(request.actor, body, target.tenant, form.text("app"), number)
    return {"reply": jsonio.trusted_loads(jsonio.dumps(reply)), "wrong": _wrong(request, reply, target.form)}


def _target(request: PageRequest) -> Target:
    tenants = request.actor.scope("viewer").tenants(request.tenant)
    tenant, offer = request.services.catalog.named(request.path["name"], tenants)
    wants_canary = request.query["release"] == "canary" and tenant == offer.owner
    version = (wants_canary and offer.canary) or offer.main
    # A form names the action that it showed, which another version may not list first.
    wanted = request.form["id"] or request.query["action"]
    for action in version.offered:
        if wanted in ("", action.name):
            spec = action.spec
            return Target(tenant, offer, action, SchemaForm(spec.input_schema, spec.bind, request.form))
    raise InputError("This connector has no such action.", status=404)


def _wrong(request: PageRequest, reply: Reply, form: SchemaForm) -> dict[str, str]:
    """By field, what to say beside it. The reply has the rule, as an agent would read it."""
    refused = reply.error and reply.error.code == "invalid_params" and reply.error.details
    problems = refused.get("problems", ()) if isinstance(refused, dict) else ()
    fields = filter(None, (form.places.get(each["path"]) for each in problems))
    return {each.name: (_UNUSABLE if request.form.text(each.name) else _LEFT_BLANK).text for each in fields}
