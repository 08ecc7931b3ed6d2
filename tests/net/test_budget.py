import asyncio
import random

from agent_reach.net.budget import Budget


async def test_tenants_take_turns_and_an_urgent_wish_leads_its_own():
    budget, served = Budget(1, 1), []

    async def use(name, **how):
        await budget.take(name[0], 1, **how)
        served.append(name)
        await asyncio.sleep(0)
        budget.give_back(name[0], 1)

    await asyncio.gather(use("a1"), use("a2"), use("a3"), use("a4", urgent=True), use("b1"), use("b2"))
    assert served == ["a1", "b1", "a4", "b2", "a2", "a3"]


async def test_a_tenant_at_its_share_holds_up_no_other():
    budget = Budget(10, 5)
    assert await budget.take("a", 99) == 5
    more = asyncio.create_task(budget.take("a", 1))
    await asyncio.sleep(0)
    assert await budget.take("b", 5) == 5
    assert not more.done()
    budget.give_back("a", 5)
    assert await more == 1


async def test_nothing_is_overdrawn_or_lost_whenever_waiters_are_cancelled():
    chance, budget, held = random.Random(1), Budget(10, 6), dict.fromkeys("abc", 0)

    async def use(tenant, amount):
        await budget.take(tenant, amount)
        held[tenant] += amount
        try:
            assert held[tenant] <= 6
            assert sum(held.values()) <= 10
            await asyncio.sleep(0)
        finally:
            held[tenant] -= amount
            budget.give_back(tenant, amount)

    users = [asyncio.create_task(use(chance.choice("abc"), chance.randint(1, 6))) for _ in range(500)]
    for index in range(300):
        await asyncio.sleep(0)
        users[index + chance.randrange(9)].cancel()
    ends = await asyncio.gather(*users, return_exceptions=True)
    assert {type(end) for end in ends} == {type(None), asyncio.CancelledError}
    assert [await budget.take("a", 6), await budget.take("b", 4)] == [6, 4]
