"""Asking each connector's system whether it is well. Every process asks for itself."""

import asyncio
import time
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypedDict

from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.instances import Instances
from agent_reach.catalog.versions import Version
from agent_reach.connectors.base import Failure
from agent_reach.connectors.system_call import SystemCall
from agent_reach.credentials.store import CredentialStore
from agent_reach.manifest.models import HealthCheck
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.observe.logs import log
from agent_reach.schema.faults import clip

# One lost packet should not take a system's tools away.
FAILURES = 2
# How soon a failed check is repeated, unless the interval is shorter.
RECHECK = 3.0


class HealthView(TypedDict):
    state: Literal["unchecked", "healthy", "unhealthy"]
    reason: str | None
    checked_at: float | None


@dataclass(slots=True)
class _State:
    due: float = 0.0
    # A system that has never answered gets no benefit of the doubt.
    failures: int = FAILURES - 1
    reason: str | None = None
    checked_at: float | None = None
    running: asyncio.Task[None] | None = None


class Health:
    def __init__(
        self, catalog: Catalog, instances: Instances, credential_store: CredentialStore, alerts: Alerts
    ) -> None:
        self._catalog = catalog
        self._instances = instances
        self._credential_store = credential_store
        self._alerts = alerts
        self._states: dict[tuple[str, str], _State] = {}

    def describe(self, tenant: str, version: Version) -> HealthView:
        state = self._states.get((tenant, version.id))
        if state is None or state.checked_at is None:
            return {"state": "unchecked", "reason": None, "checked_at": None}
        return {
            "state": "unhealthy" if state.failures >= FAILURES else "healthy",
            "reason": state.reason,
            "checked_at": state.checked_at,
        }

    def needs_user(self, tenant: str, version: Version) -> bool:
        """A check has none, so such a connector is not checked."""
        personal = self._credential_store.personal
        return any((tenant, name) in personal for name in version.manifest.credential_names())

    async def ask(self, tenant: str, version: Version) -> Failure | None:
        rule = version.manifest.health_check or HealthCheck()
        system_call = SystemCall(self._credential_store, tenant, version.manifest, rule.timeout)
        try:
            return await system_call.run(partial(self._instances.check, version))
        except Exception:  # noqa: BLE001 - the boundary between the gateway and a connector
            log.exception("a health check failed inside the gateway", connector=version.name, tenant=tenant)
            return Failure("not_done", "internal_error", "The check failed inside the gateway; see its log.")

    async def turn(self) -> None:
        """Start the checks that are due. None waits for another."""
        wanted = {
            (tenant, version.id): (version, rule)
            for tenant, version in self._catalog.in_use()
            if (rule := version.manifest.health_check) and not self.needs_user(tenant, version)
        }
        for key in [key for key, state in self._states.items() if key not in wanted and not state.running]:
            del self._states[key]
            self._catalog.unhealthy.discard(key)
        for key, (version, rule) in wanted.items():
            state = self._states.setdefault(key, _State())
            if state.running is None and time.monotonic() >= state.due:
                state.running = asyncio.create_task(self._check(key[0], version, rule, state))

    async def close(self) -> None:
        running = [state.running for state in self._states.values() if state.running]
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    async def _check(self, tenant: str, version: Version, rule: HealthCheck, state: _State) -> None:
        failure = await self.ask(tenant, version)
        key, unhealthy = (tenant, version.id), self._catalog.unhealthy
        state.failures = state.failures + 1 if failure else 0
        state.reason = clip(failure.message, 1000) if failure else None
        state.due = time.monotonic() + (min(RECHECK, rule.interval) if failure else rule.interval)
        state.checked_at, state.running = time.time(), None
        if state.failures >= FAILURES and key not in unhealthy:
            unhealthy.add(key)
            message = f"Connector {version.name} is unhealthy, and has left the tool lists. {state.reason}"
            self._alerts.note(Alert("unhealthy", tenant, version.name, message, {"version": version.number}))
        elif failure is None and key in unhealthy:
            unhealthy.discard(key)
            log.info("a connector is healthy again", connector=version.name, tenant=tenant)
