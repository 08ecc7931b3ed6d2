"""Answers with an action's `fallback` when the action itself certainly did nothing.

It has two places: `fallback` in admission, for a call that an open breaker refuses, and `Fallbacks.around`
execution, so that a task which fails after its caller has gone gets it too.
"""

import time
from collections.abc import Awaitable
from dataclasses import asdict, replace

from agent_reach.calls.call import Call, Handler, Layer, at_once
from agent_reach.calls.masking import Mask
from agent_reach.calls.records import current_reply, digest, key_of, may_fall_back, opening_for
from agent_reach.calls.shape import shaped
from agent_reach.identity.app_store import AppStore
from agent_reach.ledger.store import Ledger
from agent_reach.manifest.expressions import ExpressionError, evaluate
from agent_reach.manifest.models import Fallback
from agent_reach.observe.logs import log
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Reply, ReplyError, rejected
from agent_reach.protocol.requests import Metadata

# How long a task waits for its fallback's end, before it ends with the id of the fallback's task.
_TASK_WAITS = 60.0
_UNSETTLED = ("accepted", "unknown")
_FAILED_BEFORE = Failure("not_done", "interrupted", "It had failed before the gateway stopped.")


class Fallbacks:
    # The top of the admission list, which is built from this and so is set afterwards.
    admit: Handler

    def __init__(self, app_store: AppStore, tasks: Ledger) -> None:
        self._app_store = app_store
        self._tasks = tasks

    def around(self, execute: Handler) -> Handler:
        def handle(call: Call) -> Awaitable[Reply]:
            return execute(call) if (rule := _rule_of(call)) is None else backed(call, rule)

        async def backed(call: Call, rule: Fallback) -> Reply:
            # A task that runs again after a crash may have got as far as its fallback.
            resumed = call.previous is None and call.task is not None and call.task.attempt > 1
            if resumed and rule.action and await self._stands(call):
                reply = reply_for(_FAILED_BEFORE, call.action.effect)
            else:
                reply = await execute(call)
                if call.cancelled or (call.stream and call.stream.begun):
                    return reply
            # A read whose result does not fit its schema has failed too.
            judged = await call.compute(shaped, reply, call.action, None)
            if judged.status != "system_error" or (judged.error and judged.error.code == "disabled"):
                return reply
            answer = await self._instead(call, rule, judged, _TASK_WAITS)
            if answer.status not in _UNSETTLED:
                return answer
            call.handed_over = answer
            return _pointer(call, rule, judged, answer)

        return handle

    async def admitting(self, call: Call, rule: Fallback, inner: Handler) -> Reply:
        if await self._fell_back_before(call, rule):
            return _marked(call, rule, await self._invoke(call, rule, call.patience))
        reply = await inner(call)
        if call.handed_over is not None and reply.status == "system_error":
            return call.handed_over
        if call.barred and reply.status == "rejected" and not await self._has_twin(call):
            return await self._instead(call, rule, reply, call.patience)
        return reply

    async def _instead(self, call: Call, rule: Fallback, failed: Reply, wait: float) -> Reply:
        if rule.action is None:
            answer = Reply("success", rule.data)
        else:
            answer = await self._invoke(call, rule, wait)
        if answer.error is None or answer.status in ("unknown", "partial"):
            return _marked(call, rule, answer)
        if answer.error.code == "forbidden":
            # The app is not told of an action that it may not use.
            return failed
        said = answer.error.message if answer.error.code == "duplicate_write" else f"{answer.error.code}."
        return replace(
            failed, warnings=[*failed.warnings, f"Its fallback {rule.action} was not done: {said}"]
        )

    async def _invoke(self, call: Call, rule: Fallback, wait: float) -> Reply:
        """Call the fallback as the app would, so that every check of admission holds for it."""
        assert rule.action is not None
        if (app := self._app_store.as_it_is_now(call.app)) is None:
            return rejected("forbidden", "The app no longer exists.")
        facts = {"params": call.params, "caller": asdict(call.caller)}
        try:
            params = evaluate(rule.params, facts) if rule.params else _unbound(call)
        except ExpressionError:
            params = None
        if not isinstance(params, dict):
            log.warning("a fallback's params do not give an object", action=call.name)
            return rejected("invalid_params", f"The params of the fallback {rule.action} cannot be made.")
        about, key = call.metadata, _key_for(call)
        metadata = Metadata(
            # Without a key of the caller's it goes as a nonce, so that the duplicate guard still holds.
            idempotency_key=key if about.idempotency_key else None,
            session_id=about.session_id,
            user_id=about.user_id,
            agent_id=about.agent_id,
            timeout=about.timeout,
            wait=min(max(wait, 0.0), _TASK_WAITS),
            priority=about.priority,
            # A task makes its own callback.
            callback_url=about.callback_url if call.barred and call.task is None else None,
            reason=f"The fallback of {call.name}.",
            allow_duplicate=about.allow_duplicate,
            from_model=about.from_model,
        )
        other = Call(app, rule.action, params, metadata, call.trace_id, nonce=key, size=call.size)
        other.stands_in, other.inherited = call.action.version.tenant, Mask(call).values
        other.traceparent = call.traceparent
        if call.running is not None:
            other.slots_of = call.action.version.name
        return await self.admit(other)

    async def _fell_back_before(self, call: Call, rule: Fallback) -> bool:
        """Then the key has its answer, and the action must not be done on top of its fallback."""
        if rule.action is None or call.action.effect == "read" or key_of(call) is None:
            return False
        if call.previous and call.previous.state == "UNKNOWN":
            return False
        return await self._stands(call)

    async def _stands(self, call: Call) -> bool:
        """Whether this call's fallback has a task that took effect, or may."""
        task = await self._tasks.by_key(digest(call.app.id, _key_for(call)))
        return task is not None and current_reply(task).status in ("success", "partial", *_UNSETTLED)

    async def _has_twin(self, call: Call) -> bool:
        """A call that the breaker refuses never meets the duplicate guard."""
        if call.action.effect == "read" or call.metadata.allow_duplicate:
            return False
        return await self._tasks.has_twin(opening_for(call).task, blocking_at=time.time())


def fallback(fallbacks: Fallbacks) -> Layer:
    def layer(inner: Handler) -> Handler:
        def handle(call: Call) -> Awaitable[Reply]:
            if call.stands_in and call.stands_in != call.action.version.tenant:
                # Else whoever shares a connector could call the actions of the tenants that use it.
                return at_once(rejected("forbidden", "A fallback must belong to the connector's owner."))
            rule = _rule_of(call)
            return inner(call) if rule is None else fallbacks.admitting(call, rule, inner)

        return handle

    return layer


def _rule_of(call: Call) -> Fallback | None:
    rule = call.action.spec.fallback
    if rule is None or call.stands_in or (call.task is not None and not may_fall_back(call.task.request)):
        return None
    return rule


def _key_for(call: Call) -> str:
    """The same whenever the caller repeats its key, or a task runs again."""
    nonce = call.task.request.get("nonce") if call.task else call.nonce
    key = call.metadata.idempotency_key or nonce or call.task_id
    # A read may reuse a key for another question.
    question = (call.name, call.params, call.caller.user_id) if call.action.effect == "read" else ()
    return f"fallback-{digest(key, *question)}"


def _unbound(call: Call) -> dict[str, object]:
    return {name: value for name, value in call.params.items() if name not in call.action.spec.bind}


def _marked(call: Call, rule: Fallback, answer: Reply) -> Reply:
    if answer.status == "rejected":
        return answer
    source = f"the outcome of {rule.action}, which was called instead" if rule.action else "a fixed answer"
    warning = f"{call.name} is unavailable and was not done. This is {source}."
    return replace(answer, degraded=True, version=call.version, warnings=[warning, *answer.warnings])


def _pointer(call: Call, rule: Fallback, failed: Reply, answer: Reply) -> Reply:
    """The end of a task whose fallback has none yet."""
    assert failed.error is not None
    message = (
        f"{call.name} failed and was not done. {rule.action} was called instead, and may take effect. "
        f"Do not send it again: task {answer.task_id} has its outcome."
    )
    error = ReplyError(failed.error.code, message, details={"fallback_task_id": answer.task_id})
    return replace(failed, error=error, degraded=True)
