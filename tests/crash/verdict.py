"""The promises, held against what became of one call."""

from dataclasses import dataclass

from tests.crash.plan import WITH_PROBE, Planned

UNFINISHED = ("PENDING", "EXECUTING", "WAITING")
_NOT_DONE = ("FAILED", "TIMEOUT", "CANCELLED")


@dataclass(frozen=True)
class Story:
    call: Planned
    # How often the agent sent it, and the answer that it got in the end.
    sent: int
    reply: dict | None
    # By task id. None: the gateway named this task, and no longer has it.
    states: dict[str, str | None]
    # How often the system did it.
    effects: int
    # Task ids and states.
    callbacks: list[tuple[str, str]]
    # For a workflow, whose `effects` is 1 if all its steps are in place: those that are.
    steps_in_place: tuple[str, ...] = ()


def broken_promises(story):
    call, reply = story.call, story.reply
    if reply is None:
        yield "it was never answered"
    elif reply["status"] == "rejected" and not (story.sent > 1 and _code(reply) == "duplicate_write"):
        yield f"it was rejected as {_code(reply)}"
    elif reply["status"] == "success" and reply["data"] is not None and reply["data"].get("ref") != call.ref:
        yield "it got another call's result"
    for task_id, state in story.states.items():
        if state is None:
            if not _maybe_never_queued(story, task_id):
                yield "its task was lost"
        elif state in UNFINISHED:
            yield f"its task is still {state}"
        elif call.callback and (task_id, state) not in story.callbacks:
            yield f"no callback said {state}"
    if call.action != "read":
        yield from _about_the_write(story)
    if story.steps_in_place and not story.effects:
        yield f"it left only {', '.join(story.steps_in_place)} in place"


def _maybe_never_queued(story, task_id):
    """The answer is `unknown` if the database was lost in the very commit that would have queued it."""
    reply = story.reply or {}
    in_doubt = reply.get("status") == "unknown" and "while queueing" in reply["error"]["message"]
    return in_doubt and reply["task_id"] == task_id and not story.effects


def _about_the_write(story):
    states, done = list(story.states.values()), story.effects > 0
    status = story.reply and story.reply["status"]
    heard = {state for _, state in story.callbacks}
    if story.effects > 1:
        yield f"the write happened {story.effects} times"
    if states.count("SUCCEEDED") > story.effects or (
        not done and (status == "success" or "SUCCEEDED" in heard)
    ):
        yield "it was reported as done, but did not happen"
    # A repeat may rightly do what an earlier run, reported as failed, did not.
    told_no = status in ("business_error", "system_error") or (story.sent == 1 and heard & set(_NOT_DONE))
    if done and (told_no or (status and all(state in _NOT_DONE for state in states))):
        yield "it was reported as failed, but happened"
    if "UNKNOWN" in states and story.call.action in WITH_PROBE:
        yield "it is UNKNOWN though it has a probe"
    if "UNKNOWN" in states and story.call.action == "deferred" and done:
        yield "it is UNKNOWN though the system reported its end"


def _code(reply):
    return reply["error"]["code"]
