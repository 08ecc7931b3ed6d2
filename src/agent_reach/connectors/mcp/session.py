"""A conversation with a server in either era of the protocol: agreeing on one, listing and calling."""

import asyncio
import itertools
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

from agent_reach import __version__
from agent_reach.connectors.base import CHECK, MAX_UPSTREAM_BYTES, Audience, Failure, Invocation
from agent_reach.connectors.mcp.rounds import in_rounds
from agent_reach.connectors.mcp.rpc import (
    BAD_VERSION,
    STATELESS,
    WITH_HANDSHAKE,
    McpError,
    Message,
    RpcError,
    Transport,
    garbled,
    opened,
    result_of,
    unread_in,
)
from agent_reach.connectors.mcp.server_tasks import EXTENSION, ServerTask, task_in
from agent_reach.net.offload import OffloadFailed, in_turn, offload
from agent_reach.protocol import jsonio

T = TypeVar("T")

MAX_PAGES = 1000
MAX_TOOLS = 5000
_CLIENT = {"name": "agent-reach", "version": __version__}
_RESERVED = "io.modelcontextprotocol/"
_ENVELOPE = {f"{_RESERVED}protocolVersion": STATELESS, f"{_RESERVED}clientInfo": _CLIENT}


@dataclass
class ToolList:
    # The tools of each page, as JSON. They stay so on the event loop, where they arrive every few seconds.
    pages: list[bytes] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The server's, from the start of the conversation.
    instructions: str = ""
    # It was asked for under a user's own account.
    personal: bool = False

    @property
    def size(self) -> int:
        return sum(map(len, self.pages))

    @cached_property
    def tools(self) -> list[Message]:
        return [tool for page in self.pages for tool in jsonio.trusted_loads(page)]


# Gives how each tool differs from what was registered.
OnListing = Callable[[ToolList], Awaitable[dict[str, str]]]
Work = Callable[["McpSession"], Awaitable[Message]]


class McpSession:
    """`on_listing` sees every list of tools before any call that waits for it goes on."""

    def __init__(self, wire: Transport, on_listing: OnListing, elicitation: bool, first_id: int = 1) -> None:
        self.elicitation = elicitation
        self._wire, self._on_listing = wire, on_listing
        self.changes: dict[str, str] = {}
        self._ids = itertools.count(first_id)
        self._turn = asyncio.Lock()
        self._listed_at = -math.inf
        # What the server said that it has, as the conversation opened.
        self.capabilities: Message = {}
        self._instructions = ""

    async def prepare(self, invocation: Invocation, max_age: float, *, probe: bool = True) -> None:
        """Opens the conversation and lists the tools, unless that is fresh. Callers share the work."""
        since = time.monotonic() - max_age
        if self._ready(since):
            return
        # A copy, as none of this is the call itself leaving.
        system_call = replace(invocation, action=CHECK)
        try:
            async with self._turn:
                if not self._ready(since):
                    await self._refresh(system_call, probe)
        except McpError as error:
            if error.failure.certainty == "business":
                error.failure.code = "upstream_error"
            error.failure.certainty = "not_done"
            raise
        finally:
            invocation.disguises = system_call.disguises

    async def call(
        self, invocation: Invocation, tool: str, *, as_task: bool = False, remote: bool = False
    ) -> Message:
        """`as_task`: the tool runs in no other way. `remote`: other nodes reach the same server."""
        era, audience = self._wire.version, None if invocation.action is CHECK else invocation.audience
        params: Message = {"name": tool, "arguments": invocation.params}
        if as_task and era != STATELESS:
            params["task"] = {}
        result = await self._ask(invocation, "tools/call", params, era)
        if audience is None or (task := task_in(result, era == STATELESS)) is None:
            return result
        # A copy, as the call has left whatever becomes of these questions.
        asking = replace(invocation, action=CHECK)

        async def ask(method: str, params: Message) -> Message:
            try:
                return await self._send(
                    asking, audience if method == "tasks/result" else None, method, era, params
                )
            except McpError as error:
                # A task does not outlive its program or stream.
                error.failure.transient &= self._wire.alive
                raise
            finally:
                invocation.disguises = asking.disguises = tuple(dict.fromkeys(asking.disguises))

        return await ServerTask(task, ask, audience, era == STATELESS).result(
            lasting=remote and era == STATELESS
        )

    async def read(self, invocation: Invocation, method: str, params: Message) -> Message:
        """About resources, prompts or completions. The result may still have to be `opened`."""
        return await self._ask(invocation, method, params, self._wire.version)

    def known(self) -> Message:
        """What another process of this machine would otherwise have to ask the server."""
        fresh = self._ready(-math.inf) and self._listed_at > -math.inf
        listed_at = self._listed_at if fresh else None
        return {"capabilities": self.capabilities, "changes": self.changes, "listed_at": listed_at}

    def learn(self, known: Message) -> None:
        self.capabilities = known["capabilities"]
        if known["listed_at"] is not None and known["listed_at"] > self._listed_at:
            self.changes, self._listed_at = known["changes"], float(known["listed_at"])

    def _ready(self, since: float) -> bool:
        return self._wire.version is not None and not self._wire.tools_changed and self._listed_at >= since

    async def _refresh(self, system_call: Invocation, probe: bool) -> None:
        self._listed_at = -math.inf
        if self._wire.version is not None:
            try:
                return await self._list(system_call)
            except McpError as error:
                # A server that was restarted may have lost the session, or may speak another era.
                if not _misunderstood(error) or not self._wire.reopens:
                    raise
        self._wire.version = None
        self._wire.version = await self._agree(system_call, probe)
        return await self._list(system_call)

    async def _agree(self, system_call: Invocation, probe: bool) -> str:
        if probe and await self._is_stateless(system_call):
            return STATELESS
        hello = {
            "protocolVersion": WITH_HANDSHAKE[-1],
            "capabilities": self._offered(None),
            "clientInfo": _CLIENT,
        }
        try:
            agreed = (await self._ask(system_call, "initialize", hello, None)).get("protocolVersion")
        except McpError as error:
            # A program that was slow to start has by now taken the first question as the choice of era.
            if _misunderstood(error) and await self._is_stateless(system_call):
                return STATELESS
            raise
        if agreed not in WITH_HANDSHAKE:
            raise McpError(garbled("The server speaks no revision of MCP that the gateway knows."))
        await self._wire.send(system_call, {"jsonrpc": "2.0", "method": "notifications/initialized"}, agreed)
        return str(agreed)

    async def _is_stateless(self, system_call: Invocation, *, again: bool = True) -> bool:
        try:
            async with asyncio.timeout(self._wire.patience):
                result = await self._ask(system_call, "server/discover", {}, STATELESS)
        except TimeoutError:
            return False
        except McpError as error:
            # Only a server of the new era says this, as one may in the middle of its upgrade.
            if again and error.failure.details == {"code": BAD_VERSION}:
                return await self._is_stateless(system_call, again=False)
            if _misunderstood(error):
                return False
            raise
        return isinstance(versions := result.get("supportedVersions"), list) and STATELESS in versions

    async def _list(self, system_call: Invocation) -> None:
        self._wire.tools_changed = False
        listing, count, agreed = ToolList(instructions=self._instructions), 0, self._wire.version
        listing.personal = bool(system_call.accounts)
        cursors: list[str] = []
        while True:
            page = await self._tools(system_call, {"cursor": cursors[-1]} if cursors else {}, agreed)
            tools, listed, cursor = await read_aside(
                system_call.caller.tenant, len(unread_in(page) or b""), _page, page
            )
            listing.pages.append(tools)
            count += listed
            if count > MAX_TOOLS or listing.size > MAX_UPSTREAM_BYTES:
                limit = f"{MAX_TOOLS:,} tools or {MAX_UPSTREAM_BYTES:,} bytes"
                raise McpError(Failure("not_done", "upstream_error", f"The server lists more than {limit}."))
            if cursor is None:
                break
            if cursor in cursors or len(cursors) + 1 >= MAX_PAGES:
                cause = "repeats a cursor" if cursor in cursors else f"goes on past {MAX_PAGES:,} pages"
                listing.warnings.append(f"The server's list of tools {cause}, so it was read only that far.")
                break
            cursors.append(cursor)
        self.changes = await self._on_listing(listing)
        self._listed_at = time.monotonic()

    async def _tools(self, system_call: Invocation, params: Message, era: str | None) -> Message:
        """A server that declares no tools is asked all the same: some have them, and it shows it is there."""
        try:
            return await self._ask(system_call, "tools/list", params, era)
        except RpcError:
            if "tools" in self.capabilities or self.capabilities.keys().isdisjoint(("resources", "prompts")):
                raise
        return {"tools": []}

    async def _ask(self, invocation: Invocation, method: str, params: Message, era: str | None) -> Message:
        # A call that is followed at another gateway may still ask there.
        audience = invocation.audience if invocation.action is not CHECK or method == "tools/call" else None
        send = partial(self._send, invocation, audience, method, era)
        result = await (in_rounds(audience, params, send) if audience and era == STATELESS else send(params))
        if method not in ("initialize", "server/discover"):
            return result
        if len(unread_in(result) or b"") > jsonio.LARGE_BYTES:
            raise McpError(garbled(f"The server's answer to {method} is over {jsonio.LARGE_BYTES:,} bytes."))
        result = opened(result)
        self.capabilities = said if isinstance(said := result.get("capabilities"), dict) else {}
        self._instructions = told if isinstance(told := result.get("instructions"), str) else ""
        return result

    async def _send(
        self, invocation: Invocation, audience: Audience | None, method: str, era: str | None, params: Message
    ) -> Message:
        request_id, meta = next(self._ids), dict[str, Any](invocation.trace_headers())
        if audience and audience.wants_progress:
            meta["progressToken"] = request_id
        if era == STATELESS:
            offered = self._offered(audience)
            if method.startswith("tasks/") or (audience and method == "tools/call"):
                offered |= {"extensions": {EXTENSION: {}}}
            meta |= _ENVELOPE | {f"{_RESERVED}clientCapabilities": offered}
            if audience and audience.log_level:
                meta[f"{_RESERVED}logLevel"] = audience.log_level
        request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params | {"_meta": meta}}
        invocation.mcp_request = method, params.get("name"), era, request_id
        sending = self._wire.send(invocation, request, era)
        return result_of(
            await (self._wire.calls.during(request_id, invocation, sending) if audience else sending)
        )

    def _offered(self, audience: Audience | None) -> Message:
        """For one call, its caller's. A session or a list of tools is for all, so it has both modes."""
        modes = audience.answers if audience else ("form", "url") if self.elicitation else ()
        return {"elicitation": {mode: {} for mode in modes}} if modes else {}


async def read_aside(tenant: str, size: int, work: Callable[..., T], *arguments: Any) -> T:
    """Work on a list of tools, wherever suits its size. Raises `McpError`."""
    if size <= jsonio.MEDIUM_BYTES:
        return work(*arguments)
    try:
        return await (offload if size > jsonio.LARGE_BYTES else in_turn)(tenant, size, work, *arguments)
    except OffloadFailed as failure:
        raise McpError(garbled(f"The server's list of tools could not be read: {failure}.")) from None


def _page(result: Message) -> tuple[bytes, int, Any]:
    """Its tools as JSON, their number, and the next cursor."""
    try:
        page = opened(result)
    except McpError as error:
        # Without its data, which may be large.
        raise McpError(error.failure, refused=error.refused) from None
    if not isinstance(listed := page.get("tools"), list):
        raise McpError(garbled("The server's answer has no list of tools."))
    if len(jsonio.dumps(cursor := page.get("nextCursor"))) > jsonio.MEDIUM_BYTES:
        raise McpError(garbled(f"The server's cursor is over {jsonio.MEDIUM_BYTES:,} bytes."))
    tools = [tool for tool in listed if isinstance(tool, dict)]
    return jsonio.dumps(tools), len(tools), cursor


def _misunderstood(error: McpError) -> bool:
    """A refused credential or a rate limit says nothing about the era or the session."""
    return error.refused and error.failure.code not in ("upstream_auth", "upstream_rate_limited")
