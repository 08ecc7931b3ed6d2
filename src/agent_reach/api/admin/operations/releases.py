"""Comparing, reviewing, promoting, withdrawing and sharing a connector's versions."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypedDict

from pydantic import Field

from agent_reach.api.admin.models import Body, Name, Words
from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.operations.connectors import ConnectorFile, ConnectorView, app_ids_of, describe
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.catalog.registry import Submission
from agent_reach.catalog.releases.comparing import Comparison, RecentCaller, recent_callers, report
from agent_reach.catalog.releases.offer import Offer
from agent_reach.catalog.releases.release import Rollout
from agent_reach.catalog.versions import Version
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.manifest.models import Manifest
from agent_reach.protocol.replies import Refusal


class Receiver(Body):
    tenant: Name


class Sharing(Receiver):
    allow_new_origin: bool = False


class Audience(Body):
    """Who gets a canary. What is left out stays as it is."""

    percent: float | None = Field(None, ge=0, le=100)
    apps: Words | None = None
    tenants: list[Name] | None = None


class StoredManifest(TypedDict):
    tenant: str
    name: str
    version: str
    author: str
    manifest: dict[str, Any]


class ConnectorDiff(Comparison):
    # Those that lately called an action that it breaks.
    apps: list[RecentCaller]


class Diffs(TypedDict):
    connectors: list[ConnectorDiff]


async def version_of(services: Services, offer: Offer, number: str) -> Version:
    found = await services.catalog.numbered(offer.owner, offer.name, [number])
    if number not in found:
        raise Refusal("not_found", f"{offer.name} has no version {number}. See `connector show`.")
    return found[number]


async def moved(
    services: Services,
    access: OperatorScope,
    name: str,
    tenant: str | None,
    move: Callable[..., Awaitable[None]],
    *how: Any,
) -> ConnectorView:
    tenant, offer = services.catalog.named(name, access.tenants(tenant))
    await move(access, offer, *how)
    return describe(services, access.operator, tenant, services.catalog.owned[offer.owner, offer.name])


async def compared(
    services: Services, access: OperatorScope, offer: Offer | None, old: Manifest | None, new: Manifest
) -> ConnectorDiff:
    found = await asyncio.to_thread(report, old, new)
    broken = {change["action"] for change in found["changes"] if change["breaking"]}
    tenants = [each for each in (offer.tenants if offer else ()) if access.operator.holds("viewer", each)]
    await services.traces.tally.flush()
    return {**found, "apps": await recent_callers(services.database, tenants, broken)}


@operation("connector.diff-file", "POST /diff", "maintainer", audited=False)
async def compare_file(services: Services, access: OperatorScope, body: ConnectorFile) -> Diffs:
    """How each connector in the file differs from its stable version. Nothing is registered."""
    file = access.require(body.tenant), body.filename, body.text
    manifests, _ = await services.registry.read(
        Submission(access, *file, None, body.allow_new_origin, body.allow_unsandboxed)
    )
    reports = []
    for manifest in manifests:
        offer = services.catalog.owned.get((body.tenant, manifest.name))
        stable = offer.stable.manifest if offer and offer.stable else None
        reports.append(await compared(services, access, offer, stable, manifest))
    return {"connectors": reports}


@operation("connector.diff", "GET /connectors/{name}/diff", "viewer")
async def compare_versions(
    services: Services,
    access: OperatorScope,
    name: InPath,
    tenant: Filter = None,
    old: Filter = None,
    new: Filter = None,
) -> Diffs:
    """By default: the version in review or the canary against the stable one, or else the last change.

    With only `new`, that version against the one before it.
    """
    _, offer = services.catalog.named(name, access.tenants(tenant))
    after = await version_of(services, offer, new or offer.newest.number)
    if not old:
        registered = [each["version"] for each in await services.registry.history(offer)]
        old = offer.release.before(after.number, registered)
    before = (await version_of(services, offer, old)).manifest if old else None
    return {"connectors": [await compared(services, access, offer, before, after.manifest)]}


@operation("connector.manifest", "GET /connectors/{name}/manifest", "viewer")
async def show_manifest(
    services: Services, access: OperatorScope, name: InPath, tenant: Filter = None, version: Filter = None
) -> StoredManifest:
    """Any version as it was registered. By default: the one in review, the canary, or the stable one."""
    tenant, offer = services.catalog.named(name, access.tenants(tenant))
    found = await version_of(services, offer, version or offer.newest.number)
    manifest = await asyncio.to_thread(found.manifest.document)
    return StoredManifest(
        tenant=tenant, name=name, version=found.number, author=found.author, manifest=manifest
    )


@operation("connector.canary", "POST /connectors/{name}/canary", "maintainer")
async def set_canary(
    services: Services,
    access: OperatorScope,
    name: InPath,
    body: Audience,
    tenant: Filter = None,
    version: Filter = None,
) -> ConnectorView:
    """Change who gets the canary. With `version`, only if that is the canary."""

    def changed(offer: Offer, rollout: Rollout) -> Rollout:
        if body.percent is not None:
            rollout = replace(rollout, percent=body.percent)
        if body.tenants is not None:
            rollout = replace(rollout, tenants=tuple(sorted(set(body.tenants))))
        if body.apps is not None:
            # One that has it already may be in a tenant that this operator cannot see.
            kept = set(body.apps).intersection(rollout.app_ids)
            added = app_ids_of(
                services, access, offer.owner, [each for each in body.apps if each not in kept]
            )
            rollout = replace(rollout, app_ids=tuple(sorted(kept | added)))
        return rollout

    return await moved(services, access, name, tenant, services.controls.set_rollout, version, changed)


@operation("connector.approve", "POST /connectors/{name}/approve", "maintainer")
async def approve_version(
    services: Services, access: OperatorScope, name: InPath, tenant: Filter = None, version: Filter = None
) -> ConnectorView:
    """The last approval that is needed serves it. With `version`, only if that is the one in review."""
    return await moved(services, access, name, tenant, services.controls.approve, version)


@operation("connector.reject", "POST /connectors/{name}/reject", "maintainer")
async def reject_version(
    services: Services, access: OperatorScope, name: InPath, tenant: Filter = None, version: Filter = None
) -> ConnectorView:
    return await moved(services, access, name, tenant, services.controls.reject, version)


@operation("connector.promote", "POST /connectors/{name}/promote", "maintainer")
async def promote_canary(
    services: Services, access: OperatorScope, name: InPath, tenant: Filter = None, version: Filter = None
) -> ConnectorView:
    """With `version`, only if that is the canary."""
    return await moved(services, access, name, tenant, services.controls.promote, version)


@operation("connector.rollback", "POST /connectors/{name}/rollback", "maintainer")
async def roll_back(
    services: Services, access: OperatorScope, name: InPath, tenant: Filter = None, version: Filter = None
) -> ConnectorView:
    """Withdraw the canary, or else the stable version. With `version`, only if that is the one."""
    return await moved(services, access, name, tenant, services.controls.roll_back, version)


@operation("connector.disable", "POST /connectors/{name}/disable", "maintainer")
async def disable_connector(
    services: Services, access: OperatorScope, name: InPath, tenant: Filter = None
) -> ConnectorView:
    return await moved(services, access, name, tenant, services.controls.set_disabled, True)


@operation("connector.enable", "POST /connectors/{name}/enable", "maintainer")
async def enable_connector(
    services: Services, access: OperatorScope, name: InPath, tenant: Filter = None
) -> ConnectorView:
    return await moved(services, access, name, tenant, services.controls.set_disabled, False)


@operation("connector.share", "POST /connectors/{name}/share", "maintainer")
async def share_connector(
    services: Services, access: OperatorScope, name: InPath, body: Sharing, tenant: Filter = None
) -> ConnectorView:
    """The body names the tenant that is to get it."""
    return await moved(
        services, access, name, tenant, services.controls.share, body.tenant, body.allow_new_origin
    )


@operation("connector.unshare", "POST /connectors/{name}/unshare", "maintainer")
async def unshare_connector(
    services: Services, access: OperatorScope, name: InPath, body: Receiver, tenant: Filter = None
) -> ConnectorView:
    return await moved(services, access, name, tenant, services.controls.unshare, body.tenant)
