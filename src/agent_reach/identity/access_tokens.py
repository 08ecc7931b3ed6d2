"""The OAuth access tokens that this process has seen. One costs a query the first time, and none after."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from weakref import WeakSet

import msgspec
from cachetools import LRUCache
from sqlalchemy import ColumnElement, RowMapping, delete, select

from agent_reach.identity.app_store import AppStore
from agent_reach.identity.apps import App, token_hash
from agent_reach.identity.authentication import BadCredential, NotAllowed, Principal
from agent_reach.identity.idp_store import IdpStore
from agent_reach.identity.user_store import UserStore
from agent_reach.protocol import tokens
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.requests import User
from agent_reach.store.cipher import Cipher
from agent_reach.store.database import Database, Transaction
from agent_reach.store.mirror import SLICE, Key
from agent_reach.store.sealed import CONSENT
from agent_reach.store.tables import oauth_access as accesses
from agent_reach.store.tables import oauth_client as clients
from agent_reach.store.tables import oauth_consent as consents

# The kind of change that ends consents. Its key is a consent's id, a user's key or a client's name.
CHANGE = "oauth_consent"
MAX_HELD = 10_000


class Terms(msgspec.Struct, frozen=True):
    """The sealed part of a consent."""

    user: User
    # Paths below the app's issuer.
    resources: tuple[str, ...]
    redirect_uri: str
    challenge: str
    # The idp's refresh token.
    idp_token: str | None = None


def terms_of(cipher: Cipher, row: RowMapping) -> Terms:
    return msgspec.convert(CONSENT.open(cipher, row), Terms)


def remove_consents(tx: Transaction, *which: ColumnElement[bool]) -> int:
    """In a `revision.change` that names `CHANGE`, so that every process forgets their tokens."""
    tx.change(delete(accesses).where(accesses.c.consent_id.in_(select(consents.c.id).where(*which))))
    return tx.change(delete(consents).where(*which))


@dataclass(eq=False, slots=True, weakref_slot=True)
class _Access:
    consent_id: str
    app_id: str
    client: str
    user: User
    resources: tuple[str, ...]
    expires_at: float
    store: "AccessTokens"
    revoked: bool = False

    def refusal(self, app: App | None) -> Refusal | None:
        """A call that is open outlives its token's expiry, and nothing else."""
        if self.revoked or app is None or not self.store.offered_by(app):
            return Refusal("unauthenticated", "This access token has been revoked. Authorize again.")
        return self.store.user_refusal(app, self.user)


class AccessTokens:
    def __init__(
        self, database: Database, app_store: AppStore, idp_store: IdpStore, user_store: UserStore
    ) -> None:
        self._database, self._app_store, self._idp_store, self._user_store = (
            database,
            app_store,
            idp_store,
            user_store,
        )
        self._held: LRUCache[str, _Access] = LRUCache(MAX_HELD)
        # Also those that only an open request still holds.
        self._alive: WeakSet[_Access] = WeakSet()
        self._changes = 0
        app_store.revision.watch(CHANGE, self._recheck)

    def offered_by(self, app: App) -> bool:
        """A bearer token must be no way around an app's duty to sign."""
        must_sign = app.require_signature or (app.keys and app.keys[0].public_key)
        return not must_sign and self._idp_store.of_app(app) is not None

    def user_refusal(self, app: App, user: User) -> Refusal | None:
        if (idp := self._idp_store.of_app(app)) is None or idp.config.issuer != user.issuer:
            return Refusal("unauthenticated", "This app now has another idp. Authorize again.")
        return self._user_store.refusal(user, app)

    async def authenticate(self, app: App, resource: str, authorization: str, address: str) -> Principal:
        """Raises `Refusal`."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()).startswith(tokens.OAUTH_ACCESS):
            raise Refusal("unauthenticated", "Sign in with OAuth. An API key works at /mcp instead.")
        hashed = token_hash(token)
        if (access := self._held.get(hashed) or await self._load(hashed, token)) is None:
            raise BadCredential("This access token is not known. Refresh it, or authorize again.")
        if access.expires_at <= time.time() or access.app_id != app.id or resource not in access.resources:
            raise Refusal("unauthenticated", "This access token has expired, or is for another address.")
        principal = Principal(
            app,
            address,
            hashed,
            self._app_store,
            access.user,
            consent=access.refusal,
            expires_at=access.expires_at,
        )
        if refusal := principal.refusal():
            raise NotAllowed(app, refusal)
        return principal

    async def prune(self) -> None:
        def expired(tx: Transaction) -> None:
            for table in (accesses, consents, clients):
                tx.change(delete(table).where(table.c.expires_at <= tx.now))

        if self._idp_store.all():
            await self._database.transact(expired)

    async def _load(self, hashed: str, token: str) -> _Access | None:
        if tokens.payload_of(token.removeprefix(tokens.OAUTH_ACCESS).encode()) is None:
            return None
        query = select(consents, accesses.c.expires_at.label("ends")).where(
            accesses.c.token_hash == hashed, accesses.c.consent_id == consents.c.id
        )
        # A revocation that was taken in during the query has not seen this token.
        while True:
            changes, rows = self._changes, await self._database.rows(query)
            if not rows:
                return None
            if changes == self._changes:
                break
        row, terms = rows[0], terms_of(self._database.cipher, rows[0])
        access = _Access(
            row["id"], row["app_id"], row["client"], terms.user, terms.resources, row["ends"], self
        )
        self._held[hashed] = access
        self._alive.add(access)
        return access

    async def _recheck(self, keys: Collection[Key] | None) -> None:
        self._changes += 1
        named = {key[0] for key in keys or ()}
        doubted = [
            each
            for each in self._alive
            if keys is None or named & {each.consent_id, each.user.key, each.client, each.app_id}
        ]
        for start in range(0, len(doubted), SLICE):
            some = doubted[start : start + SLICE]
            query = select(consents.c.id).where(consents.c.id.in_([each.consent_id for each in some]))
            left = {row["id"] for row in await self._database.rows(query)}
            for each in some:
                each.revoked = each.consent_id not in left
