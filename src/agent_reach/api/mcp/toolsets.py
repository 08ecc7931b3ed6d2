"""What each endpoint lists and runs. Requests and results are plain JSON values here."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping
from typing import Any

from agent_reach.api.callers import task_ended
from agent_reach.api.mcp import own_tools
from agent_reach.api.mcp.calls import Sender, call_of, checked_name, trace_id_for
from agent_reach.api.mcp.listing import Listing, bad_cursor
from agent_reach.api.mcp.results import CALL_TOOL, CHECK_TASK, SEARCH_TOOLS, ProtocolError, result_of
from agent_reach.api.services import Services
from agent_reach.api.tasks import own_task
from agent_reach.calls.call import Call
from agent_reach.calls.records import view_of
from agent_reach.calls.trace import entry_for_unread, refusal_for
from agent_reach.identity.apps import App
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.store.database import StoreUnavailable

_INSTRUCTIONS = (
    "These tools act on real business systems. Read `status` in each answer: only `success` means done. "
    f"After `accepted` or `unknown`, never repeat the call: give its task_id to {CHECK_TASK}."
)


class Toolset(ABC):
    instructions = _INSTRUCTIONS

    def __init__(self, services: Services) -> None:
        self._services = services
        self._listing = Listing()

    @abstractmethod
    async def list(self, app: App, session: str | None, cursor: str | None) -> dict[str, Any]:
        """The result of a `tools/list`. Raises `ProtocolError`."""

    @abstractmethod
    def _run(self, call: Call) -> Awaitable[Reply]: ...

    async def call(self, sender: Sender, params: Mapping[str, Any]) -> dict[str, Any]:
        """The result of a well-formed `tools/call`. Raises `ProtocolError` if there is no such tool."""
        name, trace_id = params["name"], trace_id_for(sender, params)
        call = None
        try:
            call = call_of(sender, params, trace_id)
            reply = await (self._check_task(call) if name == CHECK_TASK else self._run(call))
        except (Refusal, StoreUnavailable) as error:
            reply = refusal_for(error)
            reply.trace_id = trace_id
            self._services.traces.add(entry_for_unread(sender.app, reply))
        if reply.error and reply.error.code == "unknown_action" and not self._forwards(name):
            raise ProtocolError(reply)
        # Sent back to check a task that is still unknown, a model would go round in circles.
        exhausted = call is not None and call.name == CHECK_TASK and reply.status == "unknown"
        return result_of(reply, None if exhausted else CHECK_TASK)

    def _forwards(self, name: str) -> bool:
        """Whether this tool takes another's name, so that a wrong one is only a wrong argument."""
        return False

    async def _check_task(self, call: Call) -> Reply:
        services, arguments = self._services, own_tools.check_task.accept(call.sent)
        task = await own_task(services, call.app, arguments["task_id"])
        wait = min(call.patience, arguments.get("wait", call.patience))
        return (await view_of(await task_ended(services, task, wait), services.catalog)).result


class EveryTool(Toolset):
    """`/mcp`"""

    async def list(self, app: App, session: str | None, cursor: str | None) -> dict[str, Any]:
        page = await self._listing.page(self._services.catalog.permitted(app, session), cursor)
        if not cursor:
            page["tools"].append(own_tools.check_task.listed)
        return page

    def _run(self, call: Call) -> Awaitable[Reply]:
        return self._services.invoke(call)


class SearchAndCall(Toolset):
    """`/mcp/search`"""

    instructions = f"Find a tool with {SEARCH_TOOLS}, then run it with {CALL_TOOL}. {_INSTRUCTIONS}"

    async def list(self, app: App, session: str | None, cursor: str | None) -> dict[str, Any]:
        if cursor:
            raise bad_cursor()
        offered = (own_tools.search_tools, own_tools.call_tool, own_tools.check_task)
        return {"tools": [tool.listed for tool in offered]}

    def _forwards(self, name: str) -> bool:
        return name == CALL_TOOL

    async def _run(self, call: Call) -> Reply:
        if call.name == SEARCH_TOOLS:
            return await self._search(call)
        if call.name != CALL_TOOL:
            raise Refusal(
                "unknown_action", f"There is no such tool here. Give its name and arguments to {CALL_TOOL}."
            )
        arguments = own_tools.call_tool.accept(call.sent)
        call.name, call.sent = checked_name(arguments["name"]), arguments.get("arguments", {})
        # A model that runs every tool this way checks its tasks this way too.
        return await (self._check_task(call) if call.name == CHECK_TASK else self._services.invoke(call))

    async def _search(self, call: Call) -> Reply:
        arguments = own_tools.search_tools.accept(call.sent)
        actions = await self._services.search.find(
            call.app, arguments["query"], int(arguments.get("limit", 5)), session=call.session
        )
        tools = [
            {key: tool[key] for key in ("name", "description", "inputSchema")} | {"effect": action.effect}
            for action, tool in zip(actions, await self._listing.tools(actions), strict=True)
        ]
        warnings = [] if tools else ["No tool matches. Try other words, or tell the user that there is none."]
        return Reply("success", {"tools": tools}, trace_id=call.trace_id, warnings=warnings)
