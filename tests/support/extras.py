"""What each extra is for, done once by an installed gateway against real servers."""

import asyncio
import secrets
from contextlib import AsyncExitStack

from redis import Redis
from yarl import URL

from tests.api.mcp.clients import NEW, OLD, official_client
from tests.connectors import amqp_support, grpc_support, manuals
from tests.connectors.erp import Erp
from tests.connectors.relay import relay_to
from tests.limits.limits import HOUR, outcome, set_limits
from tests.support.aws import ISOLATED
from tests.support.gateway import Gateway, action, new_tenant
from tests.support.rabbitmq import PASSWORD, USER
from tests.support.redis import redis_server
from tests.support.search_model import model_folder
from tests.support.seaweed import BUCKET
from tests.support.upstream import eventually

# What a gateway imports when it uses the extra.
IMPORTS = {
    "amqp": "agent_reach.connectors.amqp",
    "aws": "boto3, botocore.auth, agent_reach.credentials.aws_client",
    "embeddings": "agent_reach.tools.search.embeddings",
    "grpc": "agent_reach.connectors.grpc",
    "mysql": "agent_reach.connectors.sql.mysql",
    "otel": "agent_reach.observe.spans",
    "postgres": "agent_reach.connectors.sql.postgres, agent_reach.store.postgres",
    "redis": "redis.asyncio, agent_reach.limits.redis_client",
    "s3": "agent_reach.files.bucket",
    "soap": "agent_reach.connectors.soap",
}
_KEY = {"AGENT_REACH_MASTER_KEY": secrets.token_hex(32)}
# With each of these, a gateway does not start unless it has the extra.
SETTINGS = {
    "embeddings": {"AGENT_REACH_SEARCH_MODEL": "./model"},
    "postgres": {"AGENT_REACH_DATABASE_URL": "postgresql://127.0.0.1:1/reach"} | _KEY,
    "redis": {"AGENT_REACH_REDIS_URL": "redis://127.0.0.1:1"},
    "s3": {"AGENT_REACH_FILES_URL": "s3://files/a", "AWS_ENDPOINT_URL_S3": "http://127.0.0.1:1"} | ISOLATED,
}


def manifests(http, amqp=1, grpc=1, mysql="1/shop", postgres="1/shop", s3="http://127.0.0.1:1"):
    """A connector for each extra that has one. The servers are given as ports, or ports and databases."""

    def sql(name, url):
        actions = [manuals.action(name, "n", statement="SELECT :n + 0.10 AS sum", effect="read")]
        auth = {"credential": name}
        return {"kind": "sql", "url": url, "tls": "none", "auth": auth, "actions": actions}

    documents = {
        "amqp": manuals.documented("amqp") | {"url": f"amqp://127.0.0.1:{amqp}"},
        "aws": {
            "kind": "http",
            "base_url": s3,
            "auth": {"type": "aws_sigv4", "credential": "aws", "region": "us-east-1", "service": "s3"},
            "actions": [action("bucket.list", "GET", f"/{BUCKET}?max-keys=1")],
        },
        "grpc": {
            "kind": "grpc",
            "url": f"grpc://127.0.0.1:{grpc}",
            "actions": [grpc_support.action("Place")],
        },
        "mysql": sql("mysql", f"mysql://127.0.0.1:{mysql}"),
        "postgres": sql("postgres", f"postgresql://127.0.0.1:{postgres}") | {"gateway_server": True},
        "soap": manuals.documented("soap") | {"base_url": f"{http}/orders"},
    }
    return {extra: each | {"name": extra, "version": "1.0.0"} for extra, each in documents.items()}


async def use_each(install, folder, upstream, seaweed, postgres, mariadb, rabbit):
    async with AsyncExitStack() as stack:
        redis, bucket = stack.enter_context(redis_server()), seaweed.settings()
        queues = await stack.enter_async_context(amqp_support.queues_of(rabbit))
        mysql = await stack.enter_async_context(mariadb.new_database())
        user = f"u{secrets.token_hex(4)}"
        await mysql(f"GRANT SELECT ON {mysql.name}.* TO {user}@'127.0.0.1' IDENTIFIED BY 'pass-word'")
        upstream.on("/orders", erp := Erp())

        env = install.env | ISOLATED | _KEY | redis.env | bucket
        env |= {
            "AGENT_REACH_DATABASE_URL": postgres.new_database(),
            "AGENT_REACH_SEARCH_MODEL": model_folder(),
            "OTEL_EXPORTER_OTLP_ENDPOINT": upstream.url,
            "OTEL_BSP_SCHEDULE_DELAY": "100",
        }
        folder.mkdir()
        gateway = Gateway(folder, env=env, command=install.command)
        # Its last spans go to a server on this event loop.
        stack.push_async_callback(asyncio.to_thread, gateway.stop)
        stack.callback(lambda: print(gateway.log))
        shop = await stack.enter_async_context(new_tenant(gateway.start(), upstream))

        orders = stack.enter_context(grpc_support.Server(grpc_support.compiled_api()))
        # Connectors may not call the gateway's own bucket, so the signed request is passed on to it.
        relay = await stack.enter_async_context(relay_to(URL(seaweed.url).port))
        logins = {"rabbit": f"{USER}:{PASSWORD}", "erp": "li:pass-word", "postgres": "postgres:unchecked"}
        logins |= {
            "mysql": f"{user}:pass-word",
            "aws": "{AWS_ACCESS_KEY_ID}:{AWS_SECRET_ACCESS_KEY}".format(**bucket),
        }
        for name, login in logins.items():
            await shop.credential(name, login)
        places = f"{mariadb.port}/{mysql.name}", f"{postgres.port}/postgres", f"http://127.0.0.1:{relay.port}"
        for manifest in manifests(upstream.url, rabbit.port, orders.port, *places).values():
            await manuals.register(shop, manifest)
        await shop.register(action("look", "GET"), action("refund", description="Reimburse a payment."))

        async def data(name, **params):
            reply = await shop.invoke(name, params)
            assert reply.ok, reply
            return reply.data

        assert await data("look") == await data("refund") == {"ok": True}
        for era in (OLD, NEW):
            async with official_client(shop, era) as client:
                assert not (await client.call_tool("look", {})).is_error
        assert (len(upstream.at("/look")), len(upstream.at("/refund"))) == (3, 1)

        queue = await queues.new("amq.topic", "ship.北京")
        await data("shipment.request", order_id="7", city="北京")
        assert len(await queues.drain(queue)) == 1
        assert BUCKET in str(await data("bucket.list"))
        assert (await data("place", note="绿茶"))["note"] == orders.orders[0].note == "绿茶"
        for name in ("mysql", "postgres"):
            assert float((await data(name, n=2))["rows"][0]["sum"]) == 2.1
        await data("order.place", customer="李四", lines=[{"sku": "007", "units": 2}])
        assert erp.orders == ["李四"]
        await _use_own_services(shop, upstream, seaweed, bucket, redis)


async def _use_own_services(shop, upstream, seaweed, bucket, redis):
    headers = {"Content-Type": "application/json"}
    file = (await shop.request("POST", "/v1/files?name=a.json", None, headers, data=b'{"a": 1}'))[1]["file"]
    assert await shop.request("GET", f"/v1/files/{file.rpartition('/')[2]}") == (200, {"a": 1})
    assert any(file[-32:] in key for key in seaweed.objects(bucket))

    await set_limits(shop, once={"rate": 1, "window": 24 * HOUR, "action": "look"})
    assert [outcome(await shop.invoke("look")) for _ in range(2)] == ["success", "once"]
    with Redis(port=redis.port) as counts:
        assert counts.keys("agent-reach:limit:*")

    async def found():
        return (await shop.request("GET", "/v1/tools/search?q=my+money+back"))[1]["tools"]

    assert (await eventually(found))[0]["action"] == "refund"
    await eventually(lambda: any(b"refund" in each.body for each in upstream.at("/v1/traces")))
