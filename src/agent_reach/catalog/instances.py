"""Open connectors: one for each tenant and version, opened on first use and closed once replaced."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.versions import Version
from agent_reach.connectors.base import Connector, Failure, Host, Invocation, Outcome, Unread
from agent_reach.connectors.kinds import kind_named
from agent_reach.connectors.programs import lacks_sandbox, no_sandbox
from agent_reach.connectors.state.keeping import StateKeeping
from agent_reach.net.addresses import OffLimits
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.observe.logs import log

CLOSE_LIMIT = 15.0


@dataclass(slots=True)
class _Open:
    name: str
    connector: Connector
    calls: int = 0


class Instances:
    def __init__(
        self, catalog: Catalog, alerts: Alerts, off_limits: OffLimits, node_lock: Path, state: StateKeeping
    ) -> None:
        self._node_lock, self._state = node_lock, state
        self._off_limits = off_limits
        self._catalog = catalog
        self._alerts = alerts
        self._open: dict[tuple[str, str], _Open] = {}

    async def call(self, version: Version, invocation: Invocation) -> Outcome | Unread:
        if version.problem:
            return Failure(
                "not_done", "not_runnable", f"The gateway cannot load this connector: {version.problem}"
            )
        if lacks_sandbox(version.manifest) and self._lacks_consent(version):
            return Failure("not_done", "not_runnable", no_sandbox(version.name))
        held = self._take(invocation.caller.tenant, version)
        invocation.may_have_left = True
        try:
            return await held.connector.call(invocation)
        finally:
            held.calls -= 1

    async def check(self, version: Version, invocation: Invocation) -> Failure | None:
        if lacks_sandbox(version.manifest) and self._lacks_consent(version):
            return Failure("not_done", "not_runnable", no_sandbox(version.name))
        held = self._take(invocation.caller.tenant, version)
        try:
            return await held.connector.check(invocation)
        finally:
            held.calls -= 1

    async def close_replaced(self) -> None:
        idle = [key for key, held in self._open.items() if not held.calls and not self._is_served(*key)]
        await asyncio.gather(*[_close(self._open.pop(key)) for key in idle])

    async def close(self) -> None:
        await asyncio.gather(*[_close(self._open.pop(key)) for key in list(self._open)])

    def _is_served(self, tenant: str, version_id: str) -> bool:
        if (version := self._catalog.served.get(version_id)) is None or version.tenant == tenant:
            return version is not None
        offer = self._catalog.owned.get((version.tenant, version.name))
        return offer is not None and tenant in offer.tenants

    def _lacks_consent(self, version: Version) -> bool:
        """It may have been registered on another node, or before there was a sandbox."""
        offer = self._catalog.owned.get((version.tenant, version.name))
        return not (offer and offer.release.unsandboxed)

    def _take(self, tenant: str, version: Version) -> _Open:
        held = self._open.get((tenant, version.id))
        if held is None:

            def alert(kind: str, message: str) -> None:
                self._alerts.note(Alert(kind, tenant, version.name, message, {"version": version.number}))

            host = Host(
                tenant,
                alert,
                node_lock=self._node_lock,
                off_limits=self._off_limits,
                state=self._state,
                first_id=version.first_id,
            )
            connector = kind_named(version.manifest.kind).open(version.manifest, host)
            held = self._open[tenant, version.id] = _Open(version.name, connector)
        held.calls += 1
        return held


async def _close(held: _Open) -> None:
    try:
        async with asyncio.timeout(CLOSE_LIMIT):
            await held.connector.close()
    except Exception:  # noqa: BLE001 - one connector's fault must not leave the others open
        log.exception("a connector did not close cleanly", connector=held.name)
