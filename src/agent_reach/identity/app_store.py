"""Apps, in memory, and the changes that an operator makes to them."""

import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from types import EllipsisType
from typing import Any, TypedDict

from sqlalchemy import RowMapping, insert, select, update

from agent_reach.identity.apps import App, AppView, Keys, new_app_id, token_hash
from agent_reach.identity.idp_store import no_such_idp, stored_config
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.tokens import API_KEY, APP_SECRET, WEBHOOK_SECRET, new_token
from agent_reach.store import tables, tombstones
from agent_reach.store.audit import Audit
from agent_reach.store.cipher import Cipher
from agent_reach.store.database import Database, Transaction
from agent_reach.store.mirror import Key
from agent_reach.store.revision import Revision

_OPERATOR_APP = "operator:"
# A wrong signature is tried against each.
MAX_OLD_KEYS = 3
VOUCHING = "Whoever holds the key of an app that vouches for users can act as any of them"


class AppSecrets(TypedDict):
    api_key: str
    app_secret: str
    webhook_secret: str


class AppWithSecrets(AppView, AppSecrets):
    """The secrets are never shown again."""


def is_operator_app(app_id: str) -> bool:
    return app_id.startswith(_OPERATOR_APP)


class AppStore:
    def __init__(self, database: Database, revision: Revision, cipher: Cipher) -> None:
        self._database = database
        self.revision = revision
        self._cipher = cipher
        self._apps: dict[str, App] = {}
        # By name, and then by tenant.
        self._named: dict[str, dict[str, App]] = {}
        self.by_api_key_hash: dict[str, tuple[App, Keys]] = {}
        # For the scrubber. None is taken out, as an answer that is under way may still hold its token.
        self.issued_hashes: set[str] = set()
        revision.mirror(tables.app, self._put)

    def app_by_id(self, app_id: str) -> App | None:
        return self._apps.get(app_id)

    def as_it_is_now(self, caller: App) -> App | None:
        """A task keeps who made it, and not their scopes."""
        if is_operator_app(caller.id):
            return App(caller.id, caller.tenant, caller.name, ["*"])
        return self._apps.get(caller.id)

    def operator_app(self, operator: str, tenant: str) -> App:
        """The identity under which an operator's own call is traced. It has no key, and every scope."""
        return App(f"{_OPERATOR_APP}{operator}@{tenant}", tenant, f"{_OPERATOR_APP}{operator}", ["*"])

    def apps(self, tenants: list[str] | None) -> list[App]:
        """None stands for all tenants."""
        found = (app for app in self._apps.values() if tenants is None or app.tenant in tenants)
        return sorted(found, key=lambda app: (app.tenant, app.name))

    def app_named(self, name_or_id: str, tenants: list[str] | None) -> App:
        known = (self._apps.get(name_or_id), *self._named.get(name_or_id, {}).values())
        found = [app for app in known if app and (tenants is None or app.tenant in tenants)]
        if not found:
            raise Refusal("not_found", f"There is no app {name_or_id}. See `app list`.")
        if len(found) > 1:
            raise Refusal("invalid_request", f"Several tenants have an app {name_or_id}. Add --tenant.")
        return found[0]

    def app_filter(self, name_or_id: str | None, tenants: list[str] | None) -> str | None:
        """The id by which to narrow a listing, if an app is named."""
        if name_or_id and is_operator_app(name_or_id):
            # The name of an operator from an idp may have an `@` of its own.
            if tenants and len(tenants) == 1:
                return f"{name_or_id.removesuffix(f'@{tenants[0]}')}@{tenants[0]}"
            if "@" in name_or_id:
                return name_or_id
            raise Refusal(
                "invalid_request", f"{name_or_id} may have called in several tenants. Add --tenant."
            )
        return self.app_named(name_or_id, tenants).id if name_or_id else None

    async def create_app(
        self, tenant: str, name: str, public_key: str | None, *, for_admin: bool = False, **rules: Any
    ) -> AppWithSecrets:
        """`rules` are columns. The result holds the app's secrets, which are never shown again."""
        audit = Audit(tenant, name)
        first_id = partial(tombstones.value_of, id=tombstones.of_app_name(tenant, name))
        app_id = new_app_id(await self._database.read(first_id))
        shown, keys = _new_keys(public_key, for_admin)

        def create(tx: Transaction) -> None:
            if tx.rows(select(tables.app).where(tables.app.c.tenant == tenant, tables.app.c.name == name)):
                raise Refusal("conflict", f"App {name} already exists. For new secrets, use `app rotate`.")
            if not app_id.startswith(first_id(tx.connection) or ""):
                raise Refusal("conflict", "Somebody changed this at the same moment. Look, and try again.")
            _require_idp(tx, tenant, rules)
            row = {"id": app_id, "tenant": tenant, "name": name, "disabled": False, "created_at": tx.now}
            tx.change(insert(tables.app).values(**row, **rules, **self._columns(app_id, keys, [])))
            audit.keep(tx, None, self._stored(tx, app_id).describe())

        await self.revision.change(create, ("app", app_id))
        return {**self._apps[app_id].describe(), **shown}

    async def rotate(
        self,
        app: App,
        overlap: float = 0,
        public_key: str | EllipsisType | None = ...,
        *,
        for_admin: bool = False,
    ) -> AppWithSecrets:
        """Every earlier key ends within `overlap` seconds."""
        shown, keys = _new_keys(None if public_key is ... else public_key, for_admin)

        def rotated(row: RowMapping) -> dict[str, Any]:
            if row["vouch_for_users"] and not for_admin:
                raise Refusal("forbidden", f"{VOUCHING}, so only an admin may do this. Ask one.")
            if row["public_key"] and public_key is ...:
                # After a leak, a rotation that left the private key working must not seem to have worked.
                raise Refusal(
                    "invalid_request",
                    "This app signs with Ed25519. Give its next --public-key, which may be the same one, "
                    "or --no-public-key to go back to a secret.",
                )
            end = time.time() + overlap
            live = self._app_of(row).live_keys() if overlap else []
            if len(live) > MAX_OLD_KEYS:
                raise Refusal(
                    "conflict",
                    f"{MAX_OLD_KEYS} earlier rotations still overlap. End them with `app revoke --old-keys`.",
                )
            return self._columns(app.id, keys, [replace(old, ends_at=min(old.ends_at, end)) for old in live])

        return {**await self._update(app, rotated), **shown}

    async def set_rules(self, app: App, **rules: Any) -> AppView:
        def checked(row: RowMapping) -> dict[str, Any]:
            begins = rules.get("vouch_for_users") and not row["vouch_for_users"]
            if begins and not all(keys.for_admin for keys in self._app_of(row).live_keys()):
                raise Refusal(
                    "conflict",
                    f"{VOUCHING}, and this app has a key that may not have been given to an admin. "
                    "Replace it with `app rotate` first, and end any overlap with `app revoke --old-keys`.",
                )
            return rules

        return await self._update(app, checked)

    async def set_disabled(self, app: App, disabled: bool) -> AppView:
        return await self._update(app, lambda _: {"disabled": disabled})

    async def grant(self, app: App, **additions: list[str]) -> AppView:
        """Add to the app's `scopes` and `callback_origins`."""
        return await self._update(
            app,
            lambda row: {column: list(dict.fromkeys(row[column] + new)) for column, new in additions.items()},
        )

    async def revoke(self, app: App, old_keys: bool, **removals: list[str]) -> AppView:
        """Take from its `scopes` and `callback_origins`. `old_keys` ends the overlap of a rotation."""

        def without(row: RowMapping) -> dict[str, Any]:
            for column, gone in removals.items():
                # Revoking `crm.write` from an app that has `crm.*` must not seem to have worked.
                if missing := set(gone).difference(row[column]):
                    has = ", ".join(row[column]) or "none"
                    raise Refusal(
                        "invalid_request", f"{min(missing)} was not granted as such. Name one of: {has}."
                    )
            return {
                column: [kept for kept in row[column] if kept not in gone]
                for column, gone in removals.items()
            } | (self._columns(app.id, self._app_of(row).keys[0], []) if old_keys else {})

        return await self._update(app, without)

    async def _update(self, app: App, changes: Callable[[RowMapping], dict[str, Any]]) -> AppView:
        audit, this = Audit(app.tenant, app.name), tables.app.c.id == app.id

        def apply(tx: Transaction) -> None:
            if not (rows := tx.rows(select(tables.app).where(this))):
                raise Refusal("not_found", f"There is no app {app.name}. See `app list`.")
            [row] = rows
            _require_idp(tx, app.tenant, columns := changes(row))
            tx.change(update(tables.app).where(this).values(columns))
            audit.keep(tx, self._app_of(row).describe(), self._stored(tx, app.id).describe())

        await self.revision.change(apply, ("app", app.id))
        return self._apps[app.id].describe()

    def _stored(self, tx: Transaction, app_id: str) -> App:
        [row] = tx.rows(select(tables.app).where(tables.app.c.id == app_id))
        return self._app_of(row)

    def _columns(self, app_id: str, keys: Keys, old: list[Keys]) -> dict[str, Any]:
        # Signing needs these two in the clear, so they are sealed where the API key is hashed.
        signing = {"app_secret": keys.app_secret, "webhook_secret": keys.webhook_secret}
        more = {"for_admin": keys.for_admin, "old": [asdict(each) for each in old]}
        sealed = self._cipher.seal({**signing, **more}, app_id)
        return {"api_key_hash": keys.api_key_hash, "public_key": keys.public_key, "sealed_secrets": sealed}

    def _put(self, key: Key, row: RowMapping | None) -> None:
        app = self._app_of(row) if row else None
        if before := self._apps.pop(key[0], None):
            for keys in before.keys:
                self.by_api_key_hash.pop(keys.api_key_hash, None)
            if self._named[before.name].get(before.tenant) is before:
                del self._named[before.name][before.tenant]
        if app:
            self._apps[app.id] = self._named.setdefault(app.name, {})[app.tenant] = app
            self.by_api_key_hash.update({keys.api_key_hash: (app, keys) for keys in app.keys})
            for keys in app.keys:
                signing = map(token_hash, (keys.app_secret, keys.webhook_secret))
                self.issued_hashes.update((keys.api_key_hash, *signing))

    def _app_of(self, row: RowMapping) -> App:
        plain = dict(row)
        signing = self._cipher.unseal(plain.pop("sealed_secrets"), row["id"])
        old = [Keys(**each) for each in signing.pop("old")]
        keys = Keys(plain.pop("api_key_hash"), public_key=plain.pop("public_key"), **signing)
        return App(**plain, keys=(keys, *old))


def _require_idp(tx: Transaction, tenant: str, columns: dict[str, Any]) -> None:
    if (name := columns.get("idp")) and stored_config(tx, tenant, name) is None:
        raise no_such_idp(tenant, name)


def _new_keys(public_key: str | None, for_admin: bool) -> tuple[AppSecrets, Keys]:
    """As they are shown, and as they are kept."""
    api_key, app_secret, webhook_secret = map(new_token, (API_KEY, APP_SECRET, WEBHOOK_SECRET))
    shown = AppSecrets(api_key=api_key, app_secret=app_secret, webhook_secret=webhook_secret)
    return shown, Keys(token_hash(api_key), app_secret, webhook_secret, public_key, for_admin=for_admin)
