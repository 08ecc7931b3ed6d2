"""Policies. Each tenant has one."""

import asyncio
import time
from functools import partial
from typing import Annotated, Any, TypedDict

from fastapi import Query

from agent_reach.api.admin.operation import operation
from agent_reach.api.admin.past_calls import past_calls
from agent_reach.api.base import InPath
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.policy.checking import MAX_PROBLEMS, Problem, own_problems, problems_of
from agent_reach.policy.document import PolicyDocument
from agent_reach.policy.rehearsal import Rehearsal, rehearse
from agent_reach.policy.store import as_json
from agent_reach.protocol.replies import Refusal

# A test takes seconds of this process's time, so only one runs at once.
_REHEARSING = asyncio.Semaphore()


class PolicyView(TypedDict):
    tenant: str
    policy: dict[str, Any]
    warnings: list[str]


class PolicyTest(Rehearsal):
    # No call from then on was left out.
    since: float
    warnings: list[str]


@operation("policy.show", "GET /tenants/{tenant}/policy", "viewer")
async def show_policy(services: Services, access: OperatorScope, tenant: InPath) -> PolicyView:
    """Its warnings say where it no longer fits the tenant's connectors."""
    troubles = await services.policies.troubles(access.require(tenant))
    return {"tenant": tenant, "policy": services.policies.written(tenant), "warnings": [*troubles.values()]}


@operation("policy.set", "PUT /tenants/{tenant}/policy", "maintainer")
async def set_policy(
    services: Services, access: OperatorScope, tenant: InPath, body: PolicyDocument, unchecked: bool = False
) -> PolicyView:
    """Replace the tenant's policy. With `unchecked`, it may name what is yet to be registered."""
    access.require(tenant)
    if unchecked:
        warnings = _warnings(body, await asyncio.to_thread(own_problems, body))
    else:
        warnings = await _checked(services, tenant, body)
    reviewed = services.tenants.named(tenant).rules.reviews > 0
    freed = await services.policies.set(tenant, body, partial(_may_replace, access, reviewed, as_json(body)))
    if freed:
        warnings.append(
            f"These changed under the policy before, and are no longer refused: {', '.join(freed)}."
        )
    return {"tenant": tenant, "policy": as_json(body), "warnings": warnings}


@operation("policy.test", "POST /tenants/{tenant}/policy/test", "maintainer", audited=False)
async def rehearse_policy(
    services: Services,
    access: OperatorScope,
    tenant: InPath,
    body: PolicyDocument,
    days: Annotated[float, Query(gt=0, le=366)] = 7,
) -> PolicyTest:
    """What this policy would have changed for the stored calls. Nothing is set, and no system is asked."""
    warnings = await _checked(services, access.require(tenant), body)
    async with _REHEARSING:
        calls, since = await past_calls(services, tenant, time.time() - days * 86400)
        found = await asyncio.to_thread(rehearse, services.policies.of(tenant), body, calls)
    return {**found, "since": since, "warnings": warnings}


async def _checked(services: Services, tenant: str, document: PolicyDocument) -> list[str]:
    """Gives warnings, and raises `Refusal`."""
    apps = [each.name for each in services.app_store.apps([tenant])]
    idps = [each.name for each in services.idp_store.all() if each.tenant == tenant]
    found = await asyncio.to_thread(problems_of, document, services.policies.nameable(tenant), apps, idps)
    return _warnings(document, found)


def _warnings(document: PolicyDocument, found: list[Problem]) -> list[str]:
    if wrong := [each for each in found if each.refuses][:MAX_PROBLEMS]:
        mistakes = [{"path": list(each.path), "message": each.text(document)} for each in wrong]
        message = "\n".join(each.text(document) for each in wrong)
        raise Refusal("invalid_request", message, details={"mistakes": mistakes})
    return [each.text(document) for each in found[:MAX_PROBLEMS]]


def _may_replace(
    access: OperatorScope, reviewed: bool, after: dict[str, Any], before: dict[str, Any]
) -> None:
    if before.get("locked") or after.get("locked"):
        access.require_admin("The policy is locked, or is to be")
    if reviewed and any(each not in _own_calls(before) for each in _own_calls(after)):
        access.require_admin(
            "This tenant has its connectors reviewed, and nobody reviews a new `lookup` or `notify`"
        )


def _own_calls(written: dict[str, Any]) -> list[tuple[Any, ...]]:
    rules = written.get("rules", ())
    return [
        (each["actions"], key, each[key]) for each in rules for key in ("lookup", "notify") if key in each
    ]
