"""Answers with an action's `fallback` when the action itself certainly did nothing."""

import time
from dataclasses import replace

from agent_reach.calls.contents import content_of
from agent_reach.calls.context import Handler, Invoke, Request, Run
from agent_reach.calls.masking import Masker
from agent_reach.calls.present import outcome_of, present
from agent_reach.calls.records import digest, fingerprint_of, key_hash, key_of, other_key
from agent_reach.calls.whole_results import WholeResults
from agent_reach.catalog.catalog import Catalog
from agent_reach.identity.app_store import AppStore
from agent_reach.identity.authentication import Principal
from agent_reach.ledger.store import Ledger
from agent_reach.ledger.task import TaskRecord
from agent_reach.manifest.expressions import ExpressionError, evaluate
from agent_reach.manifest.models import Fallback
from agent_reach.observe.logs import log
from agent_reach.protocol import jsonio
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.protocol.replies import Reply, ReplyError, rejected
from agent_reach.protocol.requests import Metadata
from agent_reach.store.database import StoreUnavailable
from agent_reach.store.tables import task as tasks

# How long a task waits for its fallback's end, before it ends with the id of the fallback's task.
_TASK_WAITS = 60.0
_UNSETTLED = ("accepted", "unknown")
_FAILED_BEFORE = Failure("not_done", "interrupted", "It had failed before the gateway stopped.")
# The system is well, and another answer would hide what a person must do.
_NO_FALLBACK = ("disabled", "connection_required", "connection_changed")


class Fallbacks:
    def __init__(
        self,
        app_store: AppStore,
        ledger: Ledger,
        catalog: Catalog,
        masker: Masker,
        whole_results: WholeResults,
        invoke: Invoke,
    ) -> None:
        self._whole_results = whole_results
        self._app_store = app_store
        self._ledger = ledger
        self._catalog = catalog
        self._masker = masker
        self._invoke = invoke

    def when_refused(self, inner: Handler) -> Handler:
        """For a call that an open breaker refuses."""

        async def handle(run: Run) -> Reply:
            if run.previous and run.previous.state == "UNKNOWN":
                return await inner(run)
            # Then the key has its answer, and the action must not be done on top of its fallback.
            keyed = run.action.effect != "read" and key_of(run.request, run.action)
            if keyed:
                await self._require_same_proof(run)
            if keyed and _rule(run).action and await self._standing(run):
                return _marked(run, await self._call(run, run.request.wait_left))
            reply = await inner(run)
            if reply.status == "system_error" and reply.degraded and run.answer_early:
                return await self._handed_over(run) or reply
            if run.permit and not run.permit.granted and not await self._has_duplicate(run):
                return await self._instead(run, reply, run.request.wait_left)
            return reply

        return handle

    def when_failed(self, execute: Handler) -> Handler:
        async def handle(run: Run) -> Reply:
            # A task that runs again after a crash may have got as far as its fallback.
            resumed = run.previous is None and run.task is not None and run.task.attempt > 1
            if resumed and _rule(run).action and await self._standing(run):
                reply = reply_for(_FAILED_BEFORE, run.action.effect)
            else:
                reply = await execute(run)
                if run.interrupted or (run.request.stream and run.request.stream.begun):
                    return reply
            # A read whose result does not fit its schema has failed too.
            # A large one has been held to it already.
            judged = run.as_told(reply) or await run.compute(present, reply, run.action, None)
            if judged.status != "system_error" or (judged.error and judged.error.code in _NO_FALLBACK):
                return reply
            answer = await self._instead(run, judged, _TASK_WAITS)
            return _pointer(run, judged, answer) if answer.status in _UNSETTLED else answer

        return handle

    async def _instead(self, run: Run, failed: Reply, wait: float) -> Reply:
        rule = _rule(run)
        answer = Reply("success", rule.data) if rule.action is None else await self._call(run, wait)
        if answer.error is None or answer.status in ("unknown", "partial"):
            return _marked(run, answer)
        if answer.error.code == "forbidden":
            # The app is not told of an action that it may not use.
            return failed
        said = answer.error.message if answer.error.code == "duplicate_write" else f"{answer.error.code}."
        return replace(
            failed, warnings=[*failed.warnings, f"Its fallback {rule.action} was not done: {said}"]
        )

    async def _call(self, run: Run, wait: float) -> Reply:
        """Call the fallback as the app would, so that every check of admission holds for it."""
        rule, request = _rule(run), run.request
        assert rule.action is not None
        if (app := self._app_store.as_it_is_now(request.principal.app)) is None:
            return rejected("forbidden", "The app no longer exists.")
        facts = {"params": run.params, "caller": run.caller.facts()}
        try:
            params = evaluate(rule.params, facts) if rule.params else _unbound(run)
        except ExpressionError:
            params = None
        if not isinstance(params, dict):
            log.warning("a fallback's params do not give an object", action=run.action.name)
            return rejected("invalid_params", f"The params of the fallback {rule.action} cannot be made.")
        about, key, executing = request.metadata, _key_for(run), run.deadline > 0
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
            callback_url=about.callback_url if run.permit and not executing else None,
            reason=f"The fallback of {run.action.name}.",
            allow_duplicate=about.allow_duplicate,
            from_model=about.from_model,
        )
        return await self._invoke(
            Request(
                Principal(app, user=run.caller.user),
                rule.action,
                params,
                metadata,
                request.trace_id,
                traceparent=request.traceparent,
                tracestate=request.tracestate,
                nonce=key,
                size=run.size,
                origin=request.origin.companion(
                    "fallback", owner=run.action.version.tenant, serves=run.holders
                ),
                inherited=self._masker.of(run).values,
                earlier_accounts=_accounts_of_run(run),
                slots_of=run.action.version.name if executing else None,
            )
        )

    async def _require_same_proof(self, run: Run) -> None:
        """Neither the action nor its fallback may be done on top of the other, which has another key."""
        caller, request = run.caller, run.request
        if not (caller.user or request.principal.app.idp or request.principal.app.vouch_for_users):
            return
        own = request.metadata.idempotency_key or request.nonce
        for action, key in ((run.action.name, own), (_rule(run).action, _key_for(run))):
            if action and key:
                hashed = key_hash(caller.app_id, key, caller.user)
                await self._ledger.require_same_proof(caller, action, hashed, other_key(caller, key))

    async def _standing(self, run: Run) -> TaskRecord | None:
        """The task of this call's fallback, if it took effect or may."""
        task = await fallback_task(self._ledger, run)
        return task if task and outcome_of(task).status in ("success", "partial", *_UNSETTLED) else None

    async def _handed_over(self, run: Run) -> Reply | None:
        """The reply of a fallback that had no end when this call's task ended."""
        try:
            if (task := await self._standing(run)) is None:
                return None
            action = await self._catalog.action_of(task.version_id, task.action)
            return _marked(run, (await self._whole_results.task(task, action)).result)
        except StoreUnavailable:
            return None

    async def _has_duplicate(self, run: Run) -> bool:
        """A call that the breaker refuses never meets the duplicate guard."""
        fingerprint = fingerprint_of(run, self._ledger.codec.salt)
        if fingerprint is None or run.request.metadata.allow_duplicate:
            return False
        blocking = tasks.c.fingerprint == fingerprint, tasks.c.blocks_until > time.time()
        return bool(await self._ledger.where(*blocking, limit=1))


async def fallback_task(ledger: Ledger, run: Run) -> TaskRecord | None:
    return await ledger.by_key(key_hash(run.caller.app_id, _key_for(run), run.caller.user))


def _accounts_of_run(run: Run) -> dict[str, str] | None:
    """A step's fallback is held to them, as a later step would be."""
    if run.request.origin.parent is None:
        return None
    return (run.request.earlier_accounts or run.admitted.earlier_accounts) | run.admitted.accounts


def _rule(run: Run) -> Fallback:
    assert run.action.spec.fallback is not None
    return run.action.spec.fallback


def _key_for(run: Run) -> str:
    """The same whenever the caller repeats its key, or a task runs again."""
    key = run.request.metadata.idempotency_key or run.request.nonce or run.task_id
    # A read may reuse a key for another question.
    question = (
        (run.action.name, content_of(run.admitted), run.caller.user_id) if run.action.effect == "read" else ()
    )
    return f"fallback-{digest(key, *question)}"


def _unbound(run: Run) -> dict[str, object]:
    return {name: value for name, value in run.params.items() if name not in run.action.spec.bind}


def _marked(run: Run, answer: Reply) -> Reply:
    if answer.status == "rejected":
        return answer
    name = _rule(run).action
    source = f"the outcome of {name}, which was called instead" if name else "a fixed answer"
    warning = f"{run.action.name} is unavailable and was not done. This is {source}."
    warnings = [warning, *answer.warnings]
    meta = dict(answer.meta or {})
    # Given to this action, another's cursor would fetch a wrong page.
    if (following := meta.pop("next", None)) is not None:
        warnings.append(f"This is one page. For the next, call {name} with {jsonio.text(following)}.")
    version = run.action.version.number
    return replace(answer, degraded=True, version=version, warnings=warnings, meta=meta or None)


def _pointer(run: Run, failed: Reply, answer: Reply) -> Reply:
    """The end of a task whose fallback has none yet."""
    assert failed.error is not None
    message = (
        f"{run.action.name} failed and was not done. {_rule(run).action} was called instead, and may take "
        f"effect. Do not send it again: task {answer.task_id} has its outcome."
    )
    error = ReplyError(failed.error.code, message, details={"fallback_task_id": answer.task_id})
    return replace(failed, error=error, degraded=True)
