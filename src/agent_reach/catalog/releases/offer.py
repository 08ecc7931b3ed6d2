"""A connector's release with its versions loaded, and the choice between them for one caller."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import NotRequired, Self

from agent_reach.catalog.releases.release import Release
from agent_reach.catalog.versions import Version, VersionView
from agent_reach.identity.apps import App


class OfferView(VersionView):
    owner: str
    state: str
    stable: str | None
    # Only in the owner's tenant.
    earlier: NotRequired[tuple[str, ...]]
    withdrawn: NotRequired[str | None]
    shared_with: NotRequired[tuple[str, ...]]
    unsandboxed: NotRequired[bool]


def numbers_in(release: Release) -> list[str]:
    """The versions that an offer holds in memory."""
    held = [release.stable, *(each.version for each in (release.canary, release.review) if each)]
    return list(filter(None, held)) or list(filter(None, [release.withdrawn]))


@dataclass(frozen=True, slots=True)
class Offer:
    owner: str
    name: str
    release: Release
    # One that this process cannot load is missing.
    versions: dict[str, Version]
    stable: Version | None
    canary: Version | None
    review: Version | None

    @classmethod
    def of(cls, owner: str, name: str, release: Release, known: Mapping[str, Version]) -> Self:
        held = {number: known[number] for number in numbers_in(release) if number in known}
        canary, review = (
            held.get(each.version) if each else None for each in (release.canary, release.review)
        )
        return cls(owner, name, release, held, held.get(release.stable or ""), canary, review)

    @property
    def tenants(self) -> tuple[str, ...]:
        return (self.owner, *self.release.shared_with)

    @property
    def live(self) -> list[Version]:
        return [each for each in (self.stable, self.canary) if each]

    @property
    def main(self) -> Version:
        """The version that stands for the connector in listings."""
        return next(iter(self.versions.values()))

    @property
    def newest(self) -> Version:
        return self.review or self.canary or self.main

    @property
    def state(self) -> str:
        if self.release.disabled:
            return "disabled"
        return "serving" if self.live else "in_review" if self.review else "withdrawn"

    def unshared(self, tenant: str) -> Self:
        others = tuple(each for each in self.release.shared_with if each != tenant)
        return replace(self, release=replace(self.release, shared_with=others))

    def version_for(self, app: App, session: str | None) -> Version | None:
        if self.canary is None or self.release.canary is None:
            return self.stable
        rollout = self.release.canary.rollout
        if app.id in rollout.app_ids or app.tenant in rollout.tenants:
            return self.canary
        # A session keeps its place as the percentage grows, and has a new one for each canary.
        whose = f"{self.canary.id}/{app.id}/{session or ''}".encode(errors="replace")
        place = int.from_bytes(blake2b(whose, digest_size=4).digest()) / 2**32
        return self.canary if place * 100 < rollout.percent else self.stable

    def describe(self, tenant: str) -> OfferView:
        """As that tenant's operators see it. Only the owner's learn who else gets what."""
        release, main = self.release, self.main.describe()
        shown: OfferView = {
            "name": main["name"],
            "version": main["version"],
            "kind": main["kind"],
            "actions": main["actions"],
            "tenant": tenant,
            "owner": self.owner,
            "state": self.state,
            "stable": release.stable,
        }
        if tenant != self.owner:
            return shown
        return {
            **shown,
            "earlier": release.earlier,
            "withdrawn": release.withdrawn,
            "shared_with": release.shared_with,
            "unsandboxed": release.unsandboxed,
        }
