import sys

import pytest

from benchmarks.leaks import PROCESSES_AT_REST, measure


@pytest.mark.skipif(sys.platform != "linux", reason="counts through /proc")
async def test_calls_with_mixed_outcomes_leave_nothing_behind(own_gateway):
    result = await measure(own_gateway(), 150, upstream_idle=0.7)

    assert result.grown == [], result
    assert result.before["child processes"] == PROCESSES_AT_REST
    assert (result.after["CLOSE_WAIT"], result.after["to the upstream"]) == (0, 0)
    expected = {"read success", "write upstream_disconnected", "write timeout", "python success"}
    expected |= {"dead upstream_unreachable", "command success", "mcp.act success"}
    assert expected <= result.outcomes.keys(), result
