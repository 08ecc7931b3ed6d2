"""A call's timers, both those that are real at once and those that become so later."""

import asyncio
import time

import pytest
import uvloop

from agent_reach.calls import timers
from agent_reach.calls.timers import TimeLimit, Timer, until_done

MOMENT = 0.005
BOTH = pytest.mark.parametrize("delay", [MOMENT, 4 * MOMENT])


@pytest.fixture(autouse=True)
def short_moment(monkeypatch):
    monkeypatch.setattr(timers, "_MOMENT", MOMENT)


@BOTH
async def test_a_timer_fires_once_unless_it_is_cancelled(delay):
    fired = asyncio.Queue()
    Timer(delay, lambda: fired.put_nowait("kept"))
    Timer(delay, lambda: fired.put_nowait("cancelled")).cancel()
    old = Timer(60, lambda: None)
    assert await fired.get() == "kept"
    await asyncio.sleep(2 * delay)
    old.cancel()
    assert fired.empty() and old._real.cancelled()


def test_timers_work_after_a_loop_that_ended_before_it_promoted_any():
    async def wait(seconds):
        async with TimeLimit(4 * MOMENT):
            await asyncio.sleep(seconds)

    asyncio.run(wait(0))
    with pytest.raises(TimeoutError):
        asyncio.run(wait(10))


@BOTH
async def test_a_time_limit_ends_only_its_own_block(delay):
    async with TimeLimit(60):
        with pytest.raises(TimeoutError):
            async with TimeLimit(delay):
                await asyncio.sleep(10)
        async with TimeLimit(delay):
            pass
        await asyncio.sleep(2 * delay)
    assert asyncio.current_task().cancelling() == 0


async def test_a_cancel_is_not_taken_for_a_timeout():
    with pytest.raises(asyncio.CancelledError):
        async with TimeLimit(60):
            asyncio.current_task().cancel()
            await asyncio.sleep(10)
    asyncio.current_task().uncancel()


async def test_a_task_goes_on_whatever_becomes_of_the_wait():
    go = asyncio.Event()
    running = asyncio.create_task(go.wait())
    for patience in (-1, 4 * MOMENT):
        await until_done(running, patience)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(until_done(running, float("inf")), MOMENT)
    assert not running.done()
    go.set()
    for _ in range(2):
        await until_done(running, float("inf"))
    assert running.result()


@BOTH
@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_after_a_freeze_an_overdue_block_gets_no_further_than_under_asyncio(delay, run):
    """A few more turns of the loop are enough to send a write after its deadline."""

    async def turns_taken(limit):
        turns = 0
        with pytest.raises(TimeoutError):
            async with limit(delay):
                time.sleep(delay + MOMENT)
                while True:
                    await asyncio.sleep(0)
                    turns += 1
        return turns

    assert run(turns_taken(TimeLimit)) <= run(turns_taken(asyncio.timeout))
