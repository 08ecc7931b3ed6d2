"""The one way in. Agents, schedules, workflows, fallbacks, undos, probes and polls are admitted here."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from agent_reach.calls.answering import Answering
from agent_reach.calls.context import Request, Run
from agent_reach.calls.layers.prepare import decoded
from agent_reach.calls.layers.replay import Replay
from agent_reach.calls.records import key_hash
from agent_reach.calls.runner import CRASHED
from agent_reach.calls.stack import Parts, Stacks
from agent_reach.calls.tracing import refusal_for
from agent_reach.catalog.catalog import UnknownAction, require_permission
from agent_reach.catalog.versions import Action
from agent_reach.ledger.task import QUESTIONS
from agent_reach.net.crowd import give_way
from agent_reach.observe.logs import current_tenant, current_trace, hiding, log
from agent_reach.protocol.effects import reply_for
from agent_reach.protocol.names import READ_RESULT
from agent_reach.protocol.replies import Refusal, Reply

T = TypeVar("T")
Respond = Callable[[T], Awaitable[None]]


class Pipeline:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self.runner = parts.runner
        self.stacks = Stacks(parts, self.invoke, lambda run: self._replay.handle(run, True))
        self._replay = Replay(parts.ledger, parts.catalog, parts.watcher, parts.file_store, self.stacks.admit)
        self._answer = Answering(parts).answer
        self._detached: set[asyncio.Future[None]] = set()

    async def serve(self, request: Request, respond: Respond[Reply]) -> None:
        """Runs the call to its end in this task. `respond` is called once: then, or when its wait is over."""
        if request.name == READ_RESULT:
            await respond(await self._read_result(request))
            return
        if in_crowd := self.runner.is_crowded():
            await give_way()
        token, run = current_trace.set(request.trace_id), None
        whose = current_tenant.set(request.principal.app.tenant)
        early: list[asyncio.Task[None]] = []

        def answer_early(accepted: Reply) -> None:
            assert run is not None
            run.answer_early = None
            early.append(asyncio.create_task(self._answer(request, run, accepted, respond)))

        try:
            try:
                action, served = self._authorize(request), True
            except UnknownAction:
                if (former := await self._withdrawn(request)) is None:
                    raise
                action, served = former, False
            run = Run(request, action, request.caller, request.size, in_crowd=in_crowd)
            if request.stream:
                request.stream.run = run
            if request.origin.kind not in QUESTIONS:
                run.answer_early = answer_early
            outcome = await self._replay.handle(run, served)
        except Exception as error:  # noqa: BLE001 - the boundary at which a crashed guard denies
            outcome = self._reply_after(error, request, run)
        finally:
            if run is not None:
                run.answer_early = None
        try:
            await (early[0] if early else self._answer(request, run, outcome, respond))
        finally:
            current_trace.reset(token)
            current_tenant.reset(whose)

    async def invoke(self, request: Request) -> Reply:
        """For a caller that needs the reply as a value. The call goes on whatever becomes of that caller."""
        return await self.detach(lambda respond: self.serve(request, respond))

    async def detach(self, serve: Callable[[Respond[T]], Awaitable[None]]) -> T:
        """What `serve` responds with. It runs in a task of its own."""
        answered: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        async def respond(value: T) -> None:
            if not answered.done():
                answered.set_result(value)

        def ended(serving: asyncio.Future[None]) -> None:
            self._detached.remove(serving)
            if answered.done():
                return
            if serving.cancelled():
                answered.cancel()
            else:
                answered.set_exception(serving.exception() or RuntimeError("a call ended with no reply"))

        serving = asyncio.ensure_future(serve(respond))
        self._detached.add(serving)
        serving.add_done_callback(ended)
        return await answered

    async def _read_result(self, request: Request) -> Reply:
        """Answered here, so that it works wherever a model's tool calls are sent. It calls no system."""

        def query() -> Awaitable[Reply]:
            given = decoded(request.sent) if isinstance(request.sent, str) else request.sent or {}
            return self._parts.file_queries.answer(request.principal, request.metadata.session_id, given)

        return await self.read_file(request, query)

    async def read_file(self, request: Request, read: Callable[[], Awaitable[Reply]]) -> Reply:
        """Any reading of the caller's own file is limited and traced as `reach___read_result`."""
        parts, caller = self._parts, request.caller

        async def answer() -> Reply:
            try:
                return await read()
            except Exception as error:  # noqa: BLE001 - the boundary at which a crashed guard denies
                return refusal_for(error)

        reply = await parts.limits.own_tool(caller, READ_RESULT, answer)
        reply.trace_id = request.trace_id
        parts.tracer.trace_reading(request, reply)
        await self.stacks.pacer.hold(caller.tenant, reply)
        return reply

    def _authorize(self, request: Request) -> Action:
        """Raises `Refusal` unless the app may make the call. A revoked app gets no replay."""
        app, user, owner = request.principal.app, request.principal.user, request.origin.owner
        if user and request.origin.is_for_caller and (refusal := self._parts.user_store.refusal(user, app)):
            raise refusal
        action = request.action or self._parts.catalog.action_for(
            app, request.name, request.session, request.origin.lent
        )
        if owner and owner != action.version.tenant:
            # Else whoever shares a connector could call the actions of the tenants that use it.
            raise Refusal("forbidden", "A fallback or a step must belong to the connector's owner.")
        return action

    async def _withdrawn(self, request: Request) -> Action | None:
        """An action that a new version dropped still answers for the keys that were used with it."""
        app, key = request.principal.app, request.metadata.idempotency_key
        hashed = key and key_hash(app.id, key, request.principal.user)
        if not hashed or (task := await self._parts.ledger.by_key(hashed)) is None:
            return None
        action = await self._parts.catalog.action_of(task.version_id, task.action)
        if request.name not in (action.name, action.tool_name):
            return None
        if action.effect == "read" and request.mode != "async":
            return None
        require_permission(app, action)
        return action

    def _reply_after(self, error: Exception, request: Request, run: Run | None) -> Reply:
        task = run.task if run else None
        if task is None and isinstance(error, Refusal):
            return error.reply
        masker = self._parts.tracer.masker
        with hiding(request.trace_id, (masker.of(run) if run else masker.of_request(request, None)).clean):
            if task is None:
                return refusal_for(error)
            log.error("a task failed inside the gateway", exc_info=error)
        reply = reply_for(CRASHED, task.effect)
        reply.task_id = task.id
        return reply
