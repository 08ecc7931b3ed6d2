"""What each endpoint lists and runs. Requests and results are plain JSON values here."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from agent_reach.api.callers import own_task, poll_task
from agent_reach.api.list_watch import Marks
from agent_reach.api.mcp import asking, connecting, own_tools, tasks
from agent_reach.api.mcp.blocks import has_blocks, result_with_blocks
from agent_reach.api.mcp.calls import Sender, checked_name, request_of, trace_id_for
from agent_reach.api.mcp.instructions import instructions_for
from agent_reach.api.mcp.listing import Listing, bad_cursor
from agent_reach.api.mcp.own_files import with_downloads
from agent_reach.api.mcp.results import LISTS, ProtocolError, result_of
from agent_reach.api.services import Services
from agent_reach.calls.context import Request
from agent_reach.calls.pipeline import Respond
from agent_reach.calls.tracing import entry_for_unread, refusal_for
from agent_reach.identity.apps import App
from agent_reach.observe.trace_rows import McpFacts
from agent_reach.protocol import jsonio
from agent_reach.protocol.names import CALL_TOOL, CHECK_TASK, READ_RESULT, SEARCH_TOOLS
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.store.database import StoreUnavailable

_INSTRUCTIONS = (
    "These tools act on real business systems. Read `status` in each answer: only `success` means done. "
    f"After `accepted` or `unknown`, never repeat the call: give its task_id to {CHECK_TASK}."
)


class Toolset(ABC):
    instructions = _INSTRUCTIONS
    # The lists that can change.
    changing: tuple[str, ...] = LISTS

    def __init__(self, services: Services) -> None:
        self._services = services
        self._listing = Listing()

    @property
    def services(self) -> Services:
        return self._services

    def instructions_for(self, app: App, session: str | None) -> str:
        catalog = self._services.catalog
        permitted = [*catalog.permitted(app, session), *catalog.permitted_features(app, session)]
        return instructions_for(self.instructions, permitted)

    @abstractmethod
    async def list(
        self, app: App, session: str | None, cursor: str | None, *, answers: bool = True
    ) -> dict[str, Any]:
        """A `tools/list`, for a client that `answers` questions or not. Raises `ProtocolError`."""

    async def marks(self, app: App, session: str | None) -> Marks:
        """Of what is listed, so that a new version with the same tools is no change."""
        digests = {name: hashlib.blake2b(digest_size=8) for name in LISTS}
        page: dict[str, Any] = {"nextCursor": None}
        while "nextCursor" in page:
            page = await self.list(app, session, page["nextCursor"])
            digests["tools"].update(jsonio.dumps(page["tools"]))
        for action in self._services.catalog.permitted_features(app, session):
            offered = action.spec.as_json(include={"name", "prompt", "templates", "uris"})
            if offered["prompt"]:
                digests["prompts"].update(jsonio.dumps(offered))
            else:
                # Resources are not pinned, so another server has other ones.
                server = action.version.manifest.as_json(include={"base_url", "command"})
                digests["resources"].update(jsonio.dumps([offered, server]))
        return {name: digest.hexdigest() for name, digest in digests.items()}

    async def call(self, sender: Sender, params: Mapping[str, Any]) -> dict[str, Any]:
        """The result of a well-formed `tools/call`. Raises `ProtocolError` if there is no such tool."""
        result: dict[str, Any] | ProtocolError = await self._services.pipeline.detach(
            partial(self.serve, sender, params)
        )
        if isinstance(result, ProtocolError):
            raise result
        return result

    async def serve(
        self, sender: Sender, params: Mapping[str, Any], respond: Respond[dict[str, Any] | ProtocolError]
    ) -> None:
        """As `call`, in the manner of `Pipeline.serve`."""
        name, trace_id = params["name"], trace_id_for(sender, params)
        checking, listener = False, asking.listener_for(self._services, sender, params)

        def answer(reply: Reply) -> Awaitable[None]:
            if listener and listener.input_required and reply.status == "accepted":
                if "inputResponses" in params and params.get("requestState") is None:
                    # It brought its answers at once, as it could to the server itself.
                    state = {"requestState": listener.input_required["requestState"]}
                    return self.serve(sender, {**params, **state}, respond)
                return respond(listener.input_required)
            if reply.error and reply.error.code == "unknown_action" and not self._forwards(name):
                return respond(ProtocolError(reply))
            if reply.error and not checking:
                link = connecting.elicitation(sender, params, reply)
                if link := link or asking.links_first(sender, params, reply):
                    return respond(link)
            if reply.status == "accepted" and not checking and tasks.are_taken(sender, params):
                return self._answer_with_task(reply, respond)
            reply = with_downloads(self._services, sender.principal, reply)
            # Sent back to check a task that is still unknown, a model would go round in circles.
            task_tool = None if checking and reply.status == "unknown" else CHECK_TASK
            return (
                with_blocks(reply, task_tool) if has_blocks(reply) else respond(result_of(reply, task_tool))
            )

        async def with_blocks(reply: Reply, task_tool: str | None) -> None:
            await respond(await result_with_blocks(self._services.file_store, sender, reply, task_tool))

        try:
            continues = params.get("requestState") is not None and not connecting.is_its_state(params)
            if "inputResponses" in params and not continues:
                await connecting.wait_for_user(self._services, sender, params)
            request = self._unwrapped(request_of(sender, params, trace_id))
            checking = request.name == CHECK_TASK
            if not checking and tasks.are_taken(sender, params):
                request = replace(request, waits_for_job=False)
            own: Reply | None
            if continues:
                own = await asking.continued(self._services, request, params, listener)
            elif checking:
                own = await self._check_task(request, listener)
            else:
                own = await self._own_answer(name, request)
                request = replace(request, listener=listener) if listener else request
        except ProtocolError as refused:
            await respond(refused)
            return
        except (Refusal, StoreUnavailable) as error:
            own = refusal_for(error)
            own.trace_id = trace_id
            entry = entry_for_unread(sender.principal.app, own, user=sender.principal.user)
            self._services.traces.add(entry._replace(mcp=McpFacts(sender.message, {})))
        await (answer(own) if own else self._services.pipeline.serve(request, answer))

    async def _answer_with_task(self, accepted: Reply, respond: Respond[dict[str, Any]]) -> None:
        """MCP promises that a task can be read at once. If it cannot, `accepted` is still the truth."""
        task = None
        with suppress(StoreUnavailable):
            task = await self._services.ledger.by_id(accepted.task_id) if accepted.task_id else None
        await respond(tasks.created(task, accepted) if task else result_of(accepted))

    def _unwrapped(self, request: Request) -> Request:
        """The call that a tool of the gateway's own is asked to make, or else the request itself."""
        return request

    async def _own_answer(self, tool: str, request: Request) -> Reply | None:
        """None for a call of an action."""
        return None

    def _forwards(self, name: str) -> bool:
        """Whether this tool takes another's name, so that a wrong one is only a wrong argument."""
        return False

    async def _check_task(self, request: Request, listener: asking.ClientListener | None) -> Reply:
        arguments = own_tools.check_task.accept(request.sent)
        wait = min(request.wait_left, arguments.get("wait", request.wait_left))
        task_id, session_id = arguments["task_id"], request.metadata.session_id
        if listener and listener.answers:
            task = await own_task(self._services, request.principal, task_id, session_id)
            if task.call.answers:
                await asking.follow(self._services, request.principal, task, listener, wait)
                wait = 0
        return (await poll_task(self._services, request.principal, task_id, wait, session_id)).result


class EveryTool(Toolset):
    """`/mcp`"""

    async def list(
        self, app: App, session: str | None, cursor: str | None, *, answers: bool = True
    ) -> dict[str, Any]:
        permitted = self._services.catalog.permitted(app, session)
        usable = (each for each in permitted if answers or not each.spec.needs_answers)
        page = await self._listing.page(usable, cursor)
        if not cursor:
            page["tools"] += [own_tools.check_task.listed, own_tools.read_result.listed]
        return page


class SearchAndCall(Toolset):
    """`/mcp/search`"""

    instructions = f"Find a tool with {SEARCH_TOOLS}, then run it with {CALL_TOOL}. {_INSTRUCTIONS}"
    changing = ("prompts", "resources")

    async def list(
        self, app: App, session: str | None, cursor: str | None, *, answers: bool = True
    ) -> dict[str, Any]:
        if cursor:
            raise bad_cursor()
        offered = (own_tools.search_tools, own_tools.call_tool, own_tools.check_task, own_tools.read_result)
        return {"tools": [tool.listed for tool in offered]}

    def _forwards(self, name: str) -> bool:
        return name == CALL_TOOL

    def _unwrapped(self, request: Request) -> Request:
        if request.name in (SEARCH_TOOLS, CHECK_TASK, READ_RESULT):
            return request
        if request.name != CALL_TOOL:
            raise Refusal(
                "unknown_action", f"There is no such tool here. Give its name and arguments to {CALL_TOOL}."
            )
        # A model that runs every tool this way checks its tasks this way too.
        arguments = own_tools.call_tool.accept(request.sent)
        return replace(request, name=checked_name(arguments["name"]), sent=arguments.get("arguments", {}))

    async def _own_answer(self, tool: str, request: Request) -> Reply | None:
        if tool != SEARCH_TOOLS:
            return None
        arguments = own_tools.search_tools.accept(request.sent)
        actions = await self._services.search.find(
            request.principal.app, arguments["query"], int(arguments.get("limit", 5)), session=request.session
        )
        tools = [
            {key: tool[key] for key in ("name", "description", "inputSchema")} | {"effect": action.effect}
            for action, tool in zip(actions, await self._listing.tools(actions), strict=True)
        ]
        warnings = [] if tools else ["No tool matches. Try other words, or tell the user that there is none."]
        return Reply("success", {"tools": tools}, trace_id=request.trace_id, warnings=warnings)
