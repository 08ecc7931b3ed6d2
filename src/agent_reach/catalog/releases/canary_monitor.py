"""Withdrawing a canary that is clearly worse. Each process judges by the calls that it ran."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.releases.canary_stats import CanaryStats, Figures, Result
from agent_reach.catalog.releases.offer import Offer
from agent_reach.catalog.releases.store import Decision, ReleaseStore
from agent_reach.catalog.versions import Version
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.store.audit import GATEWAY


@dataclass(slots=True)
class CanaryComparison:
    stable: Version
    canary: Version
    trial: CanaryStats = field(default_factory=CanaryStats)
    verdict: Figures | None = None


class CanaryMonitor:
    def __init__(self, release_store: ReleaseStore, catalog: Catalog, alerts: Alerts) -> None:
        self._release_store = release_store
        self._catalog = catalog
        self._alerts = alerts
        self._cases: dict[tuple[str, str], CanaryComparison] = {}
        self.decided = asyncio.Event()

    def hear(self, version: Version, result: Result) -> CanaryComparison | None:
        """Gives the case if this version is part of one."""
        key = version.tenant, version.name
        offer = self._catalog.owned.get(key)
        if offer is None or offer.canary is None or offer.stable is None:
            return None
        case = self._cases.get(key)
        if case is None or not _concerns(case, offer):
            case = self._cases[key] = CanaryComparison(offer.stable, offer.canary)
        if version.id == case.canary.id:
            case.trial.canary(result)
        elif version.id == case.stable.id and (figures := case.trial.stable(result)) and not case.verdict:
            case.verdict = figures
            self.decided.set()
        return case

    async def turn(self) -> None:
        for key, case in list(self._cases.items()):
            if case.verdict:
                await self._release_store.commit(
                    "connector.rollback", GATEWAY, partial(self._withdrawal, key, case)
                )
            if not _concerns(case, self._catalog.owned[key]) and self._cases.get(key) is case:
                del self._cases[key]

    async def _withdrawal(self, key: tuple[str, str], case: CanaryComparison) -> Decision:
        offer, figures = self._catalog.owned[key], case.verdict
        if figures is None or not _concerns(case, offer) or (release := offer.release.rolled_back()) is None:
            return Decision([])
        canary, stable = case.canary.number, case.stable.number
        message = (
            f"Canary {offer.name} {canary} was withdrawn: {figures.canary_failures} of its last "
            f"{figures.canary_calls} calls failed, against {figures.stable_failures} of "
            f"{figures.stable_calls} on {stable}. Its traces show why."
        )
        details = {"version": canary, "stable": stable, **figures._asdict()}
        alert = Alert("canary_withdrawn", offer.owner, f"{offer.name} {canary}", message, details)
        withdrawn = Offer.of(offer.owner, offer.name, release, offer.versions)
        return Decision([withdrawn], [lambda tx: self._alerts.store(tx, alert)])


def _concerns(case: CanaryComparison, offer: Offer) -> bool:
    return case.canary is offer.canary and case.stable is offer.stable
