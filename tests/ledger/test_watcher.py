"""Many callers who wait for tasks that another process ends."""

import asyncio
from types import SimpleNamespace

from agent_reach.ledger.watcher import Watcher


def task(tenant, number, state="WAITING"):
    return SimpleNamespace(id=f"{tenant}-{number}", tenant=tenant, lane=f"{tenant}/x", state=state, attempt=1)


async def test_a_poll_asks_about_a_bounded_number_and_every_tenant_and_task_gets_its_turn():
    asked = []

    async def ended_among(ids):
        asked.append(ids)
        return [task(*each.split("-"), "SUCCEEDED") for each in ids]

    watcher = Watcher(SimpleNamespace(ended_among=ended_among))
    tasks = [task("busy", n) for n in range(950)] + [task("busy", 0)] * 100 + [task("quiet", 0)]
    waiting = asyncio.gather(*(watcher.ended(each, 30) for each in tasks))
    await asyncio.sleep(0)
    for _ in range(10):
        await watcher.poll()

    assert {each.state for each in await waiting} == {"SUCCEEDED"}
    assert "quiet-0" in asked[0]
    assert max(map(len, asked)) <= 200
    await watcher.poll()
    assert len(asked) == 10
