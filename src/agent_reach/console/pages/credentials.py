"""Credentials. A secret is never put in a page, not even in a form that was refused."""

from agent_reach.console.forms import given
from agent_reach.console.page import Context, Done, page
from agent_reach.console.paging import slice_of
from agent_reach.console.visit import Visit


@page("/credentials", "credentials.html")
async def credentials(visit: Visit) -> Context:
    return {"credentials": slice_of(visit, await visit.admin.get("credentials", tenant=visit.tenant))}


@credentials.does("set")
async def set_credential(visit: Visit) -> Done:
    form = visit.form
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
    await visit.admin.post("credentials", body)
    return Done("Saved.")


@credentials.does("delete")
async def delete_credential(visit: Visit) -> Done:
    await visit.admin.send("DELETE", ("credentials", visit.form["id"]), tenant=visit.form["tenant"])
    return Done("Deleted.")
