"""Every tenant's policy, in memory, and an operator's changes to it."""

import secrets
from typing import Any

from sqlalchemy import RowMapping, insert, select, update

from agent_reach.catalog.versions import Action
from agent_reach.policy.document import PolicyDocument
from agent_reach.policy.selection import ActionPolicy, TenantPolicy
from agent_reach.policy.sessions import begin_watching
from agent_reach.store.audit import Audit
from agent_reach.store.database import Transaction
from agent_reach.store.mirror import Key
from agent_reach.store.revision import Revision
from agent_reach.store.tables import tenant_policy as table


class PolicyStore:
    def __init__(self, revision: Revision) -> None:
        self._revision = revision
        self.by_tenant: dict[str, TenantPolicy] = {}
        revision.mirror(table, self._put)

    def of(self, tenant: str) -> PolicyDocument:
        return self.by_tenant[tenant].document if tenant in self.by_tenant else PolicyDocument()

    def for_action(self, tenant: str, action: Action) -> ActionPolicy | None:
        """What the calling tenant's policy says of the action, whoever owns its connector."""
        policy = self.by_tenant.get(tenant)
        return policy.for_action(action.name, action.effect) if policy else None

    async def set(self, tenant: str, document: PolicyDocument) -> None:
        this, after = table.c.tenant == tenant, as_json(document)

        def change(tx: Transaction) -> None:
            rows = tx.rows(select(table).where(this))
            if after == (before := rows[0]["document"] if rows else {}):
                return
            write = update(table).where(this) if rows else insert(table).values(salt=secrets.token_hex(16))
            tx.change(write.values(tenant=tenant, document=after))
            begin_watching(tx, tenant, PolicyDocument.model_validate(before), document)
            Audit(tenant, tenant).keep(tx, before, after)

        await self._revision.change(change, (table.name, tenant))

    def _put(self, key: Key, row: RowMapping | None) -> None:
        [tenant] = key
        if not (row and row["document"]):
            self.by_tenant.pop(tenant, None)
        elif (document := PolicyDocument.model_validate(row["document"])) != self.of(tenant):
            self.by_tenant[tenant] = TenantPolicy(document, row["salt"])


def as_json(document: PolicyDocument) -> dict[str, Any]:
    return document.as_json(exclude_defaults=True)
