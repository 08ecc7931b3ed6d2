import random
import time
from functools import partial

from agent_reach.observe import stats, trace_search
from agent_reach.observe.trace_rows import TraceEntry, insert_entries
from agent_reach.store.tables.stats import SUMS

VALUES = {
    "trace_id": ["t1", "t2", "t3"],
    "tenant": ["shop", "商店", None],
    "app_id": ["a", "b"],
    "session_id": ["s1", "s2", None],
    "user_id": ["u1", "u2", None],
    "action": [f"do.{number}" for number in range(6)],
    "connector": ["crm", None],
    "version": ["1.0.0", "2.0.0"],
    "status": ["success", "unknown", "rejected"],
}


async def test_a_search_finds_what_reading_every_entry_would(database, monkeypatch):
    chance = random.Random(9)
    rest = {"kind": "call", "task_id": None, "code": None, "duration_ms": 0, "detail": "{}"}
    entries = [
        TraceEntry(
            id=f"{second * 1000:012x}{'0' * 20}",
            started_at=second,
            **rest,
            **{name: chance.choice(values) for name, values in VALUES.items()},
        )
        for second in range(600, 0, -1)
    ]
    await database.transact(partial(insert_entries, entries=entries))
    for _ in range(60):
        monkeypatch.setattr(trace_search, "_FEW", chance.choice([1, 1000]))
        names = chance.sample(list(VALUES), chance.randrange(4))
        equal = {name: chance.choice([*filter(None, VALUES[name])]) for name in names}
        statuses = chance.choice([None, ["success", "unknown"]])
        since, until = sorted(chance.sample(range(700), 2))
        expected = [
            each.id
            for each in entries
            if since <= each.started_at < until
            and all(getattr(each, name) == value for name, value in equal.items())
            and ("status" in equal or not statuses or each.status in statuses)
        ]
        find = partial(trace_search.find_entries, database, limit=4, since=since, until=until)
        page = await find(**{"status": statuses} | equal)
        page += await find(before=page[-1]["id"], **{"status": statuses} | equal) if page else []
        assert [each["id"] for each in page] == expected[:8]
        for oldest_first in (True, False):
            onward = partial(find, oldest_first=oldest_first, **{"status": statuses} | equal)
            page = await onward()
            page += await onward(past=page[-1]["id"]) if page else []
            assert [each["id"] for each in page] == sorted(expected, reverse=not oldest_first)[:8]
    assert await trace_search.find_entries(database, limit=4, tenant=[]) == []


async def test_old_sums_are_pruned_finest_first(database):
    now, series = int(time.time()) // 60 * 60, ("shop", "a", "look", "crm", "1.0.0", "sync")
    sums = {(now - days * stats.DAY, series): [1] * len(SUMS) for days in (0, 1, 10, 100)}
    await database.transact(partial(stats.add_sums, sums=sums))
    for _ in range(3):
        await stats.prune_sums(database, now)
    for span, left in ((stats.MINUTE, 1), (stats.HOUR, 2), (stats.DAY, 3)):
        assert await stats.summed(database, "app", (), span=span, sums=["success"]) == [(left,)]
    assert await stats.summed(database, "action", (), span=stats.EVER, sums=["success"]) == [(4,)]
