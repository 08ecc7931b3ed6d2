"""The way of a call, from top to bottom."""

from collections.abc import Callable
from functools import reduce
from typing import TypeVar

from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.instances import Instances
from agent_reach.credentials.keeper import Keeper
from agent_reach.limits.limiter import Limiter
from agent_reach.observe.alerts import Alerts
from agent_reach.observe.traces import Traces
from agent_reach.pipeline.approval import approval
from agent_reach.pipeline.attempt import attempt, time_limit
from agent_reach.pipeline.authorize import authorize
from agent_reach.pipeline.breaker import Breakers, breaker, tally
from agent_reach.pipeline.cache import cache
from agent_reach.pipeline.call import Attempt, Handler
from agent_reach.pipeline.canary import Witness
from agent_reach.pipeline.cancellation import cancellation
from agent_reach.pipeline.credentials import credentials
from agent_reach.pipeline.deadline import deadline
from agent_reach.pipeline.defer import Completions, defer
from agent_reach.pipeline.fallback import Fallbacks, fallback
from agent_reach.pipeline.interpret import interpret
from agent_reach.pipeline.ledger import ledger
from agent_reach.pipeline.limit import limit
from agent_reach.pipeline.masking import masked_logs
from agent_reach.pipeline.pace import pace
from agent_reach.pipeline.prepare import prepare
from agent_reach.pipeline.replay import replay
from agent_reach.pipeline.retry import retry
from agent_reach.pipeline.runner import Runner
from agent_reach.pipeline.shape import shape
from agent_reach.pipeline.switch import enabled, still_enabled
from agent_reach.pipeline.trace import trace
from agent_reach.pipeline.verdict import verdict
from agent_reach.pipeline.watcher import Watcher
from agent_reach.store.ledger import Ledger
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
    witness: Witness,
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
        breaker(breakers, witness),  # After replay, so that a finished key answers while it is open.
        inner=ledger(tasks, runner, watcher, alerts),  # Last, so that a refusal is never stored.
    )


def execution(
    *,
    keeper: Keeper,
    catalog: Catalog,
    instances: Instances,
    completions: Completions,
    witness: Witness,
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
        credentials(keeper),
        interpret,  # Inside scrubbing, since it quotes the system.
        time_limit,  # Innermost, so that an answer that came in time is never lost to our own work on it.
        inner=lambda call: instances.call(call.action.version, call.invocation),
    )
    return masked_logs(witness.layer(verdict(attempts)))


def _stack(*layers: Callable[[H], H], inner: H) -> H:
    return reduce(lambda wrapped, layer: layer(wrapped), reversed(layers), inner)
