"""Idps, in memory, and the changes that an operator makes to them."""

from sqlalchemy import RowMapping, delete, insert, select

from agent_reach.credentials.known import KnownSecrets
from agent_reach.identity.apps import App
from agent_reach.identity.idps import Idp, IdpConfig
from agent_reach.identity.operators import end_sign_ins
from agent_reach.net.addresses import OffLimits
from agent_reach.protocol.replies import Refusal
from agent_reach.store import tombstones
from agent_reach.store.audit import Audit
from agent_reach.store.database import Database, Transaction
from agent_reach.store.mirror import Key
from agent_reach.store.revision import Revision
from agent_reach.store.sealed import IDP
from agent_reach.store.tables import app as apps
from agent_reach.store.tables import idp as idps
from agent_reach.store.tables import operator as operators


def no_such_idp(tenant: str | None, name: str) -> Refusal:
    where = f"in {tenant}" if tenant else "for operators. A tenant's needs --tenant"
    return Refusal("not_found", f"There is no idp {name} {where}. See `idp list`.", field="idp")


def stored_config(tx: Transaction, tenant: str | None, name: str) -> IdpConfig | None:
    rows = tx.rows(select(idps).filter_by(tenant=tenant or "", name=name))
    return IdpConfig.model_validate(IDP.open(tx.cipher, rows[0])) if rows else None


class IdpStore:
    def __init__(
        self, database: Database, revision: Revision, off_limits: OffLimits, known: KnownSecrets
    ) -> None:
        self._database = database
        self._revision = revision
        self._off_limits = off_limits
        self._known = known
        self._idps: dict[Key, Idp] = {}
        revision.mirror(idps, self._put)

    def named(self, tenant: str | None, name: str) -> Idp | None:
        return self._idps.get((tenant or "", name))

    def of_app(self, app: App) -> Idp | None:
        return self.named(app.tenant, app.idp) if app.idp else None

    def all(self) -> list[Idp]:
        return list(self._idps.values())

    async def replace(
        self, tenant: str | None, name: str, before: IdpConfig | None, after: IdpConfig | None
    ) -> None:
        """None is no idp. It is refused unless `before`, by which the change was judged, is still stored."""
        audit, key = Audit(tenant, name), {"tenant": tenant or "", "name": name}
        theirs = select(operators.c.name).where(operators.c.idp == name).order_by(operators.c.name)
        # A new secret alone changes nobody's roles.
        ends = tenant is None and (before and before.shown()) != (after and after.shown())
        ended = await self._database.rows(theirs) if ends else []

        def replace(tx: Transaction) -> None:
            if stored_config(tx, tenant, name) != before or (ends and tx.rows(theirs) != ended):
                raise Refusal("conflict", "Somebody changed this at the same moment. Look, and try again.")
            tx.change(delete(idps).filter_by(**key))
            if after:
                tx.change(insert(idps), key | {"sealed": IDP.seal(tx.cipher, key, after.model_dump())})
            elif using := tx.rows(select(apps.c.name).filter_by(tenant=key["tenant"], idp=name).limit(10)):
                names = ", ".join(sorted(row["name"] for row in using))
                raise Refusal(
                    "conflict",
                    f"Apps still use {name}: {names}. Take it from each with `app set NAME --no-idp`.",
                    details={"apps": names},
                    field="apps",
                )
            tombstones.forget_applied(tx, key["tenant"], "idp", [] if after else [name])
            if ended:
                end_sign_ins(tx, [row["name"] for row in ended])
            audit.keep(tx, before and before.shown(), after and after.shown())

        await self._revision.change(
            replace, (idps.name, *key.values()), *(("operator", row["name"]) for row in ended)
        )

    def _put(self, key: Key, row: RowMapping | None) -> None:
        tenant, name = key
        before = self._idps.get(key)
        if row is None:
            self._idps.pop(key, None)
        else:
            config = IdpConfig.model_validate(IDP.open(self._database.cipher, row))
            if before and before.config == config:
                return
            self._idps[key] = Idp(tenant or None, name, config, self._off_limits)
            if config.client_secret:
                self._known.add(tenant, config.client_secret)
        if before and before.config.client_secret:
            self._known.remove(tenant, before.config.client_secret)
