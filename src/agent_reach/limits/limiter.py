"""Grants a call its counts and slots: on this machine first, and then among all nodes.

Asking in that order refuses a flood without Redis, and leaves each node its own counts when Redis is away.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from agent_reach.limits.charges import Charge, Denial
from agent_reach.limits.cluster import Cluster
from agent_reach.limits.counters import Counters
from agent_reach.limits.slots import Slots
from agent_reach.limits.store import LimitStore

# Gives slots back, and is called once. Its result, if any, is done when other nodes can have them.
Release = Callable[[], asyncio.Future[object] | None]


def _nothing() -> None:
    pass


class Limiter:
    def __init__(
        self, limit_store: LimitStore, counters: Counters, slots: Slots, cluster: Cluster | None
    ) -> None:
        self.limit_store = limit_store
        self._counters = counters
        self._slots = slots
        self._cluster = cluster

    async def take(self, charges: Sequence[Charge], caps: Sequence[Charge]) -> Denial | Release:
        """All of them or none."""
        if charges and (denial := await self._counters.take(charges)):
            return denial
        if caps and (full := self._slots.take(caps)):
            await self._counters.refund(charges)
            return Denial(0.0, full)
        holder = self._cluster.new_holder() if self._cluster else ""
        release: Release = partial(self._release, caps, holder) if caps else _nothing
        if self._cluster:
            try:
                denial = await self._cluster.take(charges, caps, holder)
            except BaseException:
                release()
                raise
            if denial:
                self._slots.release(caps)
                await self._counters.refund(charges)
                return denial
        return release

    async def refund(self, charges: Sequence[Charge]) -> None:
        await self._counters.refund(charges)
        if self._cluster:
            await self._cluster.refund(charges)

    async def used(self, charges: Sequence[Charge]) -> tuple[list[float], bool]:
        """The calls that each holds now, and whether those of all nodes are among them."""
        here = [
            self._slots.used(each) if each.meter.kind == "concurrency" else self._counters.used(each)
            for each in charges
        ]
        if self._cluster is None or (shared := await self._cluster.used(charges)) is None:
            return here, False
        # A Redis that came back empty knows less than this machine, whose own count still refuses calls.
        return list(map(max, here, shared)), True

    async def reserve(self, lane: str, most: int) -> list[Release] | None:
        """Slots for up to so many of a lane's queued tasks. None: the lane has no cap."""
        tenant, _, connector = lane.partition("/")
        tenant_limits = self.limit_store.by_tenant.get(tenant)
        if tenant_limits is None or not (caps := tenant_limits.caps(connector)):
            return None
        grants = await asyncio.gather(*(self.take((), caps) for _ in range(most)))
        return [grant for grant in grants if not isinstance(grant, Denial)]

    def _release(self, caps: Sequence[Charge], holder: str) -> asyncio.Future[object] | None:
        self._slots.release(caps)
        return self._cluster.release(caps, holder) if self._cluster else None
