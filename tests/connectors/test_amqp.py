import asyncio
import json
import re
import uuid
from pathlib import Path

import pytest

from tests.connectors.amqp_support import action, queues_of, register
from tests.connectors.last_step import assert_checked_in_last_step
from tests.connectors.relay import relay_to
from tests.support.gateway import AdminRefused
from tests.support.proxy import LOGIN, proxy_server
from tests.support.rabbitmq import PASSWORD, USER
from tests.support.services import free_port
from tests.support.trace_context import CONTEXT, STATE
from tests.support.traces import request_of
from tests.support.upstream import eventually

PAGE = Path(__file__).parents[2] / "docs/reference/kinds/amqp.md"


@pytest.fixture
async def queues(rabbit, shop):
    await shop.credential("rabbit", f"{USER}:{PASSWORD}")
    async with queues_of(rabbit) as made:
        yield made


async def test_the_documented_manifest_publishes(shop, rabbit, queues):
    queue = await queues.new("amq.topic", "ship.上海")
    text = re.search(r"```yaml\n(.*?)```", PAGE.read_text(), re.S)[1]
    await shop.register_file(
        "warehouse.yaml", text.replace("amqps://rabbit.example.com", f"amqp://127.0.0.1:{rabbit.port}")
    )
    params = {"order_id": "订单-7", "city": "上海"}
    reply = await shop.invoke("shipment.request", params, headers=CONTEXT)
    assert (reply.status, reply.data) == ("success", {"message_id": reply.task_id})
    (message,) = await queues.drain(queue)
    sent = message.header.properties
    assert json.loads(message.body) == params
    assert (sent.message_id, sent.delivery_mode, sent.content_type) == (reply.task_id, 2, "application/json")
    assert sent.headers["order"] == "订单-7"
    assert reply.trace_id in sent.headers["traceparent"] and sent.headers["tracestate"] == STATE
    shown = await request_of(shop, reply)
    assert (shown["body"], shown["headers"]["headers"]) == (params, sent.headers)
    assert (shown["headers"]["routing_key"], shown["headers"]["message_id"]) == ("ship.上海", reply.task_id)


async def test_it_publishes_through_a_proxy_with_a_login(shop, rabbit, queues, tmp_path):
    await shop.credential("proxy", LOGIN)
    with proxy_server(tmp_path) as proxy:
        await register(shop, rabbit.port, egress={"proxy": proxy.url, "proxy_credential": "proxy"})
        assert (await shop.invoke("send", {"to": await queues.new()})).ok
        assert set(proxy.asked()) == {f"CONNECT 127.0.0.1:{rabbit.port}"}


async def test_text_bodies_typed_headers_and_a_virtual_host(shop, rabbit, queues):
    headers = {name: f"params.{name}" for name in ("n", "ok", "price", "huge", "absent")}
    text = action(body="params.text", content_type="text/plain", headers=headers)
    await register(shop, 0, text, url=f"amqp://127.0.0.1:{rabbit.port}/商店%2Fa")
    async with queues_of(rabbit, "商店/a") as inside:
        queue = await inside.new()
        params = {"to": queue, "text": "你好" * 40_000, "n": 7, "ok": True, "price": 0.1, "huge": 2**63}
        assert (await shop.invoke("send", params)).ok
        for bad in ({"to": None}, {"to": "长" * 86}, {"text": 5}, {"text": None}, {"n": "x" * 40_000}):
            assert (await shop.invoke("send", params | bad)).error.code == "invalid_params"
        (message,) = await inside.drain(queue)
    assert message.body.decode() == params["text"]
    del message.header.properties.headers["traceparent"]
    assert message.header.properties.headers == {"n": 7, "ok": True, "price": "0.1", "huge": str(2**63)}


async def test_refusals_harm_no_call_in_flight(shop, rabbit, queues):
    queue = await queues.new()
    await register(shop, rabbit.port, action(), action("lost", exchange="nowhere"))
    cases = [
        ("send", {"to": queue}, "success", None),
        ("lost", {"to": queue}, "system_error", "no exchange 'nowhere'"),
        ("send", {"to": queue}, "success", None),
        ("send", {"to": "没有"}, "business_error", "routing key '没有'"),
    ] * 4 + [("send", {"to": queue, "text": "x" * 310_000}, "business_error", "larger than")]
    replies = await asyncio.gather(*(shop.invoke(c[0], c[1] | {"n": n}) for n, c in enumerate(cases)))
    for reply, (_, _, status, words) in zip(replies, cases, strict=True):
        assert reply.status == status, reply
        assert words is None or words in reply.error.message
    arrived = [message.header.properties.message_id for message in await queues.drain(queue)]
    assert sorted(arrived) == sorted(reply.task_id for reply in replies if reply.ok)


async def test_a_delayed_message_is_a_success_only_where_an_exchange_keeps_it(shop, rabbit, queues):
    async def sent(exchange, delay=50, **publish):
        name, key = uuid.uuid4().hex, uuid.uuid4().hex
        send = action(name, exchange=exchange, headers={"x-delay": "params.delay"}, **publish)
        await register(shop, rabbit.port, send, name=f"bus{name}")
        if bound_to := kept_by.get(exchange):
            queue = await queues.new(bound_to, key)
            if bound_to != exchange:
                await queues.channel.exchange_bind(bound_to, exchange, key)
        reply = await shop.invoke(name, {"to": key, "delay": delay})
        if bound_to:
            assert len(await eventually(lambda: queues.drain(queue))) == 1
        return reply.status

    plain, kept_by = await queues.exchange("direct"), {}
    await asyncio.to_thread(rabbit.offer_delays, False)
    assert await sent(plain) == "business_error"

    await asyncio.to_thread(rabbit.offer_delays)
    durable, passing, unbound = [await queues.exchange("x-delayed-message", durable=n == 0) for n in range(3)]
    assert await sent(unbound, delay=0) == "business_error"
    assert await sent(plain, delayed=False) == "business_error"
    kept_by = {durable: durable, passing: passing, plain: durable}
    assert [await sent(each) for each in (durable, passing, plain)] == ["success", "success", "unknown"]
    assert await sent(plain, delayed=True) == "success"
    assert "never retrieved" not in shop.gateway.log


async def test_connections_are_reused_and_retired_when_idle(shop, rabbit, queues):
    queue = await queues.new()
    async with relay_to(rabbit.port) as relay:
        await register(shop, relay.port, egress={"idle_timeout": 1})
        replies = [await shop.invoke("send", {"to": queue, "n": n}) for n in range(10)]
        assert all(reply.ok for reply in replies)
        assert relay.connections < 10
        await relay.until_idle()


async def test_tls_with_a_private_authority_and_a_client_certificate(shop, rabbit, queues):
    await shop.credential("me", rabbit.ca.issue_cert("me").private_key_and_cert_chain_pem.bytes().decode())
    egress = {"ca": rabbit.ca.cert_pem.bytes().decode(), "client_certificate": "me"}
    await register(shop, 0, url=f"amqps://localhost:{rabbit.tls_port}", egress=egress)
    queue = await queues.new()
    assert (await shop.invoke("send", {"to": queue})).ok
    assert len(await queues.drain(queue)) == 1


async def test_the_doctor_finds_a_missing_exchange(shop, rabbit, queues):
    for n, exchange in enumerate(("amq.topic", "nowhere")):
        await register(shop, rabbit.port, action(exchange=exchange), version=f"1.0.{n}", health_check={})
        done = await asyncio.to_thread(shop.gateway.cli, "connector", "doctor", "bus", "--tenant", shop.name)
        assert (bool(done.returncode), "no exchange" in done.stdout) == (bool(n), bool(n)), done


async def test_a_blocked_broker_hangs_nothing_and_later_calls_stay_unsent(shop, rabbit, queues):
    queue = await queues.new()
    await register(shop, rabbit.port, timeout=1.5)
    replies = []

    async def send_until(status):
        for _ in range(20):
            replies.append(await shop.invoke("send", {"to": queue, "n": len(replies)}))
            if replies[-1].status == status:
                return
            await asyncio.sleep(0.1)
        raise AssertionError(replies)

    await asyncio.to_thread(rabbit.control, "set_vm_memory_high_watermark", "0")
    try:
        await send_until("system_error")
        await send_until("system_error")
        assert "short of memory" in replies[-1].error.message
    finally:
        await asyncio.to_thread(rabbit.control, "set_vm_memory_high_watermark", "0.9")
    await send_until("success")
    arrived = [message.header.properties.message_id for message in await queues.drain(queue)]
    assert len(arrived) == len(set(arrived))
    assert {reply.task_id for reply in replies if reply.ok} <= set(arrived)
    assert not {reply.task_id for reply in replies if reply.status == "system_error"} & set(arrived)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"url": "amqp://me:secret@127.0.0.1"}, "no user or password"),
        ({"url": "127.0.0.1:5672"}, "must be amqps://"),
        ({"actions": [action(routing_key="orders")]}, "for text"),
        ({"actions": [action(routing_key=None)]}, "say where it goes"),
        ({"actions": [action(keys={"effect": "read"})]}, "not a read"),
        ({"egress": {"client_certificate": "me"}}, "has no TLS"),
    ],
)
async def test_a_mistaken_manifest_is_refused_with_its_fix(shop, keys, words):
    with pytest.raises(AdminRefused, match=words):
        await register(shop, free_port(), **keys)


@pytest.mark.parametrize("size", [1, 250_000])
async def test_the_deadline_is_checked_with_a_messages_last_byte(rabbit, queues, size):
    queue, messages = await queues.new(), []

    async def count():
        messages.extend(await queues.drain(queue))
        return len(messages)

    manifest = {"kind": "amqp", "url": f"amqp://127.0.0.1:{rabbit.port}", "auth": {"credential": "rabbit"}}
    params = {"to": queue, "text": "x" * size}
    await assert_checked_in_last_step(manifest | {"actions": [action()]}, params, count, f"{USER}:{PASSWORD}")


async def test_a_long_number_keeps_its_digits(shop, rabbit, queues):
    queue, long = await queues.new(), "1.123456789012345678"
    await register(shop, rabbit.port, action(body="[params.n]", headers={"n": "params.n"}))
    body = f'{{"action": "send", "params": {{"to": "{queue}", "n": {long}}}}}'
    await shop.request("POST", "/v1/invoke", data=body)
    (message,) = await queues.drain(queue)
    assert (message.body.decode(), message.header.properties.headers["n"]) == (f"[{long}]", long)
