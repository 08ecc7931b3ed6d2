"""Policies. Each tenant has one."""

from typing import Any, TypedDict

from agent_reach.api.admin.operation import operation
from agent_reach.api.base import InPath
from agent_reach.api.services import Services
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.policy.document import PolicyDocument
from agent_reach.policy.store import as_json


class PolicyView(TypedDict):
    tenant: str
    policy: dict[str, Any]


@operation("policy.show", "GET /tenants/{tenant}/policy", "viewer")
async def show_policy(services: Services, access: OperatorScope, tenant: InPath) -> PolicyView:
    return {"tenant": tenant, "policy": as_json(services.policies.of(access.require(tenant)))}


@operation("policy.set", "PUT /tenants/{tenant}/policy", "maintainer")
async def set_policy(
    services: Services, access: OperatorScope, tenant: InPath, body: PolicyDocument
) -> PolicyView:
    """Replace the tenant's policy."""
    await services.policies.set(access.require(tenant), body)
    return {"tenant": tenant, "policy": as_json(body)}
