"""Committing changes to releases. Each is decided on the catalog in memory, and again if that was behind."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Protocol

from sqlalchemy import delete, func, insert, select

from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.releases.checks import require_distinct
from agent_reach.catalog.releases.offer import Offer
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal
from agent_reach.store import tombstones
from agent_reach.store.audit import Audit
from agent_reach.store.database import Transaction
from agent_reach.store.revision import Changed, Revision
from agent_reach.store.tables import connector

_TRIES = 20


@dataclass(slots=True)
class ReleaseChange:
    # The connectors as they are to be.
    offers: list[Offer]
    # What must be committed with them.
    also: list[Callable[[Transaction], object]] = field(default_factory=list)
    # The mirrored rows that those change.
    touches: list[Changed] = field(default_factory=list)
    # `also` deletes connectors.
    deletes: bool = False


class ReleaseObserver(Protocol):
    """`tenants` get the connectors before the change, or after it. It cannot refuse one."""

    async def before_release(self, change: ReleaseChange, tenants: Collection[str]) -> None: ...

    async def after_release(self, change: ReleaseChange, tenants: Collection[str]) -> None: ...


class _StaleCatalog(Exception):
    """Another process changed a release since this one decided."""


class ReleaseStore:
    def __init__(self, revision: Revision, catalog: Catalog) -> None:
        self._revision = revision
        self._catalog = catalog
        self._turn = asyncio.Lock()
        self.observers: list[ReleaseObserver] = []

    async def commit(self, change: str, actor: str, decide: Callable[[], Awaitable[ReleaseChange]]) -> None:
        """`change` names it in the audit trail."""
        audit = Audit(None, "", change=change, actor=actor)
        async with self._turn:
            for _ in range(_TRIES):
                await self._revision.refresh()
                serial, decision = self._catalog.serial, await decide()
                self.require_distinct(decision.offers)
                changed = [("connector", offer.owner, offer.name) for offer in decision.offers]
                before = (self._catalog.owned.get((each.owner, each.name), each) for each in decision.offers)
                tenants = {tenant for each in (*before, *decision.offers) for tenant in each.tenants}
                for observer in self.observers:
                    await observer.before_release(decision, tenants)
                with suppress(_StaleCatalog):
                    work = partial(_store, audit, serial, decision)
                    await self._revision.change(work, *changed, *decision.touches)
                    break
            else:
                raise Refusal("unavailable", "Connectors are being changed through other nodes. Try again.")
        for observer in self.observers:
            await observer.after_release(decision, tenants)

    def require_distinct(self, offers: list[Offer]) -> None:
        replaced = {(offer.owner, offer.name) for offer in offers}
        for offer in offers:
            for tenant in offer.tenants:
                kept = [
                    each for each in self._catalog.offers(tenant) if (each.owner, each.name) not in replaced
                ]
                beside = [each for each in offers if each is not offer and tenant in each.tenants]
                require_distinct(offer, tenant, [*kept, *beside])


def _store(audit: Audit, serial: int, decision: ReleaseChange, tx: Transaction) -> None:
    newest = tx.connection.scalar(select(func.max(connector.c.serial))) or 0
    if max(newest, tombstones.catalog_serial(tx.connection)) != serial:
        raise _StaleCatalog
    if decision.deletes:
        tombstones.put(tx, "catalog", {tombstones.CATALOG: None}, str(serial + 1))
    for work in decision.also:
        work(tx)
    for offer in decision.offers:
        this = (connector.c.tenant == offer.owner) & (connector.c.name == offer.name)
        removed = tx.rows(delete(connector).where(this).returning(connector.c.release))
        # As it is read back, so that a move which changes nothing is seen to.
        after = jsonio.trusted_loads(jsonio.dumps(asdict(offer.release)))
        row = {"tenant": offer.owner, "name": offer.name, "release": after, "serial": serial + 1}
        tx.change(insert(connector), row)
        replace(audit, tenant=offer.owner, subject=offer.name).keep(
            tx, removed[0]["release"] if removed else None, after
        )
