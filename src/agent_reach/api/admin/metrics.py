"""`/metrics`. It names tenants and actions, so it takes an operator's token like the rest of the port."""

from fastapi import APIRouter, Response

from agent_reach.api.admin.roles import Viewer
from agent_reach.api.services import Services
from agent_reach.observe.metrics import exposition


def add_routes(router: APIRouter, services: Services) -> None:
    @router.get("/metrics", response_class=Response)
    async def metrics(access: Viewer) -> Response:
        """For Prometheus: the whole cluster's figures, in the tenants that the operator may see."""
        text = await exposition(services.database, access.tenants(None), services.tenants.targets())
        return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")
