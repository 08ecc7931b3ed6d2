"""What a process holds for its callers is bounded, and shared between them."""

import asyncio

from agent_reach.pipeline import room
from agent_reach.store.ledger import Ledger
from tests.gateway.test_task_races import database_of
from tests.support.gateway import action, new_tenant
from tests.support.upstream import Gate


async def test_a_full_lane_is_refused_and_holds_up_no_other(own_gateway, upstream, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("from agent_reach.pipeline import room\nroom.SIZE = 8\n")
    gateway = own_gateway(env={"PYTHONPATH": str(tmp_path)})
    async with new_tenant(gateway, upstream) as busy, new_tenant(gateway, upstream) as quiet:
        await busy.register(action("job"), action("look", "GET"))
        await quiet.register(action("other"))
        upstream.on("/job", gate := Gate())
        held = [await busy.invoke("job", {"n": n}, wait=0, idempotency_key=f"k{n}") for n in range(4)]

        refused = [await busy.invoke("job"), await busy.invoke("look")]
        polls = [
            asyncio.create_task(busy.request("GET", f"/v1/tasks/{held[0].task_id}?wait=30")) for _ in range(5)
        ]
        status, _ = await next(asyncio.as_completed(polls))
        replayed = await busy.invoke("job", {"n": 0}, wait=30, idempotency_key="k0")
        other = await quiet.invoke("other")
        await upstream.arrival(4, "/job")
        gate.open()

        assert {(each.status, each.error.code, each.error.retry_after) for each in refused} == {
            ("rejected", "unavailable", 1)
        }
        assert (status, replayed.status, other.status) == (503, "accepted", "success")
        assert sorted(status for status, _ in await asyncio.gather(*polls)) == [200] * 4 + [503]
        assert (await busy.invoke("look")).ok
        assert len(upstream.at("/job")) == 4


def test_a_tenant_with_many_connectors_leaves_room_for_others():
    shared, held = room.Room("calls"), 0
    for lane in (f"busy/{number}" for number in range(50)):
        while shared.fits(lane):
            shared.enter(lane)
            held += 1

    assert (held, shared.fits("quiet/crm")) == (room.SIZE * 3 // 4, True)


async def test_more_leases_are_renewed_than_fit_in_a_statement(each_shop, upstream):
    await each_shop.register(action("job"))
    upstream.on("/job", gate := Gate())
    reply = await each_shop.invoke("job", wait=0)

    async with database_of(each_shop) as database:
        ledger = Ledger(database)
        before = await ledger.by_id(reply.task_id)
        await ledger.renew([*map(str, range(70_000)), reply.task_id])

        assert (await ledger.by_id(reply.task_id)).lease_until > before.lease_until
    gate.open()
