"""The secrets that are out with one call each, from their issue until they are revoked."""

import asyncio
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field

from agent_reach.credentials.background import BackgroundTasks
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.known import KnownSecrets
from agent_reach.credentials.providers import Issuer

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
    def __init__(self, background: BackgroundTasks, known: KnownSecrets) -> None:
        self._background, self._known = background, known
        self._revoked: defaultdict[str, deque[Lease]] = defaultdict(deque)

    async def begin(self, tenant: str, issuer: Issuer, scope: str | None, deadline: float) -> Lease:
        """Set its `ended` to have it revoked, even while it is still being issued."""
        await issuer.capacity.acquire()
        lease = Lease()
        self._background.start(self._hold(lease, tenant, issuer, scope, deadline))
        return lease

    async def _hold(
        self, lease: Lease, tenant: str, issuer: Issuer, scope: str | None, deadline: float
    ) -> None:
        def learn(secret: str) -> None:
            lease.secrets.append(secret)
            self._known.add(tenant, secret)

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
            issuer.capacity.release()
            (revoked := self._revoked[tenant]).append(lease)
            for secret in revoked.popleft().secrets if len(revoked) > _REMEMBERED else ():
                self._known.remove(tenant, secret)
