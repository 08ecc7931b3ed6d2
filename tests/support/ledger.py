"""A ledger with no gateway around it, and tasks to put in it."""

from agent_reach.ledger.rows import TaskCodec
from agent_reach.ledger.store import Ledger
from agent_reach.ledger.task import AGENT, Call, TaskRecord
from agent_reach.observe.alerts import Alerts
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.requests import Metadata


def ledger_of(database):
    return Ledger(database, TaskCodec(database.cipher, "salt"), Alerts(database, has_webhook=False))


def task_record(effect="write", needs_approval=False, **columns):
    names = dict.fromkeys(("tenant", "app_id", "action", "version_id", "trace_id", "lane"), "x")
    call = Call("x", {}, AGENT, "x", "sync", Metadata(), needs_approval=needs_approval)
    return TaskRecord(
        **{"id": new_id(), "effect": effect, "rank": 0, "budget": 30, "duplicate_window": 60, "call": call}
        | names
        | columns
    )
