"""Breaks the gateway as `CRASH_BREAKAGE` says. Python imports this at its start, if it is on the path."""

import os
import sys
import traceback


def _answer_writes_with(outcome):
    from agent_reach.connectors.http.connector import HttpConnector

    call = HttpConnector.call

    async def unsent(self, invocation):
        return await call(self, invocation) if invocation.action.request.method == "GET" else outcome()

    HttpConnector.call = unsent


def never_sends():
    """It is honest, so only the demand for progress can catch it."""
    from agent_reach.protocol.effects import Failure

    _answer_writes_with(lambda: Failure("not_done", "upstream_unreachable", "No connection."))


def feigns_success():
    from agent_reach.connectors.base import Success

    _answer_writes_with(lambda: Success({}))


def takes_silence_for_no():
    from agent_reach.connectors.http.connector import HttpConnector

    call = HttpConnector.call

    async def hopeful(self, invocation):
        outcome = await call(self, invocation)
        if getattr(outcome, "certainty", None) == "maybe_done":
            outcome.certainty = "not_done"
        return outcome

    HttpConnector.call = hopeful


def _on_a_lapse(change):
    """`change` is given the task, and `decide` for that event as a function of a task."""
    from agent_reach.ledger import events, transitions

    decide = transitions.decide

    def broken(task, event, terms, now):
        if isinstance(event, events.LeaseLapsed):
            return change(task, lambda task: decide(task, event, terms, now))
        return decide(task, event, terms, now)

    transitions.decide = broken


def resends_after_a_lapse():
    from msgspec.structs import replace

    def as_if_idempotent(task, decide):
        made = decide(replace(task, effect="idempotent"))
        return made and replace(made, task=replace(made.task, effect=task.effect))

    _on_a_lapse(as_if_idempotent)


def believes_not_there():
    """It takes a silent sender for a dead one."""
    from msgspec.structs import replace

    def without_senders(task, decide):
        made = decide(task)
        return made and replace(made, task=replace(made.task, senders=()))

    _on_a_lapse(without_senders)


def commits_after_sending():
    """While a sync write is at its system, the ledger has no row of it. Nothing shows until a crash."""
    from agent_reach.ledger.store import Ledger

    store, apply, unstored = Ledger.open, Ledger.apply, {}

    async def only_check(self, new):
        task = await store(self, new)
        if new.event.sender and not new.former and task.effect == "write" and task.call.metadata.wait > 1:
            await self._database.transact(lambda tx: tx.run("DELETE FROM task WHERE id = ?", task.id))
            unstored[task.id] = new
        return task

    async def store_first(self, change):
        if new := unstored.pop(change.task.id, None):
            await store(self, new)
        return await apply(self, change)

    Ledger.open, Ledger.apply = only_check, store_first


def forgets_its_children():
    """A program that outlives its gateway holds no lock, and nothing ends it."""
    from agent_reach.net import process

    start = process.ChildProcess.__init__

    def unlocked(self, command, env, walls, _node_lock, *args, **options):
        start(self, command, env, walls, None, *args, **options)

    process.ChildProcess.__init__, process._WATCHDOG = unlocked, "read _; read _"


try:
    globals()[os.environ["CRASH_BREAKAGE"].replace("-", "_")]()
except Exception:  # noqa: BLE001 - Python would go on, with a gateway that is not broken
    traceback.print_exc()
    sys.stderr.flush()
    os._exit(1)
