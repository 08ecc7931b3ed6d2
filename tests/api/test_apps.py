"""An app's keys, from their issue to their end."""

import asyncio
import json
import time

import pytest

from agent_reach import Client, verify_callback
from tests.api.mcp.clients import CHECK, NEW, Wire, code_of
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.keys import key_pair
from tests.support.upstream import Gate, eventually

STREAMING = """
from agent_reach import ActionResult, BaseConnector

class Report(BaseConnector):
    name = "report"
    version = "1.0.0"
    description = "Streams a report."
    input_schema = {"type": "object"}
    effect = "EFFECT"

    async def execute(self, ctx, params):
        await ctx.emit("early")
        async with ctx.http.get(params["gate"]):
            await ctx.emit("late")
        return ActionResult.success("late")
"""


def change(shop, verb, **body):
    return shop.admin("POST", f"apps/{shop.app['app_id']}/{verb}", body)


async def signed(shop, app, **key):
    key = key or {"app_secret": app["app_secret"]}
    async with Client(shop.gateway.url, app["app_id"], default_tenant=shop.name, **key) as client:
        return (await client.invoke("look")).ok


async def works(shop, app):
    """By its API key, and by its secret."""
    return (await shop.invoke("look", app=app)).ok, await signed(shop, app)


async def test_only_the_private_key_proves_an_app_that_has_a_public_one(each_shop):
    shop, (private, public), (other, next_public) = each_shop, key_pair(), key_pair()
    await shop.register(action("look", "GET"))
    app = shop.app = await shop.new_app("*", public_key=public)
    assert await signed(shop, app, private_key=private)
    assert not await signed(shop, app, private_key=other)
    assert await works(shop, app) == (False, False)

    with pytest.raises(AdminRefused, match="next --public-key"):
        await change(shop, "rotate")
    await change(shop, "rotate", public_key=next_public, overlap=600)
    assert [await signed(shop, app, private_key=key) for key in (private, other)] == [True, True]
    plain = await change(shop, "rotate", public_key=None)
    assert [await signed(shop, app, private_key=key) for key in (private, other)] == [False, False]
    assert await works(shop, plain) == (True, True)


async def test_old_and_new_keys_overlap_and_every_change_is_audited(each_shop, upstream):
    shop, old = each_shop, each_shop.app
    await shop.register(action("look", "GET"))
    new = await change(shop, "rotate", overlap=600)
    assert await works(shop, old) == await works(shop, new) == (True, True)

    await shop.invoke("look", mode="async", callback_url=f"{upstream.url}/done")
    await upstream.arrival(path="/done")
    callback = upstream.at("/done")[0]
    for app in (old, new):
        assert verify_callback(callback.body, callback.headers, app["webhook_secret"]).state == "SUCCEEDED"

    await change(shop, "revoke", old_keys=True)
    assert await works(shop, old) == (False, False)
    await change(shop, "set", require_signature=True)
    assert await works(shop, new) == (False, True)
    await change(shop, "set", allow_from=["192.0.2.0/24"])

    trail = await shop.admin("GET", "audit", tenant=shop.name)
    entries = [each for each in trail if each["change"].startswith("app.")]
    assert [each["change"][4:] for each in entries] == ["set", "set", "revoke", "rotate", "create"]
    last = entries[0]
    assert (last["before"]["allow_from"], last["after"]["allow_from"]) == ([], ["192.0.2.0/24"])
    assert last["after"]["require_signature"]
    for name in ("api_key", "app_secret", "webhook_secret"):
        assert not any(app[name] in json.dumps(trail) for app in (old, new))


async def test_an_overlap_ends_by_itself_and_only_a_few_may_run(shop):
    await shop.register(action("look", "GET"))
    for _ in range(3):
        await change(shop, "rotate", overlap=600)
    with pytest.raises(AdminRefused, match="--old-keys"):
        await change(shop, "rotate", overlap=600)
    await change(shop, "revoke", old_keys=True)
    old = await change(shop, "rotate")
    new = await change(shop, "rotate", overlap=0.3)
    await asyncio.sleep(0.3)
    assert (await works(shop, old), await works(shop, new)) == ((False, False), (True, True))


@pytest.mark.parametrize(
    ("verb", "body"),
    [
        ("set", {}),
        ("set", {"expires_at": 1}),
        ("set", {"expires_at": 1.9e12}),
        ("set", {"allow_from": ["crm.test"]}),
        ("rotate", {"overlap": -1}),
        ("rotate", {"public_key": "密钥"}),
    ],
)
async def test_a_bad_rule_is_refused(shop, verb, body):
    with pytest.raises(AdminRefused) as refused:
        await change(shop, verb, **body)
    assert refused.value.code == "invalid_request"


async def test_long_polls_end_when_their_key_does(shop, upstream):
    upstream.on("/job", gate := Gate())
    await shop.register(action("job"))
    task_id = (await shop.invoke("job", mode="async")).task_id
    mcp = Wire(shop, NEW)
    await mcp.send("tools/list")
    polls = asyncio.gather(
        shop.request("GET", f"/v1/tasks/{task_id}?wait=30"), mcp.call(CHECK, {"task_id": task_id, "wait": 30})
    )
    await asyncio.sleep(0.5)
    shop.app = await change(shop, "rotate")
    (status, _), checked = await asyncio.wait_for(polls, 15)
    assert (status, code_of(checked)) == (401, "unauthenticated")
    gate.open()
    assert (await shop.task(task_id, wait=30))["state"] == "SUCCEEDED"


@pytest.mark.parametrize(
    ("effect", "verb", "body", "status"),
    [("read", "revoke", {"scopes": ["*"]}, "rejected"), ("write", "disable", {}, "accepted")],
)
async def test_an_open_stream_is_closed_and_a_write_is_not_called_failed(
    shop, upstream, effect, verb, body, status
):
    upstream.on("/gate", gate := Gate())
    await shop.register_file("report.py", STREAMING.replace("EFFECT", effect))
    call = {"action": "report", "params": {"gate": f"{upstream.url}/gate"}, "mode": "stream"}
    headers = {"Authorization": f"Bearer {shop.app['api_key']}"}
    async with shop.http.post(f"{shop.gateway.url}/v1/invoke", json=call, headers=headers) as response:
        await response.content.readuntil(b'"early"')
        await change(shop, verb, **body)
        rest = await response.content.read()
    reply = json.loads(rest.partition(b"event: result\ndata: ")[2])
    assert (reply["status"], reply["data"], b"event: chunk" in rest) == (status, None, False)
    gate.open()
    if effect == "write":
        await change(shop, "enable")
        assert (await shop.task(reply["task_id"], wait=30))["result"]["data"] == "late"


async def test_a_write_under_way_keeps_its_status_but_not_its_data(shop, upstream):
    upstream.on("/pay", gate := Gate())
    await shop.register(action("pay"))
    paying = asyncio.ensure_future(shop.invoke("pay", wait=30))
    await upstream.arrival()
    await change(shop, "disable")
    gate.open()
    reply = await paying
    assert (reply.status, reply.data, "withheld" in reply.warnings[0]) == ("success", None, True)


async def test_an_expired_apps_queue_is_not_run_and_guesses_lock_nobody_out(own_gateway, upstream):
    gateway = own_gateway(env={"AGENT_REACH_TASK_CONCURRENCY": "1"})
    async with new_tenant(gateway, upstream) as shop:
        upstream.on("/job", gate := Gate())
        await shop.register(action("job"), action("look", "GET"))
        _, queued = [await shop.invoke("job", {"n": n}, mode="async") for n in range(2)]
        await upstream.arrival()
        expiry = (await change(shop, "set", expires_at=time.time() + 2))["expires_at"]
        await eventually(lambda: time.time() > expiry)
        assert "expired" in (await shop.invoke("look")).error.message
        gate.open()

        async def result():
            return (await shop.admin("GET", f"tasks/{queued.task_id}"))["result"]["error"]

        assert "expired" in (await eventually(result))["message"]
        assert len(upstream.at("/job")) == 1
        await change(shop, "set", expires_at=None)

        wrong = shop.app | {"api_key": "ark_wrong", "app_secret": "wrong"}
        guesses = asyncio.gather(*(shop.invoke("look", app=wrong) for _ in range(60)))
        await eventually(lambda: "being slowed" in gateway.log)
        assert not await signed(shop, wrong)
        assert await works(shop, shop.app) == (True, True)
        assert {each.error.code for each in await guesses} == {"unauthenticated"}
