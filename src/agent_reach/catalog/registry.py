"""Registering connectors. A version, once registered, never changes."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NotRequired, TypedDict

from sqlalchemy import insert, select

from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.discovery import discovered
from agent_reach.catalog.named_actions import require_companions, require_fallbacks, with_effects
from agent_reach.catalog.pinning_user import PinningUsers
from agent_reach.catalog.releases.checks import (
    audit_lending,
    compatible_changes,
    lent_by,
    require_may_grant,
    require_shared,
)
from agent_reach.catalog.releases.controls import approvals_needed
from agent_reach.catalog.releases.offer import Offer
from agent_reach.catalog.releases.origin_bindings import bind_origins, new_bindings
from agent_reach.catalog.releases.release import Release, Review, Rollout, RolloutView
from agent_reach.catalog.releases.store import ReleaseChange, ReleaseStore
from agent_reach.catalog.versions import DRAFT, Version, VersionView
from agent_reach.connectors import sandbox
from agent_reach.connectors.base import Host
from agent_reach.connectors.kinds import kind_named, load_manifest
from agent_reach.connectors.programs import check_files, lacks_sandbox, no_sandbox, runs_program
from agent_reach.credentials.store import CredentialStore
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.identity.tenants import Tenants
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.loading import Locate, check_names, locator
from agent_reach.manifest.models import ActionSpec, Manifest
from agent_reach.net.addresses import OffLimits
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Refusal
from agent_reach.store import tombstones
from agent_reach.store.database import Database, Transaction
from agent_reach.store.tables import connector_version, task, trace

# A file that was only renamed is the same connector.
_UNNAMED = {"filename": None}


class RegisteredVersion(VersionView):
    stage: Literal["review", "canary", "stable"]
    rollout: RolloutView | None
    approvals_needed: int


class Registered(TypedDict):
    connectors: list[RegisteredVersion]
    warnings: list[str]
    # Of a dry run: the connectors that it would change.
    would_change: NotRequired[list[str]]


class PastVersion(TypedDict):
    version: str
    author: str
    created_at: float


@dataclass(frozen=True, slots=True)
class Submission:
    access: OperatorScope
    tenant: str
    filename: str
    text: str
    # None: for everyone.
    rollout: Rollout | None = None
    allow_new_origin: bool = False
    allow_unsandboxed: bool = False
    is_draft: bool = False


@dataclass(frozen=True, slots=True)
class _Entry:
    version: Version
    document: dict[str, Any]
    is_new: bool
    before: Offer
    after: Offer
    # It was stored when registering pinned less than it does now.
    pins_less: bool


class Registry:
    def __init__(
        self,
        database: Database,
        release_store: ReleaseStore,
        catalog: Catalog,
        credential_store: CredentialStore,
        tenants: Tenants,
        off_limits: OffLimits,
        pinning_users: PinningUsers | None = None,
    ) -> None:
        self._pinning_users = pinning_users
        self._off_limits = off_limits
        self._database = database
        self._release_store = release_store
        self._catalog = catalog
        self._credential_store = credential_store
        self._tenants = tenants

    async def register(self, submission: Submission, *, dry_run: bool = False) -> Registered:
        """Take every connector in the file, or none of them."""
        manifests, warnings = await self.read(submission)
        tenant, entries = submission.tenant, list[_Entry]()

        async def decide() -> ReleaseChange:
            entries[:] = [await self._entry(submission, manifest) for manifest in manifests]
            replaced = {manifest.name for manifest in manifests}
            others = [
                each
                for offer in self._catalog.offers(tenant)
                if offer.name not in replaced
                for each in offer.live
            ]
            require_companions(submission.filename, [entry.version for entry in entries], others)
            require_fallbacks(submission.filename, [entry.version for entry in entries], others)
            changed = [entry for entry in entries if entry.after.release != entry.before.release]
            return ReleaseChange(
                [each.after for each in changed], [partial(_store, submission, each) for each in changed]
            )

        if dry_run:
            self._release_store.require_distinct((await decide()).offers)
        else:
            await self._release_store.commit("connector.register", submission.access.operator.name, decide)
        for entry in entries:
            warnings += self._warnings(entry)
        answer: Registered = {"connectors": list(map(self._outcome, entries)), "warnings": warnings}
        would_change = [each.version.name for each in entries if each.after.release != each.before.release]
        return {**answer, "would_change": would_change} if dry_run else answer

    async def read(self, submission: Submission) -> tuple[list[Manifest], list[str]]:
        """The file's connectors, and warnings for its author."""
        access, filename = submission.access, submission.filename
        try:
            if filename.lower().endswith(".py"):
                access.require_admin("A Python connector is code that runs on the gateway's machine")
                classes = list(await sandbox.describe_file(submission.text, filename, self._off_limits))
                return classes, await self._check_names(submission.tenant, classes, lambda _: filename)
            written = await asyncio.to_thread(load_manifest, submission.text, filename)
            if written.touches_host:
                access.require_admin(f"{filename} runs a program or opens a file on the gateway's machine")
            offer, locate = self._offer(submission.tenant, written.name), locator(submission.text, filename)
            if lacks_sandbox(written) and not (submission.allow_unsandboxed or offer.release.unsandboxed):
                raise Refusal("invalid_request", no_sandbox(written.name), field="allow_unsandboxed")
            cautions = await check_files(written, self._off_limits.files, locate)
            # Asking a system for its actions already sends it the credential.
            consent = _consent(submission, offer)
            asks = kind_named(written.kind).discover is not None
            # An admin's slip binds nothing. Anyone else's use is on record, even if nothing is registered.
            check = bind_origins if asks and not access.operator.admin else new_bindings
            tenants = (offer.owner,) if submission.is_draft else offer.tenants
            await self._database.transact(lambda tx: check(tx, access.operator, consent, written, tenants))
            host = Host(submission.tenant, off_limits=self._off_limits)
            manifest, warnings = await discovered(
                self._credential_store, host, written, filename, self._pinning_users
            )
            warnings = cautions + warnings + await self._check_names(submission.tenant, [manifest], locate)
        except InvalidConnector as error:
            raise Refusal("invalid_request", str(error), details={"problems": error.problems}) from None
        return [with_effects(filename, manifest, self._served(submission.tenant, [manifest]))], warnings

    async def _check_names(self, tenant: str, manifests: list[Manifest], locate: Locate) -> list[str]:
        """Again, now that the actions which they name are known. Gives warnings."""
        named = self._served(tenant, manifests) | {
            spec.name: spec for each in manifests for spec in each.actions
        }
        found = [await asyncio.to_thread(check_names, each, named, locate) for each in manifests]
        return [warning for warnings in found for warning in warnings]

    def _served(self, tenant: str, replacing: list[Manifest]) -> dict[str, ActionSpec]:
        replaced = {manifest.name for manifest in replacing}
        others = (each for each in self._catalog.offers(tenant) if each.name not in replaced)
        return {
            action.name: action.spec
            for other in others
            for version in other.live
            for action in version.offered
        }

    async def history(self, offer: Offer) -> list[PastVersion]:
        columns = connector_version.c
        wanted = select(columns.version, columns.author, columns.created_at).order_by(columns.id)
        rows = await self._database.rows(
            wanted.where(
                columns.tenant == offer.owner, columns.name == offer.name, ~columns.version.startswith(DRAFT)
            )
        )
        return [
            PastVersion(version=row["version"], author=row["author"], created_at=row["created_at"])
            for row in rows
        ]

    def _offer(self, tenant: str, name: str) -> Offer:
        return self._catalog.owned.get((tenant, name)) or Offer.of(tenant, name, Release(), {})

    async def _entry(self, submission: Submission, manifest: Manifest) -> _Entry:
        before, author = self._offer(submission.tenant, manifest.name), submission.access.operator.name
        if any(each.manifest.touches_host for each in before.versions.values()):
            # Its credentials and its callers would pass to whatever took its name.
            submission.access.require_admin(f"{before.name} runs on the gateway's machine")
        for tenant in before.tenants:
            if problem := self._credential_store.unfit(tenant, manifest.kept_credentials()):
                raise Refusal("invalid_request", f"{submission.filename}: {problem}")
        known = (await self._catalog.numbered(before.owner, before.name, [manifest.version])).get(
            manifest.version
        )
        version = known or Version(new_id(), before.owner, manifest, self._catalog.defaults, author)
        # Not in the transaction, which every tenant's writes would wait for.
        document = await asyncio.to_thread(manifest.document)
        comparable = await asyncio.to_thread(manifest.in_terms_of, known.manifest) if known else manifest
        if known and not await asyncio.to_thread(_is_same, known.manifest, comparable):
            lends = lent_by(Version(known.id, known.tenant, manifest, self._catalog.defaults, author))
            how = "" if lends == lent_by(known) else " in the scopes that its steps need"
            raise Refusal(
                "conflict",
                f"{manifest.name} {manifest.version} is already registered, and differs from this file{how}. "
                "A version never changes: give the file a new version.",
                field="version",
            )
        if not known:
            await self._require_unused_number(before.owner, manifest)
        if not before.release.has_served(version.number):
            require_may_grant(submission.access, before, version)
        release = await asyncio.to_thread(self._released, before, version, submission.rollout, author)
        if submission.allow_unsandboxed and runs_program(manifest):
            release = replace(release, unsandboxed=True)
        elif not known and lacks_sandbox(manifest):
            raise Refusal("invalid_request", no_sandbox(manifest.name), field="allow_unsandboxed")
        after = Offer.of(before.owner, before.name, release, before.versions | {version.number: version})
        return _Entry(version, document, known is None, before, after, comparable is not manifest)

    async def _require_unused_number(self, tenant: str, manifest: Manifest) -> None:
        """Tasks and traces name a version by its number, which must mean one thing while they are kept."""
        name, number, columns = manifest.name, manifest.version, connector_version.c
        deleted = select(columns.id).filter_by(tenant=tenant, version=number)
        for row in await self._database.rows(
            deleted.where(columns.name == tombstones.deleted_name(name) + columns.id)
        ):
            former = (await self._catalog.version(row["id"])).manifest
            if await asyncio.to_thread(_is_same, former, manifest):
                return
            traced = select(trace.c.id).filter_by(tenant=tenant, connector=name, version=number)
            uses = traced, select(task.c.id).filter_by(version_id=row["id"])
            if any([await self._database.rows(each.limit(1)) for each in uses]):
                raise Refusal(
                    "conflict",
                    f"{name} {number} was deleted, and differs from this file. Its calls are still on record "
                    "under that number: give the file a new version.",
                    field="version",
                )

    def _released(self, offer: Offer, version: Version, rollout: Rollout | None, author: str) -> Release:
        release, number = offer.release, version.number
        if rollout and number == release.stable:
            raise Refusal("conflict", f"Everyone gets {number} already. Give a canary a new version.")
        require_shared(offer, rollout.tenants if rollout else ())
        if release.has_served(number):
            return release.launched(number, rollout)
        if not (compatible_changes(offer.stable, version) and approvals_needed(self._tenants, offer)):
            return release.launched(number, rollout)
        if release.review and (release.review.version, release.review.rollout) == (number, rollout):
            return release
        return replace(
            release, review=Review(number, rollout, tuple(dict.fromkeys([version.author, author])))
        )

    def _outcome(self, entry: _Entry) -> RegisteredVersion:
        after, version = entry.after, entry.version
        in_review, canary = after.review is version, after.release.canary if after.canary is version else None
        return {
            **version.describe(),
            "stage": "review" if in_review else "canary" if canary else "stable",
            "rollout": canary.rollout.describe() if canary and not in_review else None,
            "approvals_needed": approvals_needed(self._tenants, after) if in_review else 0,
        }

    def _warnings(self, entry: _Entry) -> list[str]:
        version, before, after = entry.version, entry.before, entry.after
        credentials = version.manifest.credential_names()
        found = [self._credential_store.obstacle(before.owner, version.name, name) for name in credentials]
        changes = [action.name for action in version.actions.values() if action.effect != "read"]
        found += self._credential_store.static_warnings(before.owner, version.name, credentials, changes)
        for stage, was in (("canary", before.canary), ("review", before.review)):
            if was and was.number not in after.versions:
                found.append(f"This ends the {stage} of {version.name} {was.number}.")
        if entry.pins_less:
            found.append(
                f"{version.name} {version.number} stays as it was registered, without its server's titles, "
                "hints, instructions, resources and prompts. To pass those on, give the file a new version."
            )
        if after.release.disabled:
            found.append(f"{version.name} is disabled. Use `connector enable`.")
        return list(filter(None, found))


def _is_same(stored: Manifest, given: Manifest) -> bool:
    return stored.document() | _UNNAMED == given.document() | _UNNAMED


def _consent(submission: Submission, before: Offer) -> bool:
    """An admin who adds a connector has chosen its origin. In a later change they could overlook it."""
    return submission.allow_new_origin or (before.release == Release() and not submission.is_draft)


def _store(submission: Submission, entry: _Entry, tx: Transaction) -> None:
    version, consent = entry.version, _consent(submission, entry.before)
    bind_origins(tx, submission.access.operator, consent, version.manifest, entry.after.tenants)
    if not entry.before.release.has_served(version.number):
        audit_lending(tx, submission.access.operator.name, version, entry.after.tenants)
    if entry.is_new:
        names = {"id": version.id, "tenant": version.tenant, "name": version.name, "version": version.number}
        row = {"manifest": entry.document, "author": version.author, "created_at": tx.now}
        tx.change(insert(connector_version), names | row)
