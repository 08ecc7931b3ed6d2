"""The way of a call, from top to bottom. Each action gets the layers that apply to it, and no others.

Above these stand two steps of every call: `Pipeline` checks that the app may make it, and `Replay` answers a
repeated key, so that a finished write is never refused by a newer schema, a limit or a breaker.
"""

from collections.abc import Awaitable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from agent_reach.calls.canary import CanaryObserver
from agent_reach.calls.context import Attempt, Handler, Invoke, Run
from agent_reach.calls.duplicates import Duplicates
from agent_reach.calls.file_query import FileQueries
from agent_reach.calls.layering import reading, stacked
from agent_reach.calls.layers.accounts import accounts
from agent_reach.calls.layers.approval import Holding
from agent_reach.calls.layers.attempt import attempt, connector
from agent_reach.calls.layers.audience import audience, chunks_as_progress
from agent_reach.calls.layers.breaker import Breakers, breaker, count_failures
from agent_reach.calls.layers.cache import ReadCache
from agent_reach.calls.layers.credentials import credentials
from agent_reach.calls.layers.defer import Completions, defer
from agent_reach.calls.layers.fallback import Fallbacks
from agent_reach.calls.layers.files import find_files
from agent_reach.calls.layers.guard import broken_rule, fail_broken, refuse_broken, refuse_unguarded
from agent_reach.calls.layers.key_window import within_window
from agent_reach.calls.layers.ledger import ledger
from agent_reach.calls.layers.limit import Limits
from agent_reach.calls.layers.pace import Pacer
from agent_reach.calls.layers.policy import Judging
from agent_reach.calls.layers.prepare import prepare
from agent_reach.calls.layers.results import guard_result, refuse_markers
from agent_reach.calls.layers.retry import retry
from agent_reach.calls.layers.session import SessionTracker
from agent_reach.calls.layers.switch import enabled, still_enabled
from agent_reach.calls.layers.verdict import verdict
from agent_reach.calls.questions import Questions
from agent_reach.calls.runner import Runner
from agent_reach.calls.settling_links import SettlingLinks
from agent_reach.calls.tracing import Tracer
from agent_reach.calls.whole_results import WholeResults
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.instances import Instances
from agent_reach.catalog.versions import Action
from agent_reach.credentials.store import CredentialStore
from agent_reach.files.store import FileStore
from agent_reach.identity.app_store import AppStore
from agent_reach.identity.user_store import UserStore
from agent_reach.ledger.store import Ledger
from agent_reach.ledger.task import QUESTIONS, Origin
from agent_reach.ledger.watcher import Watcher
from agent_reach.observe.alerts import Alerts
from agent_reach.policy.selection import TenantPolicy
from agent_reach.policy.sessions import SessionStore
from agent_reach.policy.store import PolicyStore
from agent_reach.protocol.replies import Reply


@dataclass(frozen=True, slots=True)
class Parts:
    """What the layers work with."""

    catalog: Catalog
    app_store: AppStore
    user_store: UserStore
    credential_store: CredentialStore
    instances: Instances
    file_store: FileStore
    whole_results: WholeResults
    file_queries: FileQueries
    ledger: Ledger
    watcher: Watcher
    runner: Runner
    duplicates: Duplicates
    breakers: Breakers
    limits: Limits
    policies: PolicyStore
    sessions: SessionStore
    tracker: SessionTracker
    cache: ReadCache
    completions: Completions
    settling_links: SettlingLinks
    observer: CanaryObserver
    tracer: Tracer
    alerts: Alerts
    holding: Holding


class Stacks:
    """Builds each stack on first use. A fallback is a call like any other, which it makes with `invoke`."""

    def __init__(self, parts: Parts, invoke: Invoke, admit_again: Handler) -> None:
        self._parts = parts
        self._policies = parts.policies.by_tenant
        # The policies as they were when a stack was last built.
        self._built_for: dict[str, TenantPolicy] = {}
        self.judging = Judging(
            parts.policies,
            parts.sessions,
            parts.catalog,
            parts.holding,
            parts.tracer.masker,
            invoke,
            admit_again,
            parts.ledger.codec.salt,
        )
        self.pacer = Pacer()
        self.questions = Questions(parts.ledger)
        self._fallbacks = Fallbacks(
            parts.app_store, parts.ledger, parts.catalog, parts.tracer.masker, parts.whole_results, invoke
        )
        self._built = WeakKeyDictionary[
            Action, dict[tuple[str, bool, bool, TenantPolicy | None], tuple[Handler, Handler]]
        ]()

    def admit(self, run: Run) -> Awaitable[Reply]:
        return self._for(run)[0](run)

    def execute(self, run: Run) -> Awaitable[Reply]:
        """For a task that was admitted earlier, and that a worker has claimed."""
        return self._for(run)[1](run)

    def _admission(self, tenant: str, action: Action, origin: Origin, execute: Handler) -> Handler:
        """Decides whether a call runs."""
        parts, spec, asks = self._parts, action.spec, origin.kind in QUESTIONS
        policy = parts.policies.for_action(tenant, action) if origin.is_for_caller else None
        agents_write = origin.kind == "agent" and action.effect != "read"
        # Nothing but its own contract keeps the gateway from asking what happened, or from undoing it.
        for_app = not asks and origin.kind != "undo"
        has_breaker = (for_app or origin.kind == "lookup") and not action.calls
        names = action.version.manifest.credential_names()
        unguarded = (policy.broken or "") if policy else ""
        watched = policy.watched_as if policy else frozenset()
        return stacked(
            # First, so that it holds whichever layer answers.
            (self._guards_result(tenant, action, origin), guard_result(parts.whole_results.redactions)),
            (for_app, enabled(parts.catalog)),
            (broken_rule(action), refuse_broken(parts.alerts)),
            (unguarded, refuse_unguarded(parts.alerts, unguarded)),
            # Before validation, which would only say that a marker is no number.
            (agents_write and parts.policies.of(tenant).redact, refuse_markers),
            (True, prepare),
            # Before a person is asked, a limit is charged or the cache answers.
            (names or action.calls, accounts(parts.credential_store, names)),
            # Before fallback, limits and cache, so that none of them answers a call that it refuses or holds.
            (policy and policy.rules, self.judging.layer(policy)),
            # Before fallback and cache, so that neither answers a call that a person must see.
            (action.approval and not asks and origin.kind != "notify", parts.holding.layer),
            (spec.fallback and origin.may_fall_back, self._fallbacks.when_refused),
            # A key that its fallback has answered needs no file. A bad reference costs no limit.
            (spec.takes_files, find_files(parts.file_store)),
            (for_app, self.pacer.layer),  # It sees the refusals of limits and of overload.
            (for_app, parts.limits.layer),  # After validation, so that mending a call's params costs nothing.
            # After the rules, so that no call comes `after` itself. Before the cache, which answers too.
            (watched, parts.tracker.recording(watched)),
            # Inside limits, so that a model that loops on a cached read is stopped too.
            (for_app and spec.cache_ttl, parts.cache.answer),
            (has_breaker, breaker(parts.breakers, parts.observer)),
            # Next to the ledger, so that a call which it then holds meets no limit twice.
            (policy and any(each.total for each in policy.rules), self.judging.totals_layer(policy)),
            (True, ledger(parts.runner, parts.duplicates)),  # Last, so that a refusal is never stored.
            inner=execute,
        )

    def _execution(self, action: Action, origin: Origin) -> Handler:
        """Runs a call that was admitted. A write's task is on disk by now."""
        parts, spec, kind = self._parts, action.spec, action.version.manifest.kind
        attempts: Attempt = stacked(
            (broken_rule(action), fail_broken(parts.alerts)),
            (True, retry),
            (action.effect == "idempotent" and spec.repeatable_for, within_window(spec.repeatable_for or 0)),
            (True, still_enabled(parts.catalog, parts.user_store)),
            # Inside retry, so that it sees every attempt.
            (origin.kind not in QUESTIONS or origin.kind == "lookup", count_failures(parts.breakers)),
            (True, attempt(parts.runner.timers)),
            (spec.may_defer, defer(parts.completions)),
            (True, credentials(parts.credential_store)),  # Inside retry, which may need a new token.
            # These two scrub with that loan.
            (kind == "mcp", audience(parts.runner, self.questions, parts.tracer.masker)),
            (kind in ("python", "grpc"), chunks_as_progress),
            *reading(spec, parts.file_store),
            # Innermost, so that an answer that came in time is never lost to our own work on it.
            inner=connector(parts.instances, parts.file_store),
        )
        return stacked(
            # Here too, so that a task which fails after its caller has gone gets it.
            (spec.fallback and origin.may_fall_back, self._fallbacks.when_failed),
            (action.effect != "read", parts.cache.outdate),
            (True, parts.tracer.masker.masked_logs),
            (True, parts.observer.layer),
            inner=verdict(attempts, parts.whole_results),
        )

    def _for(self, run: Run) -> tuple[Handler, Handler]:
        origin = run.request.origin
        key = origin.kind, origin.no_fallback, origin.undoing, self._policies.get(run.caller.tenant)
        try:
            return self._built[run.action][key]
        except KeyError:
            pass
        self._drop_outdated()
        tenant, action, execute = run.caller.tenant, run.action, self._execution(run.action, origin)
        guard = (
            self._guards_result(tenant, action, origin),
            guard_result(self._parts.whole_results.redactions),
        )
        found = self._admission(tenant, action, origin, execute), stacked(guard, inner=execute)
        self._built.setdefault(action, {})[key] = found
        return found

    def _guards_result(self, tenant: str, action: Action, origin: Origin) -> bool:
        if tenant not in self._policies or origin.kind in QUESTIONS:
            return False
        # The policy may name a step or a fallback instead, and which one is called depends on the caller.
        if action.calls or action.spec.fallback:
            return True
        policy = self._parts.policies.for_action(tenant, action)
        return bool(policy and (policy.redact or policy.trusted or policy.watched_as))

    def _drop_outdated(self) -> None:
        if self._built_for != self._policies:
            self._built_for, current = dict(self._policies), {None, *self._policies.values()}
            for stacks in self._built.values():
                for key in [key for key in stacks if key[-1] not in current]:
                    del stacks[key]
