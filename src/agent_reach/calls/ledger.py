"""Commits a task to the ledger before anything is sent, and refuses a write's duplicates."""

from dataclasses import replace

from agent_reach.calls.approval import with_request
from agent_reach.calls.call import Call, Handler
from agent_reach.calls.records import opening_for, reply_taken_by
from agent_reach.calls.runner import Runner
from agent_reach.identity.origins import origin_of
from agent_reach.ledger.store import Duplicate, Ledger
from agent_reach.ledger.watcher import Watcher
from agent_reach.observe.alerts import Alerts
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Refusal, Reply, rejected
from agent_reach.store.database import CommitInDoubt

_MAYBE_QUEUED = Failure("maybe_done", "interrupted", "The gateway lost its database while queueing this.")


def ledger(tasks: Ledger, runner: Runner, watcher: Watcher, alerts: Alerts) -> Handler:
    async def handle(call: Call) -> Reply:
        if call.metadata.callback_url is not None:
            _require_allowed(call, call.metadata.callback_url)
        elif call.previous:
            # Whoever was told of the last run's end is owed this one's.
            call.metadata.callback_url = call.previous.request["metadata"].get("callback_url")
        runs_here = call.mode != "async" and not call.action.calls
        if runs_here:
            runner.room.require(call.lane, call.metadata.priority)
        if runs_here and call.action.effect == "read":
            return await runner.read(call)
        if call.mode == "async" and call.lane in runner.full_lanes:
            return rejected(
                "unavailable", "Too many tasks are queued for this connector. Try later.", retry_after=30
            )
        opening = with_request(opening_for(call), alerts)
        try:
            # Commit before sending. After a crash, only this row shows that the write may have left.
            if twin := await tasks.open(opening):
                return _duplicate(twin)
        except CommitInDoubt:
            if runs_here or call.action.effect == "read":
                raise
            # If the row is there, a worker will run it.
            return replace(reply_for(_MAYBE_QUEUED, call.action.effect), task_id=call.task_id)
        call.task, call.uncertain = opening.task, opening.task.uncertain
        if runs_here:
            return await runner.run(call)
        (runner.run_due if call.action.calls else runner.queued).set()
        return reply_taken_by(call, await watcher.latest(call.task, call.patience))

    return handle


def _require_allowed(call: Call, callback_url: str) -> None:
    try:
        origin = origin_of(callback_url)
    except ValueError as error:
        raise Refusal("invalid_request", f"callback_url {error}.") from None
    if origin not in call.app.callback_origins:
        raise Refusal(
            "forbidden",
            f"This app's callbacks may not go to {origin}. "
            "An operator allows it with `app grant --callback-origin`.",
        )


def _duplicate(twin: Duplicate) -> Reply:
    if twin.state == "SUCCEEDED":
        message = "This exact write was already done a moment ago. Do not send it again"
    elif twin.state == "FAILED":
        message = "This exact workflow stopped a moment ago, with steps left in place. Do not send it again"
    elif twin.state == "AWAITING_APPROVAL":
        message = "An identical call already awaits a person's approval. Do not send it again"
    elif twin.state == "UNKNOWN":
        message = "An identical write may already have taken effect. Do not send it again"
    else:
        message = "An identical write is still under way. Do not send it again"
    reply = rejected(
        "duplicate_write",
        f"{message}; task {twin.task_id} has its outcome.",
        details={"task_id": twin.task_id, "state": twin.state},
    )
    reply.task_id = twin.task_id
    return reply
