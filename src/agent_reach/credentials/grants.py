"""Users' grants: loaded when a call needs one, and kept for the users who called last."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

from sqlalchemy import RowMapping, bindparam, delete, insert, select, update

from agent_reach.credentials.background import BackgroundTasks
from agent_reach.credentials.errors import CredentialError, NotConnected
from agent_reach.credentials.grant_row import GrantContent, GrantRow, content_in
from agent_reach.credentials.known import HeldSecrets, KnownSecrets
from agent_reach.credentials.oauth_refresh import Refreshed
from agent_reach.credentials.personal import PersonalConfig, UserOAuthConfig
from agent_reach.credentials.providers import Provider, ProviderContext
from agent_reach.credentials.way_out import Borrower, on_behalf_of
from agent_reach.net.addresses import OffLimits
from agent_reach.observe.logs import log
from agent_reach.protocol import globs
from agent_reach.store.audit import Audit
from agent_reach.store.database import Database, Transaction
from agent_reach.store.mirror import Key
from agent_reach.store.revision import Revision
from agent_reach.store.sealed import GRANT
from agent_reach.store.tables import connection_link, user_grant, workflow_run

# In each process. Beyond either, a user's call waits for one query.
MOST_HELD, MOST_HELD_BYTES = 10_000, 128 * 1024 * 1024
# The scrubber keeps a token in several forms, and once it is refreshed the one before it too.
_BYTES_PER_CHARACTER = 12
# The access token, the refresh token, and the two that they replaced.
_REMEMBERED = 4
_EVERY_CONNECTOR = globs.any_of(["*"])
# The standard's word for a refresh token that will never work again, then GitHub's and Slack's.
_DEAD = ("invalid_grant", "bad_refresh_token", "invalid_refresh_token", "token_revoked")
# Gitea's for one that has expired. Others mean the client by it, so the grant is kept.
_PERHAPS_DEAD = "unauthorized_client"
_ONE = select(user_grant).where(
    user_grant.c.user_key == bindparam("user"), user_grant.c.credential == bindparam("name")
)

Personal = dict[tuple[str, str], PersonalConfig]
"""By tenant and name."""


class ConnectionView(TypedDict):
    credential: str
    connected_at: float


class Disconnected(TypedDict):
    credential: str
    # Whether the system confirmed it. If not, the user withdraws the access there.
    revoked: bool


@dataclass(slots=True)
class Grant:
    config: PersonalConfig
    account: str
    source: Provider
    secrets: HeldSecrets
    # The most that its tokens take, in bytes.
    size: int


class Grants:
    def __init__(
        self,
        database: Database,
        revision: Revision,
        personal: Personal,
        known: KnownSecrets,
        background: BackgroundTasks,
        off_limits: OffLimits,
        borrower_of: Callable[[str, str], Borrower | None],
    ) -> None:
        self._borrower_of = borrower_of
        self._database = database
        self._revision = revision
        self._personal = personal
        self._known = known
        self._background = background
        self._off_limits = off_limits
        # By user and credential, the last to be used last. That a user has none is never kept.
        self._held = OrderedDict[Key, Grant]()
        self._changes = self._size = 0
        revision.watch(user_grant.name, self._changed)

    async def find(self, tenant: str, user_key: str, name: str, account: str | None = None) -> Grant | None:
        """With an `account`, one for another is read again: this process may not have heard of a change."""
        key, config = (user_key, name), self._personal.get((tenant, name))
        if (held := self._held.get(key)) and held.config is config and account in (None, held.account):
            self._held.move_to_end(key)
            return held
        changes = self._changes
        rows = await self._database.rows(_ONE, {"user": user_key, "name": name})
        if not rows or config is None:
            return None
        if (content := content_in(self._database.cipher, rows[0]))["terms"] != config.terms:
            return None
        held = self._held.get(key)
        if held and held.config is config and held.account == content["account"]:
            return held
        grant = self._opened(rows[0], config, content)
        if changes != self._changes:
            # What was read may be what has just been removed, so it serves this call alone.
            grant.secrets.forget()
            return grant
        self._forget(key)
        self._held[key] = grant
        self._size += grant.size
        while len(self._held) > MOST_HELD or self._size > MOST_HELD_BYTES:
            self._forget(next(iter(self._held)))
        return grant

    async def keep(
        self,
        tenant: str,
        user_key: str,
        name: str,
        content: GrantContent,
        first: Callable[[Transaction], None],
    ) -> None:
        """In place of any that the user has. `first` may refuse it, in the same transaction."""
        key = {"user_key": user_key, "credential": name}
        audit = Audit(tenant, name, change="user.connect", actor=user_key)

        def store(tx: Transaction) -> None:
            first(tx)
            GrantRow(self._database, user_key, name).current(tx)
            tx.change(delete(user_grant).filter_by(**key))
            row = {"tenant": tenant, "sealed": GRANT.seal(tx.cipher, key, content), "created_at": tx.now}
            tx.change(insert(user_grant), key | row)
            tx.change(update(workflow_run).where(workflow_run.c.awaited_user == user_key).values(wake_at=0.0))
            audit.keep(tx, None, {"user": user_key})

        await self._revision.change(store, (user_grant.name, user_key, name))

    async def of_user(self, user_key: str) -> list[ConnectionView]:
        """Those that can be used."""
        return [
            {"credential": row["credential"], "connected_at": row["created_at"]}
            for row in await self._rows_of(user_key)
            if self._config_for(row)
        ]

    async def credential_of(self, user_key: str, grant: str) -> str | None:
        for row in await self._rows_of(user_key):
            if content_in(self._database.cipher, row)["grant"] == grant:
                return str(row["credential"])
        return None

    async def disconnect(
        self, user_key: str, name: str | None = None, audit: Audit | None = None
    ) -> list[Disconnected]:
        """One of a user's grants or all, with the links that are open. They go whatever the system says."""
        names = [name] if name else [row["credential"] for row in await self._rows_of(user_key)]
        which = {"user_key": user_key} | ({"credential": name} if name else {})

        def remove(tx: Transaction) -> list[RowMapping]:
            tx.change(delete(connection_link).filter_by(**which))
            rows = [row for each in names if (row := GrantRow(self._database, user_key, each).current(tx)[0])]
            tx.change(
                delete(user_grant).filter_by(user_key=user_key).where(user_grant.c.credential.in_(names))
            )
            if audit:
                audit.keep(tx, {"user": user_key, "connections": [row["credential"] for row in rows]})
            return rows

        removed = await self._revision.change(remove, *((user_grant.name, user_key, each) for each in names))
        # A browser that leaves must not cut the revoking short.
        revoking = [asyncio.shield(self._background.start(self._revoke(row))) for row in removed]
        return list(await asyncio.gather(*revoking))

    async def _rows_of(self, user_key: str) -> list[RowMapping]:
        return await self._database.rows(
            select(user_grant).filter_by(user_key=user_key).order_by(user_grant.c.credential)
        )

    def _config_for(self, row: RowMapping) -> PersonalConfig | None:
        config = self._personal.get((row["tenant"], row["credential"]))
        return config if config and config.terms == content_in(self._database.cipher, row)["terms"] else None

    async def _revoke(self, row: RowMapping) -> Disconnected:
        config, tokens = self._config_for(row), content_in(self._database.cipher, row)["tokens"]
        answers = {}
        if isinstance(config, UserOAuthConfig) and config.revoke_url:
            for kind in (each for each in ("refresh_token", "access_token") if each in tokens):
                form = {"token": tokens[kind], "token_type_hint": kind}
                try:
                    with on_behalf_of(self._borrower_of(row["tenant"], row["credential"])):
                        answer = await config.post(
                            self._off_limits, str(config.revoke_url), form, config.timeout
                        )
                    answers[kind] = answer.status
                except CredentialError:
                    answers[kind] = 0
        # The first is what could get more tokens. Not every server revokes an access token.
        revoked = 200 <= next(iter(answers.values()), 0) < 300
        if answers and not revoked:
            log.warning("a grant was not revoked upstream", credential=row["credential"], answers=answers)
        return {"credential": row["credential"], "revoked": revoked}

    def _opened(self, row: RowMapping, config: PersonalConfig, content: GrantContent) -> Grant:
        user_key, name, tokens = row["user_key"], row["credential"], content["tokens"]
        secrets = HeldSecrets(self._known, row["tenant"], _EVERY_CONNECTOR, (), _REMEMBERED)
        drop = partial(self._drop, user_key, name, content["grant"])
        source: Provider
        if isinstance(config, UserOAuthConfig):
            # What a user typed is scrubbed from their calls alone, or they could blank words in others'.
            secrets.learn(tokens["access_token"])
        if isinstance(config, UserOAuthConfig) and "refresh_token" in tokens:
            stored = GrantRow(self._database, user_key, name, content["grant"])
            context = ProviderContext(secrets.learn, self._background, stored, self._off_limits)
            source = _Renewed(config, context, content, drop)
        else:
            source = _Fixed(tokens["access_token"], tokens.get("good_until", math.inf), drop)
        size = _BYTES_PER_CHARACTER * (len(tokens["access_token"]) + len(tokens.get("refresh_token", "")))
        return Grant(config, content["account"], source, secrets, size)

    async def _drop(self, user_key: str, name: str, grant: str) -> None:
        """The system no longer takes it. One that has replaced it stays."""

        def remove(tx: Transaction) -> None:
            if GrantRow(self._database, user_key, name).current(tx)[1].get("grant") == grant:
                tx.change(delete(user_grant).filter_by(user_key=user_key, credential=name))

        await self._revision.change(remove, (user_grant.name, user_key, name))

    async def _changed(self, keys: Collection[Key] | None) -> None:
        self._changes += 1
        for key in list(self._held) if keys is None else keys:
            self._forget(key)

    def _forget(self, key: Key) -> None:
        if held := self._held.pop(key, None):
            self._size -= held.size
            held.secrets.forget()


Drop = Callable[[], Awaitable[None]]


class _Fixed(Provider):
    """A token that nothing renews."""

    def __init__(self, value: str, good_until: float, drop: Drop) -> None:
        self._value, self._good_until, self._drop = value, good_until, drop

    async def fetch(self, scope: str | None) -> str:
        if time.time() < self._good_until:
            return self._value
        await self._drop()
        raise NotConnected

    def discard(self, value: str) -> bool:
        self._good_until = 0.0
        return True


class _Renewed(Refreshed):
    def __init__(
        self, config: UserOAuthConfig, context: ProviderContext, content: GrantContent, drop: Drop
    ) -> None:
        tokens = content["tokens"]
        super().__init__(config.endpoint, tokens["refresh_token"], context)
        self._drop = drop
        self._value = tokens["access_token"]
        self._good_until = time.monotonic() + tokens["good_until"] - time.time()

    async def read(self) -> tuple[str, float]:
        try:
            return await super().read()
        except CredentialError as error:
            if error.transient or error.oauth_error not in (*_DEAD, _PERHAPS_DEAD):
                raise
            if error.oauth_error in _DEAD:
                await self._drop()
            raise NotConnected from None
