"""Searches, lists and statistics on a large store: `python -m benchmarks.traces [COUNT [POSTGRES_URL]]`."""

import asyncio
import random
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from sqlalchemy import text

from agent_reach.ledger.rows import TaskCodec
from agent_reach.ledger.store import Ledger
from agent_reach.observe.alerts import Alerts
from agent_reach.observe.metrics import exposition
from agent_reach.observe.reports import Reports
from agent_reach.observe.tally import Tally
from agent_reach.observe.targets import Targets
from agent_reach.observe.trace_rows import TraceEntry, insert_entries
from agent_reach.observe.trace_search import find_entries
from agent_reach.store.cipher import Cipher
from agent_reach.store.database import Database, Transaction, matching
from agent_reach.store.migrations import migrate
from agent_reach.store.tables import task

WEEK = 7 * 86400
TARGETS = {f"tenant{number}": Targets() for number in range(5)}
DETAIL = f'{{"app":"agent","address":null,"attempts":[],"error":null,"result":"{"x" * 400}"}}'
SEARCHES: dict[str, dict[str, str | list[str]]] = {
    "newest": {},
    "common status": {"status": "success"},
    "rare status": {"status": "partial"},
    "rare action": {"action": "never"},
    "app and action that never meet": {"app_id": "app0", "action": "action99"},
    "a connector's errors": {"connector": "connector3", "status": ["system_error", "unknown"]},
    "session": {"session_id": "session7"},
    "busy user, rare status": {"user_id": "robot", "status": "partial"},
    "trace id": {"trace_id": "0" * 32},
}
TASKS = """
    INSERT INTO task (id, tenant, app_id, action, version_id, effect, trace_id, state, attempt, uncertain,
        duplicate_window, lane, rank, budget, reached, cancel_requested, admitted, created_at, updated_at)
    SELECT id, tenant, app_id, action, '', 'write', trace_id,
        CASE status WHEN 'success' THEN 'SUCCEEDED' ELSE 'FAILED' END,
        1, false, 0, '', 0, 0, true, false, '{}', started_at, started_at
    FROM trace WHERE id BETWEEN :first AND :last
"""


def entries(count: int) -> Iterator[TraceEntry]:
    """A week of 20 apps in 5 tenants, each calling 20 of 100 actions."""
    chance, start = random.Random(1), time.time() - WEEK
    for number in range(count):
        at, app = start + WEEK * number / count, chance.randrange(20)
        action, own = app % 5 * 20 + chance.randrange(20), f"{int(at * 1000):012x}{number:020x}"
        status = chance.choices(["success", "business_error", "system_error", "rejected"], [94, 3, 1, 2])[0]
        user = "robot" if number % 2 else f"user{chance.randrange(50_000)}"
        yield TraceEntry(
            id=own,
            trace_id=own,
            kind="call",
            tenant=f"tenant{app % 5}",
            app_id=f"app{app}",
            session_id=f"session{hash(str(number // 8)) % 10**9}",
            user_id=user,
            action=f"action{action}",
            version="1.0.0",
            task_id=None,
            status=status,
            code=None,
            started_at=at,
            duration_ms=chance.lognormvariate(4, 1),
            connector=f"connector{action // 10}",
            detail=DETAIL,
            counts_as=status,
            size=400,
        )


async def fill(database: Database, tally: Tally, count: int) -> None:
    made, inserting, counting = entries(count), 0.0, 0.0
    while batch := list(islice(made, 2000)):
        start = time.process_time()
        await database.transact(partial(insert_entries, entries=batch))
        inserted = time.process_time()
        for entry in batch:
            # Only the hour matters to what is read, and filling is quicker for it.
            tally.count(entry._replace(started_at=entry.started_at // 3600 * 3600))
        inserting, counting = inserting + inserted - start, counting + time.process_time() - inserted
        ends = {"first": batch[0].id, "last": batch[-1].id}
        await database.transact(partial(Transaction.change, statement=text(TASKS), params=ends))
        if len(batch) < 2000 or int(batch[0].id[12:], 16) % 100_000 == 0:
            await tally.flush()
    await tally.flush()
    print(f"CPU for an entry: insert {inserting / count * 1e6:.1f} µs, count {counting / count * 1e6:.1f} µs")


async def main(place: str | Path, count: int) -> None:
    database = Database(place)
    database.cipher = Cipher({"k": bytes(32)})
    await database.transact(migrate)
    tally, ledger = (
        Tally(database),
        Ledger(database, TaskCodec(database.cipher, ""), Alerts(database, has_webhook=False)),
    )
    await fill(database, tally, count)
    reports = Reports(database, tally, lambda: TARGETS)
    timed: dict[str, Callable[[], Awaitable[object]]] = {
        f"traces, {name}": partial(find_entries, database, limit=50, **equal)  # type: ignore[arg-type]
        for name, equal in SEARCHES.items()
    }
    for period in ("24h", "7d"):
        timed[f"overview, {period}"] = partial(reports.overview, period, None)
        timed[f"connectors, {period}"] = partial(reports.connectors, period, None, None)
        timed[f"usage, {period}"] = partial(reports.usage, period, None, None)
    timed["metrics"] = partial(exposition, database, None, TARGETS)
    by_state = partial(ledger.where, by_state=True, limit=50)
    timed["tasks, rare state"] = partial(by_state, *matching(task, state="UNKNOWN"))
    timed["tasks, rare tenant"] = partial(by_state, *matching(task, state="SUCCEEDED", tenant=["idle"]))
    for name, work in timed.items():
        times = []
        for _ in range(3):
            start = time.perf_counter()
            await work()
            times.append(time.perf_counter() - start)
        print(f"{name:40} {sorted(times)[1] * 1000:6.1f} ms")
    await database.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        where = sys.argv[2] if sys.argv[2:] else Path(folder, "traces.db")
        asyncio.run(main(where, int(sys.argv[1]) if sys.argv[1:] else 1_000_000))
