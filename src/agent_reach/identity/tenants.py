"""Tenants, in memory, and the rules that each can be given."""

from dataclasses import dataclass
from typing import Any, TypedDict

from pydantic import ConfigDict, Field
from sqlalchemy import RowMapping, delete, insert, select, update

from agent_reach.files.quota import FileLimits
from agent_reach.observe.targets import Targets
from agent_reach.protocol.replies import Refusal
from agent_reach.store import tombstones
from agent_reach.store.audit import Audit
from agent_reach.store.database import Database, Transaction
from agent_reach.store.mirror import Key
from agent_reach.store.revision import Revision
from agent_reach.store.tables import tenant as table
from agent_reach.store.tables import tombstone

_FILES = FileLimits()


class TenantRules(Targets):
    model_config = ConfigDict(extra="forbid", frozen=True)

    # An action that changes something may not use a static credential.
    require_dynamic_credentials: bool = False
    # How many other operators must approve a changed contract before it is served.
    reviews: int = Field(0, ge=0, le=10)
    # Of one file, and of all that the tenant has at a time.
    max_file_bytes: int = Field(_FILES.max_file_bytes, ge=0, le=10**15)
    file_quota_bytes: int = Field(_FILES.file_quota_bytes, ge=0, le=10**15)


class TenantView(TypedDict):
    name: str
    success_target: float
    sync_p95_target: float
    async_p95_target: float
    undelivered_target: int
    require_dynamic_credentials: bool
    reviews: int
    max_file_bytes: int
    file_quota_bytes: int
    created_at: float


@dataclass(frozen=True, slots=True)
class Tenant:
    name: str
    rules: TenantRules
    created_at: float

    def describe(self) -> TenantView:
        rules = self.rules
        return {
            "name": self.name,
            "success_target": rules.success_target,
            "sync_p95_target": rules.sync_p95_target,
            "async_p95_target": rules.async_p95_target,
            "undelivered_target": rules.undelivered_target,
            "require_dynamic_credentials": rules.require_dynamic_credentials,
            "reviews": rules.reviews,
            "max_file_bytes": rules.max_file_bytes,
            "file_quota_bytes": rules.file_quota_bytes,
            "created_at": self.created_at,
        }


def no_such_tenant(name: str) -> Refusal:
    fix = f"Check the name in `tenant list`. An admin makes it with `tenant create {name}`."
    return Refusal("not_found", f"There is no tenant {name}. {fix}")


class Tenants:
    def __init__(self, database: Database, revision: Revision) -> None:
        self._database = database
        self._revision = revision
        self.by_name: dict[str, Tenant] = {}
        revision.mirror(table, self._put)

    def named(self, name: str) -> Tenant:
        if name not in self.by_name:
            raise no_such_tenant(name)
        return self.by_name[name]

    def file_limits(self, name: str) -> FileLimits:
        rules = self.named(name).rules
        return FileLimits(rules.max_file_bytes, rules.file_quota_bytes)

    def targets(self) -> dict[str, Targets]:
        return {name: tenant.rules for name, tenant in self.by_name.items()}

    async def create(self, name: str, rules: dict[str, Any]) -> Tenant:
        audit = Audit(name, name)

        def create(tx: Transaction) -> None:
            if tx.rows(select(table).where(table.c.name == name)):
                raise Refusal("conflict", f"Tenant {name} already exists. Use it, or choose another name.")
            former = delete(tombstone).filter_by(id=tombstones.of_tenant(name)).returning(tombstone.c.value)
            if any(row["value"] == tombstones.PURGING for row in tx.rows(former)):
                raise Refusal(
                    "unavailable",
                    f"The data of the deleted tenant {name} is being removed. Try again shortly.",
                )
            tx.change(insert(table).values(name=name, rules=rules, created_at=tx.now))
            audit.keep(tx, None, TenantRules.model_validate(rules).model_dump())

        await self._revision.change(create, ("tenant", name))
        return self.by_name[name]

    async def set_rules(self, name: str, changes: dict[str, Any]) -> Tenant:
        audit, this = Audit(name, name), table.c.name == self.named(name).name

        def change(tx: Transaction) -> None:
            [row] = tx.rows(select(table).where(this))
            before = TenantRules.model_validate(row["rules"]).model_dump()
            tx.change(update(table).where(this).values(rules=row["rules"] | changes))
            audit.keep(tx, before, before | changes)

        await self._revision.change(change, ("tenant", name))
        return self.by_name[name]

    def _put(self, key: Key, row: RowMapping | None) -> None:
        [name] = key
        if row:
            self.by_name[name] = Tenant(name, TenantRules.model_validate(row["rules"]), row["created_at"])
        else:
            del self.by_name[name]
