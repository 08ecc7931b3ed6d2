"""Withdrawing a canary that is clearly worse. Each process goes by the calls that it ran."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.releases.canary_stats import CallCounts, CanaryStats, Result
from agent_reach.catalog.releases.offer import Offer
from agent_reach.catalog.releases.store import ReleaseChange, ReleaseStore
from agent_reach.catalog.versions import Version
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.store.audit import GATEWAY


@dataclass(slots=True)
class CanaryComparison:
    stable: Version
    canary: Version
    stats: CanaryStats = field(default_factory=CanaryStats)
    verdict: CallCounts | None = None
    # The verdict counts only the calls that it refused, and that the stable version would have taken.
    regressed: bool = False


class CanaryMonitor:
    def __init__(self, release_store: ReleaseStore, catalog: Catalog, alerts: Alerts) -> None:
        self._release_store = release_store
        self._catalog = catalog
        self._alerts = alerts
        self._comparisons: dict[tuple[str, str], CanaryComparison] = {}
        self.decided = asyncio.Event()

    def has_canary(self, version: Version) -> bool:
        return (version.tenant, version.name) in self._catalog.with_canary

    def hear(self, version: Version, result: Result) -> CanaryComparison | None:
        """Gives the comparison if this version is part of one."""
        if (comparison := self._comparison(version)) is None:
            return None
        if version.id == comparison.canary.id:
            comparison.stats.canary(result)
        elif (
            version.id == comparison.stable.id
            and (counts := comparison.stats.stable(result))
            and not comparison.verdict
        ):
            comparison.verdict = counts
            self.decided.set()
        return comparison

    def hear_regression(self, canary: Version) -> None:
        """It refused a call that the stable version would have taken."""
        comparison = self._comparison(canary)
        if comparison is None or comparison.canary.id != canary.id:
            return
        if (counts := comparison.stats.regressed()) and not comparison.verdict:
            comparison.verdict, comparison.regressed = counts, True
            self.decided.set()

    def _comparison(self, version: Version) -> CanaryComparison | None:
        key = version.tenant, version.name
        offer = self._catalog.owned.get(key)
        if offer is None or offer.canary is None or offer.stable is None:
            return None
        comparison = self._comparisons.get(key)
        if comparison is None or not _concerns(comparison, offer):
            comparison = self._comparisons[key] = CanaryComparison(offer.stable, offer.canary)
        return comparison

    async def turn(self) -> None:
        for key, comparison in list(self._comparisons.items()):
            if comparison.verdict:
                await self._release_store.commit(
                    "connector.rollback", GATEWAY, partial(self._withdrawal, key, comparison)
                )
            if (
                not _concerns(comparison, self._catalog.owned[key])
                and self._comparisons.get(key) is comparison
            ):
                del self._comparisons[key]

    async def _withdrawal(self, key: tuple[str, str], comparison: CanaryComparison) -> ReleaseChange:
        offer, counts = self._catalog.owned[key], comparison.verdict
        if (
            counts is None
            or not _concerns(comparison, offer)
            or (release := offer.release.rolled_back()) is None
        ):
            return ReleaseChange([])
        canary, stable = comparison.canary.number, comparison.stable.number
        how = f"failed, against {counts.stable_failures} of {counts.stable_calls} on {stable}"
        if comparison.regressed:
            how = f"were rejected, though {stable} would have taken them"
        message = (
            f"Canary {offer.name} {canary} was withdrawn: {counts.canary_failures} of its last "
            f"{counts.canary_calls} calls {how}. Its traces show why."
        )
        details = {"version": canary, "stable": stable, "regressed": comparison.regressed, **counts._asdict()}
        alert = Alert("canary_withdrawn", offer.owner, f"{offer.name} {canary}", message, details)
        withdrawn = Offer.of(offer.owner, offer.name, release, offer.versions)
        return ReleaseChange([withdrawn], [lambda tx: self._alerts.store(tx, alert)])


def _concerns(comparison: CanaryComparison, offer: Offer) -> bool:
    return comparison.canary is offer.canary and comparison.stable is offer.stable
