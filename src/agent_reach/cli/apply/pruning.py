"""`--prune`: deleting what `apply` made, and the folder no longer lists."""

from collections.abc import Iterator
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.apply.folder import Folder
from agent_reach.cli.apply.plan import ApplyPlan, PlannedChange
from agent_reach.cli.apply.resources import sections
from agent_reach.cli.apply.state import GatewayState
from agent_reach.connectors.kinds import kind_named

# By kind, names.
Things = dict[str, set[str]]


class Pruner:
    def __init__(self, plan: ApplyPlan, state: GatewayState, folder: Folder) -> None:
        self._plan, self._state, self._folder = plan, state, folder
        self._keys = {each.kind: key for key, each in sections().items()}
        self._keys |= {"connector": "connectors", "policy": "policy"}
        self._gone = {name: self._unlisted(name) for name in folder.tenants if name in state.tenants}

    def state_after(self) -> GatewayState:
        """To plan the rest on, so that nothing in the folder can name what is to go."""
        state = self._state
        apps = {key: row for key, row in state.apps.items() if not self._goes(key[0], "app", key[1])}
        connectors = {
            key: row
            for key, row in state.connectors.items()
            if not self._goes(row["owner"], "connector", key[1])
        }
        return replace(state, apps=apps, connectors=connectors)

    def run(self) -> None:
        """Last, so that what replaces a thing is there before it goes."""
        plan = self._plan
        plan.left = [each for each in plan.left if not self._goes(each.tenant, each.kind, each.name)]
        for tenant in self._gone:
            plan.changes += self._deletes(tenant)

    def foresee_refusals(self) -> None:
        """Only as warnings, since the work may end before the delete's turn."""
        for tenant, gone in self._gone.items():
            for kind in ("app", "connector"):
                for name in sorted(gone[kind]):
                    app, connector = (name, None) if kind == "app" else (None, name)
                    shown = run("apply.show", tenant=tenant, app=app, connector=connector)
                    self._plan.warnings += [
                        f"{tenant}: {kind} {name} cannot be deleted yet. {each}"
                        for each in shown["obstacles"]
                    ]

    def _goes(self, tenant: str, kind: str, name: str) -> bool:
        return name in self._gone.get(tenant, {}).get(kind, ())

    def _unlisted(self, tenant: str) -> Things:
        wanted, folder = self._folder.tenants[tenant], self._folder
        listed = {each.kind: set(wanted.section(key)) for key, each in sections().items()}
        listed["connector"] = {
            name for each in folder.listings if each.tenant == tenant for name in each.names
        }
        listed["policy"] = {tenant} & folder.policies.keys()
        made = {kind: set(names) for kind, names in run("apply.show", tenant=tenant)["made"].items()}
        gone = {kind: made.get(kind, set()) - names for kind, names in listed.items()}
        unsaid = [k for k in made if listed[k] or self._keys[k] not in wanted.model_fields_set]
        if unsaid and not any(made[kind] & listed[kind] for kind in made):
            empty = {"connectors": "[]", "policy": "null"}
            keys = ", ".join(
                f"`{key}: {empty.get(key, '{}')}`" for key in map(self._keys.__getitem__, unsaid)
            )
            self._plan.problems.append(
                f"{tenant}: the folder lists nothing of what `apply` made there, so it may be the wrong one. "
                f"To delete all of that, apply a tenant.yaml that says {keys}."
            )
        return gone

    def _deletes(self, tenant: str) -> Iterator[PlannedChange]:
        gone, state = self._gone[tenant], self._state

        def delete(kind: str, name: str, request: AdminRequest) -> PlannedChange:
            return PlannedChange(tenant, kind, name, "delete", request)

        rows = {name: state.connectors.get((tenant, name)) for name in sorted(gone["connector"])}
        manifests = {
            name: kind_named(row["kind"]).manifest.model_validate(row["manifest"])
            for name, row in rows.items()
            if row
        }
        actions = {name: {spec.name for spec in each.actions} for name, each in manifests.items()}
        self._require_allowed(tenant, any(each.touches_host for each in manifests.values()))
        policy = [
            delete("policy", name, AdminRequest("policy.set", tenant=tenant, body={}))
            for name in gone["policy"]
        ]
        # It guards what is left until the last moment, unless it calls a connector that is to go.
        if policy and any(
            (rule.get(key) or {}).get("action") in names
            for rule in run("policy.show", tenant=tenant)["policy"].get("rules", ())
            for key in ("lookup", "notify")
            for names in actions.values()
        ):
            yield policy.pop()
        for name in sorted(gone["client"]):
            yield delete("client", name, AdminRequest("client.delete", name=name, tenant=tenant))
        for name in sorted(gone["app"]):
            yield delete("app", name, AdminRequest("app.delete", app=name, tenant=tenant))
        naming = {
            name: [other for other, each in manifests.items() if each.references & actions.get(name, set())]
            for name in rows
        }
        try:
            order = list(TopologicalSorter(naming).static_order())
        except CycleError:
            # The gateway refuses the first, and says what to do.
            order = list(rows)
        for name in order:
            for receiver in row["shared_with"] if (row := rows[name]) else ():
                request = AdminRequest(
                    "connector.unshare", name=name, tenant=tenant, body={"tenant": receiver}
                )
                yield PlannedChange(tenant, "connector", name, f"unshare with {receiver}", request)
            yield delete("connector", name, AdminRequest("connector.delete", name=name, tenant=tenant))
        for name in sorted(gone["idp"]):
            yield delete("idp", name, AdminRequest("idp.delete", name=name, tenant=tenant))
        for name in sorted(gone["limit"]):
            yield delete("limit", name, AdminRequest("limit.delete", name=name, tenant=tenant))
        yield from policy

    def _require_allowed(self, tenant: str, on_host: bool) -> None:
        if self._state.is_admin:
            return
        gone, limits = self._gone[tenant], AdminRequest("limit.list", tenant=tenant).rows()
        for what, applies in {
            "an idp": gone["idp"],
            "a connector that runs on the gateway's machine": on_host,
            "a locked limit": any(row.get("locked") and row["name"] in gone["limit"] for row in limits),
            "a locked policy": gone["policy"] and run("policy.show", tenant=tenant)["policy"].get("locked"),
        }.items():
            if applies:
                self._plan.problems.append(
                    f"{tenant}: only an admin may delete {what}. Ask one to apply this."
                )
