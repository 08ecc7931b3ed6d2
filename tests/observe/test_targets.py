import pytest

from agent_reach.observe.figures import CallSums, percentile
from agent_reach.observe.targets import Targets, missed
from agent_reach.store.tables.stats import SUMS


def figures(mode="sync", **sums):
    made = CallSums()
    made.add(mode, [sums.get(name, 0) for name in SUMS])
    return made


@pytest.mark.parametrize(
    ("seen", "dead", "expected"),
    [
        (figures(system_error=19), 0, []),
        (figures(success=100, system_error=4, business_error=900, rejected=900), 0, []),
        (figures(success=995, system_error=5), 0, []),
        (figures(success=994, unknown=3, degraded=3), 0, ["success_rate"]),
        (figures(ms_2000=95, ms_3000=5), 0, []),
        (figures(ms_2000=94, ms_3000=6), 0, ["p95_sync"]),
        (figures("async", ms_3000=100), 0, []),
        (figures("async", ms_more=20), 1, ["p95_async", "undelivered"]),
    ],
)
def test_a_target_is_missed_only_on_enough_calls(seen, dead, expected):
    assert [measure for measure, _, _ in missed(seen, dead, Targets())] == expected


def test_a_percentile_lies_in_its_bucket():
    assert percentile(figures(ms_10=90, ms_300=10).histograms["sync"], 0.95) == 0.25
    assert percentile(figures().histograms["sync"], 0.95) is None
