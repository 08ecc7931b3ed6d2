import pytest

from agent_reach.observe.figures import CallSums, percentile, side_of
from agent_reach.observe.targets import Targets, against, missed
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


@pytest.mark.parametrize(
    ("sides", "met", "slower"),
    [
        # As in the statistics of 0.1.0, or from before the target was set.
        ({}, None, (0, 100)),
        ({(1330, 1400.0): 95, (1450, 1400.0): 5}, True, (5, 5)),
        ({(1400, 1400.0): 94, (1450, 1400.0): 6}, False, (6, 6)),
        ({(1100, 1200.0): 96}, True, (0, 4)),
        ({(1300, 1200.0): 50, (1300, 1450.0): 50}, None, (0, 100)),
        ({(1490, 1450.0): 6, (600, 700.0): 90}, False, (6, 100)),
    ],
)
def test_a_verdict_on_latency_comes_from_counts_alone(sides, met, slower):
    seen, targets = figures(ms_1500=100), Targets(sync_p95_target=1.4)
    for (ms, target), count in sides.items():
        seen.add_side("sync", side_of(ms, target), [count * (name == "ms_1500") for name in SUMS])
    found = against(seen, 0, targets)["p95_sync"]
    assert (found["value"], found["met"], (found["slower"], found["slower_at_most"])) == (1.475, met, slower)
    assert bool(list(missed(seen, 0, targets))) == (met is False)
