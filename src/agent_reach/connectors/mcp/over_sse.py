"""The HTTP+SSE transport of 2024: each message is a POST, and all answers come on one stream."""

import asyncio
import time
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from yarl import URL

from agent_reach.connectors.base import CHECK, Failure, Host, Invocation, any_room
from agent_reach.connectors.http.auth import PathKey, listed
from agent_reach.connectors.http.exchange import Answer, Exchange, Request, read_answer
from agent_reach.connectors.mcp import rpc
from agent_reach.connectors.mcp.duplex import Duplex, Link
from agent_reach.connectors.mcp.events import EVENT_STREAM, Position, events
from agent_reach.connectors.mcp.guests import Send
from agent_reach.connectors.mcp.manifest import McpManifest
from agent_reach.connectors.mcp.over_http import BROKEN, Courtesies, borrower, turned_away
from agent_reach.connectors.mcp.rpc import McpError, SessionExpired
from agent_reach.net.bodies import BodyTooLarge
from agent_reach.net.client import Response
from agent_reach.net.policy import Endpoint

_NO_STREAM = "The server did not open an event stream that names its `endpoint`."
_ELSEWHERE = "The server's stream or `endpoint` is at another origin, to which the gateway sends nothing."
# A server of that transport names it at once.
_ENDPOINT_SECONDS = 10.0


class Streams:
    """Opens a connector's streams."""

    what, ended, has_new_era = "event stream", "The server's event stream ended before it answered.", False

    def __init__(self, manifest: McpManifest, host: Host) -> None:
        self._manifest, self._off_limits = manifest, host.off_limits
        # The `endpoint` is whole as the server gives it.
        others = [use for use in listed(manifest.auth) if not isinstance(use, PathKey)]
        posting = manifest.model_copy(update={"auth": others})
        self._exchange = Exchange(posting, host.off_limits)
        self.courtesies = Courtesies(self._exchange)

    async def environment(self, invocation: Invocation) -> dict[str, str]:
        return {}

    async def start(self, invocation: Invocation, env: dict[str, str], wire: Duplex) -> Link:
        # Its own, or a few open streams would take all of the connector's connections.
        exchange, system_call = Exchange(self._manifest, self._off_limits), replace(invocation, action=CHECK)
        stream = _Stream(self, exchange, wire, borrower(invocation))
        try:
            await stream.open(system_call, self._manifest)
        except BaseException as error:
            if isinstance(error, McpError):
                error.failure.certainty = "not_done"
            await stream.stop()
            raise
        finally:
            invocation.disguises = system_call.disguises
        return stream

    def sender(self, address: Any) -> Send:
        return partial(self.post, address)

    def request(self, endpoint: str, line: bytes) -> Request:
        headers, url = self._exchange.headers(), URL(endpoint, encoded=True)
        headers["Content-Type"] = "application/json"
        return Request("POST", "", url.raw_query_string, headers, line, moved_to=url.raw_path)

    async def post(self, endpoint: str, invocation: Invocation, line: bytes) -> None:
        answer = await self._exchange.send(invocation, self.request(endpoint, line))
        if isinstance(answer, Failure):
            raise McpError(answer)
        if answer.status == 404:
            raise SessionExpired
        if not answer.accepted:
            invocation.answer = answer.raw()
            raise self.refusal(answer, invocation)

    def refusal(self, answer: Answer, invocation: Invocation) -> McpError:
        return McpError(turned_away(self._manifest, answer, invocation), refused=True)

    async def close(self) -> None:
        try:
            await self.courtesies.sent()
        finally:
            await self._exchange.close()


class _Stream:
    backlog = 0

    def __init__(self, streams: Streams, exchange: Exchange, wire: Duplex, lender: Invocation) -> None:
        self._streams, self._exchange, self._wire, self._lender = streams, exchange, wire, lender
        self.address = ""
        self._reading: asyncio.Task[None] | None = None

    @property
    def listening(self) -> bool:
        return self._reading is not None and not self._reading.done()

    async def open(self, system_call: Invocation, manifest: McpManifest) -> None:
        headers, home = self._exchange.headers(), URL(manifest.base_url or "")
        headers["Accept"] = EVENT_STREAM
        response = await self._exchange.begin(system_call, Request("GET", "", manifest.query, headers))
        if isinstance(response, Failure):
            raise McpError(response)
        if response.status != 200 or response.content_type != EVENT_STREAM:
            try:
                if response.status < 300:
                    raise McpError(rpc.garbled(_NO_STREAM))
                raise self._streams.refusal(await read_answer(response, system_call), system_call)
            finally:
                response.close()
        named = asyncio.get_running_loop().create_future()
        self._reading = asyncio.create_task(self._read(response, named))
        await asyncio.wait([named, self._reading], timeout=_ENDPOINT_SECONDS, return_when="FIRST_COMPLETED")
        if not named.done():
            raise McpError(rpc.garbled(_NO_STREAM))
        if (endpoint := endpoint_at(home, response.url, named.result())) is None:
            raise McpError(Failure("not_done", "upstream_error", _ELSEWHERE, details={"transport": "sse"}))
        self.address = endpoint

    async def send(self, invocation: Invocation, line: bytes) -> None:
        self._lender = borrower(invocation)
        await self._streams.post(self.address, invocation, line)

    def write(self, line: bytes, deadline: float) -> None:
        if time.monotonic() < deadline and self.address:
            self._streams.courtesies.send(self._lender, self._streams.request(self.address, line))

    def lingering(self) -> tuple[asyncio.Future[None], ...]:
        return ()

    async def is_outdated(self) -> bool:
        return False

    async def stop(self) -> None:
        """Closing the stream ends the session, so a cancellation goes first."""
        try:
            await self._streams.courtesies.sent()
            if self._reading:
                self._reading.cancel()
                await asyncio.wait([self._reading])
        finally:
            await self._exchange.close()

    async def _read(self, response: Response, named: asyncio.Future[bytes]) -> None:
        at, cause = Position(), None
        try:
            with suppress(*BROKEN):
                async with aclosing(events(response, any_room, at)) as texts:
                    async for text in texts:
                        at.size = 0
                        if at.name == b"endpoint" and not named.done():
                            named.set_result(text)
                        elif at.name in (b"", b"message") and self.address:
                            self._wire.take(text.replace(b"\n", b" "))
        except BodyTooLarge:
            cause = rpc.TOO_LARGE
        finally:
            response.close()
            self._wire.end(cause)


def endpoint_at(home: URL, stream: URL, said: bytes) -> str | None:
    """Its path and query, if it and the stream that names it are at the server's own origin."""
    try:
        text = said.decode().strip()
        url = stream.join(URL(text, encoded=text.isascii() and text.isprintable() and " " not in text))
        if url.scheme == home.scheme and Endpoint.of(home) == Endpoint.of(stream) == Endpoint.of(url):
            return f"{home.origin()}{url.raw_path_qs}"
    except ValueError:
        pass
    return None
