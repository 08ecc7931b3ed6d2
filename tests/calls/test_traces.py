"""Every call leaves a trace, and its id ties the reply, the upstream's request and the log together."""

import json
import uuid

import pytest

from tests.support.gateway import action, new_tenant
from tests.support.upstream import answer, eventually, hang_up

COUNT = {"type": "object", "properties": {"item_count": {"type": "integer"}}}


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_a_trace_tells_the_whole_call(each_shop, upstream, effect):
    await each_shop.register(action("act", effect=effect, input_schema=COUNT))
    upstream.on("/act", answer({}, 429), {"id": 7})
    caller = {"user_id": "用户", "session_id": "s-1", "agent_id": "a-1", "reason": "The user asked."}

    reply = await each_shop.invoke("act", {"itemCount": "3"}, **caller)
    _, trace = await each_shop.request("GET", f"/v1/traces/{reply.trace_id}")

    [call] = trace["calls"]
    expected = caller | {
        "tenant": each_shop.name,
        "app": "agent",
        "action": "act",
        "version": "1.0.0",
        "params_sent": {"itemCount": "3"},
        "params": {"item_count": 3},
        "status": "success",
        "result": {"id": 7},
        "task_id": reply.task_id,
    }
    assert {name: call[name] for name in expected} == expected
    assert [(each["status"], each["code"]) for each in call["attempts"]] == [
        (429, "upstream_rate_limited"),
        (200, None),
    ]
    assert 0 < sum(each["duration_ms"] for each in call["attempts"]) < call["duration_ms"]


async def test_refusals_are_traced(each_shop):
    await each_shop.register(action("act", input_schema=COUNT))
    await each_shop.invoke("act", idempotency_key="k")

    refusals = {
        "unauthenticated": await each_shop.invoke("act", app={"api_key": "wrong"}),
        "invalid_request": await each_shop.invoke("act", timeout=-1),
        "forbidden": await each_shop.invoke("act", app=await each_shop.new_app("other")),
        "unknown_action": await each_shop.invoke("nothing"),
        "invalid_params": await each_shop.invoke("act", {"item_count": "some"}),
        "duplicate_write": await each_shop.invoke("act"),
        "idempotency_conflict": await each_shop.invoke("act", {"item_count": 1}, idempotency_key="k"),
    }

    for code, reply in refusals.items():
        [call] = await each_shop.trace(reply.trace_id)
        assert (reply.error.code, call["status"], call["code"], call["attempts"]) == (
            code,
            "rejected",
            code,
            [],
        )


@pytest.mark.parametrize("given", ["valid", "zeros", "garbled", "none"])
async def test_the_trace_id_travels_upstream(shop, upstream, given):
    await shop.register(action("find", "GET"))
    own = uuid.uuid4().hex
    ids = {"valid": own, "zeros": "0" * 32, "garbled": own[:9]}
    headers = {"traceparent": f"00-{ids[given]}-00f067aa0ba902b7-01"} if given in ids else {}

    reply = await shop.invoke("find", headers=headers)

    assert (len(reply.trace_id), reply.trace_id == ids.get(given)) == (32, given == "valid")
    assert upstream.received[0].headers["traceparent"].split("-")[1] == reply.trace_id


async def test_an_app_sees_only_its_own_calls_under_a_trace_id(shop, upstream):
    await shop.register(action("find", "GET"))
    neighbour = await shop.new_app("*")
    trace_id = uuid.uuid4().hex
    for app in (shop.app, neighbour):
        await shop.invoke("find", app=app, headers={"traceparent": f"00-{trace_id}-00f067aa0ba902b7-01"})

    _, own = await shop.request("GET", f"/v1/traces/{trace_id}")
    async with new_tenant(shop.gateway, upstream) as stranger:
        status, _ = await stranger.request("GET", f"/v1/traces/{trace_id}")

    assert ([call["app_id"] for call in own["calls"]], status) == ([shop.app["app_id"]], 404)


async def test_a_large_call_is_cut_in_its_trace_but_sent_whole(shop, upstream):
    await shop.register(action("save"))

    reply = await shop.invoke("save", {"text": "x" * 900_000})
    [call] = await shop.trace(reply.trace_id)

    assert len(upstream.received[0].json["text"]) == 900_000
    assert (call["cut_in_trace"], len(json.dumps(call)) < 80_000) == (["params_sent", "params"], True)


async def test_a_log_line_has_its_calls_trace_id(shop, upstream):
    await shop.register(action(shop.name, path="/pay"))
    upstream.on("/pay", hang_up)

    reply = await shop.invoke(shop.name)

    lines = await eventually(
        lambda: [
            json.loads(line) for line in shop.gateway.log.splitlines() if f'"action": "{shop.name}"' in line
        ]
    )
    assert [(line["trace_id"], line["status"]) for line in lines] == [(reply.trace_id, "unknown")]
