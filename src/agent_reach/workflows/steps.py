"""A run's steps, as the ledger has them."""

import asyncio
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from agent_reach.calls.context import Run
from agent_reach.calls.layers.fallback import fallback_task
from agent_reach.calls.masking import MAX_VALUES, Mask, Masker
from agent_reach.calls.present import outcome_of, sampled
from agent_reach.calls.records import run_for
from agent_reach.calls.whole_results import WholeResults
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.versions import Action
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.ledger.store import Ledger
from agent_reach.ledger.task import UNFINISHED, TaskRecord
from agent_reach.net.offload import in_turn, offload
from agent_reach.protocol.jsonio import LARGE_BYTES, Packed, unpacked
from agent_reach.protocol.replies import Reply
from agent_reach.schema.secret_names import may_name_secret

_FEW_STEPS = 8


@dataclass
class StepTask:
    place: str
    undo: int
    task: TaskRecord
    run: Run
    fallback_writes: bool
    masker: Masker

    @cached_property
    def reply(self) -> Reply:
        """With the fields that its output schema hides, which its undo may need."""
        return outcome_of(self.task)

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
        return self.reply.degraded and self.run.action.spec.fallback is not None

    @property
    def mask(self) -> Mask:
        return self.masker.of(self.run, sampled(self.reply))

    async def sensitive_values(self) -> tuple[str, ...]:
        data, action = self.reply.data, self.run.action
        if not isinstance(data, Packed) or not (action.output_marks or may_name_secret(data.json)):
            return self.mask.values
        elsewhere = offload if len(data.json) > LARGE_BYTES else in_turn
        return self.mask.values + await elsewhere(self.task.tenant, len(data.json), _values_in, data, action)

    def describe(self) -> dict[str, Any]:
        return {"step": self.place, "action": self.task.action, "task_id": self.task.id}


@dataclass
class Steps:
    # By place, in the order in which they ended.
    forward: dict[str, StepTask]
    # The last try for each place.
    undos: dict[str, StepTask]

    @classmethod
    async def of(cls, ledger: Ledger, catalog: Catalog, masker: Masker, workflow: TaskRecord) -> Self:
        steps = cls({}, {})
        for place, undo, task in await ledger.steps_of(workflow):
            # An earlier try may have changed later, or the database's clock may have gone back.
            if undo and place in steps.undos and steps.undos[place].undo > undo:
                continue
            run = await run_for(task, catalog)
            (steps.undos if undo else steps.forward)[place] = StepTask(
                place, undo, task, run, _fallback_writes(catalog, run), masker
            )
            await _give_way(len(steps.forward))
        return steps

    async def restore(self, whole_results: WholeResults, most: int) -> None:
        """Reads the results that were too large for their tasks from their files, up to so many bytes."""
        for step in self.forward.values():
            if step.reply.truncated:
                step.reply = await whole_results.restored(step.reply, step.task.owner, most)
                most -= 0 if step.reply.truncated else len(step.reply.data.json)

    async def sensitive_values(self) -> list[str]:
        values: list[str] = []
        for count, step in enumerate(self.forward.values(), 1):
            values += await step.sensitive_values()
            await _give_way(count)
        return values


async def accounts_used(ledger: Ledger, catalog: Catalog, run: TaskRecord, steps: Steps) -> dict[str, str]:
    """By credential, in this run and in all the runs around and inside it."""
    found: dict[str, str] = {}

    async def visit(workflow: TaskRecord) -> None:
        if workflow.id == run.id:
            tasks = [step.task for step in steps.forward.values()]
        else:
            tasks = [task for _, undo, task in await ledger.steps_of(workflow) if not undo]
        found.update(workflow.call.earlier_accounts)
        for task in [task for task in tasks if task.result and task.result.degraded]:
            if fallback := await fallback_task(ledger, await run_for(task, catalog)):
                tasks.append(fallback)
        for task in tasks:
            found.update({name: account for name, account in task.call.accounts.items() if account})
            if (await catalog.action_of(task.version_id, task.action)).calls:
                await visit(task)

    outermost = run
    while (parent := outermost.call.origin.parent) and not parent.undo:
        if (around := await ledger.by_id(parent.task_id)) is None:
            break
        outermost = around
    await visit(outermost)
    return found


async def _give_way(count: int) -> None:
    """A run may have thousands of steps."""
    if count > _FEW_STEPS:
        await asyncio.sleep(0)


def _values_in(data: Packed, action: Action) -> tuple[str, ...]:
    values = Mask(Scrubber(()), action, None, {}, (), Reply("success", unpacked(data))).values
    # Past this many, everything is masked whatever they are.
    return values[: MAX_VALUES + 1]


def _fallback_writes(catalog: Catalog, run: Run) -> bool:
    rule = run.action.spec.fallback
    if rule is None or rule.action is None:
        return False
    action = catalog.companion(run.request.principal.app, run.action, rule.action, run.request.session)
    return action is None or action.effect != "read"
