"""Owns the tasks that this process is running, so that they outlive their callers' connections."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from agent_reach.observe.logs import log
from agent_reach.pipeline.call import Call, Handler
from agent_reach.pipeline.endings import Endings
from agent_reach.protocol.replies import Reply, TaskState
from agent_reach.store.database import StoreUnavailable
from agent_reach.store.ledger import Ledger

T = TypeVar("T")

# A task whose lease lapsed while it was still running is `UNKNOWN`, and its late answer settles it.
_STILL_OPEN: tuple[TaskState, ...] = ("EXECUTING", "UNKNOWN")
_UNRECORDED = "The gateway could not record this outcome yet, so the task may show otherwise for a while."


class Runner:
    def __init__(self, ledger: Ledger, endings: Endings) -> None:
        self._ledger = ledger
        self._endings = endings
        self._running: dict[asyncio.Task[Any], str] = {}

    async def run(self, call: Call, execute: Handler) -> Reply:
        """Execute a call whose task is committed as `EXECUTING`, and record its outcome."""
        return await asyncio.shield(self._own(call, self._run(call, execute)))

    async def renew_leases(self) -> None:
        if self._running:
            await self._ledger.renew(list(self._running.values()))

    async def drain(self, patience: float) -> None:
        """What is still running after this is left to lapse, as after a crash."""
        give_up = asyncio.get_running_loop().time() + patience
        while self._running and (left := give_up - asyncio.get_running_loop().time()) > 0:
            await asyncio.wait(self._running, timeout=left)
        for running in self._running:
            running.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _own(self, call: Call, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        assert call.task is not None
        running = asyncio.create_task(work)
        self._running[running] = call.task.id
        running.add_done_callback(self._running.pop)
        return running

    async def _run(self, call: Call, execute: Handler) -> Reply:
        reply = await execute(call)
        try:
            await self._endings.record(call, reply, _STILL_OPEN, "call")
            call.traced = True
        except StoreUnavailable as error:
            log.error("a task's outcome could not be recorded yet", cause=str(error))
            self._own(call, self._record_at_last(call, reply))
            return Reply.from_dict(reply.to_dict() | {"warnings": [*reply.warnings, _UNRECORDED]})
        return reply

    async def _record_at_last(self, call: Call, reply: Reply) -> None:
        while True:
            await asyncio.sleep(0.5)
            try:
                await self._endings.record(call, reply, _STILL_OPEN, "settlement")
            except StoreUnavailable:
                continue
            return
