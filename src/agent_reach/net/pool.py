"""A pool for protocols whose connection carries one call at a time."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct

from agent_reach.net.route import ConnectionInfo, Route

T = TypeVar("T")


class _Idle(Struct, Generic[T]):
    connection: T
    link: ConnectionInfo
    identity: object
    since: float
    write_by: float


class IdleConnections(Generic[T]):
    """`alive` says, without I/O, that the server has not closed one. `drop` closes it, and never waits."""

    def __init__(self, route: Route, alive: Callable[[T], bool], drop: Callable[[T], object]) -> None:
        self._route, self._alive, self._drop = route, alive, drop
        self._idle: list[_Idle[T]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._doubt_before = -math.inf
        self._closed = False

    def take(self, identity: object, *, writes: bool = False) -> tuple[T, ConnectionInfo] | None:
        while self._idle:
            idle = self._idle.pop()
            if idle.identity == identity and self._usable(idle):
                if not writes or time.monotonic() < idle.write_by:
                    return idle.connection, idle.link
                # The write's new connection takes its place. The older ones still serve reads.
                self._drop(idle.connection)
                break
            self._drop(idle.connection)
        return None

    def put(self, connection: T, link: ConnectionInfo, identity: object, write_by: float = math.inf) -> None:
        """After `write_by` its server may close it at any moment, which would leave a write in doubt."""
        self._idle.append(_Idle(connection, link, identity, time.monotonic(), write_by))
        if self._closed:
            self.close()
        elif self._timer is None:
            self._sweep_soon()

    def doubt(self, taken_at: float) -> None:
        """One has failed. What silently dropped it has dropped its neighbours: a retry must miss them."""
        self._doubt_before = max(self._doubt_before, taken_at)

    def close(self) -> None:
        self._closed = True
        if self._timer is not None:
            self._timer.cancel()
        while self._idle:
            self._drop(self._idle.pop().connection)

    def _usable(self, idle: _Idle[T]) -> bool:
        fresh = idle.since > max(time.monotonic() - self._route.policy.idle_timeout, self._doubt_before)
        return fresh and self._route.keeps(idle.link) and self._alive(idle.connection)

    def _sweep_soon(self) -> None:
        if self._idle:
            pause = min(self._route.policy.idle_timeout / 4, 1.0)
            self._timer = asyncio.get_running_loop().call_later(pause, self._sweep)

    def _sweep(self) -> None:
        before, self._idle, self._timer = self._idle, [], None
        for idle in before:
            if self._usable(idle):
                self._idle.append(idle)
            else:
                self._drop(idle.connection)
        self._sweep_soon()


class Borrower(Protocol):
    facts: dict[str, Any]
    may_have_left: bool
    lingering: tuple[asyncio.Future[Any], ...]


class Pool(Generic[T]):
    """Lends at most `size` connections at once. `alive` is as in `IdleConnections`.

    `close` ends one, and sends nothing that it still holds. The pool awaits what it returns, if anything.
    """

    def __init__(
        self,
        route: Route,
        size: int,
        alive: Callable[[T], bool],
        close: Callable[[T], Awaitable[None] | None],
    ) -> None:
        self._route, self._close = route, close
        self._idle = IdleConnections(route, alive, self.drop)
        self._room = asyncio.Semaphore(size)
        self._closing: set[asyncio.Future[None]] = set()

    @asynccontextmanager
    async def lend(
        self,
        opener: Callable[[], Awaitable[tuple[T, ConnectionInfo]]],
        borrower: Borrower,
        identity: object = None,
    ) -> AsyncIterator[T]:
        """A connection that logged in as `identity`. One that an exception or a cancel leaves is dropped."""
        facts = borrower.facts
        async with self._room:
            if idle := self._idle.take(identity):
                connection, link = idle
                link.describe(facts, reused=True)
            else:
                connection, link = await opener()
            start = time.monotonic()
            try:
                yield connection
            except BaseException:
                if (closing := self.drop(connection)) and borrower.may_have_left:
                    borrower.lingering += (asyncio.shield(closing),)
                if idle:
                    self._idle.doubt(start)
                raise
            finally:
                facts["response_ms"] = round((time.monotonic() - start) * 1000, 3)
            self._idle.put(connection, link, identity)

    def drop(self, connection: T) -> asyncio.Future[None] | None:
        if (rest := self._close(connection)) is None:
            return None
        self._closing.add(closing := asyncio.ensure_future(rest))
        closing.add_done_callback(self._closing.discard)
        return closing

    async def close(self) -> None:
        """Closes its route too."""
        self._idle.close()
        await self._route.close()
        await asyncio.gather(*self._closing)
