"""The gateway's processes."""

from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.paging import DEFAULT_LIMIT, Page, Paged, Paging, page_of_list
from agent_reach.api.base import InPath
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.ledger import nodes


@operation("node.list", "GET /nodes", "admin")
async def list_nodes(
    services: Services, access: OperatorScope, paging: Paged = Paging()
) -> Page[nodes.NodeView]:
    """Those that have not ended come first, and then the newest."""
    return page_of_list(
        await nodes.list_nodes(services.database),
        paging,
        lambda node: (int(node["ended_at"] is not None), -node["started_at"], node["id"]),
        view=nodes.NodeView,
        limit=DEFAULT_LIMIT,
    )


@operation("node.retire", "POST /nodes/{node_id}/retire", "admin")
async def retire_node(services: Services, access: OperatorScope, node_id: InPath) -> nodes.NodeView:
    """Say that a silent node, and every program that it started, is dead for good."""
    return await nodes.retire(services.database, node_id)
