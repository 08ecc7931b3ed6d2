"""Answers a repeated idempotency key with its task's reply, or lets the task run again where that is safe.

Most keys are new, so a call goes ahead without looking: the transaction that stores its task finds a key that
is taken. Only a call that is refused before that has to ask.
"""

from collections.abc import Awaitable
from typing import Any

from agent_reach.calls.contents import by_content, content_of, without_references
from agent_reach.calls.context import Handler, Run
from agent_reach.calls.layers.files import MAX_FILES
from agent_reach.calls.layers.prepare import prepared
from agent_reach.calls.present import outcome_of
from agent_reach.calls.records import digest, key_of
from agent_reach.calls.tracing import refusal_for
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.versions import Action
from agent_reach.files.file import FileRefused
from agent_reach.files.store import FileStore
from agent_reach.ledger.capacity import Capacity
from agent_reach.ledger.deleted import key_of_deleted
from agent_reach.ledger.other_proofs import used_with_other_proof
from agent_reach.ledger.store import KeyTaken, Ledger
from agent_reach.ledger.task import Call, TaskRecord
from agent_reach.ledger.transitions import may_run_again
from agent_reach.ledger.watcher import Watcher
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.store.database import StoreUnavailable

_UNCOMPARED = (
    "This is the outcome of the first call with this key. A file that this repeat names no longer exists, "
    "so it could not be compared with the one that was sent."
)


class Replay:
    def __init__(
        self, ledger: Ledger, catalog: Catalog, watcher: Watcher, file_store: FileStore, admit: Handler
    ) -> None:
        self._file_store = file_store
        self._ledger = ledger
        self._catalog = catalog
        self._watcher = watcher
        self._admit = admit
        self._capacity = Capacity("calls waiting for its database")

    def handle(self, run: Run, served: bool) -> Awaitable[Reply]:
        """An action that is no longer `served` may be told its task's outcome, but may not run."""
        key = key_of(run.request, run.action)
        return self._admit(run) if key is None else self._keyed(run, key, served)

    async def _keyed(self, run: Run, key: str, served: bool) -> Reply:
        # A fallback acts on a refusal, and so must not wait to learn that the key has its answer.
        # A read may never reach that transaction.
        if not served or run.action.spec.fallback or run.action.effect == "read":
            task = await self._look_up(key, run.lane)
        elif isinstance(first := await self._try(run, key), Reply):
            return first
        else:
            task = first
        if task is not None:
            await self._require_same_call(run, task)
            # A schedule's slot gets one task, however that ends.
            if not (served and may_run_again(task)) or run.request.origin.kind == "schedule":
                return await self._answer(run, task)
        elif not served:
            message = f"{run.action.name} is no longer served. Use a name from the tool list."
            raise Refusal("unknown_action", message)
        run.previous, run.permit = task, None
        if isinstance(second := await self._try(run, key), Reply):
            return second
        # This call lost a race, and shares the winner's outcome whatever that is.
        await self._require_same_call(run, second)
        return await self._answer(run, second)

    async def _try(self, run: Run, key: str) -> Reply | TaskRecord:
        """The call's own reply, or else the task that speaks for its key."""
        try:
            reply = await self._admit(run)
        except KeyTaken as taken:
            return taken.holder
        except (Refusal, StoreUnavailable) as error:
            if run.task is not None:
                raise
            reply = refusal_for(error)
        if reply.status != "rejected":
            return reply
        previous = run.previous
        try:
            task = await self._look_up(key, run.lane)
        except (Refusal, StoreUnavailable):
            if previous is None:
                raise
            task = previous
        # "Not run" would hide that an earlier run may have taken effect, or that another call's is under way.
        as_before = task and previous and (task.attempt, task.state) == (previous.attempt, previous.state)
        return reply if task is None or (as_before and task.state != "UNKNOWN") else task

    async def _look_up(self, key: str, lane: str) -> TaskRecord | None:
        self._capacity.require(lane)
        self._capacity.enter(lane)
        try:
            return await self._ledger.by_key(key)
        finally:
            self._capacity.leave(lane)

    async def _require_same_call(self, run: Run, task: TaskRecord) -> None:
        """From here on the run is on the task's own version, unless that certainly did nothing."""
        if task.app_id != run.caller.app_id:
            raise key_of_deleted("app")
        if task.owner != run.request.principal.as_owner:
            raise used_with_other_proof(run.caller)
        own, call = await self._catalog.action_of(task.version_id, task.action), task.call
        same = task.action == run.action.name and (call.erased or call.metadata.user_id == run.caller.user_id)
        if same and (call.sent or digest(call.params)) != digest(run.request.sent):
            try:
                params, _ = await run.compute(prepared, run.request, own)
            except Refusal:
                same = False
            else:
                same = (call.erased or digest(call.params)) == digest(params) or await self._same_bytes(
                    run, own, params, call
                )
        if not same:
            raise Refusal(
                "idempotency_conflict",
                "This idempotency key was used for another action, user or params. Use a new key.",
                details={"task_id": task.id},
            )
        # One that did nothing starts afresh, so that a mended connector can run it.
        if outcome_of(task).status != "system_error":
            run.use(own)

    async def _same_bytes(self, run: Run, own: Action, params: dict[str, Any], call: Call) -> bool:
        """Whether they differ only in their references. The first call's files may be long gone."""
        references = own.spec.file_references(params) if call.files else []
        if not 0 < len(references) <= MAX_FILES:
            return False
        known = {each.reference: each for each in call.files}
        first = call.erased or digest(without_references(call.params, known))
        if digest(without_references(params, [*references, *known])) != first:
            return False
        for reference in set(references) - known.keys():
            try:
                [known[reference]] = await self._file_store.find(run.request.principal.as_owner, [reference])
            except FileRefused as refusal:
                if refusal.code != "not_found":
                    raise
        if known.keys() >= set(references):
            if call.erased:
                return {known[each].sha256 for each in references} == {each.sha256 for each in call.files}
            return digest(by_content(params, list(known.values()))) == digest(content_of(call))
        # Nothing tells that a file that is gone was another, and a refusal would have the call sent again.
        run.uncompared = True
        return {each.sha256 for each in known.values()} == {each.sha256 for each in call.files}

    async def _answer(self, run: Run, task: TaskRecord) -> Reply:
        run.previous = await self._watcher.latest(task, run.request.wait_left)
        held = await self._ledger.held_step(run.previous) if run.action.calls else None
        reply = outcome_of(run.previous, held)
        reply.replayed = True
        if run.uncompared:
            reply.warnings = [*reply.warnings, _UNCOMPARED]
        return reply
