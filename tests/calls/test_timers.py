"""A run's timer, both when it is real at once and when it becomes so later."""

import asyncio
import time

import pytest

from agent_reach.calls import timers
from agent_reach.calls.timers import Timer, Timers

MOMENT = 0.005
BOTH = pytest.mark.parametrize("delay", [MOMENT, 4 * MOMENT])


@pytest.fixture(autouse=True)
def short_moment(monkeypatch):
    monkeypatch.setattr(timers, "_MOMENT", MOMENT)
    monkeypatch.setattr(timers, "STALL", 600)


def limited(clock, seconds, work):
    timer = Timer(clock, 0, None)
    timer.task = asyncio.create_task(work)
    timer.limit(now := time.monotonic(), now + seconds)
    return timer


@BOTH
async def test_the_caller_is_answered_once_unless_the_run_has_ended(delay):
    clock, fired = Timers(), asyncio.Queue()
    Timer(clock, delay, lambda: fired.put_nowait("kept"))
    Timer(clock, delay, lambda: fired.put_nowait("closed")).close()

    assert await fired.get() == "kept"
    await asyncio.sleep(3 * delay)
    assert fired.empty()


@BOTH
async def test_an_attempt_is_cancelled_at_its_limit_unless_that_is_lifted(delay):
    clock = Timers()
    late, lifted = limited(clock, delay, asyncio.sleep(60)), limited(clock, delay, asyncio.sleep(3 * delay))
    lifted.lift()

    await asyncio.wait([late.task, lifted.task])

    assert (late.expired, late.task.cancelled()) == (True, True)
    assert (lifted.expired, lifted.task.cancelled()) == (False, False)


async def test_one_timer_serves_the_wait_and_then_each_attempt():
    answered = asyncio.Event()
    timer = Timer(Timers(), MOMENT, answered.set)
    await answered.wait()

    for _ in range(2):
        timer.task = asyncio.create_task(asyncio.sleep(60))
        timer.limit(now := time.monotonic(), now + 4 * MOMENT)
        await asyncio.wait([timer.task])
        assert timer.expired


@pytest.mark.parametrize(("answer_takes", "is_read"), [(MOMENT, True), (60, False)])
async def test_after_a_stall_an_answer_has_a_moment_to_be_read(monkeypatch, answer_takes, is_read):
    monkeypatch.setattr(timers, "STALL", 0.3)
    monkeypatch.setattr(timers, "GRACE", 0.28)
    clock = Timers()
    timer = limited(clock, MOMENT, asyncio.sleep(answer_takes))

    time.sleep(0.35)
    while not timer.task.done():
        await clock.tick()
        await asyncio.sleep(MOMENT)

    assert (timer.task.cancelled(), clock.stalled_since(0)) == (not is_read, True)
