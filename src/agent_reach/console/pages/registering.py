"""Registering a connector's file, and making one from an OpenAPI document."""

import asyncio

from agent_reach.console.forms import Form, given
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, page
from agent_reach.console.request import PageRequest
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.protocol.replies import Refusal

# An import takes seconds of this process's time, so only one runs at once.
_IMPORTING = asyncio.Semaphore()


@page("/register", "register.html")
async def register(_: PageRequest) -> Context:
    return {}


@register.does("register")
async def register_file(request: PageRequest) -> Context:
    form = request.form
    _take_upload(form)
    file = {
        "tenant": form["tenant"],
        "filename": form.text("filename") or "connector.yaml",
        "text": form["text"],
        "allow_new_origin": "allow_new_origin" in form,
        "allow_unsandboxed": "allow_unsandboxed" in form,
    }
    if "compare" in form:
        return {"compared": await request.admin.post("diff", file), "draft": form}
    canary = given(canary_percent=form.number("canary_percent"), canary_apps=form.words("canary_apps"))
    return {"registered": await request.admin.post("connectors", file | canary)}


@register.does("import")
async def import_document(request: PageRequest) -> Context:
    """Changes nothing: the manifest is offered in the form that registers it."""
    from agent_reach.importers.openapi.importer import import_openapi

    form = request.form
    if not request.may_change():
        raise InputError("Only a maintainer or an admin may import a document.", status=403)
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
        raise Refusal("invalid_request", str(error)) from None
    return {
        "imported": imported.report(),
        "draft": Form({"text": imported.manifest, "filename": f"{name}.yaml"}),
    }


def _take_upload(form: Form) -> None:
    """As if it had been pasted, since a browser cannot be given a file back after a refusal."""
    if form["file.name"]:
        if not form["file"]:
            raise InputError("The file is empty, or is not text. Save it as UTF-8.")
        form.update(text=form["file"], filename=form["file.name"])
    if not form.text("text"):
        raise InputError("Choose a file, or paste its text.")
