"""Takes due rows from a queue and handles them, with no lane starving another."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import Context
from typing import Generic, Protocol, TypeVar

from agent_reach.ledger.queues import Job
from agent_reach.observe.logs import current_trace, log
from agent_reach.store.database import StoreUnavailable

# A process handles this many times a lane's limit at once, over all lanes.
LANES_AT_FULL_SPEED = 16

# Gives a slot back.
Release = Callable[[], object]
# Slots for up to so many rows of a lane, or None if it needs none.
Reserve = Callable[[str, int], Awaitable[Sequence[Release] | None]]


T = TypeVar("T")


class Source(Protocol[T]):
    async def lanes(self) -> list[str]: ...

    async def claim(self, room: dict[str, int]) -> list[Job[T]]: ...


def share_out(lanes: list[str], busy: Mapping[str, int], per_lane: int) -> dict[str, int]:
    """How many rows each lane may start. A lane is named `tenant/…`.

    Each free place goes to the tenant that has the fewest. A tenant with none gets one even if none is free.
    """
    load, by_tenant = Counter(busy), Counter[str]()
    for lane, count in busy.items():
        by_tenant[_tenant(lane)] += count
    free = per_lane * LANES_AT_FULL_SPEED - load.total()
    hungry = [lane for lane in lanes if load[lane] < per_lane]
    if sum(per_lane - load[lane] for lane in hungry) <= free:
        return {lane: per_lane - load[lane] for lane in hungry}
    room = Counter[str]()
    while hungry:
        lane = min(hungry, key=lambda each: (by_tenant[_tenant(each)], load[each]))
        if free <= 0 and by_tenant[_tenant(lane)]:
            break
        free -= 1
        room[lane] += 1
        load[lane] += 1
        by_tenant[_tenant(lane)] += 1
        if load[lane] == per_lane:
            hungry.remove(lane)
    return dict(room)


def _tenant(lane: str) -> str:
    return lane.partition("/")[0]


class QueueConsumer(Generic[T]):
    """`handle` is given a row, and the monotonic time from before it was claimed."""

    def __init__(
        self,
        queue: Source[T],
        handle: Callable[[T, float], Awaitable[None]],
        per_lane: int,
        wake: asyncio.Event,
        reserve: Reserve | None = None,
    ) -> None:
        self._queue = queue
        self._handle = handle
        self._per_lane = per_lane
        self._wake = wake
        self._reserve = reserve
        self._handling: dict[asyncio.Task[None], str] = {}
        self._slots: dict[asyncio.Task[None], Release] = {}
        # How many rows each capped lane started in the last turn.
        self._started = Counter[str]()

    async def turn(self) -> None:
        lanes = await self._queue.lanes()
        busy = Counter(self._handling.values())
        room = share_out(lanes, busy, self._per_lane)
        reserved: dict[str, list[Release]] = {}
        try:
            await self._fit_to_caps(room, busy, reserved)
            clock = time.monotonic()
            for job in await self._queue.claim(room) if room else ():
                handling = asyncio.create_task(self._guarded(job, clock), context=Context())
                self._handling[handling] = job.lane
                handling.add_done_callback(self._done)
                if job.lane in reserved:
                    self._slots[handling] = reserved[job.lane].pop()
                    self._started[job.lane] += 1
                    self._wake.set()
        finally:
            for unused in reserved.values():
                for release in unused:
                    release()

    async def drain(self, patience: float) -> None:
        """A row that is given up is due again once its lease lapses."""
        if self._handling:
            await asyncio.wait(self._handling, timeout=patience)
        for handling in self._handling:
            handling.cancel()
        await asyncio.gather(*self._handling, return_exceptions=True)

    async def _fit_to_caps(
        self, room: dict[str, int], busy: Counter[str], reserved: dict[str, list[Release]]
    ) -> None:
        """A row is claimed only with a slot in hand, so one that must wait stays queued and loses no time."""
        if self._reserve is None:
            return
        started, self._started = self._started, Counter()
        # A tenant's lanes may share one cap, and then the idlest goes first.
        for lane in sorted(room, key=lambda each: (busy[each], random.random())):
            # Few at first, since a slot that finds no row is kept from a sync call meanwhile.
            if (slots := await self._reserve(lane, min(room[lane], 2 * started[lane] or 1))) is None:
                continue
            del room[lane]
            if slots:
                reserved[lane], room[lane] = list(slots), len(slots)

    async def _guarded(self, job: Job[T], clock: float) -> None:
        current_trace.set(job.trace_id)
        try:
            await self._handle(job.item, clock)
        except StoreUnavailable as error:
            log.error("background work must wait for the database", cause=str(error))
        except Exception:  # noqa: BLE001 - one row's fault must not stop the queue
            log.exception("background work failed", id=job.id)

    def _done(self, handling: asyncio.Task[None]) -> None:
        del self._handling[handling]
        if release := self._slots.pop(handling, None):
            release()
        self._wake.set()
