"""A fallback answers for an action that certainly did nothing, once, and within the app's scopes."""

import pytest

from tests.support.gateway import AdminRefused, action
from tests.support.upstream import Gate, answer, hang_up

DOWN = answer({}, 503)
NOTE = action("note")
TO_NOTE = {"action": "note", "params": "{about: params.id}"}
NAMED = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
LOOK = action("look", "GET", fallback=TO_NOTE, output_schema=NAMED)
SEND = action("send", fallback=TO_NOTE, no_effect=[503])
PYTHON = """
from agent_reach import ActionResult, BaseConnector

class Stock(BaseConnector):
    name, version, description, input_schema = "stock", "1.0.0", "Units on hand.", {"type": "object"}
    effect = "read"
    breaker = {"failures": 1}
    fallback = {"data": {"units": None}}

    async def execute(self, ctx, params):
        return ActionResult.fail(status_code=503, message="Down")
"""


async def serve(shop, *actions, **keys):
    await shop.register(NOTE, name="desk")
    await shop.register(*actions, retry={"max": 0}, **keys)
    shop.upstream.on("/look", DOWN)
    shop.upstream.on("/send", DOWN)
    shop.upstream.on("/note", {"left": True})


async def test_a_read_falls_back_to_a_write_once_for_each_key(shop, upstream):
    await serve(shop, LOOK, breaker={"failures": 2})
    replies = [await shop.invoke("look", {"id": 7}, idempotency_key="k") for _ in range(3)]
    assert [(each.ok, each.degraded, each.data) for each in replies] == [(True, True, {"left": True})] * 3
    assert "look is unavailable and was not done" in replies[0].warnings[0]
    assert (await shop.task(replies[0].task_id))["action"] == "note"
    assert (await shop.invoke("look", {"id": 8}, idempotency_key="k")).degraded
    assert [each.json for each in upstream.at("/note")] == [{"about": 7}, {"about": 8}]
    assert len(upstream.at("/look")) == 2


async def test_a_repeat_with_no_key_meets_the_duplicate_guard(shop, upstream):
    await serve(shop, LOOK)
    assert (await shop.invoke("look", {"id": 7})).degraded
    assert "this repeat was not sent" in (await shop.invoke("look", {"id": 7})).warnings[0]
    assert len(upstream.at("/note")) == 1


async def test_a_key_that_fell_back_never_does_the_write_as_well(each_shop, upstream):
    shop = each_shop
    await serve(shop, SEND, breaker={"failures": 1, "cooldown": 600})
    keys = {"failed": {"id": 1}, "refused": {"id": 2}}
    first = [await shop.invoke("send", params, idempotency_key=key) for key, params in keys.items()]
    await shop.register(SEND, version="1.0.1")
    upstream.on("/send", {})
    again = [await shop.invoke("send", params, idempotency_key=key) for key, params in keys.items()]
    assert [(each.ok, each.degraded, each.replayed) for each in again] == [(True, True, True)] * 2
    assert [each.task_id for each in again] == [each.task_id for each in first]
    assert (
        await shop.invoke("send", {"id": 3}, idempotency_key="refused")
    ).error.code == "idempotency_conflict"
    assert (len(upstream.at("/send")), len(upstream.at("/note"))) == (1, 2)


async def test_never_after_a_refusal_or_a_write_that_may_have_happened(shop, upstream):
    await serve(shop, SEND, breaker={"failures": 1})
    upstream.on("/send", answer({}, 400), hang_up)
    assert (await shop.invoke("send", {"id": 1})).status == "business_error"
    assert (await shop.invoke("send", {"id": 2})).status == "unknown"
    assert (await shop.invoke("send", {"id": 2})).status == "rejected"
    assert upstream.at("/note") == []


async def test_never_beyond_the_apps_scopes(shop, upstream):
    await serve(shop, LOOK)
    reply = await shop.invoke("look", {"id": 7}, app=await shop.new_app("look"))
    assert (reply.status, reply.degraded, reply.warnings) == ("system_error", False, [])
    assert upstream.at("/note") == []


@pytest.mark.parametrize("how", [{"mode": "async"}, {"wait": 0}], ids=["queued", "slow"])
async def test_a_task_falls_back_after_its_caller_has_gone(shop, upstream, how):
    await serve(shop, LOOK)
    upstream.on("/look", gate := Gate(DOWN))
    accepted = await shop.invoke("look", {"id": 7}, **how)
    gate.open()
    result = (await shop.task(accepted.task_id, 30))["result"]
    assert (result["status"], result["degraded"], result["data"]) == ("success", True, {"left": True})


async def test_a_fallback_that_may_have_happened_is_unknown_and_is_not_sent_again(shop, upstream):
    await serve(shop, SEND)
    upstream.on("/note", hang_up)
    for _ in range(2):
        reply = await shop.invoke("send", {"id": 1}, idempotency_key="k")
        assert (reply.status, reply.degraded) == ("unknown", True)
        assert (await shop.task(reply.task_id))["action"] == "note"
    assert len(upstream.received) == 2


async def test_a_result_that_does_not_fit_falls_back_and_chains_are_not_followed(shop, upstream):
    await serve(shop, LOOK, action("first", "GET", fallback={"action": "look"}))
    upstream.on("/first", DOWN)
    upstream.on("/look", {"name": []})
    reply = await shop.invoke("first", {"id": 7})
    assert (reply.error.code, upstream.at("/look")[0].query) == ("upstream_error", {"id": "7"})
    assert upstream.at("/note") == []
    assert (await shop.invoke("look", {"id": 7})).degraded


async def test_a_python_connector_has_both_as_class_attributes(shop):
    await shop.register_file("stock.py", PYTHON)
    for attempts in (1, 0):
        reply = await shop.invoke("stock", wait=60)
        assert (reply.data, reply.degraded) == ({"units": None}, True)
        assert len((await shop.trace(reply.trace_id))[0]["attempts"]) == attempts


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ({"action": "nothing"}, "no such action"),
        ({"action": "a"}, "a > a"),
        ({"action": "b"}, "a > b > a"),
        ({"action": "b", "data": 1}, "exactly one"),
        ({}, "exactly one"),
    ],
)
async def test_a_fallback_that_cannot_serve_is_not_registered(shop, rule, said):
    with pytest.raises(AdminRefused, match=said):
        await shop.register(action("a", fallback=rule), action("b", fallback={"action": "a"}))
