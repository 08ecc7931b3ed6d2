"""A write that is identical to an earlier one: whether it may run after all, and what to say if not."""

import math
from datetime import UTC, datetime
from typing import Any

from agent_reach.calls.contents import by_content, content_of
from agent_reach.calls.context import Run
from agent_reach.calls.recorder import OutcomeRecorder
from agent_reach.calls.records import run_for
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.versions import Action
from agent_reach.ledger.events import Undone
from agent_reach.ledger.other_proofs import may_know_of
from agent_reach.ledger.store import Ledger
from agent_reach.ledger.task import TaskRecord
from agent_reach.manifest.expressions import ExpressionError, evaluate
from agent_reach.protocol.replies import Reply, rejected
from agent_reach.protocol.requests import Caller
from agent_reach.store.database import Database
from agent_reach.store.tables import task as tasks

# Of the writes that could have undone it, so many of the newest are looked at.
_LOOKED_AT = 1000
# A later success may have been queued this long before it.
_QUEUED_BEFORE = 60.0
_UNDER_WAY = {
    "AWAITING_APPROVAL": "An identical call already awaits a person's approval",
    "UNKNOWN": "An identical write may already have taken effect",
    "FAILED": "This exact write ran a moment ago, and may have been done in part",
}
# Only where an app has ceased to vouch for its users, or has the name of a deleted one.
_OF_ANOTHER = "An identical write may already have taken effect. Do not send it again."


class Duplicates:
    def __init__(
        self, database: Database, ledger: Ledger, catalog: Catalog, recorder: OutcomeRecorder
    ) -> None:
        self._database = database
        self._ledger = ledger
        self._catalog = catalog
        self._recorder = recorder

    async def refusal(self, twin_id: str, caller: Caller) -> Reply | None:
        """None if that task is no longer in the way."""
        twin, now = await self._ledger.by_id(twin_id), await self._database.now()
        if twin is None or (twin.blocks_until or 0.0) <= now:
            return None
        if not may_know_of(caller, twin):
            return rejected("duplicate_write", _OF_ANOTHER)
        details: dict[str, Any] = {"task_id": twin.id, "state": twin.state}
        if twin.state != "SUCCEEDED":
            said = _UNDER_WAY.get(twin.state, "An identical write is still under way")
            message = f"{said}. Do not send it again; task {twin.id} has its outcome."
        elif await self._is_undone(first := await run_for(twin, self._catalog), twin):
            await self._recorder.record(first, Undone())
            return None
        else:
            details["ended_at"] = twin.updated_at
            message = _ran(twin, now)
        if twin.call.files:
            message += " Files with the same bytes count as one, whatever their names."
        reply = rejected("duplicate_write", message, details=details)
        reply.task_id = twin.id
        return reply

    async def _is_undone(self, first: Run, twin: TaskRecord) -> bool:
        if twin.call.erased:
            return False
        spec, address = first.action.spec, first.action.spec.replaced_address(twin.call.params)
        names = [*spec.undone_by, *([spec.compensate.action] if spec.compensate else ())]
        if address:
            names += [each.name for each in first.action.version.offered if each.effect != "read"]
        if not names:
            return False
        later = await self._ledger.where(
            tasks.c.state == "SUCCEEDED",
            # Ids begin with the time in milliseconds.
            tasks.c.id > f"{int((twin.updated_at - _QUEUED_BEFORE) * 1000):012x}",
            tasks.c.tenant == twin.tenant,
            tasks.c.updated_at > twin.updated_at,
            tasks.c.action.in_(names),
            by_state=True,
            limit=_LOOKED_AT,
        )
        for other in later:
            if (
                other.result is None
                or other.result.degraded
                or other.call.erased
                or _is_same_write(twin, other)
            ):
                continue
            action = await self._catalog.action_of(other.version_id, other.action)
            if _undoes(first, twin, other) or (address and _is_at(address, twin, other, action)):
                return True
        return False


def _ran(twin: TaskRecord, now: float) -> str:
    """It says what is known: that it ran. Whether its effect still stands is not."""
    when, left = datetime.fromtimestamp(twin.updated_at, UTC), math.ceil((twin.blocks_until or now) - now)
    return (
        f"This exact write ran, and its success was recorded {max(round(now - twin.updated_at), 0)} s ago, "
        f"at {when:%H:%M:%S} UTC, so this repeat was not sent; task {twin.id} has its outcome. Only if "
        f"something has since changed what it did, and the user wants it again, send it in {left} s."
    )


def _is_same_write(first: TaskRecord, other: TaskRecord) -> bool:
    return (first.action, content_of(first.call)) == (other.action, content_of(other.call))


def _is_at(address: str, first: TaskRecord, other: TaskRecord, action: Action) -> bool:
    return other.lane == first.lane and action.spec.address(other.call.params) == address


def _undoes(run: Run, first: TaskRecord, other: TaskRecord) -> bool:
    spec, params = run.action.spec, content_of(other.call)
    if other.action in spec.undone_by and _agree(content_of(first.call), params):
        return True
    if spec.compensate is None or other.action != spec.compensate.action:
        return False
    facts = {"params": run.params, "data": first.data, "caller": run.caller.facts(), "task": {"id": first.id}}
    try:
        undo = evaluate(spec.compensate.params, facts) if spec.compensate.params else run.params
    except ExpressionError:
        return False
    return isinstance(undo, dict) and _agree(by_content(undo, first.call.files), params)


def _agree(first: dict[str, Any], later: dict[str, Any]) -> bool:
    shared = first.keys() & later.keys()
    # With no param in common it may as well be the undoing of another record.
    return all(first[name] == later[name] for name in shared) and bool(shared or not later)
