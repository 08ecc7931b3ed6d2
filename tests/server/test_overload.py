"""What a process holds for its callers is bounded, and shared between them."""

import asyncio

from agent_reach.calls.layers import pace
from agent_reach.ledger import capacity
from tests.support.gateway import action, new_tenant
from tests.support.ledger import ledger_of
from tests.support.tasks import database_of
from tests.support.upstream import Gate


async def test_a_full_lane_is_refused_and_holds_up_no_other(own_gateway, upstream, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("from agent_reach.ledger import capacity\ncapacity.SIZE = 8\n")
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
        other = await quiet.invoke("other", priority=-1000)
        urgent = await busy.invoke("look", priority=10)
        await upstream.arrival(4, "/job")
        gate.open()

        assert {(each.status, each.error.code, each.error.retry_after) for each in refused} == {
            ("rejected", "unavailable", 1)
        }
        assert (status, replayed.status, other.status) == (503, "accepted", "success")
        assert urgent.ok
        assert sorted(status for status, _ in await asyncio.gather(*polls)) == [200] * 4 + [503]
        assert (await busy.invoke("look")).ok
        assert len(upstream.at("/job")) == 4


def test_a_tenant_with_many_connectors_leaves_room_for_others():
    shared, held = capacity.Capacity("calls"), 0
    for lane in (f"busy/{number}" for number in range(50)):
        while shared.fits(lane):
            shared.enter(lane)
            held += 1

    assert (held, shared.fits("quiet/crm")) == (capacity.SIZE * 3 // 4, True)


def test_the_lowest_priority_is_shed_first_and_the_highest_sheds_no_other_tenant():
    shared, priorities, shed = capacity.Capacity("calls"), [-1_000_000, -5, -1, 0, 1, 5, 1_000_000], []
    while shared.fits("busy/crm", priorities[-1]):
        shared.enter("busy/crm")
        shed += [
            each for each in reversed(priorities) if each not in shed and not shared.fits("busy/crm", each)
        ]
    for lane in (f"busy/{number}" for number in range(50)):
        while shared.fits(lane, priorities[-1]):
            shared.enter(lane)

    assert shed == priorities
    assert shared.fits("quiet/crm", priorities[0])


def test_only_a_tenant_that_floods_waits_for_its_refusals():
    pacer = pace.Pacer()
    delays = [pacer.delay("busy", 50.0) for _ in range(5 * pace.BURST)]

    assert not any(delays[: pace.BURST - 1])
    assert all(0 < delay <= pace.LONGEST + 1e-6 for delay in delays[pace.BURST + 1 :])
    assert (pacer.delay("quiet", 50.0), pacer.delay("busy", 52.0)) == (0, 0)


async def test_more_leases_are_renewed_than_fit_in_a_statement(each_shop, upstream):
    await each_shop.register(action("job"))
    upstream.on("/job", gate := Gate())
    reply = await each_shop.invoke("job", wait=0)

    async with database_of(each_shop) as database:
        ledger = ledger_of(database)
        before = await ledger.by_id(reply.task_id)
        await ledger.renew([*map(str, range(70_000)), reply.task_id])

        assert (await ledger.by_id(reply.task_id)).lease_until > before.lease_until
    gate.open()
