"""The way of a call, from top to bottom."""

from collections.abc import Callable
from functools import reduce
from typing import TypeVar

from agent_reach.calls.approval import approval
from agent_reach.calls.attempt import attempt, time_limit
from agent_reach.calls.authorize import authorize
from agent_reach.calls.breaker import Breakers, breaker, tally
from agent_reach.calls.cache import cache
from agent_reach.calls.call import Attempt, Handler
from agent_reach.calls.canary import CanaryObserver
from agent_reach.calls.cancellation import cancellation
from agent_reach.calls.credentials import credentials
from agent_reach.calls.deadline import deadline
from agent_reach.calls.defer import Completions, defer
from agent_reach.calls.fallback import Fallbacks, fallback
from agent_reach.calls.interpret import interpret
from agent_reach.calls.ledger import ledger
from agent_reach.calls.limit import limit
from agent_reach.calls.masking import masked_logs
from agent_reach.calls.pace import pace
from agent_reach.calls.prepare import prepare
from agent_reach.calls.replay import replay
from agent_reach.calls.retry import retry
from agent_reach.calls.runner import Runner
from agent_reach.calls.shape import shape
from agent_reach.calls.switch import enabled, still_enabled
from agent_reach.calls.trace import trace
from agent_reach.calls.verdict import verdict
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.instances import Instances
from agent_reach.credentials.store import CredentialStore
from agent_reach.ledger.store import Ledger
from agent_reach.ledger.watcher import Watcher
from agent_reach.limits.limiter import Limiter
from agent_reach.observe.alerts import Alerts
from agent_reach.observe.traces import Traces
from agent_reach.store.revision import Revision

H = TypeVar("H", Handler, Attempt)


def admission(
    *,
    traces: Traces,
    alerts: Alerts,
    catalog: Catalog,
    tasks: Ledger,
    watcher: Watcher,
    runner: Runner,
    breakers: Breakers,
    fallbacks: Fallbacks,
    observer: CanaryObserver,
    limiter: Limiter,
    revision: Revision,
) -> Handler:
    """Decides whether a call runs. Every way into the gateway enters here."""
    return _stack(
        trace(traces),  # Outermost, so that refusals are traced too.
        authorize(catalog, tasks),
        shape(alerts),  # Outside the ledger, which keeps the fields that the output schema hides.
        replay(tasks, catalog, watcher),  # Before validation, so that a finished write is never rejected.
        enabled(catalog),
        prepare,
        approval,  # Before fallback and cache, so that neither answers a call that a person must see.
        fallback(fallbacks),
        pace,
        limit(limiter, tasks),  # After validation, so that mending a call's params costs nothing.
        cache(revision),  # Inside limits, so that a model that loops on a cached read is stopped too.
        breaker(breakers, observer),  # After replay, so that a finished key answers while it is open.
        inner=ledger(tasks, runner, watcher, alerts),  # Last, so that a refusal is never stored.
    )


def execution(
    *,
    credential_store: CredentialStore,
    catalog: Catalog,
    instances: Instances,
    completions: Completions,
    observer: CanaryObserver,
    breakers: Breakers,
) -> Handler:
    """Runs a call that was admitted."""
    attempts: Attempt = _stack(
        cancellation,
        deadline,  # Outside retry, so that all attempts share one budget.
        retry,
        still_enabled(catalog),
        tally(breakers),  # Inside retry, so that it sees every attempt.
        attempt,
        defer(completions),
        credentials(credential_store),
        interpret,  # Inside scrubbing, since it quotes the system.
        time_limit,  # Innermost, so that an answer that came in time is never lost to our own work on it.
        inner=lambda call: instances.call(call.action.version, call.invocation),
    )
    return masked_logs(observer.layer(verdict(attempts)))


def _stack(*layers: Callable[[H], H], inner: H) -> H:
    return reduce(lambda wrapped, layer: layer(wrapped), reversed(layers), inner)
