"""Starting, saving and ending drafts. A save passes what a version must, but may break its callers.

Each save is a row of `connector_version` that has no number, so its tasks finish on it as on any version.
"""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, delete, insert, select, update

from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.changes import changes_between
from agent_reach.catalog.named_actions import require_companions, require_fallbacks
from agent_reach.catalog.registry import Registry, Submission
from agent_reach.catalog.releases.checks import audit_lending, lent_by, require_distinct
from agent_reach.catalog.releases.draft import Draft
from agent_reach.catalog.releases.origin_bindings import bind_origins
from agent_reach.catalog.releases.store import ReleaseChange, ReleaseStore
from agent_reach.catalog.versions import DRAFT, Version
from agent_reach.connectors.programs import lacks_sandbox, no_sandbox
from agent_reach.credentials.store import CredentialStore
from agent_reach.identity.tenants import Tenants
from agent_reach.manifest.loading import locator
from agent_reach.manifest.models import Manifest
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.database import Database, Transaction
from agent_reach.store.revision import Changed, Revision
from agent_reach.store.tables import connector_draft as table
from agent_reach.store.tables import connector_version, credential_origin, replaced_save, task

LEASE = 10.0
PRUNE_SAVES_INTERVAL = 600.0
# A call that began on a save has stored its task long before this.
_GRACE = 3600.0
# Looking reads the whole ledger, so a save that a task needs is left alone for this long.
_LOOK_AGAIN = 86400.0
_BATCH = 500


@dataclass(frozen=True, slots=True)
class _Save:
    submission: Submission
    draft_id: str
    app_ids: tuple[str, ...]
    is_first: bool
    versions: list[Version]
    documents: list[dict[str, Any]]


class Drafts:
    def __init__(
        self,
        database: Database,
        revision: Revision,
        catalog: Catalog,
        registry: Registry,
        release_store: ReleaseStore,
        credential_store: CredentialStore,
        tenants: Tenants,
    ) -> None:
        self._database, self._revision, self._catalog = database, revision, catalog
        self._registry, self._release_store = registry, release_store
        self._credential_store, self._tenants = credential_store, tenants

    def with_id(self, draft_id: str) -> list[Draft]:
        return [each for each in self._catalog.drafts.values() if each.id == draft_id]

    async def save(
        self, submission: Submission, draft_id: str, app_ids: tuple[str, ...], *, is_first: bool
    ) -> list[str]:
        """Serve every connector in the file, or go on with the save before. Gives warnings."""
        self._require_no_reviews(submission.tenant)
        if is_first:
            await self.end_overdue()
        ties = await self._ties(submission.tenant)
        try:
            manifests, warnings = await self._registry.read(submission)
            versions = [self._version(submission, each) for each in manifests]
            documents = [await asyncio.to_thread(each.manifest.document) for each in versions]
            save = _Save(submission, draft_id, app_ids, is_first, versions, documents)
            actor = submission.access.operator.name
            await self._release_store.commit("draft.save", actor, partial(self._decide, save))
        except Refusal as refusal:
            # Asking a system for its actions ties a credential, whatever comes of it.
            if tied := sorted(await self._ties(submission.tenant) - ties):
                assert refusal.reply.error is not None
                raise Refusal(refusal.reply.error.code, "\n".join([str(refusal), *tied])) from None
            raise
        warnings += sorted(await self._ties(submission.tenant) - ties)
        for version in versions:
            names = version.manifest.credential_names()
            obstacles = (self._credential_store.obstacle(version.tenant, version.name, n) for n in names)
            warnings += filter(None, obstacles)
            if self._catalog.is_disabled(version):
                warnings.append(f"{version.name} is disabled. Use `connector enable`.")
        return warnings

    async def renew(self, draft_id: str) -> None:
        def renewed(tx: Transaction) -> object:
            longer = update(table).where(table.c.id == draft_id).values(lease_until=tx.now + LEASE)
            return tx.rows(longer.returning(table.c.id))

        if not await self._database.transact(renewed):
            raise ended(draft_id)

    async def end(self, draft_id: str, reason: str, *only_if: ColumnElement[bool]) -> None:
        drafts = self.with_id(draft_id)
        audit = Audit(None, "", change="draft.end")

        def work(tx: Transaction) -> None:
            for row in _take_back(tx, table.c.id == draft_id, *only_if):
                entry = Audit(row["tenant"], row["name"], change=audit.change, actor=audit.actor)
                entry.keep(tx, {"draft_id": draft_id}, {"reason": reason})

        await self._revision.change(work, *_touched([each.version for each in drafts]))

    async def end_overdue(self) -> None:
        """Those whose command has gone silent, and those that could no longer be started."""
        if not self._catalog.drafts:
            return
        lapsed = table.c.lease_until < await self._database.now()
        for row in await self._database.rows(select(table.c.id).where(lapsed).distinct()):
            await self.end(row["id"], "Its command stopped answering.", lapsed)
        for draft in list(self._catalog.drafts.values()):
            try:
                self._require_no_reviews(draft.version.tenant)
                self._require_own_names(draft.id, [draft.version])
            except Refusal as refusal:
                await self.end(draft.id, str(refusal))

    async def _decide(self, save: _Save) -> ReleaseChange:
        submission, versions = save.submission, save.versions
        self._require_no_reviews(submission.tenant)
        self._require_own_names(save.draft_id, versions)
        for version in versions:
            await self._require_may_replace(submission, version)
        names = {each.name for each in versions}
        released = (each for each in self._catalog.offers(submission.tenant) if each.name not in names)
        others = [version for offer in released for version in offer.live]
        require_companions(submission.filename, versions, others)
        require_fallbacks(submission.filename, versions, others)
        before = [each.version for each in self.with_id(save.draft_id)]
        change = ReleaseChange([], [partial(_store, save, before)], _touched([*before, *versions]))
        # So that the tenant's policy holds the draft to what is released now.
        for observer in self._release_store.observers:
            await observer.before_release(change, [submission.tenant])
        return change

    def _version(self, submission: Submission, manifest: Manifest) -> Version:
        version_id, author = new_id(), submission.access.operator.name
        # A kind tells its programs and sessions apart by this, and the file's may be that of a release.
        own = manifest.model_copy(update={"version": f"0.0.0-{DRAFT}.{version_id}"})
        return Version(version_id, submission.tenant, own, self._catalog.defaults, author, is_draft=True)

    def _require_no_reviews(self, tenant: str) -> None:
        if self._tenants.named(tenant).rules.reviews:
            raise Refusal(
                "forbidden",
                f"Tenant {tenant} has its connectors reviewed, so it serves no draft. "
                "Use a tenant that needs no reviews, or `connector register`.",
            )

    def _require_own_names(self, draft_id: str, versions: list[Version]) -> None:
        tenant, names = versions[0].tenant, {each.name for each in versions}
        own = [Draft(draft_id, each, (), 0).in_place_of(None) for each in versions]
        others = [
            each for each in self._catalog.offers(tenant) if each.owner != tenant or each.name not in names
        ]
        others += [
            each.in_place_of(None)
            for (owner, name), each in self._catalog.drafts.items()
            if owner == tenant and name not in names and each.id != draft_id
        ]
        for offer in own:
            require_distinct(offer, tenant, [*others, *(each for each in own if each is not offer)])

    async def _require_may_replace(self, submission: Submission, version: Version) -> None:
        manifest, released = version.manifest, self._catalog.owned.get((version.tenant, version.name))
        if problem := self._credential_store.unfit(version.tenant, manifest.kept_credentials()):
            raise Refusal("invalid_request", f"{submission.filename}: {problem}")
        if lacks_sandbox(manifest) and not (released and released.release.unsandboxed):
            raise Refusal("invalid_request", no_sandbox(version.name))
        if released is None:
            return
        if any(each.manifest.touches_host for each in released.versions.values()):
            submission.access.require_admin(f"{version.name} runs on the gateway's machine")
        for old in released.live:
            if any(each.approval for each in old.actions.values()):
                await asyncio.to_thread(_require_approvals_kept, submission, old, version)

    async def _ties(self, tenant: str) -> set[str]:
        rows = await self._database.rows(
            select(credential_origin).where(credential_origin.c.tenant == tenant)
        )
        return {
            f"Credential {row['credential']} is now tied to {row['origin']}, and stays so after the draft. "
            "Only an admin can add another place, with --allow-new-origin."
            for row in rows
        }


def ended(draft_id: str) -> Refusal:
    return Refusal(
        "not_found", f"Draft {draft_id} has ended; `audit list` says why. Run `connector dev` again."
    )


async def prune_saves(database: Database) -> None:
    """Deletes those that are no longer served, and that no task was made under."""
    due = select(replaced_save.c.id).where(replaced_save.c.check_at < await database.now()).limit(_BATCH)
    if not (ids := [row["id"] for row in await database.rows(due)]):
        return
    used = select(task.c.version_id).where(task.c.version_id.in_(ids)).distinct()
    needed = {row["version_id"] for row in await database.rows(used)}
    unneeded = [each for each in ids if each not in needed]

    def remove(tx: Transaction) -> None:
        for each in (connector_version, replaced_save):
            tx.change(delete(each).where(each.c.id.in_(unneeded)))
        later = update(replaced_save).values(check_at=tx.now + _LOOK_AGAIN)
        tx.change(later.where(replaced_save.c.id.in_(list(needed))))

    await database.transact(remove)


def _require_approvals_kept(submission: Submission, old: Version, new: Version) -> None:
    for change in changes_between(old.manifest, new.manifest):
        if change.lost_guard == "approval":
            where = submission.filename
            if not where.lower().endswith(".py"):
                where = locator(submission.text, where)(("actions", list(new.actions).index(change.action)))
            raise Refusal(
                "invalid_request",
                f"{where}: {change.action} needs an approval in {old.number}, which a draft cannot drop or "
                "loosen; put it back, or register the change as a version",
            )


def _touched(versions: Collection[Version]) -> list[Changed]:
    return [("connector", each.tenant, each.name) for each in versions]


def _take_back(tx: Transaction, *which: ColumnElement[bool]) -> list[Any]:
    rows = tx.rows(delete(table).where(*which).returning(*table.c))
    for row in rows:
        tx.change(insert(replaced_save), {"id": row["version_id"], "check_at": tx.now + _GRACE})
    return list(rows)


def _store(save: _Save, before: list[Version], tx: Transaction) -> None:
    submission, operator = save.submission, save.submission.access.operator
    replaced = _take_back(tx, table.c.id == save.draft_id)
    if not (replaced or save.is_first):
        raise ended(save.draft_id)
    started_at = min((row["started_at"] for row in replaced), default=tx.now)
    audit = partial(Audit, submission.tenant, actor=operator.name)
    for version, document in zip(save.versions, save.documents, strict=True):
        names = {"tenant": version.tenant, "name": version.name}
        _require_free(tx, version)
        bind_origins(tx, operator, submission.allow_new_origin, version.manifest, [version.tenant])
        if lent_by(version) not in map(lent_by, before):
            audit_lending(tx, operator.name, version, [version.tenant])
        stored = {"id": version.id, "version": f"{DRAFT}-{version.id}", "manifest": document}
        tx.change(insert(connector_version), names | stored | {"author": operator.name, "created_at": tx.now})
        served = {"id": save.draft_id, "version_id": version.id, "app_ids": list(save.app_ids)}
        tx.change(insert(table), names | served | {"started_at": started_at, "lease_until": tx.now + LEASE})
        change = "draft.start" if save.is_first else "draft.save"
        after = {"draft_id": save.draft_id, "save": version.id, "app_ids": list(save.app_ids)}
        audit(version.name, change=change).keep(tx, None, after)


def _require_free(tx: Transaction, version: Version) -> None:
    holder = select(connector_version.c.author).where(
        table.c.tenant == version.tenant,
        table.c.name == version.name,
        connector_version.c.id == table.c.version_id,
    )
    for row in tx.rows(holder):
        raise Refusal(
            "conflict",
            f"{row['author']} is already serving a draft of {version.name} in {version.tenant}. See "
            f"`draft list`, or use another tenant. If it was killed, its draft ends within {LEASE:g} s.",
        )
