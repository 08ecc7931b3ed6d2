"""Commits a task to the ledger before anything is sent, and refuses a write's duplicates."""

from agent_reach.calls.context import Handler, Layer, Run
from agent_reach.calls.duplicates import Duplicates
from agent_reach.calls.runner import Runner
from agent_reach.identity.origins import origin_of
from agent_reach.ledger.store import Duplicate
from agent_reach.protocol.replies import Refusal, Reply, rejected

_QUEUE_FULL = "Too many tasks are queued for this connector. Try later."


def ledger(runner: Runner, duplicates: Duplicates) -> Layer:
    def layer(execute: Handler) -> Handler:
        async def handle(run: Run) -> Reply:
            call, about = run.admitted, run.request.metadata
            if about.callback_url is not None:
                _require_allowed(run, about.callback_url)
            runs_here = call.mode != "async" and not run.action.calls
            if runs_here and call.origin.kind not in ("probe", "poll"):
                runner.capacity.require(run.lane, about.priority)
            elif call.mode == "async" and call.origin.kind != "undo" and run.lane in runner.full_lanes:
                return rejected("unavailable", _QUEUE_FULL, retry_after=30)
            while True:
                try:
                    return await (runner.run(run, execute) if runs_here else runner.enqueue(run))
                except Duplicate as duplicate:
                    if refusal := await duplicates.refusal(duplicate.task_id, run.caller):
                        return refusal

        return handle

    return layer


def _require_allowed(run: Run, callback_url: str) -> None:
    try:
        origin = origin_of(callback_url)
    except ValueError as error:
        raise Refusal("invalid_request", f"callback_url {error}.") from None
    if origin not in run.request.principal.app.callback_origins:
        raise Refusal(
            "forbidden",
            f"This app's callbacks may not go to {origin}. "
            "An operator allows it with `app grant --callback-origin`.",
        )
