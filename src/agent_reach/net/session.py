"""An aiohttp session that sends each request once, to the address given, and remembers nothing."""

import errno
import resource
import socket
import warnings
from collections.abc import Coroutine
from functools import partial
from typing import Any

import aiohttp

from agent_reach.net.addresses import OffLimits, refusal

MAX_CONNECTIONS = 8192
# With aiohttp's 8 KiB, one long cookie in the answer would turn a finished write into an unknown one.
MAX_HEADER_BYTES = 64 * 1024


class ConnectionLost(aiohttp.ClientConnectionError):
    """The connection died before an answer came. The request may have been acted on."""


def connection_limit() -> int:
    """Calls beyond it wait for a free connection, within their deadline and provably unsent."""
    # Each has its caller's socket too, and one hanging system must leave files for the others.
    return min(MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 3)


def new_session(off_limits: OffLimits) -> aiohttp.ClientSession:
    """A pooled session with no resends, redirects, cookies, proxy or timeout: the caller bounds the wait."""
    return _Session(
        connector=aiohttp.TCPConnector(
            limit=connection_limit(), socket_factory=partial(allowed_socket, off_limits)
        ),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        trust_env=False,
        middlewares=(_send_once,),
        max_field_size=MAX_HEADER_BYTES,
    )


def allowed_socket(off_limits: OffLimits, resolved: aiohttp.AddrInfoType) -> socket.socket:
    """An unconnected socket for an address that the gateway may call."""
    family, kind, protocol, _, address = resolved
    if problem := refusal(address[0], address[1], off_limits.admin_ports, off_limits.stores):
        raise PermissionError(errno.EACCES, problem)
    return socket.socket(family, kind, protocol)


def was_refused(error: BaseException) -> bool:
    """Whether a request failed for its address, so that another try would too."""
    return isinstance(error, aiohttp.ClientConnectorError) and error.os_error.errno == errno.EACCES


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


# aiohttp discourages subclasses, but has no other way to turn redirects off for a whole session.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):

    class _Session(aiohttp.ClientSession):
        def _request(self, *args: Any, **options: Any) -> Coroutine[Any, Any, aiohttp.ClientResponse]:
            # A redirect would resend the body, and carry an API key to another origin.
            options["allow_redirects"] = False
            if (own := options.get("middlewares")) is not None:
                options["middlewares"] = (_send_once, *own)
            return super()._request(*args, **options)
