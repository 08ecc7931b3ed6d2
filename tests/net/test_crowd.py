import asyncio
from types import SimpleNamespace

from agent_reach.net import crowd
from agent_reach.net.crowd import Gate


async def test_arrivals_of_several_turns_go_on_together_though_one_is_cancelled(monkeypatch):
    monkeypatch.setattr(crowd, "time", SimpleNamespace(monotonic=lambda: 0.0))
    gate, waiters = Gate(), []
    for _ in range(3):
        waiters.append(gate.join())
        await asyncio.sleep(0)
    first, cancelled, last = waiters
    assert not first.done()

    cancelled.cancel()
    await first

    assert last.done()
    await gate.join()


async def test_a_slow_turn_opens_the_gate(monkeypatch):
    monkeypatch.setattr(crowd, "time", SimpleNamespace(monotonic=iter((0.0, 1.0)).__next__))
    waiter = Gate().join()

    await asyncio.sleep(0)

    assert waiter.done()
