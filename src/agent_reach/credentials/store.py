"""The tenants' credentials: stored sealed, and lent only to the connectors that each one names."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, TypedDict

from pydantic import Field, TypeAdapter
from sqlalchemy import RowMapping, delete

from agent_reach.credentials.aws import AwsSecretConfig
from agent_reach.credentials.aws_identity import AwsIdentityConfig
from agent_reach.credentials.background import BackgroundTasks
from agent_reach.credentials.editing import editable, edited, settings_of
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.exchanged import ExchangeConfig
from agent_reach.credentials.grants import Grants, Personal
from agent_reach.credentials.host import EnvConfig, FileConfig
from agent_reach.credentials.jwt_bearer import JwtBearerConfig
from agent_reach.credentials.known import HeldSecrets, KnownSecrets
from agent_reach.credentials.leases import Leases
from agent_reach.credentials.links import Links
from agent_reach.credentials.oauth import ClientCredentialsConfig, OAuthClient
from agent_reach.credentials.oauth_refresh import RefreshTokenConfig
from agent_reach.credentials.personal import PersonalConfig, UserOAuthConfig, UserSecretConfig
from agent_reach.credentials.providers import Issuer, Provider, ProviderConfig, ProviderContext, StaticConfig
from agent_reach.credentials.row import CredentialRow, content_of
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.credentials.token_endpoint import TokenEndpointConfig
from agent_reach.credentials.vault import VaultDynamicConfig, VaultKvConfig, VaultTokenConfig
from agent_reach.credentials.way_out import Borrower, on_behalf_of
from agent_reach.manifest.models import Manifest
from agent_reach.net.addresses import OffLimits
from agent_reach.protocol import globs
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.cipher import Cipher
from agent_reach.store.database import Database, Transaction
from agent_reach.store.mirror import Key
from agent_reach.store.revision import Revision
from agent_reach.store.tables import connection_link, credential, user_grant

AnyProviderConfig = Annotated[
    StaticConfig
    | EnvConfig
    | FileConfig
    | ClientCredentialsConfig
    | RefreshTokenConfig
    | JwtBearerConfig
    | TokenEndpointConfig
    | UserOAuthConfig
    | UserSecretConfig
    | VaultKvConfig
    | VaultDynamicConfig
    | VaultTokenConfig
    | AwsIdentityConfig
    | AwsSecretConfig,
    Field(discriminator="type"),
]
_CONFIG: TypeAdapter[ProviderConfig] = TypeAdapter(AnyProviderConfig)

# A system may echo a token after it was replaced, so this many earlier ones are scrubbed too.
_REMEMBERED = 8
_BE_DYNAMIC = "An operator sets it with a vault_dynamic or vault_token provider."
# What these lend expires by itself, or is one user's own, so Vault is no advice for them.
_NOT_STATIC = (OAuthClient, ExchangeConfig, AwsIdentityConfig, PersonalConfig)


class CredentialView(TypedDict):
    """Never its value."""

    tenant: str
    name: str
    connectors: list[str]
    scopes: list[str]
    updated_at: float
    type: str


class CredentialInFull(CredentialView):
    # Only an admin may then edit it.
    set_by_admin: bool
    # Those of its provider that are no secret. Empty for an operator who may not edit it.
    settings: dict[str, Any]
    # The settings that this operator may change.
    editable: list[str]


@dataclass(slots=True)
class _Credential:
    row: RowMapping
    config: ProviderConfig
    connectors: globs.Globs
    source: Provider | Issuer
    secrets: HeldSecrets


class CredentialStore:
    """`strict` says whether a tenant requires dynamic credentials for changes."""

    def __init__(
        self,
        database: Database,
        revision: Revision,
        cipher: Cipher,
        strict: Callable[[str], bool],
        off_limits: OffLimits,
        public_url: str,
    ) -> None:
        self._off_limits, self._public_url = off_limits, public_url
        self._database = database
        self._revision = revision
        self._cipher = cipher
        self._strict = strict
        self._background = BackgroundTasks()
        self.known = KnownSecrets()
        self.leases = Leases(self._background, self.known)
        self._credentials: dict[tuple[str, str], _Credential] = {}
        revision.mirror(credential, self._put)
        # Those of which each user has their own.
        self.personal: Personal = {}
        self.grants = Grants(
            database, revision, self.personal, self.known, self._background, off_limits, self.borrower_of
        )
        # The connectors that a tenant is served, by name. The catalog is made later, and tells.
        self.served: Callable[[str], list[Manifest]] = lambda tenant: []
        self.links = Links(database, self.grants, public_url)

    async def close(self) -> None:
        """Waits for the tokens that are being saved and the secrets that are being revoked."""
        await self._background.finish()

    async def set(
        self,
        tenant: str,
        name: str,
        config: ProviderConfig,
        connectors: list[str],
        scopes: list[str],
        *,
        by_admin: bool,
        check: Callable[[Transaction], None],
    ) -> CredentialView:
        """`check` may refuse it, in the same transaction."""
        if isinstance(config, UserOAuthConfig) and config.resource:
            from agent_reach.credentials.sign_in_discovery import completed

            back = f"{self._public_url}/me/connections/{tenant}/{name}/callback"
            with on_behalf_of(self.borrower_of(tenant, name, globs.any_of(connectors))):
                config = await completed(config, self.personal.get((tenant, name)), back, self._off_limits)
        audit, stored = Audit(tenant, name), self._row_of(tenant, name, config.grant)
        after = {"type": config.type, "connectors": connectors, "scopes": scopes}

        def store(tx: Transaction) -> None:
            if not by_admin and (found := stored.read(tx)):
                if isinstance(config, RefreshTokenConfig):
                    config.require_same_way(_CONFIG.validate_python(found[1]))
                if found[0]["by_admin"]:
                    # Users gave them for the connectors that an admin chose.
                    _remove_grants(tx, tenant, name)
            before = stored.replace(tx, config.model_dump(mode="json"), connectors, scopes, by_admin)
            check(tx)
            audit.keep(tx, before, after)

        await self._revision.change(store, ("credential", tenant, name))
        return _describe(self._credentials[tenant, name])

    async def edit(
        self,
        tenant: str,
        name: str,
        settings: dict[str, Any],
        connectors: list[str] | None,
        scopes: list[str] | None,
        *,
        by_admin: bool,
        allow_new_origin: bool,
    ) -> None:
        """Keeps its secret, and what is None. It stays the credential of whoever set it."""
        audit = Audit(tenant, name)

        def change(tx: Transaction) -> None:
            if (found := self._row_of(tenant, name).read(tx)) is None:
                raise _missing(tenant, name)
            row, old = found[0], _CONFIG.validate_python(found[1])
            if _set_by_admin(row, old) and not by_admin:
                # A connector that is added could be one in Python, which is handed the secret.
                raise Refusal(
                    "forbidden",
                    f"An admin set credential {name}, so only an admin may edit it. "
                    "Ask one, or replace it with `credential set`.",
                )
            new = edited(old, settings, by_admin=by_admin, allow_new_origin=allow_new_origin)
            before = {"connectors": row["connectors"], "scopes": row["scopes"]}
            after = {
                "connectors": before["connectors"] if connectors is None else connectors,
                "scopes": before["scopes"] if scopes is None else scopes,
            }
            if (before, old) != (after, new):
                stored = self._row_of(tenant, name, new.grant)
                stored.replace(tx, new.model_dump(mode="json"), by_admin=row["by_admin"], **after)
            was, now = settings_of(old), settings_of(new)
            changed = [each for each in now if getattr(old, each) != getattr(new, each)]
            # They are also named, as two addresses may differ only in what is not shown.
            named = {"settings": changed} if changed else {}
            audit.keep(
                tx, before | {n: was[n] for n in changed}, after | named | {n: now[n] for n in changed}
            )

        await self._revision.change(change, ("credential", tenant, name))

    def in_full(self, tenant: str, name: str, *, maintainer: bool, admin: bool) -> CredentialInFull:
        """As an operator with these roles sees it."""
        if (held := self._credentials.get((tenant, name))) is None:
            raise _missing(tenant, name)
        set_by_admin = _set_by_admin(held.row, held.config)
        may_edit = admin or (maintainer and not set_by_admin)
        return {
            **_describe(held),
            "set_by_admin": set_by_admin,
            "settings": settings_of(held.config) if may_edit else {},
            "editable": editable(held.config, admin) if may_edit else [],
        }

    async def delete(self, tenant: str, name: str) -> None:
        audit = Audit(tenant, name)

        def remove(tx: Transaction) -> None:
            if (before := self._row_of(tenant, name).remove(tx)) is None:
                raise _missing(tenant, name)
            _remove_grants(tx, tenant, name)
            audit.keep(tx, before)

        await self._revision.change(remove, ("credential", tenant, name))

    def describe(self, tenants: list[str] | None) -> list[CredentialView]:
        keys = sorted(key for key in self._credentials if tenants is None or key[0] in tenants)
        return [_describe(self._credentials[key]) for key in keys]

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

    def unfit(self, tenant: str, kept: list[str]) -> str | None:
        """Why a connector cannot be served that keeps what it makes of these credentials between calls."""
        for name in kept:
            if (tenant, name) in self.personal:
                return (
                    f"Each user has their own credential {name}, and this connector would keep one user's "
                    "for the calls of others. An operator gives it a shared credential."
                )
        return None

    def static_warnings(self, tenant: str, connector: str, names: list[str], changes: list[str]) -> list[str]:
        """For a connector that uses the credentials `names`, and whose actions `changes` are not reads."""
        if not changes:
            return []
        actions = ", ".join(changes[:3]) + (f" and {len(changes) - 3} more" if len(changes) > 3 else "")
        strict = self._strict(tenant)
        then = (
            f"This tenant refuses such calls. {_BE_DYNAMIC}"
            if strict
            else "That is allowed, but a short-lived one from Vault would do less harm if it leaked."
        )
        usable = (name for name in names if not self.obstacle(tenant, connector, name))
        return [
            f"Credential {name} {_lifetime(held)}, and is used for changes by {actions}. {then}"
            for name, held in {name: self._credentials[tenant, name] for name in usable}.items()
            if not held.source.per_call and (strict or not isinstance(held.config, _NOT_STATIC))
        ]

    def source(
        self, tenant: str, connector: str, name: str, scope: str | None, effect: str | None
    ) -> tuple[Provider | Issuer, str | None]:
        """Where this connector gets this credential, and in which scope. Raises `CredentialError`."""
        if obstacle := self.obstacle(tenant, connector, name, scope):
            raise CredentialError(obstacle)
        held = self._credentials[tenant, name]
        source, scopes = held.source, held.row["scopes"]
        if not source.per_call:
            if effect not in (None, "read") and self._strict(tenant):
                raise CredentialError(
                    f"Credential {name} {_lifetime(held)}, and this tenant requires a dynamic one "
                    f"for an action that changes something. {_BE_DYNAMIC}"
                )
            return source, (scope or " ".join(scopes)) if scopes else None
        if not source.scopes:
            return source, None
        offered = [each for each in source.scopes if not scopes or each in scopes]
        scope = scope or _implied_scope(effect, offered)
        if scope not in offered:
            raise CredentialError(
                f"Credential {name} is not issued in the scope {scope}. "
                "An operator adds it to the provider, and to --scope if that is given."
            )
        return source, scope

    def borrower_of(self, tenant: str, name: str, allowed: globs.Globs | None = None) -> Borrower | None:
        """Whose way out is taken where no call is at hand: that of the first connector that uses it."""
        if allowed is None and (held := self._credentials.get((tenant, name))):
            allowed = held.connectors
        for manifest in self.served(tenant):
            if allowed is not None and allowed.match(manifest.name) and manifest.egress_for_tokens(name):
                return Borrower(manifest, name, partial(self._lasting, tenant, manifest.name))
        return None

    async def _lasting(self, tenant: str, connector: str, name: str, scope: str | None) -> str:
        source, scope = self.source(tenant, connector, name, scope, None)
        if source.per_call:
            raise CredentialError(f"{name} is issued only for a call; give this credential its own `egress`")
        with on_behalf_of(None):
            return await source.fetch(scope)

    def scrubber(self, tenant: str, connector: str, lent: Collection[str]) -> Scrubber:
        """Knows the tenant's secrets, and those in `lent` even if since deleted."""
        return self.known.scrubber(tenant, connector, lent)

    def _row_of(self, tenant: str, name: str, grant: str | None = None) -> CredentialRow:
        return CredentialRow(self._database, self._cipher, tenant, name, grant)

    def _put(self, key: Key, row: RowMapping | None) -> None:
        tenant, name = key
        self.personal.pop((tenant, name), None)
        if row:
            held = self._credentials[tenant, name] = self._load(row)
            if isinstance(held.config, PersonalConfig):
                self.personal[tenant, name] = held.config
        else:
            self._credentials.pop((tenant, name)).secrets.forget()

    def _load(self, row: RowMapping) -> _Credential:
        before = self._credentials.get((row["tenant"], row["name"]))
        if before is not None and before.row["sealed"] == row["sealed"]:
            return before
        content = content_of(self._cipher, row)
        config = _CONFIG.validate_python(content["provider"])
        terms = ("connectors", "scopes", "updated_at")
        if before and before.config == config and all(before.row[each] == row[each] for each in terms):
            # Only its tokens, or the key that seals it, have changed.
            return replace(before, row=row)
        connectors, most = globs.any_of(row["connectors"]), _REMEMBERED + len(row["scopes"])
        secrets = HeldSecrets(self.known, row["tenant"], connectors, config.secrets(), most)
        for secret in (*(before.secrets.all() if before else ()), *content["tokens"].values()):
            if isinstance(secret, str):
                secrets.learn(secret)
        if before:
            before.secrets.forget()
        stored = self._row_of(row["tenant"], row["name"], config.grant)
        source = config.open(ProviderContext(secrets.learn, self._background, stored, self._off_limits))
        return _Credential(row, config, connectors, source, secrets)


def _remove_grants(tx: Transaction, tenant: str, name: str) -> None:
    for table in (connection_link, user_grant):
        tx.change(delete(table).filter_by(tenant=tenant, credential=name))


def _missing(tenant: str, name: str) -> Refusal:
    return Refusal("not_found", f"Tenant {tenant} has no credential {name}. See `credential list`.")


def _set_by_admin(row: RowMapping, config: ProviderConfig) -> bool:
    return bool(row["by_admin"]) or config.touches_host


def _lifetime(held: _Credential) -> str:
    return "stays valid after a call" if isinstance(held.config, _NOT_STATIC) else "is static"


def _implied_scope(effect: str | None, offered: list[str]) -> str:
    if effect is None and offered and "read" not in offered:
        return offered[0]  # A health check has no action to go by.
    return "read" if effect in (None, "read") else "write"


def _describe(held: _Credential) -> CredentialView:
    row = held.row
    return {
        "tenant": row["tenant"],
        "name": row["name"],
        "connectors": row["connectors"],
        "scopes": row["scopes"],
        "updated_at": row["updated_at"],
        "type": held.config.type,
    }
