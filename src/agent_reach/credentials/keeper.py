"""The tenants' credentials: stored sealed, and lent only to the connectors that each one names."""

import re
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from sqlalchemy import ColumnElement, RowMapping, delete, insert, select

from agent_reach.credentials.cipher import Cipher
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.oauth import ClientCredentialsConfig
from agent_reach.credentials.providers import Provider, ProviderConfig, StaticConfig
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.protocol import globs
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.database import Database, Transaction
from agent_reach.store.revision import Revision
from agent_reach.store.tables import credential

AnyProviderConfig = Annotated[StaticConfig | ClientCredentialsConfig, Field(discriminator="type")]
_CONFIG: TypeAdapter[ProviderConfig] = TypeAdapter(AnyProviderConfig)

# A system may echo a token after it was replaced, so this many earlier ones are scrubbed too.
_REMEMBERED = 4
# Another connector's secret is scrubbed only from this length, or a weak password would mangle results.
_UNMISTAKABLE = 12


@dataclass(slots=True)
class _Credential:
    row: RowMapping
    type: str
    connectors: re.Pattern[str]
    provider: Provider
    configured: list[str]
    issued: deque[str]


class Keeper:
    def __init__(self, database: Database, revision: Revision, cipher: Cipher) -> None:
        self._database = database
        self._revision = revision
        self._cipher = cipher
        self._credentials: dict[tuple[str, str], _Credential] = {}
        self._scrubbers: dict[tuple[str, str] | None, tuple[frozenset[str], Scrubber]] = {}
        revision.follow(self._reload)

    async def set(
        self, tenant: str, name: str, config: ProviderConfig, connectors: list[str], scopes: list[str]
    ) -> dict[str, Any]:
        sealed = self._cipher.seal(config.model_dump(mode="json"), _place(tenant, name))

        audit = Audit("credential.set", tenant, name)

        def replace(tx: Transaction) -> None:
            after = {"type": config.type, "connectors": connectors, "scopes": scopes}
            audit.keep(tx, self._remove(tx, tenant, name), after)
            row = {
                "tenant": tenant,
                "name": name,
                "connectors": connectors,
                "scopes": scopes,
                "sealed": sealed,
            }
            tx.change(insert(credential).values(**row, updated_at=tx.now))

        await self._revision.change(replace)
        return _describe(self._credentials[tenant, name])

    async def delete(self, tenant: str, name: str) -> None:
        audit = Audit("credential.delete", tenant, name)

        def remove(tx: Transaction) -> None:
            if (before := self._remove(tx, tenant, name)) is None:
                raise Refusal(
                    "not_found", f"Tenant {tenant} has no credential {name}. See `credential list`."
                )
            audit.keep(tx, before)

        await self._revision.change(remove)

    def describe(self, tenants: list[str] | None) -> list[dict[str, Any]]:
        held = sorted(self._credentials.items())
        return [_describe(each) for (tenant, _), each in held if tenants is None or tenant in tenants]

    def obstacle(self, tenant: str, connector: str, name: str, scope: str | None = None) -> str | None:
        """Why this connector may not have this credential, if it may not."""
        held = self._credentials.get((tenant, name))
        if held is None:
            fix = f"agent-reach credential set {name} --tenant {tenant} --connector {connector} --stdin"
            return f"Credential {name} is not set. An operator sets it with `{fix}`."
        if not held.connectors.match(connector):
            return (
                f"Credential {name} is not for connector {connector}. An operator adds it with --connector."
            )
        if scope is not None and held.row["scopes"] and scope not in held.row["scopes"]:
            return f"Credential {name} does not have the scope {scope}. An operator adds it with --scope."
        return None

    async def lend(self, tenant: str, connector: str, name: str, scope: str | None) -> tuple[Provider, str]:
        if obstacle := self.obstacle(tenant, connector, name, scope):
            raise CredentialError(obstacle)
        held = self._credentials[tenant, name]
        scopes = held.row["scopes"]
        try:
            return held.provider, await held.provider.fetch((scope or " ".join(scopes)) if scopes else None)
        except CredentialError as error:
            raise CredentialError(f"Credential {name} failed: {error}.", transient=error.transient) from None

    def scrubber(self, tenant: str, connector: str, lent: Collection[str]) -> Scrubber:
        """Knows the tenant's secrets, and those in `lent` even if since deleted."""
        known, scrubber = self._scrubber((tenant, connector))
        return scrubber if known.issuperset(lent) else Scrubber(known.union(lent))

    def scrub_all(self, value: Any) -> Any:
        """For the log, which is not any one connector's."""
        return self._scrubber(None)[1].clean(value)

    def _remove(self, tx: Transaction, tenant: str, name: str) -> dict[str, Any] | None:
        """What it was, for the audit trail."""
        for row in tx.rows(delete(credential).where(_named(tenant, name)).returning(credential)):
            kind = self._cipher.unseal(row["sealed"], _place(tenant, name))["type"]
            return {"type": kind, "connectors": row["connectors"], "scopes": row["scopes"]}
        return None

    def _scrubber(self, user: tuple[str, str] | None) -> tuple[frozenset[str], Scrubber]:
        if user not in self._scrubbers:
            known = frozenset(
                secret
                for (tenant, _), held in self._credentials.items()
                if user is None or tenant == user[0]
                for secret in (*held.configured, *held.issued)
                if user is None or len(secret) >= _UNMISTAKABLE or held.connectors.match(user[1])
            )
            self._scrubbers[user] = known, Scrubber(known)
        return self._scrubbers[user]

    async def _reload(self) -> None:
        rows = await self._database.rows(select(credential))
        loaded = {(row["tenant"], row["name"]): self._load(row) for row in rows}
        if loaded != self._credentials:
            self._credentials, self._scrubbers = loaded, {}

    def _load(self, row: RowMapping) -> _Credential:
        before = self._credentials.get((row["tenant"], row["name"]))
        if before is not None and before.row["sealed"] == row["sealed"]:
            return before
        config = _CONFIG.validate_python(
            self._cipher.unseal(row["sealed"], _place(row["tenant"], row["name"]))
        )
        issued = deque(
            [*before.issued, *before.configured] if before else [], _REMEMBERED + len(row["scopes"])
        )
        provider = config.open(partial(self._learn, issued))
        return _Credential(
            row, config.type, globs.any_of(row["connectors"]), provider, config.secrets(), issued
        )

    def _learn(self, issued: deque[str], secret: str) -> None:
        issued.append(secret)
        self._scrubbers = {}


def _named(tenant: str, name: str) -> ColumnElement[bool]:
    return (credential.c.tenant == tenant) & (credential.c.name == name)


def _place(tenant: str, name: str) -> str:
    return f"credential/{tenant}/{name}"


def _describe(held: _Credential) -> dict[str, Any]:
    shown = ("tenant", "name", "connectors", "scopes", "updated_at")
    return {column: held.row[column] for column in shown} | {"type": held.type}
