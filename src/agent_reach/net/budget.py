"""A quantity that tenants share, such as memory. Whoever wants more than is left waits, by turns."""

import asyncio
from collections import Counter, deque


class Budget:
    def __init__(self, total: int, share: int) -> None:
        """One tenant holds at most `share`, so that what it holds for long leaves room for the others."""
        self._left, self._share = total, share
        self._held = Counter[str]()
        # The tenant that was served last is last.
        self._waiting: dict[str, deque[tuple[int, asyncio.Future[None]]]] = {}

    async def take(self, tenant: str, amount: int, *, urgent: bool = False) -> int:
        """Gives what to `give_back`, which is at most a share. `urgent` goes before the tenant's others."""
        amount = min(amount, self._share)
        place = amount, asyncio.get_running_loop().create_future()
        queue = self._waiting.setdefault(tenant, deque())
        queue.appendleft(place) if urgent else queue.append(place)
        self._serve()
        try:
            await place[1]
        except asyncio.CancelledError:
            self.give_back(tenant, 0 if place[1].cancelled() else amount)
            raise
        return amount

    def has_room(self, tenant: str, amount: int) -> bool:
        return not self._waiting and min(amount, self._share) <= min(
            self._left, self._share - self._held[tenant]
        )

    def give_back(self, tenant: str, amount: int) -> None:
        self._left += amount
        self._held[tenant] -= amount
        if not self._held[tenant]:
            del self._held[tenant]
        if tenant in self._waiting:
            self._waiting[tenant] = self._waiting.pop(tenant)
        self._serve()

    def _serve(self) -> None:
        while (tenant := self._next()) is not None:
            queue = self._waiting[tenant]
            amount, granted = queue[0]
            if amount > self._left:
                # Nobody passes it, or small wishes would starve a large one.
                return
            queue.popleft()
            del self._waiting[tenant]
            if queue:
                self._waiting[tenant] = queue
            self._left -= amount
            self._held[tenant] += amount
            granted.set_result(None)

    def _next(self) -> str | None:
        for tenant, queue in list(self._waiting.items()):
            while queue and queue[0][1].cancelled():
                queue.popleft()
            if not queue:
                del self._waiting[tenant]
            elif self._held[tenant] + queue[0][0] <= self._share:
                return tenant
        return None
