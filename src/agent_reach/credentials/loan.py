"""The credentials that one attempt borrows, and keeping them out of whatever comes back."""

from collections.abc import Callable
from typing import Any

from agent_reach.credentials.errors import AccountChanged, CredentialError, NotConnected
from agent_reach.credentials.known import scrubber_of
from agent_reach.credentials.leases import Lease
from agent_reach.credentials.providers import Issuer, Provider
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.credentials.store import CredentialStore
from agent_reach.credentials.way_out import Borrower, borrower
from agent_reach.manifest.models import Manifest
from agent_reach.protocol.requests import User


class Loan:
    """Leaving its `with` block revokes what was issued for it. `effect` is None where there is no action."""

    __slots__ = (
        "_accounts",
        "_connector",
        "_credential_store",
        "_deadline",
        "_effect",
        "_leases",
        "_lent",
        "_manifest",
        "_over",
        "_tenant",
        "_tokens",
        "_user",
    )

    def __init__(
        self,
        credential_store: CredentialStore,
        tenant: str,
        manifest: Manifest,
        deadline: float,
        effect: str | None = None,
        user: User | None = None,
        accounts: dict[str, str] | None = None,
    ) -> None:
        """`accounts` are the user's, by credential. Of a personal credential, nothing else is lent."""
        self._user, self._accounts = user, accounts
        self._credential_store, self._tenant, self._connector = credential_store, tenant, manifest.name
        self._manifest = manifest
        self._tokens: tuple[tuple[Provider, str], ...] = ()
        self._deadline, self._effect = deadline, effect
        self._lent: dict[str, Provider | Issuer] = {}
        self._leases: dict[tuple[str, str | None], Lease] = {}
        self._over = False

    def __enter__(self) -> None:
        self._over = False

    def __exit__(self, *_: object) -> None:
        self._over = True
        while self._leases:
            self._leases.popitem()[1].ended.set()

    async def lend(self, name: str, scope: str | None) -> str:
        source, scope = self._credential_store.source(
            self._tenant, self._connector, name, scope, self._effect
        )
        if self._accounts and name in self._accounts:
            source = await self._users_own(name, self._accounts[name])
        try:
            if source.per_call:
                value = await self._lease(source, name, scope)
            elif source.asks_for_tokens:
                value = await self._token(source, name, scope)
            else:
                value = await source.fetch(scope)
        except NotConnected:
            raise NotConnected(name) from None
        except CredentialError as error:
            message = self.cleaner()(f"Credential {name} failed: {error}.")
            raise CredentialError(message, transient=error.transient, retry_after=error.retry_after) from None
        self._lent[value] = source
        return value

    def discard(self) -> bool:
        """The system refused them. Says whether borrowing again may give better ones."""
        renewable = [source.per_call or source.discard(value) for value, source in self._lent.items()]
        return any(renewable)

    def accepted(self) -> None:
        for source, value in self._tokens:
            source.accepted(value)

    def cleaner(self, disguises: tuple[str, ...] = ()) -> Callable[[Any], Any]:
        """Takes the secrets out of a JSON value. It may be run later, on another thread."""
        return self.lasting_scrubber(disguises).clean

    def scrubber(self, disguises: tuple[str, ...] = ()) -> Scrubber:
        """For use at once: it forgets a secret that is revoked or deleted afterwards."""
        known = self._credential_store.known.scrubber(self._tenant, self._connector, self._lent)
        return known | scrubber_of(disguises) if disguises else known

    def lasting_scrubber(self, disguises: tuple[str, ...] = ()) -> Scrubber:
        return self._credential_store.known.scrubber(self._tenant, self._connector) | self.lent(disguises)

    def lent(self, disguises: tuple[str, ...] = ()) -> Scrubber:
        """Knows only what the system was given."""
        return scrubber_of((*self._lent, *disguises))

    async def _token(self, source: Provider, name: str, scope: str | None) -> str:
        # What the way out itself needs, such as a proxy's login, cannot be fetched by that way.
        before = borrower.set(None if borrower.get() else Borrower(self._manifest, name, self.lend))
        try:
            value = await source.fetch(scope)
        finally:
            borrower.reset(before)
        self._tokens += ((source, value),)
        return value

    async def _users_own(self, name: str, account: str) -> Provider:
        store = self._credential_store
        if self._user is None or (self._tenant, name) not in store.personal:
            raise AccountChanged(f"Credential {name} was replaced, and is for another account now.")
        if (grant := await store.grants.find(self._tenant, self._user.key, name, account)) is None:
            raise NotConnected(name)
        if grant.account != account:
            raise AccountChanged(f"The user has connected {name} anew, perhaps with another account.")
        return grant.source

    async def _lease(self, issuer: Issuer, name: str, scope: str | None) -> str:
        if not self._over and (name, scope) not in self._leases:
            begun = await self._credential_store.leases.begin(self._tenant, issuer, scope, self._deadline)
            # While it waited for room, the call may have ended or asked again.
            if self._over or self._leases.setdefault((name, scope), begun) is not begun:
                begun.ended.set()
        if self._over:
            raise CredentialError("the call that asked for it is over")
        lease = self._leases[name, scope]
        value = await lease.value()
        self._lent |= dict.fromkeys(lease.secrets, issuer)
        return value
