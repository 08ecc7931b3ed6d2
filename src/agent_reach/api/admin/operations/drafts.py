"""Drafts, which `connector dev` serves."""

from typing import TypedDict

from pydantic import Field

from agent_reach.api.admin.models import Body, Name, Words
from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.paging import Page, Paged, Paging, by_tenant_and_name, page_of_list
from agent_reach.api.base import Filter, InPath
from agent_reach.api.services import Services
from agent_reach.catalog.drafts import LEASE, ended
from agent_reach.catalog.registry import Submission
from agent_reach.catalog.releases.draft import Draft, DraftView
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Refusal


class DraftFile(Body):
    filename: str = Field(pattern=r"^[^\x00-\x1f]+$", max_length=1024)
    text: str
    allow_new_origin: bool = False


class NewDraft(DraftFile):
    tenant: Name
    apps: Words = []


class Lease(TypedDict):
    draft_id: str
    # The draft ends unless it is saved or renewed within this many seconds.
    lease: float


class Saved(Lease):
    connectors: list[DraftView]
    warnings: list[str]


class Ended(TypedDict):
    draft_id: str


@operation("draft.start", "POST /drafts", "maintainer")
async def start_draft(services: Services, access: OperatorScope, body: NewDraft) -> Saved:
    """Serve a file, with no version, to these apps and to this operator's own calls."""
    tenant, store = access.require(body.tenant), services.app_store
    apps = [store.app_named(name, [tenant]) for name in body.apps]
    app_ids = sorted({each.id for each in (*apps, store.operator_app(access.operator.name, tenant))})
    return await _save(services, access, tenant, body, new_id(), tuple(app_ids), is_first=True)


@operation("draft.save", "PUT /drafts/{draft_id}", "maintainer")
async def save_draft(services: Services, access: OperatorScope, draft_id: InPath, body: DraftFile) -> Saved:
    """Serve this in the place of the save before. If it is refused, that one goes on serving."""
    draft = await _own(services, access, draft_id)
    return await _save(services, access, draft.version.tenant, body, draft_id, draft.app_ids, is_first=False)


@operation("draft.renew", "POST /drafts/{draft_id}/renew", "maintainer", audited=False)
async def renew_draft(services: Services, access: OperatorScope, draft_id: InPath) -> Lease:
    await _own(services, access, draft_id)
    await services.drafts.renew(draft_id)
    return {"draft_id": draft_id, "lease": LEASE}


@operation("draft.end", "DELETE /drafts/{draft_id}", "maintainer")
async def end_draft(services: Services, access: OperatorScope, draft_id: InPath) -> Ended:
    """Any maintainer of its tenant may."""
    await _existing(services, access, draft_id)
    await services.drafts.end(draft_id, "It was stopped.")
    return {"draft_id": draft_id}


@operation("draft.list", "GET /drafts", "viewer")
async def list_drafts(
    services: Services, access: OperatorScope, tenant: Filter = None, paging: Paged = Paging()
) -> Page[DraftView]:
    tenants = access.tenants(tenant)
    found = (
        _describe(services, draft)
        for (owner, _), draft in services.catalog.drafts.items()
        if tenants is None or owner in tenants
    )
    return page_of_list(found, paging, by_tenant_and_name, view=DraftView)


async def _save(
    services: Services,
    access: OperatorScope,
    tenant: str,
    body: DraftFile,
    draft_id: str,
    app_ids: tuple[str, ...],
    *,
    is_first: bool,
) -> Saved:
    submission = Submission(
        access, tenant, body.filename, body.text, None, body.allow_new_origin, is_draft=True
    )
    warnings = await services.drafts.save(submission, draft_id, app_ids, is_first=is_first)
    drafts = services.drafts.with_id(draft_id)
    for action in (action for each in drafts for action in each.version.offered):
        if (policy := services.policies.for_action(tenant, action)) and policy.broken:
            warnings.append(policy.broken)
    connectors = [_describe(services, each) for each in drafts]
    return {"draft_id": draft_id, "lease": LEASE, "connectors": connectors, "warnings": warnings}


async def _existing(services: Services, access: OperatorScope, draft_id: str) -> Draft:
    if not services.drafts.with_id(draft_id):
        # Another node may have started it a moment ago.
        await services.revision.refresh()
    for draft in services.drafts.with_id(draft_id):
        access.require_over(draft.version.tenant, ended(draft_id))
        return draft
    raise ended(draft_id)


async def _own(services: Services, access: OperatorScope, draft_id: str) -> Draft:
    draft = await _existing(services, access, draft_id)
    if draft.version.author != access.operator.name:
        raise Refusal("forbidden", f"This draft is {draft.version.author}'s. End it, and start your own.")
    return draft


def _describe(services: Services, draft: Draft) -> DraftView:
    apps = (each for each in services.app_store.apps([draft.version.tenant]) if each.id in draft.app_ids)
    return {
        **draft.version.describe(),
        "draft_id": draft.id,
        "author": draft.version.author,
        "apps": [each.name for each in apps],
        "started_at": draft.started_at,
    }
