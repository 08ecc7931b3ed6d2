"""Ways to break the gateway on purpose, which show that the checks can fail. Most were once real faults."""

import asyncio
import itertools
import math

from msgspec.structs import replace

from agent_reach.calls.layers import retry
from agent_reach.calls.layers.breaker import Breakers
from agent_reach.calls.layers.replay import Replay
from agent_reach.calls.runner import Runner
from agent_reach.calls.timers import Timers
from agent_reach.catalog.instances import Instances
from agent_reach.connectors.base import Failure
from agent_reach.ledger import events, store, totals
from agent_reach.ledger.clock import LedgerClock
from agent_reach.ledger.nodes import Node
from agent_reach.protocol.replies import rejected
from agent_reach.tasks.control import TaskControl

BREAKAGES = {}


def breakage(function):
    BREAKAGES[function.__name__.replace("_", "-")] = function
    return function


def _patch(owner, name):
    """The new function is given the old one first. It fails if there is nothing of that name."""

    def put(new):
        old = getattr(owner, name)
        setattr(owner, name, lambda *args, **options: new(old, *args, **options))

    return put


@breakage
def commit_in_doubt_is_not_run():
    _patch(Runner, "_in_doubt")(lambda *_: rejected("unavailable", "The call was not run."))
    refusal_hides_the_task()


@breakage
def children_die_with_their_node():
    @_patch(Node, "prove_deaths")
    async def prove_deaths(_, self):
        for node_id, node in list(asyncio.get_running_loop().node.machine.lock_files.items()):
            if node.loop.dead:
                await self._end(node_id, "lock")


@breakage
def silence_proves_death():
    @_patch(store, "decide")
    def decide(real, task, event, terms, now):
        made = real(task, event, terms, now)
        if made and isinstance(event, events.LeaseLapsed):
            return replace(made, task=replace(made.task, senders=()))
        return made


@breakage
def wall_clock_is_trusted():
    LedgerClock.steady_for = math.inf


@breakage
def notices_are_ignored():
    @_patch(store, "decide")
    def decide(real, task, event, terms, now):
        ignored = isinstance(event, events.Noticed)
        return None if ignored else real(task, event, terms, now)


@breakage
def rivals_are_ignored():
    @_patch(store, "decide")
    def decide(real, task, event, terms, now):
        return real(
            task, replace(event, rival=None) if isinstance(event, events.Probed) else event, terms, now
        )


@breakage
def refusal_hides_the_task():
    @_patch(Replay, "_look_up")
    async def look_up(*_):
        return None


@breakage
def outcome_is_not_recorded_later():
    _patch(Runner, "record_later")(lambda _, self, sender, record, run=None: self._finish(sender, run))


@breakage
def own_stall_is_blamed_on_the_system():
    _patch(Timers, "stalled_since")(lambda *_: False)


@breakage
def writes_are_never_sent():
    @_patch(Instances, "call")
    async def call(real, self, version, invocation):
        if invocation.action.effect == "read":
            return await real(self, version, invocation)
        return Failure("not_done", "upstream_unreachable", "It was not sent.", True)


@breakage
def not_there_counts_at_once():
    @_patch(store, "decide")
    def decide(real, task, event, terms, now):
        hasty = terms.settle_after is not None and not terms.deferred
        made = real(task, event, replace(terms, settle_after=0.0) if hasty else terms, now)
        return (
            replace(made, task=replace(made.task, check_at=now))
            if made and _is_new_doubt(task, made)
            else made
        )


def _is_new_doubt(task, made):
    return made.task.state == "UNKNOWN" and task.state != "UNKNOWN"


@breakage
def writes_are_retried():
    _patch(retry, "may_repeat")(lambda _, effect, failure: failure.transient)


@breakage
def approval_is_skipped():
    @_patch(store, "decide")
    def decide(real, task, event, terms, now):
        made = real(task, event, terms, now)
        if made and made.task.state == "AWAITING_APPROVAL":
            return real(made.task, events.Approved(), terms, now)
        return made


@breakage
def undo_is_sent_twice():
    @_patch(Instances, "call")
    async def call(real, self, version, invocation):
        if invocation.action.name == "order.cancel":
            await real(self, version, invocation)
        return await real(self, version, invocation)


@breakage
def some_calls_are_refused():
    calls = itertools.count()

    @_patch(Breakers, "admit")
    def admit(real, self, run):
        return real(self, run) and next(calls) % 5 > 0


@breakage
def failed_writes_keep_their_amount():
    _patch(totals._Sum, "remove")(lambda *_: None)


@breakage
def cancelling_raises():
    _patch(TaskControl, "cancel")(lambda *_: {}["missing"])
