"""The gateway's processes."""

from agent_reach.api.admin.operations.nodes import list_nodes, retire_node
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.request import PageRequest

_ALIVE = InputError("This node was heard from a moment ago. Stop it first.")


@page(
    "/nodes",
    "nodes.html",
    Link("Nodes", "administer", 160, "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01", admins=True),
)
async def nodes(request: PageRequest) -> Context:
    return {"nodes": await list_nodes(request.actor, request.paging())}


@nodes.does("retire", runs=retire_node, explains={"conflict": _ALIVE})
async def retire(request: PageRequest) -> Done:
    node = await retire_node(request.actor, request.form["id"])
    return Done("Node {id} counts as dead. Probes can now settle its writes.", id=node["id"])
