"""Every tenant's limits, in memory, and the changes that an operator makes to them."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any, cast

from sqlalchemy import RowMapping, insert, select, update

from agent_reach.limits.charges import TenantLimits
from agent_reach.limits.document import Limit, LimitView, settled
from agent_reach.protocol.replies import Refusal
from agent_reach.store import tombstones
from agent_reach.store.audit import Audit
from agent_reach.store.database import Database, Transaction
from agent_reach.store.mirror import Key
from agent_reach.store.revision import Revision
from agent_reach.store.tables import tenant_limits as table

Limits = Mapping[str, Limit]


class LimitStore:
    def __init__(self, database: Database, revision: Revision) -> None:
        self._database = database
        self._revision = revision
        self.by_tenant: dict[str, TenantLimits] = {}
        revision.mirror(table, self._put)

    def of(self, tenant: str) -> Limits:
        return self.by_tenant[tenant].limits if tenant in self.by_tenant else {}

    async def replace(self, tenant: str, limits: Limits, *, by_admin: bool) -> None:
        await self._change(Audit(tenant, tenant), tenant, lambda _: limits, by_admin)

    async def set(self, tenant: str, name: str, limit: Limit, *, by_admin: bool) -> None:
        await self._change(Audit(tenant, name), tenant, lambda old: {**old, name: limit}, by_admin)

    async def delete(self, tenant: str, name: str, *, by_admin: bool) -> None:
        def without(old: Limits) -> Limits:
            if name not in old:
                raise Refusal("not_found", f"There is no limit {name}. See `limit list`.")
            return {kept: limit for kept, limit in old.items() if kept != name}

        await self._change(Audit(tenant, name), tenant, without, by_admin)

    async def _change(
        self, audit: Audit, tenant: str, edit: Callable[[Limits], Limits], by_admin: bool
    ) -> None:
        this = table.c.tenant == tenant

        def change(tx: Transaction) -> None:
            rows = tx.rows(select(table).where(this))
            before = _parsed(rows[0]["document"]) if rows else {}
            after = settled(before, edit(before), by_admin=by_admin)
            if after == before:
                return
            write = update(table).where(this) if rows else insert(table).values(salt=secrets.token_hex(16))
            tx.change(write.values(tenant=tenant, document=as_document(after)))
            tombstones.forget_applied(tx, tenant, "limit", before.keys() - after.keys())
            audit.keep(tx, as_document(before), as_document(after))

        await self._revision.change(change, (table.name, tenant))

    def _put(self, key: Key, row: RowMapping | None) -> None:
        [tenant] = key
        if not (row and (limits := _parsed(row["document"]))):
            self.by_tenant.pop(tenant, None)
        elif limits != self.of(tenant):
            self.by_tenant[tenant] = TenantLimits(row["salt"], limits)


def as_document(limits: Limits) -> dict[str, LimitView]:
    return {
        name: cast("LimitView", limit.model_dump(exclude_defaults=True)) for name, limit in limits.items()
    }


def _parsed(document: dict[str, Any]) -> Limits:
    return {name: Limit.model_validate(limit) for name, limit in document.items()}
