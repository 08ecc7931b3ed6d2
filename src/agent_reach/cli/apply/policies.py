"""The difference in a tenant's policy, and its place among the changes of the connectors that it names."""

from collections.abc import Collection
from contextlib import suppress

from agent_reach.catalog.named_actions import with_effects
from agent_reach.catalog.versions import Defaults, Version
from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.apply.folder import Folder, PolicyFile, Source
from agent_reach.cli.apply.plan import ApplyPlan, Note, PlannedChange
from agent_reach.cli.apply.resources.idps import IdpResource
from agent_reach.cli.apply.state import GatewayState
from agent_reach.connectors.kinds import kind_named
from agent_reach.manifest.loading import locator
from agent_reach.manifest.models import Manifest
from agent_reach.policy.checking import MAX_PROBLEMS, Actions, Problem, actions_of, problems_of
from agent_reach.policy.document import PolicyDocument
from agent_reach.policy.selection import TenantPolicy
from agent_reach.policy.store import as_json
from agent_reach.protocol.replies import Refusal


def plan_policy(
    plan: ApplyPlan, state: GatewayState, folder: Folder, tenant: str, unserved: Collection[Source]
) -> None:
    """Call it once the connectors are planned. `unserved` are their files that will be held or in review."""
    shown = run("policy.show", tenant=tenant) if tenant in state.tenants else {"policy": {}, "warnings": []}
    if (file := folder.policies.get(tenant)) is None:
        if shown["policy"]:
            plan.unlisted(tenant, "policy", tenant)
        return
    document, about = file.document, (tenant, "policy", tenant)
    sources = [each for listing in folder.listings if tenant in listing.tenants for each in listing.sources]
    now, final = _actions(state, tenant, []), _actions(state, tenant, sources)
    # The gateway has the last word on a connector that takes its actions from its system.
    foreseen = all(manifest.actions for each in sources for manifest in each.manifests)
    found = _problems(state, folder, tenant, document, final) if foreseen else []
    plan.problems += _located(file, [each for each in found if each.refuses])
    plan.warnings += (doubts := _located(file, [each for each in found if not each.refuses]))
    if as_json(document) == shown["policy"]:
        plan.warnings += shown["warnings"]
        # A change of a connector may mend them, and its answer has those that it leaves.
        if not any((each.tenant, each.kind) == (tenant, "connector") for each in plan.changes):
            plan.own_warnings += shown["warnings"]
        return
    if (document.locked or shown["policy"].get("locked")) and not state.is_admin:
        plan.problems.append(f"{file.path}: only an admin may set or change a locked policy. Ask one.")
    served = _actions(state, tenant, [each for each in sources if each not in unserved])
    if any(each in unserved for each in sources) and _loses(document, shown["policy"], served, final):
        plan.held.append(Note(*about, "waits until its connectors are served. Apply again then."))
        return
    # First, so that a new action is never served unguarded. But an action that it no longer names must be
    # gone before it is set: meanwhile the gateway refuses what may be that action's new name.
    first = foreseen and not _loses(document, shown["policy"], now, final)
    plan.own_warnings += doubts if first else []
    request = AdminRequest("policy.set", tenant=tenant, body=as_json(document), unchecked=first or None)
    places = (at for at, each in enumerate(plan.changes) if first and each.kind == "connector")
    new = () if shown["policy"] else (tenant,)
    change = PlannedChange(*about, _detail(shown["policy"], document), request, new)
    plan.changes.insert(next(places, len(plan.changes)), change)


def _loses(new: PolicyDocument, old: dict[str, object], served: Actions, final: Actions) -> bool:
    """Whether an action that is to go or change would be served with less than guards it now."""
    before, after = TenantPolicy(PolicyDocument.model_validate(old), ""), TenantPolicy(new, "")
    return any(
        _guards(before, name, each.effect) - _guards(after, name, each.effect)
        for name, versions in served.items()
        for each in versions
        if not any(each.spec == other.spec for other in final.get(name, ()))
    )


def _guards(policy: TenantPolicy, action: str, effect: str) -> set[str]:
    if (found := policy.for_action(action, effect)) is None:
        return set()
    return {*found.watched_as, *(each.model_dump_json() for each in (*found.rules, *found.redact))}


def _actions(state: GatewayState, tenant: str, sources: list[Source]) -> Actions:
    """The gateway's, with these files in the place of their connectors."""
    manifests: list[Manifest] = [manifest for each in sources for manifest in each.manifests]
    replaced = {each.name for each in manifests}
    manifests += (
        kind_named(row["kind"]).manifest.model_validate(row["manifest"])
        for (where, name), row in state.connectors.items()
        if where == tenant and name not in replaced and (row["stable"] or row["canary"])
    )
    specs = {spec.name: spec for each in manifests for spec in each.actions}
    for at, manifest in enumerate(manifests):
        # Planning the connector reports it.
        with suppress(Refusal):
            manifests[at] = with_effects("", manifest, specs)
    return actions_of(Version("", tenant, each, Defaults(), "") for each in manifests)


def _problems(
    state: GatewayState, folder: Folder, tenant: str, document: PolicyDocument, actions: Actions
) -> list[Problem]:
    wanted = folder.tenants[tenant]
    apps = [*wanted.section("apps"), *(name for where, name in state.apps if where == tenant)]
    idps = [*wanted.section("idps"), *IdpResource(state, tenant).rows()]
    return problems_of(document, actions, apps, idps)


def _located(file: PolicyFile, problems: list[Problem]) -> list[str]:
    locate = locator(file.text, str(file.path))
    return [f"{locate(each.path)}: {each.text(file.document)}" for each in problems[:MAX_PROBLEMS]]


def _detail(before: dict[str, object], document: PolicyDocument) -> str:
    was = PolicyDocument.model_validate(before)
    old, new = ({each.name: each for each in side.rules} for side in (was, document))
    verbs = {name: "add" if name not in old else "change" if name in new else "remove" for name in old | new}
    parts = [f"{verb} rule {name}" for name, verb in verbs.items() if old.get(name) != new.get(name)]
    others = (key for key in ("trusted", "redact", "locked") if getattr(was, key) != getattr(document, key))
    return ", ".join([*parts, *(f"change {key}" for key in others)]) or "reorder rules"
