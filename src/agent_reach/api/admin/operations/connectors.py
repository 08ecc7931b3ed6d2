"""Connectors."""

import asyncio
from typing import Any, Literal, NotRequired, TypedDict

from pydantic import Field

from agent_reach.api.admin.models import Body, Name, Words
from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.paging import Page, Paged, Paging, by_tenant_and_name, page_of_list
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.calls.layers.breaker import BreakerView
from agent_reach.catalog.doctor import DoctorStep
from agent_reach.catalog.health import HealthView
from agent_reach.catalog.registry import PastVersion, Registered, Submission
from agent_reach.catalog.releases.controls import approvals_needed
from agent_reach.catalog.releases.offer import Offer, OfferView
from agent_reach.catalog.releases.release import Rollout, RolloutView
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.identity.operators import Operator
from agent_reach.protocol.replies import Refusal
from agent_reach.tools.lint import LintReport, lint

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


class CanaryView(TypedDict):
    version: str
    # Only in the owner's tenant.
    rollout: NotRequired[RolloutView]
    # Unless this process cannot load the version.
    breaker: NotRequired[BreakerView]
    health: NotRequired[HealthView]


class ReviewView(TypedDict):
    version: str
    rollout: RolloutView | None
    authors: tuple[str, ...]
    approvals: tuple[str, ...]
    approvals_needed: int


class ConnectorView(OfferView):
    canary: CanaryView | None
    # Only in the owner's tenant.
    review: NotRequired[ReviewView | None]
    health: HealthView
    breaker: BreakerView
    awaits_you: bool


class ConnectorInFull(ConnectorView):
    versions: list[PastVersion]
    manifest: dict[str, Any]


class Examination(TypedDict):
    ok: bool
    steps: list[DoctorStep]


def describe(services: Services, operator: Operator, tenant: str, offer: Offer) -> ConnectorView:
    shown: ConnectorView = {
        **offer.describe(tenant),
        "canary": _canary(services, tenant, offer),
        "health": services.health.describe(tenant, offer.main),
        "breaker": services.breakers.describe(tenant, offer.main),
        "awaits_you": _awaits(operator, tenant, offer),
        "review": _review(services, offer),
    }
    if tenant != offer.owner:
        del shown["review"]
    return shown


def _canary(services: Services, tenant: str, offer: Offer) -> CanaryView | None:
    if (canary := offer.release.canary) is None:
        return None
    shown = CanaryView(version=canary.version)
    if tenant == offer.owner:
        shown["rollout"] = canary.rollout.describe()
    if offer.canary:
        shown["breaker"] = services.breakers.describe(tenant, offer.canary)
        shown["health"] = services.health.describe(tenant, offer.canary)
    return shown


def _review(services: Services, offer: Offer) -> ReviewView | None:
    if (review := offer.release.review) is None:
        return None
    return {
        "version": review.version,
        "rollout": review.rollout.describe() if review.rollout else None,
        "authors": review.authors,
        "approvals": review.approvals,
        "approvals_needed": approvals_needed(services.tenants, offer),
    }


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
    try:
        return {
            (own.get(name) or services.app_store.app_named(name, access.tenants(None))).id for name in names
        }
    except Refusal as refusal:
        refusal.field = "apps"
        raise


def rollout_of(services: Services, access: OperatorScope, body: Registration) -> Rollout | None:
    if body.canary_percent is None and not (body.canary_apps or body.canary_tenants):
        return None
    app_ids = sorted(app_ids_of(services, access, body.tenant, body.canary_apps))
    tenants = sorted(set(body.canary_tenants))
    return Rollout(body.canary_percent or 0.0, tuple(app_ids), tuple(tenants))


@operation("connector.register", "POST /connectors", "maintainer")
async def register_connector(services: Services, access: OperatorScope, body: Registration) -> Registered:
    """Serve a manifest, or the classes in a file whose name ends in `.py`."""
    file = access.require(body.tenant), body.filename, body.text
    submission = Submission(
        access, *file, rollout_of(services, access, body), body.allow_new_origin, body.allow_unsandboxed
    )
    registered = await services.registry.register(submission, dry_run=body.dry_run)
    if not body.dry_run:
        names = [each["name"] for each in registered["connectors"]]
        registered["warnings"] += (await services.policies.troubles(body.tenant, names)).values()
    return registered


@operation("connector.list", "GET /connectors", "viewer")
async def list_connectors(
    services: Services,
    access: OperatorScope,
    tenant: Filter = None,
    state: State | None = None,
    paging: Paged = Paging(),
) -> Page[ConnectorView]:
    tenants = access.tenants(tenant)
    found = (
        describe(services, access.operator, each, offer)
        for each in (services.tenants.by_name if tenants is None else tenants)
        for offer in services.catalog.offers(each)
        if state is None or _is_in(state, access.operator, each, offer)
    )
    return page_of_list(found, paging, by_tenant_and_name, view=ConnectorView)


@operation("connector.show", "GET /connectors/{name}", "viewer")
async def show_connector(
    services: Services, access: OperatorScope, name: InPath, tenant: Filter = None
) -> ConnectorInFull:
    tenant, offer = services.catalog.named(name, access.tenants(tenant))
    manifest = await asyncio.to_thread(offer.main.manifest.document)
    versions = await services.registry.history(offer)
    return {**describe(services, access.operator, tenant, offer), "versions": versions, "manifest": manifest}


@operation("connector.doctor", "POST /connectors/{name}/doctor", "maintainer", audited=False)
async def examine_connector(
    services: Services, access: OperatorScope, name: InPath, tenant: Filter = None
) -> Examination:
    """Try DNS, connecting, TLS, the credentials and the health check, from this gateway."""
    tenant, offer = services.catalog.named(name, access.tenants(tenant))
    steps = await services.doctor.examine(tenant, offer.main)
    return {"ok": all(step.status != "failed" for step in steps), "steps": steps}


@operation("connector.lint", "GET /lint", "viewer")
async def lint_connectors(
    services: Services, access: OperatorScope, tenant: Filter = None, connector: Filter = None
) -> LintReport:
    """What would mislead a model in a tenant's tools, or in one connector's."""
    if connector is not None:
        tenant, _ = services.catalog.named(connector, access.tenants(tenant))
    elif tenant is None:
        raise Refusal("invalid_request", "Name a file, a registered connector, or a tenant with --tenant.")
    manifests = [offer.main.manifest for offer in services.catalog.offers(access.require(tenant))]
    return await asyncio.to_thread(lint, manifests, connector)
