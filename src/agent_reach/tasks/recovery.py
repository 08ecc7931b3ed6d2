"""Finds the tasks of a process that died."""

from agent_reach.catalog.catalog import Catalog
from agent_reach.observe.logs import log
from agent_reach.pipeline.endings import Endings
from agent_reach.pipeline.records import call_for
from agent_reach.protocol.effects import Failure, reply_for
from agent_reach.store.ledger import Ledger

_INTERRUPTED = Failure(
    "maybe_done", "interrupted", "The gateway stopped while this was running.", transient=True
)


class Recovery:
    def __init__(self, ledger: Ledger, catalog: Catalog, endings: Endings) -> None:
        self._ledger = ledger
        self._catalog = catalog
        self._endings = endings

    async def sweep(self) -> None:
        for task in await self._ledger.lapsed(limit=500):
            call = await call_for(task, self._catalog)
            if await self._endings.record(
                call, reply_for(_INTERRUPTED, task.effect), ["EXECUTING"], "settlement"
            ):
                log.warning("a task was interrupted", task_id=task.id, trace_id=task.trace_id)
