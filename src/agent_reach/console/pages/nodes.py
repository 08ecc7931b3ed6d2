"""The gateway's processes."""

from agent_reach.console.page import Context, Done, Link, page, slice_of
from agent_reach.console.request import PageRequest


@page(
    "/nodes",
    "nodes.html",
    Link("Nodes", "administer", 160, "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01", admins=True),
)
async def nodes(request: PageRequest) -> Context:
    return {"nodes": slice_of(request, await request.admin.get("nodes", limit=1000))}


@nodes.does("retire")
async def retire(request: PageRequest) -> Done:
    await request.admin.post(("nodes", request.form["id"], "retire"))
    return Done("The node counts as dead. Probes can now settle its writes.")
