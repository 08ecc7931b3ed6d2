"""The gateway's processes."""

from agent_reach.console.page import Context, Done, page, slice_of
from agent_reach.console.request import PageRequest


@page("/nodes", "nodes.html")
async def nodes(request: PageRequest) -> Context:
    return {"nodes": slice_of(request, await request.admin.get("nodes", limit=1000))}


@nodes.does("retire")
async def retire(request: PageRequest) -> Done:
    await request.admin.post(("nodes", request.form["id"], "retire"))
    return Done("The node counts as dead. Probes can now settle its writes.")
