"""Registering a connector's file, and making one from an OpenAPI document."""

import asyncio
from typing import Any

from agent_reach.api.admin.operations.connectors import ConnectorFile, Registration, register_connector
from agent_reach.api.admin.operations.releases import compare_file
from agent_reach.console.forms import Form
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, page
from agent_reach.console.request import PageRequest
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.protocol.replies import Refusal

# An import takes seconds of this process's time, so only one runs at once.
_IMPORTING = asyncio.Semaphore()
_ACTIONS_SHOWN = 50

NEW_ORIGIN = InputError(
    "This would send the credential {credential} to {origins}, where it has not gone before. "
    "An admin must allow that."
)
NO_SUCH_APP = InputError("There is no such app here. Check the names.")
_EXPLAINED = {
    "allow_new_origin": NEW_ORIGIN,
    "allow_unsandboxed": InputError("This machine has no sandbox for its program. An admin must allow that."),
    "apps": NO_SUCH_APP.beside("canary_apps"),
    "canary_apps": NO_SUCH_APP,
    "major": InputError(
        "This would break callers of the stable version. "
        "Compare the two, and undo that or raise the major version.",
        field="text",
    ),
    "version": InputError(
        "This version is registered with other content. Give the file a new version.", field="text"
    ),
}


@page("/register", "register.html")
async def register(_: PageRequest) -> Context:
    return {}


@register.does("register", runs=register_connector, explains=_EXPLAINED)
async def register_file(request: PageRequest) -> Done | Context:
    form = request.form
    _take_upload(form)
    file: dict[str, Any] = {
        "tenant": form["tenant"],
        "filename": form.text("filename") or "connector.yaml",
        "text": form["text"],
        "allow_new_origin": form.ticked("allow_new_origin"),
        "allow_unsandboxed": form.ticked("allow_unsandboxed"),
    }
    try:
        if "compare" in form:
            return {"compared": await compare_file(request.actor, ConnectorFile(**file))}
        percent, apps = form.number("canary_percent"), form.words("canary_apps")
        body = Registration(**file, canary_percent=percent, canary_apps=apps)
        registered = await register_connector(request.actor, body)
    except Refusal as refusal:
        assert refusal.reply.error is not None
        if refusal.field is None and refusal.reply.error.code in ("invalid_request", "conflict"):
            refusal.field = "text"
        raise
    shown = [{**each, "actions": each["actions"][:_ACTIONS_SHOWN]} for each in registered["connectors"]]
    return Done(
        "Registered in {tenant}: {versions}.",
        once={"registered": {**registered, "connectors": shown}},
        tenant=body.tenant,
        versions=", ".join(f"{each['name']} {each['version']}" for each in registered["connectors"]),
    )


@register.does("import", runs=register_connector)
async def import_document(request: PageRequest) -> Context:
    """Changes nothing: the manifest is offered in the form that registers it."""
    from agent_reach.importers.openapi.importer import import_openapi

    form = request.form
    _take_upload(form)
    name = form["name"].strip()
    try:
        async with _IMPORTING:
            imported = await asyncio.to_thread(
                import_openapi,
                form["text"],
                form.text("filename") or "openapi.yaml",
                name=name,
                base_url=form["base_url"].strip(),
                include=form.words("include"),
            )
    except InvalidConnector as error:
        raise Refusal("invalid_request", str(error), field="text") from None
    return {
        "imported": imported.report(),
        "draft": Form({"text": imported.manifest, "filename": f"{name}.yaml"}),
    }


def _take_upload(form: Form) -> None:
    """As if it had been pasted, since a browser cannot be given a file back after a refusal."""
    if form["file.name"]:
        if not form["file"]:
            raise InputError("The file is empty, or is not text. Save it as UTF-8.", field="text")
        form.update(text=form["file"], filename=form["file.name"])
    if not form.text("text"):
        raise InputError("Choose a file, or paste its text.", field="text")
