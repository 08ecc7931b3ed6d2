"""What the tests of the `amqp` kind share."""

import contextlib
import json
import uuid

import aiormq
from yarl import URL

from tests.support.rabbitmq import PASSWORD, USER


class Queues:
    """The broker's own account, read over a connection of the test's."""

    def __init__(self, channel):
        self.channel = channel

    async def new(self, exchange=None, key="", **arguments):
        name = uuid.uuid4().hex
        await self.channel.queue_declare(name, exclusive=True, arguments=arguments)
        if exchange:
            await self.channel.queue_bind(name, exchange, key)
        return name

    async def exchange(self, kind, **options):
        name, arguments = uuid.uuid4().hex, {"x-delayed-type": "direct"}
        await self.channel.exchange_declare(name, exchange_type=kind, arguments=arguments, **options)
        return name

    async def drain(self, name):
        messages = []
        while (message := await self.channel.basic_get(name, no_ack=True)).delivery.name == "Basic.GetOk":
            messages.append(message)
        return messages


@contextlib.asynccontextmanager
async def queues_of(rabbit, vhost="/"):
    connection = aiormq.Connection(
        URL(f"amqp://127.0.0.1:{rabbit.port}").with_user(USER).with_password(PASSWORD)
    )
    connection.vhost = vhost
    await connection.connect()
    try:
        yield Queues(await connection.channel())
    finally:
        await connection.close()


def action(name="send", keys=None, **publish):
    schema = {"type": "object", "additionalProperties": True}
    publish = {"routing_key": "params.to"} | publish
    return {"name": name, "description": "Sends.", "input_schema": schema, "publish": publish, **(keys or {})}


async def register(shop, port, *actions, **keys):
    manifest = {"kind": "amqp", "name": "bus", "version": "1.0.0", "url": f"amqp://127.0.0.1:{port}"}
    manifest |= {"auth": {"credential": "rabbit"}, "retry": {"max": 0}, "actions": actions or [action()]}
    await shop.register_file("bus.json", json.dumps(manifest | keys))
