"""Comparing, reviewing, promoting, withdrawing and sharing a connector's versions."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import APIRouter

from agent_reach.api.admin.connectors import ConnectorFile, describe
from agent_reach.api.admin.models import Body, Name
from agent_reach.api.admin.roles import Maintainer, Viewer
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.catalog.registry import Submission
from agent_reach.catalog.releases.comparing import recent_callers, report
from agent_reach.catalog.releases.offer import Offer
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.manifest.models import Manifest
from agent_reach.protocol.replies import Refusal


class Receiver(Body):
    tenant: Name


class Sharing(Receiver):
    allow_new_origin: bool = False


def add_routes(router: APIRouter, services: Services) -> None:
    catalog, controls = services.catalog, services.controls

    async def moved(
        access: OperatorScope, name: str, tenant: str | None, move: Callable[..., Awaitable[None]], *how: Any
    ) -> dict[str, Any]:
        tenant, offer = catalog.named(name, access.tenants(tenant))
        await move(access, offer, *how)
        return describe(services, tenant, catalog.owned[offer.owner, offer.name])

    async def compared(
        access: OperatorScope, offer: Offer | None, old: Manifest | None, new: Manifest
    ) -> dict[str, Any]:
        found = await asyncio.to_thread(report, old, new)
        broken = {change["action"] for change in found["changes"] if change["breaking"]}
        tenants = [each for each in (offer.tenants if offer else ()) if access.operator.holds("viewer", each)]
        await services.traces.tally.flush()
        return found | {"apps": await recent_callers(services.database, tenants, broken)}

    @router.post("/diff")
    async def compare_file(access: Maintainer, body: ConnectorFile) -> dict[str, Any]:
        """How each connector in the file differs from its stable version. Nothing is registered."""
        file = access.require(body.tenant), body.filename, body.text
        manifests, _ = await services.registry.read(
            Submission(access, *file, None, body.allow_new_origin, body.allow_unsandboxed)
        )
        reports = []
        for manifest in manifests:
            offer = catalog.owned.get((body.tenant, manifest.name))
            stable = offer.stable.manifest if offer and offer.stable else None
            reports.append(await compared(access, offer, stable, manifest))
        return {"connectors": reports}

    @router.get("/connectors/{name}/diff")
    async def compare_versions(
        access: Viewer, name: InPath, tenant: Filter = None, old: Filter = None, new: Filter = None
    ) -> dict[str, Any]:
        """By default: the version in review or the canary against the stable one, or else the last change."""
        _, offer = catalog.named(name, access.tenants(tenant))
        release = offer.release
        new = new or (offer.review or offer.canary or offer.main).number
        old = old or (release.stable if new != release.stable else next(reversed(release.earlier), None))
        numbers = [old, new] if old else [new]
        versions = await catalog.numbered(offer.owner, offer.name, numbers)
        if missing := set(numbers).difference(versions):
            raise Refusal("not_found", f"{name} has no version {min(missing)}. See `connector show`.")
        before = versions[old].manifest if old else None
        return {"connectors": [await compared(access, offer, before, versions[new].manifest)]}

    @router.post("/connectors/{name}/approve")
    async def approve_version(
        access: Maintainer, name: InPath, tenant: Filter = None, version: Filter = None
    ) -> dict[str, Any]:
        """The last approval that is needed serves it. With `version`, only if that is the one in review."""
        return await moved(access, name, tenant, controls.approve, version)

    @router.post("/connectors/{name}/reject")
    async def reject_version(
        access: Maintainer, name: InPath, tenant: Filter = None, version: Filter = None
    ) -> dict[str, Any]:
        return await moved(access, name, tenant, controls.reject, version)

    @router.post("/connectors/{name}/promote")
    async def promote_canary(
        access: Maintainer, name: InPath, tenant: Filter = None, version: Filter = None
    ) -> dict[str, Any]:
        """With `version`, only if that is the canary."""
        return await moved(access, name, tenant, controls.promote, version)

    @router.post("/connectors/{name}/rollback")
    async def roll_back(
        access: Maintainer, name: InPath, tenant: Filter = None, version: Filter = None
    ) -> dict[str, Any]:
        """Withdraw the canary, or else the stable version. With `version`, only if that is the one."""
        return await moved(access, name, tenant, controls.roll_back, version)

    @router.post("/connectors/{name}/disable")
    async def disable_connector(access: Maintainer, name: InPath, tenant: Filter = None) -> dict[str, Any]:
        return await moved(access, name, tenant, controls.set_disabled, True)

    @router.post("/connectors/{name}/enable")
    async def enable_connector(access: Maintainer, name: InPath, tenant: Filter = None) -> dict[str, Any]:
        return await moved(access, name, tenant, controls.set_disabled, False)

    @router.post("/connectors/{name}/share")
    async def share_connector(
        access: Maintainer, name: InPath, body: Sharing, tenant: Filter = None
    ) -> dict[str, Any]:
        """The body names the tenant that is to get it."""
        return await moved(access, name, tenant, controls.share, body.tenant, body.allow_new_origin)

    @router.post("/connectors/{name}/unshare")
    async def unshare_connector(
        access: Maintainer, name: InPath, body: Receiver, tenant: Filter = None
    ) -> dict[str, Any]:
        return await moved(access, name, tenant, controls.unshare, body.tenant)
