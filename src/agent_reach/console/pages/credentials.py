"""Credentials. A secret is never put in a page, not even in a form that was refused."""

from agent_reach.console.forms import given
from agent_reach.console.page import Context, Done, Link, page, slice_of
from agent_reach.console.request import PageRequest


@page(
    "/credentials",
    "credentials.html",
    Link("Credentials", "configure", 120, "M8 11a4.5 4.5 0 100 9 4.5 4.5 0 000-9zM11.5 12.5L20 4M16 8l3 3"),
)
async def credentials(request: PageRequest) -> Context:
    return {"credentials": slice_of(request, await request.admin.get("credentials", tenant=request.tenant))}


@credentials.does("set")
async def set_credential(request: PageRequest) -> Done:
    form = request.form
    if form["type"] == "static":
        provider = {"type": "static", "value": form["value"]}
    elif form["type"] == "oauth2_client_credentials":
        provider = given(
            **{name: form.text(name) for name in ("type", "token_url", "client_id", "client_secret", "scope")}
        )
    else:
        provider = form.json("provider")
    body = {
        "tenant": form["tenant"],
        "name": form["name"].strip(),
        "connectors": form.words("connectors"),
        "scopes": form.words("scopes"),
        "provider": provider,
    }
    await request.admin.post("credentials", body | {"allow_new_origin": "allow_new_origin" in form})
    return Done("Saved.")


@credentials.does("delete")
async def delete_credential(request: PageRequest) -> Done:
    await request.admin.send("DELETE", ("credentials", request.form["id"]), tenant=request.form["tenant"])
    return Done("Deleted.")
