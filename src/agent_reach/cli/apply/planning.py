"""From a folder and a gateway to a plan, or to every problem found."""

from pathlib import Path

from agent_reach.cli.apply.connectors import ConnectorPlanner
from agent_reach.cli.apply.folder import read_folder
from agent_reach.cli.apply.plan import ApplyPlan
from agent_reach.cli.apply.policies import plan_policy
from agent_reach.cli.apply.pruning import Pruner
from agent_reach.cli.apply.resource import Entry, Resource, Row, plan_resource
from agent_reach.cli.apply.resources import sections
from agent_reach.cli.apply.resources.apps import AppEntry
from agent_reach.cli.apply.resources.idps import IdpResource
from agent_reach.cli.apply.resources.tenants import TenantResource
from agent_reach.cli.apply.state import GatewayState
from agent_reach.cli.output import CommandError


def plan_for(root: Path, new_origin: bool, unsandboxed: bool, prune: bool) -> ApplyPlan:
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
    if pruner := Pruner(plan, state, folder) if prune else None:
        state = pruner.state_after()
    for name, wanted in folder.tenants.items():
        _plan(plan, TenantResource(state, name), {name: wanted.rules})
        for key, resource in sections().items():
            _plan(plan, resource(state, name), wanted.section(key))
        _require_idps(plan, state, name, wanted.section("apps"), set(wanted.section("idps")))
    connectors = ConnectorPlanner(plan, state, folder, new_origin, unsandboxed)
    connectors.run()
    for name in folder.tenants:
        plan_policy(plan, state, folder, name, connectors.unserved)
    if pruner:
        pruner.run()
        pruner.foresee_refusals()
    _require_no_problems(plan)
    for name in state.tenants:
        if name not in folder.tenants:
            _plan(plan, TenantResource(state, name), {})
    return plan


def _plan(plan: ApplyPlan, resource: Resource[Entry, Row], wanted: dict[str, Entry]) -> None:
    try:
        plan_resource(plan, resource, wanted)
    except CommandError as error:
        plan.problems.append(f"{resource.tenant}: {error}")


def _require_idps(
    plan: ApplyPlan, state: GatewayState, tenant: str, apps: dict[str, AppEntry], in_folder: set[str]
) -> None:
    if missing := {each.idp for each in apps.values() if each.idp} - in_folder:
        plan.problems += [
            f"{tenant}: an app names the idp {name}, which is neither under `idps` nor in the gateway."
            for name in sorted(missing.difference(IdpResource(state, tenant).rows()))
        ]


def _require_no_problems(plan: ApplyPlan) -> None:
    if plan.problems:
        raise CommandError("\n".join([*plan.problems, "Nothing was changed."]))
