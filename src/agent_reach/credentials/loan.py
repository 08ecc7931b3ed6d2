"""The credentials that one attempt borrows, and keeping them out of whatever comes back."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.keeper import Keeper
from agent_reach.credentials.providers import Provider
from agent_reach.credentials.scrubber import Scrubber

_scrubber_of = lru_cache(maxsize=256)(Scrubber)


class Loan:
    __slots__ = ("_connector", "_keeper", "_lent", "_tenant")

    def __init__(self, keeper: Keeper, tenant: str, connector: str) -> None:
        self._keeper, self._tenant, self._connector = keeper, tenant, connector
        self._lent: dict[str, Provider] = {}

    async def lend(self, name: str, scope: str | None) -> str:
        try:
            provider, value = await self._keeper.lend(self._tenant, self._connector, name, scope)
        except CredentialError as error:
            raise CredentialError(self.cleaner()(str(error)), transient=error.transient) from None
        self._lent[value] = provider
        return value

    def discard(self) -> bool:
        """The system refused them. Says whether borrowing again may give better ones."""
        renewable = [provider.discard(value) for value, provider in self._lent.items()]
        return any(renewable)

    def cleaner(self, disguises: tuple[str, ...] = ()) -> Callable[[Any], Any]:
        """Takes the secrets out of a JSON value. It may be run on another thread."""
        return self.scrubber(disguises).clean

    def scrubber(self, disguises: tuple[str, ...] = ()) -> Scrubber:
        known = self._keeper.scrubber(self._tenant, self._connector, self._lent)
        return known | _scrubber_of(disguises) if disguises else known
