"""The ways to one system, in order of preference. Every connection that a connector makes starts here."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from socket import socket
from typing import Any, Literal, TypeVar

from agent_reach.egress.addresses import ADMIN_PORTS, refusal
from agent_reach.egress.dns import Lookup, Name, system_lookup
from agent_reach.egress.policy import Egress, Endpoint, Hop, authority, hop_of
from agent_reach.egress.sockets import connect, tunnel

T = TypeVar("T")

# After this many failures in a row a way is tried last, until a probe finds it back.
FAILURES = 3
PROBE_INTERVAL = 5.0


class Unreachable(Exception):
    """No connection was made, so nothing was sent. The message names no address: a model reads it."""

    def __init__(self, step: Literal["dns", "refused", "connect"], message: str) -> None:
        super().__init__(message)
        self.step = step


@dataclass(frozen=True, slots=True)
class Link:
    """How a connection was made."""

    address: str
    # 0 for the first way, and 1 and up for the backups.
    rank: int
    made_at: float
    # How many times a way had come back by then.
    epoch: int

    def describe(self, facts: dict[str, Any], *, reused: bool) -> None:
        facts |= {"address": self.address, "reused": reused}
        if self.rank:
            facts["backup"] = self.rank


@dataclass(slots=True)
class _Way:
    rank: int
    name: Name
    port: int
    is_proxy: bool
    failures: int = 0
    failed_at: float = 0.0


class Route:
    def __init__(self, endpoint: Endpoint, policy: Egress, lookup: Lookup = system_lookup) -> None:
        self.endpoint, self.policy = endpoint, policy
        first = hop_of(policy.proxy) if policy.proxy else Hop(endpoint.host, None, False)
        self._ways = []
        for rank, hop in enumerate([first, *map(hop_of, policy.backups)]):
            pinned = [] if rank or hop.is_proxy else list(map(str, policy.addresses))
            name = Name(hop.host, lookup, policy.connect_timeout, pinned or _literal(hop.host))
            self._ways.append(_Way(rank, name, hop.port or endpoint.port, hop.is_proxy))
        self._epoch = 0
        self._probe: asyncio.Task[None] | None = None

    async def connect(self, facts: dict[str, Any]) -> tuple[socket, Link]:
        """A non-blocking socket to the system, through a proxy if need be. Raises `Unreachable`."""
        return await self._first_that_works(self._socket, facts)

    async def dial(self, opener: Callable[[str, int], Awaitable[T]], facts: dict[str, Any]) -> tuple[T, Link]:
        """For a library that takes no socket, and so no proxy. Raises `Unreachable`.

        `opener` connects to an IP address and port. It raises `OSError` to have the next one tried.
        """
        return await self._first_that_works(lambda way, address: opener(address, way.port), facts)

    def keeps(self, link: Link) -> bool:
        """Whether a connection may be used again: it is not too old, and no better way has come back."""
        now = time.monotonic()
        if link.rank:
            self._probe_soon(link.rank, now)
        return now - link.made_at < self.policy.max_age and not (link.rank and link.epoch != self._epoch)

    async def close(self) -> None:
        if self._probe is not None:
            self._probe.cancel()
            await asyncio.wait([self._probe])
        for way in self._ways:
            await way.name.close()

    async def _first_that_works(
        self, opener: Callable[[_Way, str], Awaitable[T]], facts: dict[str, Any]
    ) -> tuple[T, Link]:
        errors = []
        for way in sorted(self._ways, key=lambda way: way.failures >= FAILURES):
            try:
                made, address = await self._try(way, opener, facts)
            except Unreachable as error:
                errors.append(error)
                continue
            link = Link(address, way.rank, time.monotonic(), self._epoch)
            link.describe(facts, reused=False)
            self._probe_soon(way.rank, link.made_at)
            return made, link
        raise errors[0]

    async def _try(
        self, way: _Way, opener: Callable[[_Way, str], Awaitable[T]], facts: dict[str, Any]
    ) -> tuple[T, str]:
        try:
            result = await self._open(way, opener, facts)
        except (Unreachable, asyncio.CancelledError):
            # A cancel counts, or a dead address would never be left by calls with a short timeout.
            way.failures, way.failed_at = way.failures + 1, time.monotonic()
            raise
        self._epoch += way.failures > 0
        way.failures = 0
        return result

    async def _open(
        self, way: _Way, opener: Callable[[_Way, str], Awaitable[T]], facts: dict[str, Any]
    ) -> tuple[T, str]:
        start = time.monotonic()
        addresses = await way.name.addresses()
        facts["dns_ms"] = _since(start)
        error = Unreachable("dns", "The system's host name could not be resolved.")
        for address in addresses:
            start, facts["address"] = time.monotonic(), authority(address, way.port)
            if problem := refusal(address, way.port, ADMIN_PORTS):
                facts["error"] = problem
                error = Unreachable("refused", "The system's address is one that the gateway never calls.")
                continue
            try:
                async with asyncio.timeout(self.policy.connect_timeout):
                    made = await opener(way, address)
                facts.pop("error", None)
                return made, facts["address"]
            except asyncio.CancelledError:
                way.name.failed(address)
                raise
            except OSError as failure:
                way.name.failed(address)
                facts["error"] = type(failure).__name__
                error = Unreachable("connect", "No connection to the system could be made.")
            finally:
                facts["connect_ms"] = _since(start)
        raise error

    async def _socket(self, way: _Way, address: str) -> socket:
        made = await connect(address, way.port)
        return await tunnel(made, authority(self.endpoint.host, self.endpoint.port)) if way.is_proxy else made

    def _probe_soon(self, rank: int, now: float) -> None:
        due = [way for way in self._ways[:rank] if way.failures and now - way.failed_at >= PROBE_INTERVAL]
        if due and self._probe is None:
            self._probe = asyncio.create_task(self._look_for(due))

    async def _look_for(self, ways: list[_Way]) -> None:
        try:
            for way in ways:
                with suppress(Unreachable):
                    made, _ = await self._try(way, self._socket, {})
                    made.close()
        finally:
            self._probe = None


def _literal(host: str) -> list[str] | None:
    try:
        return [str(ip_address(host))]
    except ValueError:
        return None


def _since(start: float) -> float:
    return round((time.monotonic() - start) * 1000, 3)
