"""An aiohttp session that sends each request once, to the address given, and remembers nothing."""

import warnings
from collections.abc import Coroutine
from contextvars import ContextVar
from typing import Any, Protocol

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

# Calls beyond this wait for a free connection, within their deadline and provably unsent.
MAX_CONNECTIONS = 1024
# With aiohttp's 8 KiB, one long cookie in the answer would turn a finished write into an unknown one.
_MAX_HEADER_BYTES = 64 * 1024


class ConnectionLost(aiohttp.ClientConnectionError):
    """The connection died before an answer came. The request may have been acted on."""


class Sender(Protocol):
    may_have_left: bool


_sender: ContextVar[Sender | None] = ContextVar("sender", default=None)


def new_session() -> aiohttp.ClientSession:
    """A pooled session with no resends, redirects, cookies, proxy or timeout: the caller bounds the wait."""
    return _Session(
        connector=aiohttp.TCPConnector(limit=MAX_CONNECTIONS),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        trust_env=False,
        middlewares=(_send_once,),
        request_class=_Request,
        max_field_size=_MAX_HEADER_BYTES,
    )


async def send(
    session: aiohttp.ClientSession, sender: Sender, method: str, url: URL, **options: Any
) -> aiohttp.ClientResponse:
    """Make a request on a `new_session`. However it ends, `sender.may_have_left` is true to the facts.

    Build `url` with `encoded=True`, or yarl rewrites its path. The caller releases the response.
    """
    sender.may_have_left = False
    token = _sender.set(sender)
    try:
        return await session.request(method, url, allow_redirects=False, **options)
    finally:
        _sender.reset(token)


async def _send_once(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        return await handler(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        # On these two, aiohttp would silently send a GET, PUT or DELETE again.
        raise ConnectionLost("The connection was closed before an answer came") from error


class _Request(aiohttp.ClientRequest):
    def send(self, conn: Connection) -> Coroutine[Any, Any, aiohttp.ClientResponse]:
        # Runs with a connection in hand, before the first byte. A tracing hook would cost 25 µs more.
        if (sender := _sender.get()) is not None:
            sender.may_have_left = True
        return super().send(conn)


# aiohttp discourages subclasses, but has no other way to turn redirects off for a whole session.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):

    class _Session(aiohttp.ClientSession):
        def _request(self, *args: Any, **options: Any) -> Coroutine[Any, Any, aiohttp.ClientResponse]:
            # A redirect would resend the body, and carry an API key to another origin.
            options["allow_redirects"] = False
            if (own := options.get("middlewares")) is not None:
                options["middlewares"] = (_send_once, *own)
            return super()._request(*args, **options)
