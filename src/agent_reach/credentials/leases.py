"""The secrets that are out with one call each, from their issue until they are revoked."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agent_reach.credentials.background import BackgroundTasks
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.providers import Issuer
from agent_reach.credentials.scrubber import Scrubber

# A connector's last log lines may arrive after its call has ended.
_REMEMBERED = 16
# A lease that nobody ends is revoked this long after its call's deadline.
_GRACE = 5.0


@dataclass(eq=False, slots=True)
class Lease:
    secrets: list[str] = field(default_factory=list)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    result: asyncio.Future[str | Exception] = field(default_factory=asyncio.Future)

    async def value(self) -> str:
        result = await asyncio.shield(self.result)
        if isinstance(result, Exception):
            raise result
        return result


class Leases:
    """`changed` is told the tenant whose secrets have grown."""

    def __init__(self, background: BackgroundTasks, changed: Callable[[str], None]) -> None:
        self._background, self._changed = background, changed
        self._out: dict[Lease, str] = {}
        self._revoked: deque[tuple[Lease, str]] = deque(maxlen=_REMEMBERED)
        self._scrubber: Scrubber | None = None

    async def begin(self, tenant: str, issuer: Issuer, scope: str | None, deadline: float) -> Lease:
        """Set its `ended` to have it revoked, even while it is still being issued."""
        await issuer.capacity.acquire()
        lease = Lease()
        self._out[lease] = tenant
        self._background.start(self._hold(lease, issuer, scope, deadline))
        return lease

    def secrets(self, tenant: str | None) -> list[str]:
        known = (*self._out.items(), *self._revoked)
        return [secret for lease, owner in known if tenant in (None, owner) for secret in lease.secrets]

    def scrub(self, value: Any) -> Any:
        scrubber = self._scrubber = self._scrubber or Scrubber(self.secrets(None))
        return scrubber.clean(value)

    async def _hold(self, lease: Lease, issuer: Issuer, scope: str | None, deadline: float) -> None:
        def learn(secret: str) -> None:
            lease.secrets.append(secret)
            self._scrubber = None
            self._changed(self._out[lease])

        try:
            async with issuer.issued(scope, deadline, learn) as value:
                learn(value)
                lease.result.set_result(value)
                with suppress(TimeoutError):
                    await asyncio.wait_for(lease.ended.wait(), deadline + _GRACE - time.monotonic())
        except Exception as error:
            if lease.result.done():
                raise
            lease.result.set_result(error)
        finally:
            if not lease.result.done():
                lease.result.set_result(CredentialError("the gateway is stopping", transient=True))
            self._revoked.append((lease, self._out.pop(lease)))
            issuer.capacity.release()
