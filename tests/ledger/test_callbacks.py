"""Callbacks and the alert webhook."""

import base64

import pytest
from standardwebhooks import Webhook

from tests.support.gateway import action, new_tenant
from tests.support.services import free_port
from tests.support.upstream import answer, eventually, silence, upstream_server


def verified(received, secret):
    return Webhook(secret).verify(received.body, dict(received.headers))


async def test_a_callback_is_the_shaped_task_signed(each_shop, upstream):
    schema = {"type": "object", "properties": {"id": {"type": "string"}}}
    await each_shop.register(action("job", output_schema=schema))
    upstream.on("/job", {"id": "单-1", "hidden": 1})

    reply = await each_shop.invoke("job", mode="async", callback_url=f"{upstream.url}/cb?a=1")
    await upstream.arrival(path="/cb")

    body = verified(upstream.at("/cb")[0], each_shop.app["webhook_secret"])
    assert body == await each_shop.task(reply.task_id)
    assert (body["trace_id"], body["result"]["data"]) == (reply.trace_id, {"id": "单-1"})


@pytest.mark.parametrize(
    ("url", "code"),
    [
        ("http://127.0.0.1:{other}/cb", "forbidden"),
        ("{allowed}@127.0.0.1:{other}/cb", "invalid_request"),
        ("file:///cb", "invalid_request"),
        ("", "invalid_request"),
    ],
)
async def test_only_the_apps_origins_are_allowed(shop, upstream, url, code):
    await shop.register(action("job"))

    reply = await shop.invoke("job", callback_url=url.format(allowed=upstream.url, other=free_port()))

    assert (reply.status, reply.error.code, upstream.received) == ("rejected", code, [])


async def test_a_dead_callback_is_listed_alerts_and_can_be_replayed(own_gateway, database_env, upstream):
    secret = "whsec_" + base64.b64encode(b"a" * 32).decode()
    settings = {
        "AGENT_REACH_CALLBACK_DELAYS": "0.05, 0.1",
        "AGENT_REACH_ALERT_URL": f"{upstream.url}/alerts",
        "AGENT_REACH_ALERT_SECRET": secret,
    }
    gateway = own_gateway(env=database_env | settings)
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("job"))
        moved = answer({}, 307, {"Location": f"{upstream.url}/elsewhere"})
        upstream.on("/cb", answer({}, 500), moved, answer({}, 503), {})
        reply = await shop.invoke("job", mode="async", callback_url=f"{upstream.url}/cb")

        [dead] = await eventually(lambda: shop.admin("GET", "callbacks", state="dead"))
        await upstream.arrival(path="/alerts")
        assert gateway.cli("callback", "replay", dead["id"]).returncode == 0
        await eventually(lambda: shop.admin("GET", "callbacks", state="delivered", tenant=shop.name))

        assert (dead["attempts"], dead["task_id"], dead["last_error"]) == (3, reply.task_id, "answered 503")
        assert [each.headers["webhook-id"] for each in upstream.at("/cb")] == [dead["id"]] * 4
        assert upstream.at("/elsewhere") == []
        alert = verified(upstream.at("/alerts")[0], secret)
        assert (alert["kind"], alert["details"]["callback_id"]) == ("dead_callback", dead["id"])


async def test_410_ends_the_retries(shop, upstream):
    await shop.register(action("job"))
    upstream.on("/cb", answer({}, 410))

    await shop.invoke("job", callback_url=f"{upstream.url}/cb")

    [dead] = await eventually(lambda: shop.admin("GET", "callbacks", state="dead", tenant=shop.name))
    assert dead["attempts"] == 1
    assert await shop.admin("POST", "callbacks/drop", tenant=shop.name) == {"count": 1}


async def test_a_silent_receiver_holds_up_no_other(shop, upstream):
    async with upstream_server() as other:
        app = await shop.new_app("*", callback_origins=[upstream.url, other.url])
        await shop.register(action("job"))
        other.on("/cb", silence)
        for number in range(40):
            await shop.invoke("job", {"n": number}, app=app, callback_url=f"{other.url}/cb")

        await shop.invoke("job", app=app, callback_url=f"{upstream.url}/cb")

        await upstream.arrival(path="/cb")
        assert len(other.received) <= 32
