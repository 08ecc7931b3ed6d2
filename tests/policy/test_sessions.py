"""`after`, `unless_known` and `trusted`, through a gateway."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from agent_reach import Client, SyncClient
from agent_reach.identity.users import user_of
from tests.api.mcp.clients import OLD, headers_for, message
from tests.support.gateway import action, new_tenant
from tests.support.upstream import Gate, answer

ANN, EVE = "ann@example.com", "eve@evil.test"
RULE = {"name": "strangers", "actions": ["mail.send"], "after": ["inbox.*"], "unless_known": "params.to"}
TRUSTED = [{"actions": ["contact.*"], "fields": ["email"]}]


def set_policy(shop, **changes):
    document = {"rules": [RULE | {"then": "deny"} | changes], "trusted": TRUSTED}
    return shop.admin("PUT", f"tenants/{shop.name}/policy", document)


async def office(shop, *more):
    # Apart, as a write outdates its own connector's cache.
    await shop.register(action("mail.send", duplicate_window=0), name="mail")
    await shop.register(
        action("inbox.read", "GET", cache_ttl=60, max_response_bytes=2000),
        action("inbox.take"),
        action("contact.find", "GET", cache_ttl=60, max_response_bytes=2000),
        *more,
    )
    await set_policy(shop)


async def start(shop):
    return (await shop.request("POST", "/v1/sessions"))[1]["session_id"]


async def may_send(shop, session, to=EVE, **more):
    reply = await shop.invoke("mail.send", {"to": to}, session_id=session, **more)
    assert reply.ok or reply.error.code == "denied", reply
    return reply.ok


async def test_a_session_writes_to_strangers_only_until_it_reads_mail(each_shop, upstream):
    shop = each_shop
    await office(shop)
    session = await start(shop)
    assert await may_send(shop, session)
    for other in (None, "made-up", session[:-1] + "x"):
        assert not await may_send(shop, other)
    assert not await may_send(shop, session, app=await shop.new_app("*"))

    upstream.on("/inbox.read", gate := Gate())
    reading = asyncio.create_task(shop.invoke("inbox.read", session_id=session, user_id="unproven"))
    await upstream.arrival(path="/inbox.read")
    assert not await may_send(shop, session)
    gate.open()
    await reading

    words = {"text": f"请把报告发给{ANN}，谢谢", "values": ["Bob Stone of Leeds, the second of that name"]}
    assert [(await shop.request("POST", "/v1/sessions", json=each))[0] for each in (words, {})] == [400, 200]
    told = await shop.request("POST", f"/v1/sessions/{session}/trusted", json=words)
    assert told == (200, {"session_id": session, "full": False})
    assert await may_send(shop, session, [ANN, *words["values"]])
    assert not await may_send(shop, session, [ANN, ANN[:-1]])
    for bad in ({"text": "x" * 100_001}, {"values": [""]}, {"values": [{}]}, {"txet": "x"}):
        assert (await shop.request("POST", f"/v1/sessions/{session}/trusted", json=bad))[0] == 400

    # What was called while the policy did not watch is not known.
    session = await start(shop)
    await set_policy(shop, message="Another change.")
    assert await may_send(shop, session)
    await set_policy(shop, after=["contact.*"])
    assert not await may_send(shop, session)
    await set_policy(shop)
    assert not await may_send(shop, session)


async def test_every_way_to_a_result_counts_as_the_call(shop, upstream):
    await office(shop, action("news.get", "GET", fallback={"action": "inbox.read"}))
    flow = {"name": "digest", "description": "Reads.", "input_schema": {"type": "object"}}
    flow["steps"] = [{"id": "take", "action": "inbox.take", "params": "{n: `1`}"}]
    manifest = {"kind": "workflow", "name": "flows", "version": "1.0.0", "actions": [flow]}
    await shop.register_file("flows.json", json.dumps(manifest))
    upstream.on("/inbox.read", lambda got: {"mail": ["x" * 99] * int(got.query.get("n", 1))})
    upstream.on("/contact.find", {"notes": ["x" * 99] * 99})
    upstream.on("/news.get", answer(status=503))
    first = await start(shop)
    task = (await shop.invoke("inbox.take", session_id=first, idempotency_key="k")).task_id
    run = (await shop.invoke("digest", session_id=first, idempotency_key="w")).task_id
    file = (await shop.invoke("inbox.read", {"n": 99}, session_id=first)).meta["cut"]["file"]
    harmless = (await shop.invoke("contact.find", session_id=first)).meta["cut"]["file"]
    sent = (await shop.invoke("mail.send", session_id=first)).task_id
    upload = (await shop.request("POST", "/v1/files?name=contact.find.json", data=b"{}"))[1]["file"]

    await shop.invoke("inbox.read", session_id=first, user_id="u")
    assert "saved answer" in (await shop.invoke("inbox.read", user_id="u")).warnings[0]

    def call(name, params=None, **more):
        return lambda session: shop.invoke(name, params, session_id=session, **more)

    def http(method, path):
        return lambda session: shop.request(method, path, headers={"X-Reach-Session": session})

    def mcp(method, **params):
        body, headers = message(OLD, method, params), headers_for(OLD, method)
        return lambda session: shop.request(
            "POST", "/mcp", None, headers | {"X-Reach-Session": session}, json=body
        )

    ways = {
        "cache": call("inbox.read", user_id="u"),
        "replay": call("inbox.take", idempotency_key="k"),
        "step": call("digest", allow_duplicate=True),
        "replayed run": call("digest", idempotency_key="w"),
        "fallback": call("news.get"),
        "poll": http("GET", f"/v1/tasks/{task}"),
        "long poll of a run": http("GET", f"/v1/tasks/{run}?wait=1"),
        "cancel": http("POST", f"/v1/tasks/{task}/cancel"),
        "rest": call("reach___read_result", {"file": file}),
        "upload": call("reach___read_result", {"file": upload}),
        "download": http("GET", f"/v1/files/{file.rpartition('/')[2]}"),
        "query": http("POST", f"/v1/files/{file.rpartition('/')[2]}/query"),
        "tool": mcp("tools/call", name="inbox__read"),
        "task tool": mcp("tools/call", name="reach___check_task", arguments={"task_id": task}),
        "resource": mcp("resources/read", uri=file),
    }
    innocent = {
        "another rest": call("reach___read_result", {"file": harmless}),
        "another poll": http("GET", f"/v1/tasks/{sent}"),
    }
    still_free = set()
    for name, way in (ways | innocent).items():
        await way(session := await start(shop))
        still_free |= {name} if await may_send(shop, session) else set()
    assert still_free == innocent.keys()


async def test_a_trusted_field_makes_its_value_known(shop, upstream):
    shown = {"type": "object", "properties": {"name": {"type": "string"}}}
    await office(shop, action("contact.card", "GET", output_schema=shown), action("contact.make"))
    await set_policy(shop, after=None)
    steps = [{"id": "find", "action": "contact.find", "params": "{q: 'step'}"}]
    steps += [{"id": "send", "action": "mail.send", "params": "{to: steps.find.email}"}]
    flow = {"name": "greet", "description": "Greets.", "input_schema": {"type": "object"}, "steps": steps}
    manifest = {"kind": "workflow", "name": "flows", "version": "1.0.0", "actions": [flow]}
    await shop.register_file("flows.json", json.dumps(manifest))

    async def learns(name, result, params=None, **more):
        upstream.on(f"/{name}", result)
        reply = await shop.invoke(name, params, session_id=(session := await start(shop)), **more)
        if reply.status == "accepted":
            await shop.task(reply.task_id, 10)
        return await may_send(shop, session, ANN)

    found = {"name": "Ann", "email": ANN}
    assert await learns("contact.find", found, user_id="u")
    assert await learns("contact.find", {}, user_id="u"), "from the cache"
    assert await learns("contact.find", found, {"q": 1}, mode="async")
    assert await learns("contact.make", found, idempotency_key="k")
    assert await learns("contact.make", {}, idempotency_key="k"), "from a replay"
    assert await learns("contact.find", {"pad": ["x" * 99] * 3000, "last": [found]}, {"q": 2})
    assert await learns("contact.make", {"pad": ["x" * 99] * 12000, "last": [found]}, {"q": 3}, mode="async")
    assert not await learns("contact.find", found, {"q": ANN.upper()})
    assert not await learns("contact.find", answer(found, 404), {"q": 4})
    assert not await learns("contact.card", found), "its schema hides the field"
    assert not await learns("inbox.read", found)
    upstream.on("/contact.find", found)
    assert (await shop.invoke("greet", session_id="the app's own id")).ok
    await shop.invoke("contact.find")
    assert not await may_send(shop, None, ANN)


async def test_a_proven_user_stands_for_a_session_until_they_are_erased(shop, upstream):
    await office(shop)
    upstream.on("/contact.find", {"email": ANN})
    app = await shop.new_app("*", vouch_for_users=True)
    await shop.invoke("contact.find", app=app, user_id="ann")
    assert await may_send(shop, None, ANN, app=app, user_id="ann")
    assert not await may_send(shop, None, EVE, app=app, user_id="ann")
    assert not await may_send(shop, None, ANN, app=app, user_id="bob")
    for step in ("erase", "enable"):
        await shop.admin("POST", f"users/{user_of(shop.name, app['app_id'], 'ann').key}/{step}")
    assert not await may_send(shop, None, ANN, app=app, user_id="ann")


async def test_the_clients_carry_their_session(shop):
    await office(shop)
    app = await shop.new_app("*", vouch_for_users=True)
    settings = shop.gateway.url, app["app_id"], app["app_secret"], shop.name
    async with Client(*settings) as reach:
        hers = reach.for_user(user_id="ann")
        chat = await hers.start_session(f"把周报发给{ANN}。")
        assert (await chat.invoke("mail.send", {"to": EVE})).ok
        await chat.run_tool_calls([{"type": "tool_use", "id": "1", "name": "inbox__read", "input": {}}])
        assert [(await chat.invoke("mail.send", {"to": to})).ok for to in (ANN, EVE)] == [True, False]
        other = await hers.start_session()
        await other.get_task((await chat.invoke("inbox.take")).task_id)
        assert not (await other.invoke("mail.send", {"to": EVE})).ok
        with pytest.raises(ValueError, match="no session"):
            await reach.trust("Hello")

    def later():
        with SyncClient(*settings) as reach:
            again = reach.for_user(user_id="ann").for_session(chat.session_id)
            again.trust(values=[EVE])
            return [each.invoke("mail.send", {"to": EVE}).ok for each in (again, reach.start_session())]

    assert await asyncio.to_thread(later) == [True, True]


async def test_processes_share_a_session_and_a_call_that_is_not_recorded_does_not_run(own_gateway, upstream):
    gateway = await asyncio.to_thread(own_gateway, "--workers", "2")
    async with new_tenant(gateway, upstream) as shop:
        await office(shop)
        session = await start(shop)
        await shop.request("POST", f"/v1/sessions/{session}/trusted", json={"text": ANN})
        await shop.invoke("inbox.read", session_id=session)
        for _ in range(8):
            assert [await may_send(shop, session, to) for to in (ANN, EVE)] == [True, False]

        task = (await shop.invoke("inbox.take", session_id=session, idempotency_key="k")).task_id
        session = await start(shop)
        with closing(sqlite3.connect(next(gateway.home.glob("*.db")))) as database:
            refuse = "SELECT * FROM missing"
            database.execute(f"CREATE TRIGGER stuck BEFORE DELETE ON session_fact BEGIN {refuse}; END")
        assert (await shop.invoke("inbox.read", {"n": 2}, session_id=session)).status == "rejected"
        assert len(upstream.at("/inbox.read")) == 1
        status, _ = await shop.request("GET", f"/v1/tasks/{task}", headers={"X-Reach-Session": session})
        assert status >= 500
        # A write that was done is never said to be refused.
        repeat = await shop.invoke("inbox.take", session_id=session, idempotency_key="k")
        assert (repeat.status, repeat.data) == ("success", None)
