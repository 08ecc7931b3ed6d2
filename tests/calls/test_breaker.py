"""A failing system is spared: by the breaker, and by the retry budget."""

import asyncio
from collections import Counter

import pytest

from agent_reach.calls.circuit import Circuit
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.upstream import Gate, answer, eventually, hang_up, silence

DOWN = answer({}, 503)
LOOK = action("look", "GET", retry={"max": 0})
SEND = action("send")
OPEN = {"reason": "breaker_open"}


async def trip(shop, *actions, cooldown=600):
    await shop.register(LOOK, *actions, breaker={"failures": 1, "cooldown": cooldown})
    shop.upstream.on("/look", DOWN)
    assert (await shop.invoke("look")).status == "system_error"


async def outage(shop, **keys):
    """1,000 reads, 8 at a time."""
    await shop.register(action("look", "GET"), **keys)
    shop.upstream.on("/look", DOWN)

    async def reads():
        return [(await shop.invoke("look", wait=60)).status for _ in range(125)]

    return Counter(status for each in await asyncio.gather(*[reads() for _ in range(8)]) for status in each)


async def test_an_outage_of_1000_reads_causes_under_50_requests(shop, upstream):
    statuses = await outage(shop)
    assert 5 <= len(upstream.received) < 50
    assert statuses["rejected"] > 950


async def test_with_the_breaker_off_the_retry_budget_keeps_it_under_1250(shop, upstream):
    assert await outage(shop, breaker=False) == {"system_error": 1000}
    assert 1150 < len(upstream.received) < 1250


async def test_five_failures_in_a_row_open_it_for_that_tenant_and_version(shop, gateway, upstream):
    await shop.register(LOOK)
    upstream.on("/look", *[DOWN] * 4, {}, DOWN)
    for _ in range(10):
        assert (await shop.invoke("look")).status != "rejected"
    status, reply = await shop.request("POST", "/v1/invoke", json={"action": "look"})
    assert (status, reply["error"]["code"], reply["error"]["details"]) == (503, "unavailable", OPEN)
    assert 0 < reply["error"]["retry_after"] <= 30
    assert len(upstream.received) == 10
    assert [each["kind"] for each in await shop.admin("GET", "alerts", tenant=shop.name)] == ["breaker_open"]
    async with new_tenant(gateway, upstream) as other:
        await other.register(LOOK)
        assert (await other.invoke("look")).status == "system_error"
    await shop.register(LOOK, version="1.0.1")
    assert (await shop.invoke("look")).status == "system_error"


async def test_business_errors_and_a_callers_short_timeout_do_not_count(shop, upstream):
    await shop.register(LOOK, action("slow", "GET", timeout=0.1), breaker={"failures": 1})
    upstream.on("/look", answer({}, 404), silence)
    upstream.on("/slow", silence)
    assert (await shop.invoke("look")).status == "business_error"
    for _ in range(2):
        assert (await shop.invoke("look", timeout=0.05)).error.code == "timeout"
    assert (await shop.invoke("slow")).error.code == "timeout"
    assert (await shop.invoke("look")).error.details == OPEN


async def test_one_probe_goes_through_and_closes_it(shop, upstream):
    await trip(shop, cooldown=0.1)
    upstream.on("/look", gate := Gate())
    await asyncio.sleep(0.15)
    probe = asyncio.create_task(shop.invoke("look", wait=60))
    await upstream.arrival(2)
    assert (await shop.invoke("look")).error.details == OPEN
    gate.open()
    assert (await probe).ok
    assert (await shop.invoke("look")).ok


def test_only_the_probe_changes_an_open_circuit():
    circuit = Circuit(threshold=1, cooldown=30)
    assert circuit.failed("first", 0)
    circuit.answered("late")
    assert not circuit.failed("later", 20)
    assert not circuit.admit("early", 29, 5)
    assert circuit.admit("probe", 30, 5)
    assert circuit.failed("probe", 31)
    assert circuit.retry_after(31) == 30
    assert circuit.admit("lost", 61, 5)
    assert circuit.admit("hurried", 66, 5)
    circuit.withdraw("hurried", 67)
    assert circuit.admit("last", 67, 5)
    circuit.answered("last")
    assert circuit.closed


async def test_a_refused_write_is_not_stored_and_known_keys_still_answer(shop, upstream):
    put = action("put", effect="idempotent")
    await shop.register(SEND, put, breaker={"failures": 1})
    upstream.on("/put", hang_up)
    done = await shop.invoke("send", idempotency_key="done")
    lost = await shop.invoke("put", idempotency_key="lost")
    refused = await shop.invoke("send", {"n": 2}, idempotency_key="refused")
    assert (refused.status, refused.task_id) == ("rejected", None)
    for name, key, first in (("send", "done", done), ("put", "lost", lost)):
        again = await shop.invoke(name, idempotency_key=key)
        assert (again.status, again.task_id, again.replayed) == (first.status, first.task_id, True)
    assert len(await shop.admin("GET", "tasks", tenant=shop.name)) == len(upstream.received) == 2


async def test_queued_tasks_wait_for_it(each_shop, upstream):
    await trip(each_shop, SEND, cooldown=0.7)
    queued = [await each_shop.invoke("send", {"n": n}, mode="async") for n in range(3)]
    assert [(await each_shop.task(each.task_id, 30))["state"] for each in queued] == ["SUCCEEDED"] * 3
    assert len(upstream.at("/send")) == 3


async def test_a_waiting_task_ends_unsent_when_it_is_cancelled_or_out_of_time(shop, upstream):
    await trip(shop, SEND)
    late = await shop.invoke("send", {"n": 1}, mode="async", timeout=0.3)
    unwanted = await shop.invoke("send", {"n": 2}, mode="async")
    task = await shop.task(late.task_id, 30)
    assert (task["state"], task["result"]["error"]["details"]) == ("TIMEOUT", OPEN)
    assert (await shop.task(unwanted.task_id))["state"] == "PENDING"
    await shop.request("POST", f"/v1/tasks/{unwanted.task_id}/cancel")
    assert (await shop.task(unwanted.task_id, 30))["state"] == "CANCELLED"
    assert upstream.at("/send") == []


async def test_a_waiting_write_survives_a_restart(own_gateway, upstream):
    gateway = own_gateway()
    async with new_tenant(gateway, upstream) as shop:
        await trip(shop, SEND)
        queued = await shop.invoke("send", mode="async")
        assert (await shop.task(queued.task_id, 1))["state"] == "PENDING"
        gateway.stop()
        gateway.start()
        assert (await shop.task(queued.task_id, 30))["state"] == "SUCCEEDED"
    assert len(upstream.at("/send")) == 1


async def test_reconciliation_asks_the_system_while_it_is_open(shop, upstream):
    send = action("send", reconcile={"action": "look", "applied": "data.ok"})
    await shop.register(LOOK, send, breaker={"failures": 1, "cooldown": 600})
    upstream.on("/send", hang_up)
    lost = await shop.invoke("send")

    async def settled():
        return (await shop.task(lost.task_id))["state"] == "SUCCEEDED"

    await eventually(settled)
    assert (await shop.invoke("look")).error.details == OPEN


async def test_a_bad_setting_is_named(shop):
    with pytest.raises(AdminRefused, match=r"breaker\.failures"):
        await shop.register(LOOK, breaker={"failures": 0})
