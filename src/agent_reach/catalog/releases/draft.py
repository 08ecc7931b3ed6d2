"""A draft: the save of an author's file that some apps get in the place of a connector's release."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from agent_reach.catalog.releases.offer import Offer
from agent_reach.catalog.releases.release import Release
from agent_reach.catalog.versions import DRAFT, Version, VersionView


class DraftView(VersionView):
    draft_id: str
    author: str
    apps: list[str]
    started_at: float


@dataclass(frozen=True, slots=True)
class Draft:
    # Of one run of `connector dev`. The classes of a Python file share it.
    id: str
    version: Version
    # With that of its author's `call`.
    app_ids: tuple[str, ...]
    started_at: float

    def in_place_of(self, released: Offer | None) -> Offer:
        """It stops with its connector."""
        release = Release(stable=DRAFT, disabled=released is not None and released.release.disabled)
        return Offer.of(self.version.tenant, self.version.name, release, {DRAFT: self.version})


class DraftedOffers(NamedTuple):
    """All that an app gets, if a draft is among it."""

    offers: list[Offer]
    by_action: dict[str, Offer]

    @classmethod
    def of(cls, released: list[Offer], drafts: list[Draft]) -> Self:
        by_name = {offer.name: offer for offer in released}
        by_name |= {each.version.name: each.in_place_of(by_name.get(each.version.name)) for each in drafts}
        offers = [by_name[name] for name in sorted(by_name)]
        return cls(offers, {name: each for each in offers for one in each.live for name in one.by_any_name})
