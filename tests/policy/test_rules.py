"""Rules on a running gateway: every way in, lookups, and held calls."""

import pytest
from mcp import MCPError

from tests.api.mcp.clients import NEW, official_client
from tests.api.mcp.library import serving_library
from tests.connectors.mcp_support import register
from tests.support.connections import customers
from tests.support.gateway import AdminRefused, action
from tests.support.upstream import answer, eventually
from tests.workflows.flows import end_of, flow, open_shop, paths, step

NO = {"name": "no", "then": "deny", "message": "Not today."}
ASK = {"name": "ask", "actions": ["pay"], "then": "approve"}
ORDER = {"action": "order", "params": "{id: params.order}"}
OWN = {**NO, "name": "own", "actions": ["pay"], "lookup": ORDER, "when": "lookup.customer != caller.user_id"}


def set_rules(shop, *rules):
    return shop.admin("PUT", f"tenants/{shop.name}/policy", {"rules": rules})


def approve(shop, held):
    return shop.admin("POST", f"approvals/{held.task_id}/approve", {})


async def test_a_denied_call_is_not_sent_whichever_way_it_comes(shop):
    amount = {"type": "object", "properties": {"n": {"type": "integer"}}}
    await open_shop(
        shop,
        action("pay", input_schema=amount),
        action("look", "GET", cache_ttl=60),
        action("down", "GET", fallback={"action": "look"}),
    )
    await flow(shop, step("a"), step("b"))
    shop.upstream.on("/down", answer(status=503))
    done = await shop.invoke("pay", {"n": 500}, idempotency_key="k")
    assert (await shop.invoke("look")).ok
    await set_rules(
        shop,
        NO | {"actions": ["look", "b", "una"]},
        NO | {"name": "large", "actions": ["*"], "effects": ["write"], "when": "params.n == `500`"},
    )

    status, refused = await shop.request("POST", "/v1/invoke", json={"action": "pay", "params": {"n": "500"}})
    assert (status, refused["error"]["code"], refused["error"]["details"]) == (
        403,
        "denied",
        {"rule": "large"},
    )
    assert "Not today. Do not work round this" in refused["error"]["message"]
    assert (await shop.trace(refused["trace_id"]))[0]["error"]["details"] == {"rule": "large"}
    again = await shop.invoke("pay", {"n": 500}, idempotency_key="k")
    assert (again.status, again.replayed, again.task_id) == ("success", True, done.task_id)
    for mode in ("sync", "async"):
        assert (await shop.invoke("look", mode=mode)).error.code == "denied"
    assert (await shop.invoke("down")).warnings == ["Its fallback look was not done: denied."]
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "look"}}
    headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-11-25"}
    result = (await shop.request("POST", "/mcp", headers=headers, json=call))[1]["result"]
    assert result["isError"]
    assert "Not today" in result["content"][0]["text"]
    key, streamed = {"Authorization": f"Bearer {shop.app['api_key']}"}, {"action": "look", "mode": "stream"}
    async with shop.http.post(f"{shop.gateway.url}/v1/invoke", json=streamed, headers=key) as response:
        assert '"code":"denied"' in await response.text()
    with pytest.raises(AdminRefused, match="Not today"):
        await shop.admin("POST", "invoke", {"action": "look"}, tenant=shop.name)
    yearly = {"tenant": shop.name, "name": "yearly", "app": "agent", "action": "look", "cron": "0 0 1 7 *"}
    await shop.admin("POST", "schedules", yearly)
    with pytest.raises(AdminRefused, match="Not today"):
        await shop.admin("POST", "schedules/yearly/run", tenant=shop.name)
    run = await end_of(shop, await shop.invoke("flow"))
    assert (run["status"], run["error"]["code"]) == ("business_error", "denied")
    assert paths(shop) == ["pay", "look", "down", "a", "una"]


async def test_a_lookup_is_whole_fresh_made_once_and_never_shown(shop):
    told = {"type": "object", "properties": {"state": {"type": "string"}}}
    order = action("order", "GET", cache_ttl=60, max_response_bytes=1024, output_schema=told)
    await shop.register(action("pay"), order, retry={"max": 0})
    await set_rules(shop, OWN, OWN | {"name": "twin"}, NO | {"actions": ["order"]})
    app, long = await shop.new_app("pay"), {"state": "x" * 200_000}
    answers = [long | {"customer": 7}, {"customer": "secret"}, {}, answer({"error": "secret"}, 404)]
    shop.upstream.on("/order", *answers)

    mine, *others = [await shop.invoke("pay", {"order": "1"}, app=app, user_id="7") for _ in answers]
    others.append(await shop.invoke("pay", app=app, user_id="7"))

    assert mine.ok
    assert [(each.error.code, each.error.details) for each in others] == [("denied", {"rule": "own"})] * 4
    assert paths(shop) == ["order", "pay", "order", "order", "order"]
    for each in others[:3]:
        trace = (await shop.request("GET", f"/v1/traces/{each.trace_id}", app))[1]
        assert "lookup" in str(trace)
        assert "secret" not in str((each, trace))


async def test_an_approver_is_told_why_and_a_held_read_keeps_its_key(shop):
    await shop.register(action("look", "GET"), action("tell"))
    notify = {"action": "tell", "params": "{text: approval.text}"}
    strangers = {"actions": ["*"], "unless_known": "params.to", "known": ["*@example.com"], "notify": notify}
    await set_rules(shop, ASK | strangers, NO | {"actions": ["tell"]})
    params = {"to": ["ann@example.com", "eve@evil.example"]}

    held, again = [await shop.invoke("look", params, idempotency_key="k") for _ in range(2)]

    assert (held.status, again.task_id, again.replayed) == ("accepted", held.task_id, True)
    [asked] = await shop.admin("GET", "approvals", tenant=shop.name)
    why = "neither the user nor a trusted source gave this value: "
    assert [each["why"] for each in asked["approvals"]] == [why + "eve@evil.example"]
    assert ["ask"] in [each.get("held_by") for each in await shop.trace(held.trace_id)]
    [notice] = await eventually(lambda: _at(shop, "/tell"))
    assert f"Held by rule ask: {why}“eve@evil[.]example”" in notice.json["text"]
    await approve(shop, held)
    assert (await end_of(shop, held))["status"] == "success"


async def _at(shop, path):
    return shop.upstream.at(path)


async def test_a_held_call_is_judged_again_when_it_is_approved(each_shop):
    shop = each_shop
    await shop.register(action("pay"), action("order", "GET"), retry={"max": 0})
    await set_rules(shop, ASK, OWN)
    shop.upstream.on("/order", {"customer": "7"})
    sold, kept = [await shop.invoke("pay", {"order": each}, user_id="7") for each in "12"]

    shop.upstream.on("/order", answer(status=503), {"customer": "8"})
    with pytest.raises(AdminRefused, match=r"still held\. Rule own could not be checked"):
        await approve(shop, sold)
    await approve(shop, sold)
    ended = await end_of(shop, sold)
    assert (ended["status"], ended["error"]["code"]) == ("business_error", "denied")
    assert ended["error"]["details"] == {"rule": "own"}

    await set_rules(shop, ASK, ASK | {"name": "also"})
    anew = await approve(shop, kept)
    assert (anew["state"], anew["attempt"]) == ("AWAITING_APPROVAL", 2)
    assert [(each["name"], each["approved_by"]) for each in anew["approvals"]] == [("also", [])]
    assert [each["kind"] for each in await shop.admin("GET", "alerts", tenant=shop.name)] == [
        "approval_requested"
    ]
    assert "pay" not in paths(shop)
    await approve(shop, kept)
    assert (await end_of(shop, kept))["status"] == "success"
    assert [each.json for each in shop.upstream.at("/pay")] == [{"order": "2"}]


async def test_a_lookup_uses_the_users_own_account(shop):
    ann, _ = await customers(shop, action("order", "GET"))
    await shop.register(action("pay"), name="till")
    await set_rules(shop, OWN)
    shop.upstream.on("/order", {"customer": ann.id})

    asked = await ann.invoke("pay", {"order": "1"})
    await ann.enter("the-token-of-ann", asked.error.details["url"])

    assert (asked.error.code, (await ann.invoke("pay", {"order": "1"})).status) == (
        "connection_required",
        "success",
    )
    assert [each.headers["Authorization"] for each in shop.upstream.at("/order")] == [
        "Bearer the-token-of-ann"
    ]


async def test_a_resource_or_prompt_is_refused_rather_than_held(shop):
    async with serving_library() as library:
        library.shelf["lib://a"] = "text"
        await register(shop, library.where)
        await set_rules(shop, ASK | {"actions": ["up.*"]})
        async with official_client(shop, NEW) as client:
            with pytest.raises(MCPError, match="rule ask does not allow"):
                await client.read_resource("reach://mcp/up/lib://a")
            with pytest.raises(MCPError, match="rule ask does not allow"):
                await client.get_prompt("up__review", {"book": "lib://a"})
    assert await shop.admin("GET", "approvals", tenant=shop.name) == []


async def test_no_rule_stops_the_steps_of_an_undo(shop):
    await shop.register(action("unx"), name="base")
    await flow(shop, step("unx"), name="undo")
    await shop.register(action("x", compensate={"action": "undo"}))
    await flow(shop, step("x"), {"id": "check", "require": "params.ok"})
    await set_rules(shop, NO | {"actions": ["un*"]})

    assert (await shop.invoke("flow", wait=60)).status == "business_error"
    assert ((await shop.invoke("undo")).error.code, paths(shop)) == ("denied", ["x", "unx"])


async def test_a_fallbacks_step_is_recorded_though_an_undo_called_its_action_first(shop):
    await shop.register(action("read", "GET"), action("send"), name="base")
    await flow(shop, step("read"), step("send"), name="both")
    await shop.register(
        action("x", compensate={"action": "both"}), action("y", fallback={"action": "both"}), retry={"max": 0}
    )
    await flow(shop, step("x"), {"id": "check", "require": "params.ok"})
    await set_rules(shop, NO | {"actions": ["send"], "after": ["read"]})
    shop.upstream.on("/y", answer(status=429))
    await shop.invoke("flow", wait=60)

    _, session = await shop.request("POST", "/v1/sessions")
    await shop.invoke("y", wait=60, **session)

    assert paths(shop) == ["x", "read", "send", "y", "read"]
