"""Which of a tenant's `redact` entries hold for a result."""

from functools import lru_cache

from agent_reach.calls.context import Run
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.versions import Action
from agent_reach.identity.apps import App
from agent_reach.policy.redaction import Redactor
from agent_reach.policy.selection import TenantPolicy
from agent_reach.policy.store import PolicyStore
from agent_reach.protocol.globs import any_of


class Redactions:
    def __init__(self, policies: PolicyStore, catalog: Catalog) -> None:
        self._policies = policies
        self._catalog = catalog

    def of(self, app: App, action: Action, session: str | None, degraded: bool = False) -> Redactor | None:
        """With those of a workflow's steps, and of a fallback that has answered."""
        if (policy := self._redacting(app.tenant)) is None:
            return None
        names, waiting = {action.name}, [action] if action.calls or degraded else []
        while waiting:
            caller = waiting.pop()
            fallback = caller.spec.fallback.action if caller.spec.fallback else None
            for name in {*caller.calls, *([fallback] if fallback else [])} - names:
                if (called := self._catalog.companion(app, caller, name, session)) is None:
                    # It may have been a workflow, with any steps.
                    return _redactor(policy, None)
                names.add(name)
                waiting.append(called)
        return _redactor(policy, frozenset(names))

    def of_run(self, run: Run, degraded: bool = False) -> Redactor | None:
        return self.of(run.request.principal.app, run.action, run.request.session, degraded)

    def by_name(self, app: App, name: str | None) -> Redactor | None:
        """For what has only its action's name, or not even that. In doubt, every entry holds."""
        if (policy := self._redacting(app.tenant)) is None:
            return None
        action = self._catalog.served_to(app, name, None) if name else None
        return self.of(app, action, None, True) if action else _redactor(policy, None)

    def _redacting(self, tenant: str) -> TenantPolicy | None:
        policy = self._policies.by_tenant.get(tenant)
        return policy if policy and policy.document.redact else None


@lru_cache(maxsize=4096)
def _redactor(policy: TenantPolicy, names: frozenset[str] | None) -> Redactor | None:
    return Redactor.of(
        each
        for each in policy.document.redact
        if names is None or any(map(any_of(each.actions).match, names))
    )
