"""Every tenant's policy, in memory, an operator's changes to it, and its fit with the tenant's connectors."""

import asyncio
import secrets
from collections.abc import Callable, Collection
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic import ValidationError
from sqlalchemy import RowMapping, insert, select, update

from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.releases.offer import Offer
from agent_reach.catalog.releases.store import ReleaseChange
from agent_reach.catalog.versions import Action
from agent_reach.observe.alerts import Alert
from agent_reach.policy.checking import MAX_PROBLEMS, Actions, actions_of, unmatched
from agent_reach.policy.document import PolicyDocument
from agent_reach.policy.drift import Baseline, Seen, baseline_of, broken_text, why_broken, why_escaped
from agent_reach.policy.selection import ActionPolicy, TenantPolicy
from agent_reach.policy.sessions import begin_watching
from agent_reach.store import tombstones
from agent_reach.store.audit import Audit
from agent_reach.store.database import Transaction
from agent_reach.store.mirror import Key
from agent_reach.store.revision import Revision
from agent_reach.store.tables import tenant_policy as table

# In a stored document, beside what the operator wrote.
_BASELINE = "$baseline"
_SILENT = ActionPolicy((), frozenset(), (), ())


@dataclass(slots=True)
class _Stored:
    written: dict[str, Any]
    baseline: Baseline
    # None if this release cannot read it, as after a newer one set it.
    document: PolicyDocument | None
    # The tenant's connectors, and what was worked out from them.
    offers: list[Offer] = field(default_factory=list)
    actions: Actions | None = None
    fitted: dict[Action, ActionPolicy | None] = field(default_factory=dict)

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "_Stored":
        written = {key: value for key, value in stored.items() if key != _BASELINE}
        baseline = {name: Seen(*each) for name, each in stored.get(_BASELINE, {}).items()}
        try:
            return cls(written, baseline, PolicyDocument.model_validate(written))
        except ValidationError:
            return cls(written, baseline, None)

    def why_broken(self, action: Action, actions: Actions) -> str | None:
        if self.document is None:
            return broken_text(action, "this release of the gateway cannot read the policy")
        why = why_broken(self.document, self.baseline, action, actions)
        return why and broken_text(action, why)


class PolicyStore:
    def __init__(self, revision: Revision, catalog: Catalog, alert: Callable[[Alert], None]) -> None:
        self._revision = revision
        self._catalog = catalog
        self._alert = alert
        self.by_tenant: dict[str, TenantPolicy] = {}
        self._stored: dict[str, _Stored] = {}
        revision.watch("connector", self._refit)
        revision.mirror(table, self._put)

    def of(self, tenant: str) -> PolicyDocument:
        return self.by_tenant[tenant].document if tenant in self.by_tenant else PolicyDocument()

    def written(self, tenant: str) -> dict[str, Any]:
        return self._stored[tenant].written if tenant in self._stored else {}

    def for_action(self, tenant: str, action: Action) -> ActionPolicy | None:
        """What the calling tenant's policy says of the action, whoever owns its connector."""
        if (stored := self._stored.get(tenant)) is None:
            return None
        try:
            return stored.fitted[action]
        except KeyError:
            found = self.by_tenant[tenant].for_action(action.name, action.effect)
            stored.actions = stored.actions or self.served(tenant)
            if broken := stored.why_broken(action, stored.actions):
                found = replace(found or _SILENT, broken=broken)
            stored.fitted[action] = found
            return found

    def served(self, tenant: str) -> Actions:
        return actions_of(version for offer in self._catalog.offers(tenant) for version in offer.live)

    def nameable(self, tenant: str) -> Actions:
        """With those of its own versions in review, so that they can be guarded before they are served."""
        offers = self._catalog.offers(tenant)
        waiting = [each.review for each in offers if each.review and each.owner == tenant]
        return actions_of([*(version for offer in offers for version in offer.live), *waiting])

    async def set(
        self,
        tenant: str,
        document: PolicyDocument,
        may_replace: Callable[[dict[str, Any]], None] = lambda before: None,
    ) -> list[str]:
        """`may_replace` is given the policy before, and may refuse. Gives the actions that it lets go."""
        this, after, audit = table.c.tenant == tenant, as_json(document), Audit(tenant, tenant)
        # Not a canary's, which may have renamed an action that this policy names.
        settled = [
            action
            for offer in self._catalog.offers(tenant)
            for version in offer.live[:1]
            for action in version.actions.values()
        ]
        baseline, actions = await asyncio.to_thread(baseline_of, document, settled), self.served(tenant)
        freed = await asyncio.to_thread(_freed, self._stored.get(tenant), settled, actions)

        def change(tx: Transaction) -> None:
            rows = tx.rows(select(table).where(this))
            before = _Stored.of(rows[0]["document"] if rows else {})
            if after == before.written and not freed:
                return
            may_replace(before.written)
            write = update(table).where(this) if rows else insert(table).values(salt=secrets.token_hex(16))
            tx.change(write.values(tenant=tenant, document=_to_store(after, baseline)))
            tombstones.forget_applied(tx, tenant, "policy", [] if after else [tenant])
            begin_watching(tx, tenant, before.document or PolicyDocument(), document)
            audit.keep(tx, before.written, after | ({"no_longer_refused": freed} if freed else {}))

        await self._revision.change(change, (table.name, tenant))
        return freed

    async def troubles(self, tenant: str, connectors: Collection[str] | None = None) -> dict[str, str]:
        """By action or glob, where the policy no longer fits the tenant's connectors, or these of them."""
        if (stored := self._stored.get(tenant)) is None:
            return {}
        return await asyncio.to_thread(
            _troubles, stored, self.served(tenant), self.nameable(tenant), connectors
        )

    async def before_release(self, change: ReleaseChange, tenants: Collection[str]) -> None:
        """Adds what is served now to each baseline, so that the change is judged against that."""
        for tenant in tenants:
            if (stored := self._stored.get(tenant)) and stored.document:
                grown = await asyncio.to_thread(_grown, stored.document, stored.baseline, self.served(tenant))
                if grown != stored.baseline:
                    change.also.append(partial(_keep_baseline, tenant, stored, grown))
                    change.touches.append((table.name, tenant))

    async def after_release(self, change: ReleaseChange, tenants: Collection[str]) -> None:
        for tenant in tenants:
            for subject, text in (await self.troubles(tenant, [each.name for each in change.offers])).items():
                self._alert(Alert("broken_policy", tenant, subject, text))

    def _put(self, key: Key, row: RowMapping | None) -> None:
        [tenant] = key
        if not (row and row["document"]):
            self.by_tenant.pop(tenant, None)
            self._stored.pop(tenant, None)
            return
        stored = self._stored[tenant] = _Stored.of(row["document"])
        stored.offers = self._catalog.offers(tenant)
        self.by_tenant[tenant] = TenantPolicy(stored.document or PolicyDocument(), row["salt"])

    async def _refit(self, _changed: object) -> None:
        for tenant, stored in self._stored.items():
            if (offers := self._catalog.offers(tenant)) is not stored.offers and (offers or stored.offers):
                stored.offers, stored.actions, stored.fitted = offers, None, {}
                # Calls' stacks are kept by this object, so they are built anew.
                self.by_tenant[tenant] = copy(self.by_tenant[tenant])


def as_json(document: PolicyDocument) -> dict[str, Any]:
    return document.as_json(exclude_defaults=True)


def _to_store(written: dict[str, Any], baseline: Baseline) -> dict[str, Any]:
    return written and written | {_BASELINE: {name: list(each) for name, each in baseline.items()}}


def _freed(old: _Stored | None, settled: list[Action], actions: Actions) -> list[str]:
    if old is None or old.document is None:
        return []
    return [each.name for each in settled if why_escaped(old.document, old.baseline, each, actions)]


def _grown(document: PolicyDocument, baseline: Baseline, actions: Actions) -> Baseline:
    firsts = (versions[0] for versions in actions.values())
    held = (each for each in firsts if not why_escaped(document, baseline, each, actions))
    return {**baseline, **baseline_of(document, held)}


def _keep_baseline(tenant: str, seen: _Stored, grown: Baseline, tx: Transaction) -> None:
    """Unless the policy was set meanwhile, which made a baseline of its own."""
    this = table.c.tenant == tenant
    if [row["document"] for row in tx.rows(select(table).where(this))] == [
        _to_store(seen.written, seen.baseline)
    ]:
        tx.change(update(table).where(this).values(document=_to_store(seen.written, grown)))


def _troubles(
    stored: _Stored, served: Actions, nameable: Actions, connectors: Collection[str] | None
) -> dict[str, str]:
    found = {}
    if document := stored.document:
        # A connector is not to blame for a glob that never named anything, as while `apply` is under way.
        to_come = {each.path for each in unmatched(document, stored.baseline)} if connectors else set()
        found = {
            ".".join(map(str, each.path)): f"In the policy, {each.text(document)}."
            for each in unmatched(document, nameable)
            if each.path not in to_come
        }
    for action in (each for versions in served.values() for each in versions):
        if len(found) >= MAX_PROBLEMS:
            break
        if (connectors is None or action.version.name in connectors) and (
            why := stored.why_broken(action, served)
        ):
            found[action.name] = why
    return dict(list(found.items())[:MAX_PROBLEMS])
