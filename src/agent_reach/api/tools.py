"""Listing and searching the tools that an app may call."""

from fastapi import APIRouter, Response

from agent_reach.api.base import Caller, Filter
from agent_reach.api.services import Services
from agent_reach.api.wire import JsonResponse
from agent_reach.catalog.export import FORMATS
from agent_reach.protocol.replies import Refusal


def add_routes(router: APIRouter, services: Services) -> None:
    @router.get("/tools")
    async def list_tools(app: Caller, format: str = "reach", tag: Filter = None) -> Response:
        """The tools that this app may call now."""
        if format not in FORMATS:
            raise Refusal("invalid_request", f"There is no such format. Use one of {', '.join(FORMATS)}.")
        actions = services.catalog.permitted(app)
        chosen = [action for action in actions if tag is None or tag in action.spec.capability_tags]
        return JsonResponse({"tools": [FORMATS[format](action) for action in chosen], "warnings": []})
