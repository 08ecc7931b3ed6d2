"""Whether what a probe found may be another write's work.

A model that is refused mends its params and calls again. The probe of the first call then finds the second's
record, which must be neither undone nor put down to the first.
"""

import asyncio
from dataclasses import asdict
from typing import Any

from agent_reach.ledger import evidence
from agent_reach.ledger.store import TaskRecord
from agent_reach.manifest.expressions import ExpressionError, evaluate
from agent_reach.manifest.models import Reconcile
from agent_reach.protocol.requests import Caller
from agent_reach.store.database import Database
from agent_reach.tasks.probe import Finding


async def rival_of(
    database: Database, task: TaskRecord, rule: Reconcile, finding: Finding, since: float
) -> str | None:
    """The id of a write that the same question, with the same answer, would show as applied."""
    asked = _question(task, rule)

    def explains(other: TaskRecord) -> bool:
        facts = finding.facts | {"params": other.request["params"], "task": {"id": other.id}}
        try:
            return _question(other, rule) == asked and evaluate(rule.applied, facts) is True
        except ExpressionError:
            return False

    # Two failures that both undid one record would refund it twice.
    failed_too = rule.on_mismatch == "compensate"
    async for page in evidence.other_writes(database, task, since, failed_too=failed_too):
        if rival := await asyncio.to_thread(next, filter(explains, page), None):
            return rival.id
    return None


def _question(task: TaskRecord, rule: Reconcile) -> Any:
    request = task.request
    about = map(request["metadata"].get, ("user_id", "session_id", "agent_id"))
    facts = {
        "params": request["params"],
        "data": (task.result or {}).get("data"),
        "caller": asdict(Caller(task.tenant, task.app_id, request["app"], *about)),
        "task": {"id": task.id},
    }
    return evaluate(rule.params, facts) if rule.params else None
