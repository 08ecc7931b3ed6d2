"""The ways to one system, in order of preference. Every connection that a connector makes starts here."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from socket import socket
from typing import Any, Literal, Protocol, TypeVar

from agent_reach.net.addresses import OffLimits, Privacy, redirect_refusal, refusal
from agent_reach.net.dns import CachedName, Lookup, system_lookup
from agent_reach.net.policy import Egress, Endpoint, Hop, authority, hop_of
from agent_reach.net.sockets import ProxyLoginRefused, connect, tunnel


class _Closable(Protocol):
    def close(self) -> object: ...


T = TypeVar("T")
C = TypeVar("C", bound=_Closable)

# After this many failures in a row a way is tried last, until a probe finds it back.
FAILURES = 3
PROBE_INTERVAL = 5.0


class Unreachable(Exception):
    """No connection was made, so nothing was sent. The message names no address: a model reads it."""

    def __init__(self, step: Literal["dns", "refused", "connect"], message: str) -> None:
        super().__init__(message)
        self.step = step


def login_refused() -> Unreachable:
    return Unreachable("refused", "The proxy wants a login that it accepts; check `egress.proxy_credential`.")


@dataclass(frozen=True, slots=True)
class ConnectionInfo:
    """How a connection was made."""

    address: str
    # 0 for the first way, and 1 and up for the backups.
    rank: int
    made_at: float
    # How many times a way had come back by then.
    epoch: int
    proxied: bool = False

    def describe(self, facts: dict[str, Any], *, reused: bool) -> None:
        facts["address"], facts["reused"] = self.address, reused
        if "dns_ms" not in facts:
            facts["dns_ms"] = facts["connect_ms"] = 0.0
        if self.rank:
            facts["backup"] = self.rank


@dataclass(slots=True)
class _Candidate:
    rank: int
    name: CachedName
    port: int
    is_proxy: bool
    # The name that the system's certificate must bear there.
    host: str
    failures: int = 0
    failed_at: float = 0.0


class Route:
    def __init__(
        self,
        endpoint: Endpoint,
        policy: Egress,
        off_limits: OffLimits,
        lookup: Lookup = system_lookup,
        *,
        others: Sequence[Endpoint] = (),
        to_stores: bool = False,
        redirected_from: Privacy | None = None,
    ) -> None:
        """`others` are servers of the same system under names of their own, for `dial_by_name`."""
        self.endpoint, self.policy = endpoint, policy
        self._off_limits, self._to_stores = off_limits, to_stores
        self._redirected_from = redirected_from
        first = hop_of(policy.proxy) if policy.proxy else Hop(endpoint.host, None, False)
        self._ways = []
        for rank, hop in enumerate([first, *map(hop_of, policy.backups)]):
            pinned = [] if rank or hop.is_proxy else list(map(str, policy.addresses))
            name = CachedName(hop.host, lookup, policy.connect_timeout, pinned or _literal(hop.host))
            self._ways.append(_Candidate(rank, name, hop.port or endpoint.port, hop.is_proxy, endpoint.host))
        for other in others:
            name = CachedName(other.host, lookup, policy.connect_timeout, _literal(other.host))
            self._ways.append(_Candidate(len(self._ways), name, other.port, False, other.host))
        self._epoch = 0
        self._probe: asyncio.Task[None] | None = None
        self._probe_with: Callable[[_Candidate, str], Awaitable[_Closable]] = self._socket
        self._closed = False
        # The proxies' `user:password`, as the last connection was given it. Probes use it too.
        self._login: str | None = None

    async def connect(
        self, facts: dict[str, Any], deadline: float = math.inf, login: str | None = None
    ) -> tuple[socket, ConnectionInfo]:
        """A non-blocking socket to the system, through a proxy if need be. Raises `Unreachable`.

        Given the call's `deadline`, an address that hangs leaves time for the next.
        """
        self._login = login
        return await self._first_that_works(self._socket, facts, deadline)

    async def dial(
        self, opener: Callable[[str, int], Awaitable[T]], facts: dict[str, Any], deadline: float = math.inf
    ) -> tuple[T, ConnectionInfo]:
        """For a library that takes no socket, and so no proxy. Raises `Unreachable`.

        `opener` connects to an IP address and port. It raises `OSError` to have the next one tried.
        """
        return await self._first_that_works(lambda way, address: opener(address, way.port), facts, deadline)

    async def dial_by_name(
        self, opener: Callable[[str, str, int], Awaitable[T]], facts: dict[str, Any]
    ) -> tuple[T, ConnectionInfo]:
        """As `dial`, but `opener` is first given the name of the server that it is to find there."""
        return await self._first_that_works(
            lambda way, address: opener(way.host, address, way.port), facts, math.inf
        )

    async def connect_http(
        self,
        greet: Callable[[socket], Awaitable[C]],
        facts: dict[str, Any],
        deadline: float,
        login: str | None = None,
    ) -> tuple[C, ConnectionInfo]:
        """`greet` takes the socket over and shakes hands. It raises `OSError` to have the next one tried."""

        async def opener(way: _Candidate, address: str) -> C:
            # Proxies forward plain HTTP, and most refuse a tunnel to its port.
            made = await (self._socket(way, address) if self.endpoint.tls else connect(address, way.port))
            return await greet(made)

        self._probe_with, self._login = opener, login
        return await self._first_that_works(opener, facts, deadline)

    def keeps(self, link: ConnectionInfo) -> bool:
        """Whether a connection may be used again: it is not too old, and no better way has come back."""
        now = time.monotonic()
        self._ways[link.rank].name.keep_fresh(now)
        if link.rank:
            self._probe_soon(link.rank, now)
        return now - link.made_at < self.policy.max_age and not (link.rank and link.epoch != self._epoch)

    def refusal(self, address: str, port: int, *, is_proxy: bool) -> str | None:
        """Why no connection to the system may be made by way of this IP address."""
        system, ports, stores = self.endpoint, self._off_limits.admin_ports, self._off_limits.stores
        behind = refusal(system.host, system.port, ports, stores) if is_proxy else None
        problem = behind or refusal(address, port, ports, () if self._to_stores else stores)
        if problem is None and self._redirected_from is not None:
            return redirect_refusal(system.host if is_proxy else address, self._redirected_from)
        return problem

    async def close(self) -> None:
        self._closed = True
        if self._probe is not None:
            self._probe.cancel()
            await asyncio.wait([self._probe])
        for way in self._ways:
            await way.name.close()

    async def _first_that_works(
        self, opener: Callable[[_Candidate, str], Awaitable[T]], facts: dict[str, Any], deadline: float
    ) -> tuple[T, ConnectionInfo]:
        facts.update(address=None, reused=False, dns_ms=0.0, connect_ms=0.0)
        errors = {}
        ways = sorted(self._ways, key=lambda way: way.failures >= FAILURES)
        for way in ways:
            try:
                made, address = await self._try(way, opener, facts, deadline, last=way is ways[-1])
            except Unreachable as error:
                errors[way.rank] = error
                continue
            link = ConnectionInfo(address, way.rank, time.monotonic(), self._epoch, way.is_proxy)
            link.describe(facts, reused=False)
            self._probe_soon(way.rank, link.made_at)
            return made, link
        raise errors[0]

    async def _try(
        self,
        way: _Candidate,
        opener: Callable[[_Candidate, str], Awaitable[T]],
        facts: dict[str, Any],
        deadline: float,
        *,
        last: bool,
    ) -> tuple[T, str]:
        try:
            addresses = await self._look_up(way, facts, math.inf if last else deadline)
            error = Unreachable("dns", "The system's host name could not be resolved.")
            for address in addresses:
                share = math.inf if last and address == addresses[-1] else deadline
                try:
                    made = await self._open(way, address, opener, facts, share)
                except Unreachable as failure:
                    error = failure
                    continue
                self._epoch += way.failures > 0
                way.failures = 0
                return made, facts["address"]
            raise error
        except (Unreachable, asyncio.CancelledError):
            # A cancel counts, or a dead address would never be left by calls with a short timeout.
            way.failures, way.failed_at = way.failures + 1, time.monotonic()
            raise

    def _patience(self, deadline: float) -> float:
        return min(self.policy.connect_timeout, (deadline - time.monotonic()) / 2)

    async def _look_up(self, way: _Candidate, facts: dict[str, Any], deadline: float) -> list[str]:
        start = time.monotonic()
        try:
            return await way.name.addresses(self._patience(deadline))
        finally:
            _add_time(facts, "dns_ms", start)

    async def _open(
        self,
        way: _Candidate,
        address: str,
        opener: Callable[[_Candidate, str], Awaitable[T]],
        facts: dict[str, Any],
        deadline: float,
    ) -> T:
        start, facts["address"] = time.monotonic(), authority(address, way.port)
        if problem := self.refusal(address, way.port, is_proxy=way.is_proxy):
            facts["error"] = problem
            raise Unreachable("refused", "The system's address is one that the gateway never calls.")
        try:
            async with asyncio.timeout(self._patience(deadline)):
                made = await opener(way, address)
        except asyncio.CancelledError:
            way.name.failed(address)
            raise
        except OSError as failure:
            way.name.failed(address)
            facts["error"] = type(failure).__name__
            if isinstance(failure, ProxyLoginRefused):
                raise login_refused() from failure
            raise Unreachable("connect", "No connection to the system could be made.") from failure
        finally:
            _add_time(facts, "connect_ms", start)
        facts.pop("error", None)
        return made

    async def _socket(self, way: _Candidate, address: str) -> socket:
        made = await connect(address, way.port)
        target = authority(self.endpoint.host, self.endpoint.port)
        return await tunnel(made, target, self._login) if way.is_proxy else made

    def _probe_soon(self, rank: int, now: float) -> None:
        due = [way for way in self._ways[:rank] if way.failures and now - way.failed_at >= PROBE_INTERVAL]
        if due and self._probe is None and not self._closed:
            self._probe = asyncio.create_task(self._look_for(due))

    async def _look_for(self, ways: list[_Candidate]) -> None:
        try:
            for way in ways:
                with suppress(Unreachable):
                    made, _ = await self._try(way, self._probe_with, {}, math.inf, last=True)
                    made.close()
        finally:
            self._probe = None


def _literal(host: str) -> list[str] | None:
    try:
        return [str(ip_address(host))]
    except ValueError:
        return None


def _add_time(facts: dict[str, Any], name: str, start: float) -> None:
    facts[name] = round(facts.get(name, 0.0) + (time.monotonic() - start) * 1000, 3)
