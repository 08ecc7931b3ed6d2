"""HTTP on a `Route`: aiohttp's pool, filled with the route's connections."""

import asyncio
import math
import ssl
import time
from contextvars import ContextVar
from dataclasses import dataclass
from socket import socket
from typing import Any, Protocol, cast

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from yarl import URL

from agent_reach.net.addresses import OffLimits
from agent_reach.net.dns import Lookup, system_lookup
from agent_reach.net.policy import Egress, Endpoint, hop_of
from agent_reach.net.route import ConnectionInfo, Route, Unreachable
from agent_reach.net.session import MAX_HEADER_BYTES, connection_limit

# The system's own, and those that its redirects lead to.
_MAX_ORIGINS = 32
# The caller bounds the wait.
_NO_TIMEOUT = aiohttp.ClientTimeout()
# With any proxy set, aiohttp writes the whole URL in the request line, as a proxy needs.
_SOME_PROXY = URL("http://proxy")


class Sender(Protocol):
    may_have_left: bool
    deadline: float
    facts: dict[str, Any]


@dataclass(slots=True)
class _Trip:
    sender: Sender
    # When it got its connection.
    began: float | None = None
    reused: bool = False


# How a request's facts reach the connector. A tracing hook would cost 25 µs.
_trip: ContextVar[_Trip] = ContextVar("trip")


class Client:
    def __init__(
        self, home: Endpoint, policy: Egress, off_limits: OffLimits, lookup: Lookup = system_lookup
    ) -> None:
        self._connector = _Connector(home, policy, off_limits, lookup)

    async def send(
        self, sender: Sender, method: str, url: URL, options: dict[str, Any]
    ) -> aiohttp.ClientResponse:
        """However it ends, `sender.may_have_left` is true to the facts. Raises `Unreachable` too.

        Build `url` with `encoded=True`, or yarl rewrites its path. For https, `options["ssl"]` is a
        context. The caller releases the response.
        """
        sender.may_have_left = False
        trip = _Trip(sender)
        token = _trip.set(trip)
        try:
            # A session would cost a tenth of a read. Without one, nothing can resend or redirect.
            request = aiohttp.ClientRequest(method, url, loop=asyncio.get_running_loop(), **options)
            connection = await self._connector.connect(request, [], _NO_TIMEOUT)
            response = None
            try:
                assert connection.protocol is not None
                connection.protocol.set_response_params(
                    skip_payload=method == "HEAD", read_until_eof=True, max_field_size=MAX_HEADER_BYTES
                )
                response = await request.send(connection)
                return await response.start(connection)
            except BaseException:
                if response is not None:
                    response.close()
                connection.close()
                raise
        except BaseException:
            if trip.reused and trip.began is not None:
                # What silently dropped this one has dropped its neighbours, and the retry must miss them.
                self._connector.doubt_before = max(self._connector.doubt_before, trip.began)
            raise
        finally:
            _trip.reset(token)
            waited = None if trip.began is None else round((time.monotonic() - trip.began) * 1e6) / 1000
            sender.facts["response_ms"] = waited

    async def close(self) -> None:
        await self._connector.close()
        for route in list(self._connector.routes.values()):
            await route.close()


class _Handler(ResponseHandler):
    route: Route
    link: ConnectionInfo
    last_taken: float | None = None

    def close(self) -> None:
        # A polite close waits for the peer, and goes on sending a request that was given up.
        self.abort()


class _Connector(aiohttp.BaseConnector):
    def __init__(self, home: Endpoint, policy: Egress, off_limits: OffLimits, lookup: Lookup) -> None:
        super().__init__(limit=connection_limit(), keepalive_timeout=policy.idle_timeout)
        self._home, self._policy, self._off_limits, self._lookup = home, policy, off_limits, lookup
        self.routes = {home: Route(home, policy, off_limits, lookup)}
        self.doubt_before = -math.inf

    async def connect(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> Connection:
        while True:
            connection = await super().connect(req, traces, timeout)
            handler: _Handler = connection.protocol  # type: ignore[assignment]
            taken = handler.last_taken
            # `should_close`: words that came while it was idle, such as a 408, would pass for the answer.
            if taken is None or (
                taken > self.doubt_before and not handler.should_close and handler.route.keeps(handler.link)
            ):
                break
            connection.close()
        trip, now = _trip.get(), time.monotonic()
        if now >= trip.sender.deadline:
            # After a freeze, this can run before the timer that cancels it.
            connection.close()
            raise Unreachable("connect", "The time was up before the request could be sent.")
        trip.began = handler.last_taken = now
        trip.reused = taken is not None
        handler.link.describe(trip.sender.facts, reused=trip.reused)
        if handler.link.proxied and not handler.route.endpoint.tls:
            req.proxy = _SOME_PROXY
        # The first byte follows at once.
        trip.sender.may_have_left = True
        return connection

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: Any, timeout: Any
    ) -> ResponseHandler:
        route, sender = await self._route_to(Endpoint.of(req.url)), _trip.get().sender
        loop = asyncio.get_running_loop()
        tls = cast(ssl.SSLContext, req.ssl) if route.endpoint.tls else None
        name = route.endpoint.host.rstrip(".") if tls else None

        async def greet(made: socket) -> _Handler:
            pair = await loop.create_connection(
                lambda: _Handler(loop), sock=made, ssl=tls, server_hostname=name
            )
            return pair[1]

        handler, link = await route.connect_http(greet, sender.facts, sender.deadline)
        handler.route, handler.link = route, link
        return handler

    async def _route_to(self, endpoint: Endpoint) -> Route:
        if (route := self.routes.get(endpoint)) is None:
            # Pinned and backup addresses are the system's own. Proxies lead anywhere.
            proxies = [text for text in self._policy.backups if hop_of(text).is_proxy]
            policy = self._policy.model_copy(update={"addresses": [], "backups": proxies})
            route = self.routes[endpoint] = Route(endpoint, policy, self._off_limits, self._lookup)
            if len(self.routes) > _MAX_ORIGINS:
                await self.routes.pop(next(each for each in self.routes if each != self._home)).close()
        return route

    def _cleanup(self) -> None:
        super()._cleanup()
        # aiohttp would look again only after a whole `idle_timeout`, and so hold some for twice as long.
        if self._cleanup_handle is not None:
            self._cleanup_handle.cancel()
            self._cleanup_handle = self._loop.call_later(min(self._policy.idle_timeout / 4, 1), self._cleanup)
