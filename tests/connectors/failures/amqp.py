import asyncio
from functools import partial

from tests.connectors.amqp_support import action, queues_of, register
from tests.connectors.failures.rows import Row
from tests.connectors.relay import relay_to
from tests.support.rabbitmq import PASSWORD, USER
from tests.support.services import free_port
from tests.support.upstream import eventually


async def broker(scene, password=PASSWORD):
    rabbit = scene.fixture("rabbit")
    await scene.shop.credential("rabbit", f"{USER}:{password}")
    return rabbit, await scene.stack.enter_async_context(queues_of(rabbit))


async def sent(scene, params=None, url="amqp://127.0.0.1:{0.port}", password=PASSWORD, **publish):
    rabbit, queues = await broker(scene, password)
    await queues.channel.exchange_declare("locked")
    queue = await queues.new()
    await register(scene.shop, 0, action(**publish), url=url.format(rabbit, free_port()))
    reply = await scene.shop.invoke("send", {"to": queue} | (params or {}))
    assert "never retrieved" not in scene.shop.gateway.log
    return reply, len(await queues.drain(queue))


async def nacked(scene):
    rabbit, queues = await broker(scene)
    await queues.new("amq.direct", "both", **{"x-max-length": 0, "x-overflow": "reject-publish"})
    roomy = await queues.new("amq.direct", "both")
    await register(scene.shop, rabbit.port, action(exchange="amq.direct"), retry={"max": 2})
    return await scene.shop.invoke("send", {"to": "both"}), len(await queues.drain(roomy))


async def confirm_lost(scene, hang_up):
    rabbit, queues = await broker(scene)
    queue, relay = await queues.new(), await scene.stack.enter_async_context(relay_to(rabbit.port))
    await register(scene.shop, relay.port, retry={"max": 2}, timeout=20 if hang_up else 2)
    relay.lose_reply_after(b"marker", hang_up=hang_up)
    reply = await scene.shop.invoke("send", {"to": queue, "text": "marker"})
    await relay.until_idle()
    assert (await scene.shop.invoke("send", {"to": queue})).ok
    return reply, sum(b"marker" in message.body for message in await queues.drain(queue))


async def delayed(scene, *, behind_another=False):
    rabbit, queues = await broker(scene)
    await asyncio.to_thread(rabbit.offer_delays)
    first = keeper = await queues.exchange("x-delayed-message", durable=True)
    queue = await queues.new(keeper, "later")
    if behind_another:
        await queues.channel.exchange_bind(keeper, first := await queues.exchange("direct"), "later")
    await register(scene.shop, rabbit.port, action(exchange=first, headers={"x-delay": "`50`"}))
    reply = await scene.shop.invoke("send", {"to": "later"})
    return reply, len(await eventually(lambda: queues.drain(queue)))


BEFORE_ROUTING = "rabbit_channel.erl checks size, rights and the exchange before it routes a `basic.publish`."
UNSENT = "The publish gate has not let the message's last byte go, and the broker takes no part of a message."
REFUSED_LOGIN = "The login, the virtual host or the exchange is closed to the user"

ROWS = [
    Row("The broker confirms the message", "success", None, sent),
    Row("A [delayed-message exchange](#delayed-messages) keeps it", "success", None, delayed),
    Row(
        "No queue is bound for the routing key",
        "business",
        "upstream_rejected",
        partial(sent, params={"to": "nowhere"}),
        "The broker returns a mandatory message only if routing found no queue. Delayed ones are excepted.",
    ),
    Row(
        "The message is over the broker's size limit",
        "business",
        "upstream_rejected",
        partial(sent, params={"text": "x" * 310_000}),
        BEFORE_ROUTING,
    ),
    Row(
        "The exchange is missing",
        "not_done",
        "upstream_error",
        partial(sent, exchange="nowhere"),
        BEFORE_ROUTING,
    ),
    Row(REFUSED_LOGIN, "not_done", "upstream_auth", partial(sent, password="wrong-one"), UNSENT),
    Row(
        REFUSED_LOGIN,
        "not_done",
        "upstream_auth",
        partial(sent, url="amqp://127.0.0.1:{0.port}/none"),
        UNSENT,
    ),
    Row(REFUSED_LOGIN, "not_done", "upstream_auth", partial(sent, exchange="locked"), BEFORE_ROUTING),
    *(
        Row(
            "No connection, or a failed TLS handshake",
            "not_done",
            "upstream_unreachable",
            partial(sent, url=url),
            UNSENT,
        )
        for url in ("amqp://127.0.0.1:{1}", "amqps://localhost:{0.tls_port}")
    ),
    Row("A nack, since other queues may have taken the message", "maybe_done", "upstream_error", nacked),
    Row(
        "No queue takes a message with `x-delay`, and an exchange may have kept it",
        "maybe_done",
        "upstream_error",
        partial(delayed, behind_another=True),
    ),
    Row(
        "The connection breaks before the confirm",
        "maybe_done",
        "upstream_disconnected",
        partial(confirm_lost, hang_up=True),
    ),
    Row("Time runs out before the confirm", "maybe_done", "timeout", partial(confirm_lost, hang_up=False)),
]
