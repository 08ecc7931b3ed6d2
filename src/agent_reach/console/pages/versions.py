"""What a version will do: its changes, its manifest, and its review."""

import asyncio
from typing import Any

from agent_reach.api.admin.operations.releases import (
    approve_version,
    compare_versions,
    reject_version,
    show_manifest,
)
from agent_reach.api.admin.paging import Page, page_of_list
from agent_reach.console.page import Context, Done, page
from agent_reach.console.pages.connectors import audience_of, connector_of, version_in
from agent_reach.console.request import PageRequest, url


async def _paged(request: PageRequest, items: Any, rows: int) -> Page[dict[str, Any]]:
    """In the order that they have, unless another is chosen. On a thread, as they may be thousands."""
    numbered = ({**each, "#": place} for place, each in enumerate(items))
    return await asyncio.to_thread(
        page_of_list, numbered, request.paging(rows=rows), lambda each: (each["#"],)
    )


@page("/connectors/{name}/diff", "diff.html")
async def diff(request: PageRequest) -> Context:
    found, old, new = await connector_of(request), request.query.text("old"), request.query.text("new")
    [report] = (await compare_versions(request.actor, found["name"], found["tenant"], old, new))["connectors"]
    return {
        "connector": found,
        "report": report,
        "changes": await _paged(request, report["changes"], 100),
        "audience": await audience_of(request, found["owner"], (found.get("review") or {}).get("rollout")),
    }


@diff.does("approve", runs=approve_version)
async def approve(request: PageRequest) -> Done:
    name, _, version = version_in(request)
    now: Any = await approve_version(request.actor, *version_in(request))
    values: Context = {"to": url("connectors", name, tenant=now["tenant"]), "name": name, "version": version}
    if review := now["review"]:
        left = review["approvals_needed"] - len(review["approvals"])
        return Done("You approved {name} {version}. Approvals still needed: {count}.", count=left, **values)
    if now["stable"] == version:
        return Done("{name} {version} is approved, and is now the stable version.", **values)
    return Done("{name} {version} is approved, and is now the canary.", **values)


@diff.does("reject", runs=reject_version)
async def reject(request: PageRequest) -> Done:
    now = await reject_version(request.actor, *version_in(request))
    to = url("connectors", now["name"], tenant=now["tenant"])
    return Done("{name} {version} is rejected.", to=to, name=now["name"], version=now.get("withdrawn"))


@page("/connectors/{name}/manifest", "manifest.html")
async def manifest(request: PageRequest) -> Context:
    found = await connector_of(request)
    stored = await show_manifest(request.actor, found["name"], found["tenant"], request.query.text("version"))
    keys = dict(stored["manifest"])
    actions = ({"name": each["name"], "keys": each} for each in keys.pop("actions", ()))
    return {"connector": found, "stored": stored, "keys": keys, "actions": await _paged(request, actions, 25)}
