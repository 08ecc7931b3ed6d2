"""An operator's moves on a registered connector."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.releases.checks import audit_lending, compatible_changes, require_shared
from agent_reach.catalog.releases.offer import Offer
from agent_reach.catalog.releases.origin_bindings import bind_origins
from agent_reach.catalog.releases.release import Canary, Release, Review, Rollout
from agent_reach.catalog.releases.store import ReleaseChange, ReleaseStore
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.identity.operators import is_one_person
from agent_reach.identity.tenants import Tenants
from agent_reach.protocol.replies import Refusal
from agent_reach.store.database import Transaction


def approvals_needed(tenants: Tenants, offer: Offer) -> int:
    """The strictest rule among the tenants that get it."""
    return max(tenants.named(name).rules.reviews for name in offer.tenants)


class ReleaseControls:
    def __init__(self, release_store: ReleaseStore, catalog: Catalog, tenants: Tenants) -> None:
        self._release_store = release_store
        self._catalog = catalog
        self._tenants = tenants

    async def promote(self, access: OperatorScope, offer: Offer, version: str | None = None) -> None:
        def promoted(now: Offer) -> Release:
            return now.release.launched(_canary_of(now, version).version, None)

        await self._move("promote", access, offer, promoted)

    async def set_rollout(
        self,
        access: OperatorScope,
        offer: Offer,
        version: str | None,
        change: Callable[[Offer, Rollout], Rollout],
    ) -> None:
        """It needs no review: reviewers approve what a version does, and `promote` gives it to everyone."""

        async def decide() -> ReleaseChange:
            now = self._own(access, offer)
            canary = _canary_of(now, version)
            rollout = change(now, canary.rollout)
            require_shared(now, set(rollout.tenants).difference(canary.rollout.tenants))
            return ReleaseChange([replace(now, release=now.release.launched(canary.version, rollout))])

        await self._release_store.commit("connector.canary", access.operator.name, decide)

    async def roll_back(self, access: OperatorScope, offer: Offer, version: str | None) -> None:
        """With `version`, a second press of the button does not take back one more."""

        def rolled_back(now: Offer) -> Release:
            if (release := now.release.rolled_back()) is None:
                raise Refusal(
                    "conflict", f"{now.name} has no earlier version. Stop it with `connector disable`."
                )
            if version not in (None, release.withdrawn):
                raise Refusal(
                    "conflict", f"{version} is not the newest version served. See `connector show`."
                )
            return release

        await self._move("rollback", access, offer, rolled_back)

    async def set_disabled(self, access: OperatorScope, offer: Offer, disabled: bool) -> None:
        verb = "disable" if disabled else "enable"
        await self._move(verb, access, offer, lambda now: replace(now.release, disabled=disabled))

    async def approve(self, access: OperatorScope, offer: Offer, version: str | None) -> None:
        def approved(now: Offer) -> Release:
            review, name = _review_of(now, version), access.operator.name
            if any(is_one_person(name, each) for each in review.authors):
                raise Refusal(
                    "forbidden", f"You registered {review.version}. Ask another operator to approve it."
                )
            if any(is_one_person(name, each) for each in review.approvals):
                raise Refusal("conflict", f"You have approved {review.version}. Ask another operator.")
            review = replace(review, approvals=(*review.approvals, name))
            if len(review.approvals) < approvals_needed(self._tenants, now):
                return replace(now.release, review=review)
            if now.review:
                # The stable version may have changed while this one waited.
                compatible_changes(now.stable, now.review)
            return now.release.launched(review.version, review.rollout)

        await self._move("approve", access, offer, approved)

    async def reject(self, access: OperatorScope, offer: Offer, version: str | None) -> None:
        def rejected(now: Offer) -> Release:
            return replace(now.release, review=None, withdrawn=_review_of(now, version).version)

        await self._move("reject", access, offer, rejected)

    async def share(self, access: OperatorScope, offer: Offer, tenant: str, consent: bool) -> None:
        access.require(tenant)
        if tenant == offer.owner:
            raise Refusal("invalid_request", f"{offer.name} is {tenant}'s own. Name another tenant.")
        if self._tenants.named(tenant).rules.reviews:
            access.require_admin(f"Tenant {tenant} has its connectors reviewed")

        async def decide() -> ReleaseChange:
            now = self._own(access, offer)
            # It may have been deleted since.
            self._tenants.named(tenant)
            # Those that a rollback can bring back, too.
            earlier = await self._catalog.numbered(now.owner, now.name, now.release.earlier)
            versions = now.versions | earlier
            manifests = [each.manifest for each in versions.values()]
            if any(manifest.touches_host for manifest in manifests):
                access.require_admin(f"{now.name} runs a program or opens a file on the gateway's machine")

            def tie_all(tx: Transaction) -> None:
                for manifest in manifests:
                    bind_origins(tx, access.operator, consent, manifest, [tenant])
                for version in () if tenant in now.tenants else versions.values():
                    audit_lending(tx, access.operator.name, version, [tenant])

            release = replace(now.release, shared_with=tuple(sorted({*now.release.shared_with, tenant})))
            return ReleaseChange([replace(now, release=release)], [tie_all])

        await self._release_store.commit("connector.share", access.operator.name, decide)

    async def unshare(self, access: OperatorScope, offer: Offer, tenant: str) -> None:
        """Either side may end it."""
        if not access.operator.holds("maintainer", offer.owner):
            access.require(tenant)

        async def decide() -> ReleaseChange:
            now = self._catalog.owned_offer(offer.owner, offer.name)
            if tenant not in now.release.shared_with:
                raise Refusal("conflict", f"{now.name} is not shared with {tenant}. See `connector show`.")
            return ReleaseChange([now.unshared(tenant)])

        await self._release_store.commit("connector.unshare", access.operator.name, decide)

    async def _move(
        self, verb: str, access: OperatorScope, offer: Offer, to: Callable[[Offer], Release]
    ) -> None:
        async def decide() -> ReleaseChange:
            now = self._own(access, offer)
            return ReleaseChange(
                [await self._catalog.offer_of(now.owner, now.name, await asyncio.to_thread(to, now))]
            )

        await self._release_store.commit(f"connector.{verb}", access.operator.name, decide)

    def _own(self, access: OperatorScope, offer: Offer) -> Offer:
        if not access.operator.holds("maintainer", offer.owner):
            raise Refusal(
                "forbidden", f"{offer.name} belongs to tenant {offer.owner}. Ask one of its maintainers."
            )
        return self._catalog.owned_offer(offer.owner, offer.name)


def _canary_of(offer: Offer, version: str | None) -> Canary:
    canary = offer.release.canary
    if canary is None:
        raise Refusal("conflict", f"{offer.name} has no canary. Register one with --canary-percent.")
    if version not in (None, canary.version):
        raise Refusal("conflict", f"{version} is not the canary. See `connector show`.")
    return canary


def _review_of(offer: Offer, version: str | None) -> Review:
    review = offer.release.review
    if review is None:
        raise Refusal("conflict", f"No version of {offer.name} awaits review. See `connector show`.")
    if version not in (None, review.version):
        raise Refusal("conflict", f"{review.version} awaits review, not {version}. See `connector diff`.")
    return review
