"""What the databases behind a server share: a pool of logged-in connections, and the failures to make one."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable
from dataclasses import replace
from typing import Generic, Protocol, TypeVar

from agent_reach.connectors.base import Failure, Host, Invocation, Outcome, Unread
from agent_reach.connectors.sql.manifest import PING, SqlManifest
from agent_reach.net.pool import Pool
from agent_reach.net.route import Route

CONNECTIONS = 10
# Reading this many rows past the cap costs about as much as a new connection.
SPARE_ROWS = 2000

NO_TLS = "The database offers no TLS. If that is meant, set `tls: none`."
NO_DATABASE = "The server has no database of the connector's name."
LOGIN_REFUSED = "The database did not accept the connector's login."


class Session(Protocol):
    def is_alive(self) -> bool: ...

    def close(self) -> Awaitable[None] | None: ...


S = TypeVar("S", bound=Session)


class ConnectionRejected(Exception):
    """The server was reached, and another of its addresses would do no better."""

    def __init__(self, code: str, message: str) -> None:
        self.failure = Failure("not_done", code, message, stale_credential=code == "upstream_auth")


class ServerConnector(ABC, Generic[S]):
    def __init__(self, manifest: SqlManifest, host: Host) -> None:
        self._manifest = manifest
        first, *others = manifest.endpoints()
        self._route = Route(
            first, manifest.egress, host.off_limits, others=others, to_stores=manifest.gateway_server
        )
        self._pool = Pool[S](self._route, CONNECTIONS, lambda it: it.is_alive(), lambda it: it.close())

    @abstractmethod
    async def call(self, invocation: Invocation) -> Outcome | Unread: ...

    async def check(self, invocation: Invocation) -> Failure | None:
        outcome = await self.call(replace(invocation, action=PING))
        return outcome if isinstance(outcome, Failure) else None

    async def close(self) -> None:
        await self._pool.close()
