"""Every tenant's secrets, as the scrubber needs them. A change costs the same however many there are."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable
from functools import lru_cache
from typing import Any

from agent_reach.credentials.index import Connectors, SecretIndex, entries_of
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.protocol.globs import Globs

# Another connector's secret is scrubbed only from this length, or a weak password would mangle results.
_UNMISTAKABLE = 12

scrubber_of = lru_cache(maxsize=256)(Scrubber)


class KnownSecrets:
    def __init__(self) -> None:
        self._tenants: defaultdict[str, SecretIndex] = defaultdict(SecretIndex)
        # For log lines that belong to no tenant.
        self._all = SecretIndex()
        self._own: tuple[SecretIndex, ...] = ()
        self._hashes: tuple[Container[str], ...] = ()
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._scrubbers: dict[tuple[str | None, str | None], Scrubber] = {}

    def add_own(self, secret: str) -> None:
        """One of the gateway's that was chosen for it, and so cannot be told by its looks."""
        if Scrubber(tokens=True).clean(secret) == secret:
            self._own += (SecretIndex(entries_of(secret)),)
            self._scrubbers.clear()

    def follow_hashes(self, *hashes: Container[str]) -> None:
        """Those of the gateway's tokens, by which the ones without a checksum are known."""
        self._hashes += hashes
        self._scrubbers.clear()

    def add(self, tenant: str, secret: str, connectors: Connectors = None) -> None:
        entries, only = entries_of(secret), _only_for(secret, connectors)
        self._tenants[tenant].add(entries, only)
        self._all.add(entries, only)
        self._counts[tenant][secret] += 1

    def remove(self, tenant: str, secret: str, connectors: Connectors = None) -> None:
        entries, only, counts = entries_of(secret), _only_for(secret, connectors), self._counts[tenant]
        self._tenants[tenant].remove(entries, only)
        self._all.remove(entries, only)
        counts[secret] -= 1
        if not counts[secret]:
            del counts[secret]

    def scrubber(self, tenant: str | None, connector: str | None, lent: Collection[str] = ()) -> Scrubber:
        """It follows later changes. It knows the secrets in `lent` even if they have been removed by now."""
        if (scrubber := self._scrubbers.get((tenant, connector))) is None:
            indexes = (self._all if tenant is None else self._tenants[tenant], *self._own)
            scrubber = Scrubber(indexes=indexes, connector=connector, tokens=True, hashes=self._hashes)
            self._scrubbers[tenant, connector] = scrubber
        for secret in lent:
            if len(secret) < _UNMISTAKABLE or secret not in self._counts[tenant or ""]:
                return scrubber | scrubber_of(tuple(lent))
        return scrubber

    def scrub_log(self, value: Any, tenant: str | None, connector: str | None) -> Any:
        """A tenant's line loses all of its secrets and no other's. Any other line loses the unmistakable."""
        return self.scrubber(tenant, None if tenant else connector or "").clean(value)

    def scrub_alert(self, value: Any, tenant: str | None) -> Any:
        return self.scrubber(tenant, "").clean(value)


class HeldSecrets:
    """One credential's: those of its configuration, and the last `most` that it was issued."""

    __slots__ = ("_connectors", "_fixed", "_issued", "_known", "_most", "_tenant")

    def __init__(
        self, known: KnownSecrets, tenant: str, connectors: Globs, fixed: Iterable[str], most: int
    ) -> None:
        self._known, self._tenant, self._connectors, self._most = known, tenant, connectors, most
        self._fixed = tuple(fixed)
        self._issued: list[str] = []
        for secret in self._fixed:
            known.add(tenant, secret, connectors)

    def all(self) -> list[str]:
        return [*self._issued, *self._fixed]

    def learn(self, secret: str) -> None:
        if secret in self._issued:
            self._issued.remove(secret)  # One that is still in use must be the last to be forgotten.
        else:
            self._known.add(self._tenant, secret, self._connectors)
        self._issued.append(secret)
        if len(self._issued) > self._most:
            self._known.remove(self._tenant, self._issued.pop(0), self._connectors)

    def forget(self) -> None:
        """Its credential is gone. A call that still borrows from it scrubs what it was lent."""
        for secret in self.all():
            self._known.remove(self._tenant, secret, self._connectors)
        self._fixed, self._issued, self._most = (), [], 0


def _only_for(secret: str, connectors: Connectors) -> Connectors:
    return connectors if len(secret) < _UNMISTAKABLE else None
