"""From a folder and a gateway to a plan, or to every problem found."""

from pathlib import Path

from agent_reach.cli.apply.connectors import ConnectorPlanner
from agent_reach.cli.apply.folder import read_folder
from agent_reach.cli.apply.plan import ApplyPlan, Note
from agent_reach.cli.apply.state import GatewayState
from agent_reach.cli.apply.tenant import plan_apps, plan_limits, plan_tenant
from agent_reach.cli.output import CommandError


def plan_for(root: Path, new_origin: bool, unsandboxed: bool) -> ApplyPlan:
    plan = ApplyPlan()
    folder = read_folder(root, plan.problems)
    _require_no_problems(plan)
    state = GatewayState.read(set(folder.tenants))
    plan.problems += [
        f"You are not a maintainer of {name}. An admin makes a tenant, and gives roles with `operator grant`."
        for name in folder.tenants
        if not state.maintains(name)
    ]
    _require_no_problems(plan)
    for name, wanted in folder.tenants.items():
        plan_tenant(plan, state, name, wanted)
        plan_limits(plan, state, name, wanted.limits)
        plan_apps(plan, state, name, wanted.apps)
    ConnectorPlanner(plan, state, folder, new_origin, unsandboxed).run()
    _require_no_problems(plan)
    plan.left += [
        Note(name, "tenant", name, "not in the folder")
        for name in state.tenants
        if name not in folder.tenants
    ]
    return plan


def _require_no_problems(plan: ApplyPlan) -> None:
    if plan.problems:
        raise CommandError("\n".join([*plan.problems, "Nothing was changed."]))
