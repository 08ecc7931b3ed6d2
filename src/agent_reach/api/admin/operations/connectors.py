"""Connectors."""

import asyncio
from dataclasses import asdict
from typing import Any, Literal

from pydantic import Field

from agent_reach.api.admin.models import Body, Name, Words
from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.paging import (
    Page,
    Paged,
    Paging,
    by_tenant_and_name,
    page_of_list,
)
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.catalog.registry import Submission
from agent_reach.catalog.releases.controls import approvals_needed
from agent_reach.catalog.releases.offer import Offer
from agent_reach.catalog.releases.release import Rollout
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.identity.operators import Operator
from agent_reach.protocol.replies import Refusal
from agent_reach.tools.lint import lint

# `canary` and `in_review` are any connector with such a version. `awaits_you`: one that you may approve.
State = Literal["serving", "canary", "in_review", "awaits_you", "withdrawn", "disabled"]


class ConnectorFile(Body):
    tenant: Name
    filename: str = Field(pattern=r"^[^\x00-\x1f]+$", max_length=1024)
    text: str
    allow_new_origin: bool = False
    allow_unsandboxed: bool = False


class Registration(ConnectorFile):
    canary_percent: float | None = Field(None, ge=0, le=100)
    canary_apps: Words = []
    canary_tenants: list[Name] = []
    dry_run: bool = False


def describe(services: Services, operator: Operator, tenant: str, offer: Offer) -> dict[str, Any]:
    shown = offer.describe(tenant) | {"health": services.health.describe(tenant, offer.main)}
    shown["breaker"] = services.breakers.describe(tenant, offer.main)
    if offer.canary:
        shown["canary"]["breaker"] = services.breakers.describe(tenant, offer.canary)
        shown["canary"]["health"] = services.health.describe(tenant, offer.canary)
    if shown.get("review"):
        shown["review"]["approvals_needed"] = approvals_needed(services.tenants, offer)
    return shown | {"awaits_you": _awaits(operator, tenant, offer)}


def _awaits(operator: Operator, tenant: str, offer: Offer) -> bool:
    review = offer.release.review
    if review is None or tenant != offer.owner or not operator.holds("maintainer", tenant):
        return False
    return operator.name not in (*review.authors, *review.approvals)


def _is_in(state: State, operator: Operator, tenant: str, offer: Offer) -> bool:
    match state:
        case "canary":
            return offer.canary is not None
        case "in_review" if offer.review and tenant == offer.owner:
            return True
        case "awaits_you":
            return _awaits(operator, tenant, offer)
    return offer.state == state


def app_ids_of(services: Services, access: OperatorScope, owner: str, names: list[str]) -> set[str]:
    """A name means the owner's app, if it has one."""
    own = {app.name: app for app in services.app_store.apps([owner])}
    return {(own.get(name) or services.app_store.app_named(name, access.tenants(None))).id for name in names}


def rollout_of(services: Services, access: OperatorScope, body: Registration) -> Rollout | None:
    if body.canary_percent is None and not (body.canary_apps or body.canary_tenants):
        return None
    app_ids = sorted(app_ids_of(services, access, body.tenant, body.canary_apps))
    tenants = sorted(set(body.canary_tenants))
    return Rollout(body.canary_percent or 0.0, tuple(app_ids), tuple(tenants))


@operation("connector.register", "POST /connectors", "maintainer")
async def register_connector(services: Services, access: OperatorScope, body: Registration) -> dict[str, Any]:
    """Serve a manifest, or the classes in a file whose name ends in `.py`."""
    file = access.require(body.tenant), body.filename, body.text
    submission = Submission(
        access, *file, rollout_of(services, access, body), body.allow_new_origin, body.allow_unsandboxed
    )
    return await services.registry.register(submission, dry_run=body.dry_run)


@operation("connector.list", "GET /connectors", "viewer")
async def list_connectors(
    services: Services,
    access: OperatorScope,
    tenant: Filter = None,
    state: State | None = None,
    paging: Paged = Paging(),
) -> Page[dict[str, Any]]:
    tenants = access.tenants(tenant)
    found = (
        describe(services, access.operator, each, offer)
        for each in (services.tenants.by_name if tenants is None else tenants)
        for offer in services.catalog.offers(each)
        if state is None or _is_in(state, access.operator, each, offer)
    )
    return page_of_list(found, paging, by_tenant_and_name)


@operation("connector.show", "GET /connectors/{name}", "viewer")
async def show_connector(
    services: Services, access: OperatorScope, name: InPath, tenant: Filter = None
) -> Any:
    tenant, offer = services.catalog.named(name, access.tenants(tenant))
    manifest = await asyncio.to_thread(offer.main.manifest.document)
    stored = {"versions": await services.registry.history(offer), "manifest": manifest}
    return describe(services, access.operator, tenant, offer) | stored


@operation("connector.doctor", "POST /connectors/{name}/doctor", "maintainer", audited=False)
async def examine_connector(
    services: Services, access: OperatorScope, name: InPath, tenant: Filter = None
) -> dict[str, Any]:
    """Try DNS, connecting, TLS, the credentials and the health check, from this gateway."""
    tenant, offer = services.catalog.named(name, access.tenants(tenant))
    steps = await services.doctor.examine(tenant, offer.main)
    return {"ok": all(step.status != "failed" for step in steps), "steps": list(map(asdict, steps))}


@operation("connector.lint", "GET /lint", "viewer")
async def lint_connectors(
    services: Services, access: OperatorScope, tenant: Filter = None, connector: Filter = None
) -> dict[str, Any]:
    """What would mislead a model in a tenant's tools, or in one connector's."""
    if connector is not None:
        tenant, _ = services.catalog.named(connector, access.tenants(tenant))
    elif tenant is None:
        raise Refusal("invalid_request", "Name a file, a registered connector, or a tenant with --tenant.")
    manifests = [offer.main.manifest for offer in services.catalog.offers(access.require(tenant))]
    return await asyncio.to_thread(lint, manifests, connector)
