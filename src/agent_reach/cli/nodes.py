"""`node`."""

from typing import Annotated

import typer

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.options import group
from agent_reach.cli.output import AsJson, emit, table
from agent_reach.cli.paging import Paging, paged, show_page

node = group("node", "Nodes: the gateway's processes, past and present.")


@node.command("list")
@paged
def list_nodes(paging: Paging, as_json: AsJson = False) -> None:
    """List nodes. A silent one may be frozen or dead, and its writes stay UNKNOWN until that is clear."""
    show = table("id", "state", "host", "pid", "started_at", "seen_at", empty="No nodes.")
    show_page(AdminRequest("node.list"), paging, as_json, show)


@node.command()
def retire(
    node_id: Annotated[str, typer.Argument(help="Its id, from `node list`.")], as_json: AsJson = False
) -> None:
    """Say that a silent node, and every program that it started, is dead for good.

    Be sure of it. If it is only frozen, it can still send a write that has been settled as not done.
    """
    emit(run("node.retire", node_id=node_id), as_json)
