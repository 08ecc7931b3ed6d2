import asyncio
import os
import signal
import time

import psutil
import pytest

from agent_reach.net import offload as offloading
from agent_reach.net.offload import LIGHT_BYTES, OffloadFailed, offload, stop_offloading
from agent_reach.net.offload_child import MAX_MEMORY
from agent_reach.protocol import jsonio
from agent_reach.schema.results import ResultRules


@pytest.fixture(autouse=True)
async def stopped():
    yield
    await stop_offloading()


async def test_results_errors_and_compiled_objects_cross_to_one_other_process():
    pid = await offload("a", 0, os.getpid)
    assert pid != os.getpid()
    with pytest.raises(jsonio.TooDeep, match="64 levels"):
        await offload("a", 0, jsonio.loads, "[" * 70 + "]" * 70)
    rules = ResultRules({"type": "object", "properties": {"id": {}}})
    assert rules.conform({"id": 1, "x": 2}) == await offload("a", 0, rules.conform, {"id": 1, "x": 2})
    assert await offload("b", 0, bytes.upper, b"x" * 3_000_000) == b"X" * 3_000_000
    assert await offload("b", 0, os.getpid) == pid


async def test_a_job_that_ends_its_process_fails_alone():
    jobs = [(bytearray, MAX_MEMORY), (signal.raise_signal, signal.SIGKILL), (abs, -1)]
    greedy, killed, last = await asyncio.gather(
        *(offload("a", 0, *job) for job in jobs), return_exceptions=True
    )
    assert (type(greedy), type(killed), last) == (OffloadFailed, OffloadFailed, 1)


async def test_a_light_job_does_not_wait_for_a_heavy_one():
    heavy = asyncio.create_task(offload("a", LIGHT_BYTES + 1, time.sleep, 600))
    await asyncio.sleep(0)
    assert await offload("a", 0, abs, -1) == 1
    await stop_offloading()
    with pytest.raises(OffloadFailed):
        await heavy


async def test_the_answer_to_a_caller_that_has_gone_reaches_nobody_else():
    gone = asyncio.create_task(offload("a", 0, str, "private"))
    await asyncio.sleep(0)
    gone.cancel()
    assert await offload("b", 0, str, "mine") == "mine"


async def test_an_idle_process_ends(monkeypatch):
    monkeypatch.setattr(offloading, "IDLE_SECONDS", 0.01)
    pid = await offload("a", 0, os.getpid)
    while psutil.pid_exists(pid):
        await asyncio.sleep(0.01)
    assert await offload("a", 0, os.getpid) != pid
