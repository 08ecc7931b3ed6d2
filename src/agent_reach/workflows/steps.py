"""A run's steps, as the ledger has them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from agent_reach.calls.call import Call
from agent_reach.calls.masking import Mask, is_sensitive
from agent_reach.calls.records import call_for, current_reply
from agent_reach.catalog.catalog import Catalog
from agent_reach.ledger import runs
from agent_reach.ledger.store import UNFINISHED, TaskRecord
from agent_reach.protocol.replies import Reply
from agent_reach.store.database import Database


@dataclass
class Begun:
    place: str
    undo: int
    task: TaskRecord
    call: Call
    fallback_writes: bool

    @cached_property
    def reply(self) -> Reply:
        """With the fields that its output schema hides, which its undo may need."""
        return current_reply(self.task)

    @property
    def settled(self) -> bool:
        return self.task.state not in (*UNFINISHED, "UNKNOWN")

    @property
    def failed(self) -> bool:
        return self.settled and not self.reply.ok

    @property
    def took_effect(self) -> bool:
        if self.fell_back:
            return self.fallback_writes
        return self.reply.status == "partial" or (self.reply.ok and self.task.effect != "read")

    @property
    def fell_back(self) -> bool:
        return self.reply.degraded and self.call.action.spec.fallback is not None

    @property
    def result(self) -> Any:
        """What later steps see: the declared fields, not cut to size."""
        return None if self.reply.data is None else self.call.action.results.conform(self.reply.data)[0]

    @property
    def sensitive_values(self) -> tuple[str, ...]:
        return Mask(self.call, self.reply).values if is_sensitive(self.call) else ()

    def describe(self) -> dict[str, Any]:
        return {"step": self.place, "action": self.task.action, "task_id": self.task.id}


@dataclass
class Steps:
    # By place, in the order in which they ended.
    forward: dict[str, Begun]
    # The last try for each place.
    undos: dict[str, Begun]

    @classmethod
    async def of(cls, database: Database, catalog: Catalog, run: TaskRecord) -> Self:
        steps = cls({}, {})
        for place, undo, task in await runs.steps_of(database, run.id, run.attempt):
            call = await call_for(task, catalog)
            (steps.undos if undo else steps.forward)[place] = Begun(
                place, undo, task, call, _fallback_writes(catalog, call)
            )
        return steps


def _fallback_writes(catalog: Catalog, call: Call) -> bool:
    rule = call.action.spec.fallback
    if rule is None or rule.action is None:
        return False
    action = catalog.companion(call.app, call.action, rule.action, call.session)
    return action is None or action.effect != "read"
