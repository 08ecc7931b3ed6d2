"""A write is never sent twice and never misreported."""

import asyncio

from tests.support.gateway import action, new_tenant
from tests.support.upstream import Gate, hang_up


async def test_a_hundred_concurrent_calls_with_one_key_cause_one_effect(each_shop, upstream):
    await each_shop.register(action("pay"))
    upstream.on("/pay", {"id": "P-1"})

    replies = await asyncio.gather(
        *[each_shop.invoke("pay", {"sum": 5}, idempotency_key="k") for _ in range(100)]
    )

    assert len(upstream.received) == 1
    assert {(reply.status, reply.data["id"], reply.task_id) for reply in replies} == {
        ("success", "P-1", replies[0].task_id)
    }
    assert sum(not reply.replayed for reply in replies) == 1


async def test_a_write_whose_reply_is_lost_is_unknown_and_was_sent_once(each_shop, upstream):
    await each_shop.register(action("pay"))
    upstream.on("/pay", hang_up)

    first = await each_shop.invoke("pay", {"sum": 5}, idempotency_key="k")
    again = await each_shop.invoke("pay", {"sum": 5}, idempotency_key="k")
    new_key = await each_shop.invoke("pay", {"sum": 5}, idempotency_key="other")

    assert (first.status, first.error.retryable) == ("unknown", False)
    assert (again.status, again.replayed, again.task_id) == ("unknown", True, first.task_id)
    assert (new_key.error.code, new_key.task_id) == ("duplicate_write", first.task_id)
    assert (await each_shop.task(first.task_id))["state"] == "UNKNOWN"
    assert len(upstream.received) == 1


async def test_a_write_cut_short_by_a_crash_is_unknown(own_gateway, database_env, upstream):
    gateway = own_gateway(env=database_env)
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("pay"))
        upstream.on("/pay", Gate())
        lost = asyncio.create_task(shop.invoke("pay", idempotency_key="k"))
        await upstream.arrival()

        gateway.kill()
        await asyncio.gather(lost, return_exceptions=True)
        gateway.start()
        reply = await shop.invoke("pay", idempotency_key="k", wait=30)

        assert (reply.status, reply.error.code, reply.replayed) == ("unknown", "interrupted", True)
        assert len(upstream.received) == 1
