"""HTTP on a `Route`. With no aiohttp session in between, nothing can resend or redirect a request."""

import asyncio
import math
import re
import ssl
import time
from functools import lru_cache, partial
from typing import Any, Protocol

import aiohttp
from aiohttp.http import RawResponseMessage
from aiohttp.http_writer import _serialize_headers
from multidict import CIMultiDict
from yarl import URL

from agent_reach.net.addresses import OffLimits, Privacy, privacy_of
from agent_reach.net.dns import Lookup, system_lookup
from agent_reach.net.gzip_ends import require_gzip_ends
from agent_reach.net.http_connection import MAX_HEADS, HttpConnection, StreamedBody, TooManyHeads
from agent_reach.net.policy import Egress, Endpoint, hop_of
from agent_reach.net.pool import IdleConnections
from agent_reach.net.route import ConnectionInfo, Route, login_refused
from agent_reach.net.session import connection_limit
from agent_reach.net.sockets import ProxyLoginRefused, proxy_authorization
from agent_reach.net.whole_answers import Head, WholeBody

# The system's own, and those that its redirects lead to.
_MAX_ORIGINS = 32
_NO_BODY_EXPECTED = frozenset(("GET", "HEAD", "OPTIONS"))
# A write trusts an idle connection this long where its server does not say. Common servers wait 2 s or more.
_UNANNOUNCED = 1.0
# For the request to reach the server before an announced timeout.
_MARGIN = 1.0
_TIMEOUT = re.compile(r"\btimeout\s*=\s*\"?([0-9]{1,9})", re.IGNORECASE)


class Sender(Protocol):
    may_have_left: bool
    deadline: float
    facts: dict[str, Any]

    def leaving(self) -> None: ...


class Response:
    """An answer whose head has come. It holds its connection until it is released."""

    __slots__ = ("_address", "_finish", "_link", "_streaming", "content", "headers", "method", "status")

    def __init__(
        self,
        method: str,
        address: str,
        link: ConnectionInfo,
        head: RawResponseMessage | Head,
        content: aiohttp.StreamReader | WholeBody,
        finish: "partial[None]",
        streaming: HttpConnection | None,
    ) -> None:
        self.method, self.status, self.headers, self.content = method, head.code, head.headers, content
        self._address, self._link, self._streaming = address, link, streaming
        self._finish: partial[None] | None = finish

    @property
    def url(self) -> URL:
        return URL(self._address, encoded=True)

    @property
    def privacy(self) -> Privacy:
        """Of the address that answered."""
        host = self.url.raw_host if self._link.proxied else self._link.address.rpartition(":")[0].strip("[]")
        return privacy_of(host or "")

    @property
    def content_type(self) -> str:
        """Without its parameters."""
        media = self.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        return media if media.count("/") == 1 else "application/octet-stream"

    @property
    def content_length(self) -> int | None:
        length = self.headers.get("Content-Length", "")
        return int(length) if length.isdecimal() else None

    async def sent(self, deadline: float) -> bool:
        """As `HttpConnection.sent`, for a request with a streamed body. Ask before closing it."""
        return self._streaming is None or await self._streaming.sent(deadline)

    def close(self) -> None:
        """Gives its connection back if the whole answer has come, and otherwise drops it."""
        if (finish := self._finish) is not None:
            self._finish = None
            finish(answered=self.content.is_eof(), keep_alive=self.headers.get("Keep-Alive", ""))


@lru_cache(maxsize=64)
def _kept_for(keep_alive: str, unannounced: float) -> float:
    """How long a server that sent this header certainly keeps an idle connection."""
    announced = _TIMEOUT.search(keep_alive)
    return max(int(announced[1]) - _MARGIN, int(announced[1]) / 2) if announced else unannounced


class _Origin:
    def __init__(self, url: URL, route: Route) -> None:
        self.url, self.route = str(url), route
        self.idle = IdleConnections(route, HttpConnection.is_reusable, HttpConnection.close)
        self.headers = CIMultiDict(Host=url.host_port_subcomponent or "")
        self.headers.update(aiohttp.ClientRequest.DEFAULT_HEADERS)

    def request(
        self,
        method: str,
        target: str,
        headers: CIMultiDict[str],
        body: bytes | StreamedBody | None,
        link: ConnectionInfo,
        login: str | None,
    ) -> bytes:
        fields = self.headers.copy()
        fields.update(headers)
        if body is not None:
            fields["Content-Length"] = str(len(body))
            fields.setdefault("Content-Type", "application/octet-stream")
        elif method not in _NO_BODY_EXPECTED:
            fields["Content-Length"] = "0"
        if link.proxied and not self.route.endpoint.tls:
            target = self.url + target
            if login:
                fields["Proxy-Authorization"] = proxy_authorization(login)
        # It raises `ValueError` for a control character, with which a value could add a header.
        head = _serialize_headers(f"{method} {target} HTTP/1.1", fields)
        return head + body if isinstance(body, bytes) else head

    async def close(self) -> None:
        self.idle.close()
        await self.route.close()


class Client:
    def __init__(
        self, home: Endpoint, policy: Egress, off_limits: OffLimits, lookup: Lookup = system_lookup
    ) -> None:
        require_gzip_ends()
        self._home, self._policy, self._off_limits, self._lookup = home, policy, off_limits, lookup
        self._origins: dict[str, _Origin] = {}
        self._room = asyncio.Semaphore(connection_limit())
        self._busy: set[HttpConnection] = set()
        self._closed = False
        # Whoever sets `idle_timeout` knows the server.
        self._unannounced = math.inf if "idle_timeout" in policy.model_fields_set else _UNANNOUNCED

    async def send(
        self,
        sender: Sender,
        method: str,
        origin: str,
        target: str,
        headers: CIMultiDict[str],
        body: bytes | StreamedBody | None,
        tls: ssl.SSLContext | None,
        writes: bool,
        redirected_from: Privacy | None = None,
        login: str | None = None,
    ) -> Response:
        """However it ends, `sender.may_have_left` is true to the facts. The caller closes the response.

        `target` is the path and query, already encoded. An https `origin` needs `tls`. Raises `Unreachable`,
        `TimeoutError`, `BodyUnavailable`, `aiohttp.ClientError`, and `HttpProcessingError` if it is not HTTP.
        """
        facts = sender.facts
        sender.may_have_left, facts["response_ms"] = False, None
        await self._room.acquire()
        try:
            # A connection is shared only between requests that may go equally far in.
            key = origin if redirected_from is None else f"{origin} {redirected_from}"
            place = self._origins.get(key) or await self._add(key, origin, redirected_from)
            if idle := place.idle.take(tls, writes=writes):
                connection, link = idle
                link.describe(facts, reused=True)
            else:
                connection, link = await self._connect(place.route, tls, sender, login)
        except BaseException:
            self._room.release()
            raise
        self._busy.add(connection)
        began = time.monotonic()
        finish, streaming = partial(self._finish, place, connection, link, tls, began), None
        try:
            connection.expect_answer(method)
            if body is None or isinstance(body, bytes):
                connection.send(place.request(method, target, headers, body, link, login), sender.leaving)
            else:
                streaming = connection
                connection.stream(
                    place.request(method, target, headers, body, link, login), body, sender.leaving
                )
            head, content = await connection.read()
            heads = 1
            while 100 <= head.code < 200 and head.code != 101:
                if (heads := heads + 1) > MAX_HEADS:
                    raise TooManyHeads
                head, content = await connection.read()
        except BaseException:
            finish(answered=False)
            if idle and sender.may_have_left:
                place.idle.doubt(began)
            raise
        finally:
            facts["response_ms"] = round((time.monotonic() - began) * 1e6) / 1000
        if head.code == 407 and link.proxied and tls is None:
            finish(answered=False)
            sender.may_have_left = False
            raise login_refused() from ProxyLoginRefused()
        return Response(method, place.url + target, link, head, content, finish, streaming)

    async def close(self) -> None:
        self._closed = True
        for connection in self._busy:
            connection.reset()
        for place in list(self._origins.values()):
            await place.close()
        # A transport closes its socket in the loop's next turn.
        await asyncio.sleep(0)

    def _finish(
        self,
        place: _Origin,
        connection: HttpConnection,
        link: ConnectionInfo,
        tls: ssl.SSLContext | None,
        began: float,
        *,
        answered: bool,
        keep_alive: str = "",
    ) -> None:
        self._busy.remove(connection)
        self._room.release()
        if not answered:
            connection.reset()
        elif connection.is_reusable():
            # From the request: the server's wait began no sooner, and we may have read its answer late.
            place.idle.put(connection, link, tls, began + _kept_for(keep_alive, self._unannounced))
        else:
            connection.close()

    async def _connect(
        self, route: Route, tls: ssl.SSLContext | None, sender: Sender, login: str | None
    ) -> tuple[HttpConnection, ConnectionInfo]:
        assert (tls is not None) == route.endpoint.tls
        greet = partial(HttpConnection.over, tls=tls, host=route.endpoint.host)
        connection, link = await route.connect_http(greet, sender.facts, sender.deadline, login)
        if self._closed:
            connection.close()
            raise aiohttp.ClientConnectionError("The client is closed.")
        return connection, link

    async def _add(self, key: str, origin: str, redirected_from: Privacy | None) -> _Origin:
        url, policy = URL(origin, encoded=True), self._policy
        if (endpoint := Endpoint.of(url)) != self._home:
            # Pinned and backup addresses are the system's own. Proxies lead anywhere.
            proxies = [text for text in policy.backups if hop_of(text).is_proxy]
            policy = policy.model_copy(update={"addresses": [], "backups": proxies})
        route = Route(endpoint, policy, self._off_limits, self._lookup, redirected_from=redirected_from)
        place = self._origins[key] = _Origin(url, route)
        if len(self._origins) > _MAX_ORIGINS:
            # The first is the system's own, as a redirect can only follow a request to that.
            await self._origins.pop(list(self._origins)[1]).close()
        return place
