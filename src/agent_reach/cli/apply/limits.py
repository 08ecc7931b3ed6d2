"""The difference in a tenant's limits."""

from agent_reach.cli.apply.plan import Change, Note, Plan, differences, saying
from agent_reach.cli.apply.state import State
from agent_reach.limits.document import Limit, settled
from agent_reach.protocol.replies import Refusal


def plan_limits(plan: Plan, state: State, tenant: str, wanted: dict[str, Limit]) -> None:
    now = {name: Limit.model_validate(each) for name, each in state.limits.get(tenant, {}).items()}
    # A lock that the folder leaves unsaid stays as it is, or admins and maintainers would undo each other.
    kept = {
        name: each.model_copy(update={"locked": now[name].locked})
        for name, each in wanted.items()
        if each.locked is None and name in now
    }
    try:
        after = settled(now, now | wanted | kept, by_admin=state.is_admin)
    except Refusal as refusal:
        plan.problems.append(f"{tenant}: {refusal}")
        return
    for name, limit in after.items():
        if name not in wanted:
            plan.left.append(Note(tenant, "limit", name, "not in the folder"))
        elif limit != now.get(name):
            body, path = limit.model_dump(exclude_defaults=True), ("tenants", tenant, "limits", name)
            detail = (
                differences(now[name].model_dump(), limit.model_dump())
                if name in now
                else saying("create", body)
            )
            plan.changes.append(Change(tenant, "limit", name, detail, path, body, "PUT"))
