"""A cached read goes only to whoever asked for it."""

import json

import pytest

from agent_reach.calls.layers import cache
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.upstream import answer, eventually

LOOK = action("look", "GET", cache_ttl=600)


@pytest.fixture(autouse=True)
def numbered_answers(upstream):
    upstream.on("/look", lambda _: {"n": len(upstream.at("/look")), "more": True})


async def test_an_answer_is_reused_only_for_the_same_caller_params_and_version(shop, upstream):
    async with new_tenant(shop.gateway, upstream) as neighbour:
        await shop.register(LOOK)
        await neighbour.register(LOOK)
        other = await shop.new_app("*")
        callers = [
            {},
            {"app": other},
            {"user_id": "1"},
            {"user_id": "2"},
            {"session_id": "1"},
            {"params": {"q": 1}},
        ]

        async def numbers(**more):
            replies = [await shop.invoke("look", **each, **more) for each in callers]
            return [reply.data["n"] for reply in (*replies, await neighbour.invoke("look"))]

        assert await numbers(fields=["n"]) == await numbers() == [1, 2, 3, 4, 5, 6, 7]
    again = await shop.invoke("look")
    assert again.data == {"n": 1, "more": True} and "saved answer" in again.warnings[0]
    await shop.register(LOOK, version="1.1.0")
    assert (await shop.invoke("look")).data["n"] == 8


async def test_a_failure_is_not_kept_and_a_write_or_time_ends_an_answer(shop, upstream):
    await shop.register(
        LOOK, action("change"), action("brief", "GET", cache_ttl=0.1), action("odd", "GET", cache_ttl=600)
    )
    upstream.on("/odd", answer(status=404), {"ok": True})
    assert [(await shop.invoke("odd")).status for _ in range(2)] == ["business_error", "success"]

    await shop.invoke("look")
    await shop.invoke("change")
    assert (await shop.invoke("look")).data["n"] == 2

    async def asked_twice():
        await shop.invoke("brief")
        return len(upstream.at("/brief")) == 2

    await eventually(asked_twice)


async def test_a_write_cannot_be_cached(shop):
    with pytest.raises(AdminRefused, match="only a read can be cached"):
        await shop.register(action("change", cache_ttl=5))


async def test_only_its_own_tenants_credentials_and_steps_drop_an_answer(shop, upstream):
    await shop.register(LOOK, action("change"))
    step = {"name": "go", "description": "Goes.", "input_schema": {"type": "object"}}
    steps = {"steps": [{"id": "one", "action": "change"}]}
    flow = {"kind": "workflow", "name": "flow", "version": "1.0.0", "actions": [step | steps]}
    await shop.register_file("flow.json", json.dumps(flow))
    await shop.invoke("look")
    async with new_tenant(shop.gateway, upstream) as neighbour:
        await neighbour.register(LOOK, action("change"))
        await neighbour.credential("crm", "a secret of theirs")
        await neighbour.invoke("change")
    await shop.new_app("*")
    assert (await shop.invoke("look")).data["n"] == 1

    await shop.credential("crm", "a secret of its own")
    assert (await shop.invoke("look")).data["n"] == 2
    assert (await shop.invoke("go", wait=30)).ok
    assert (await shop.invoke("look")).data["n"] == 3


def test_the_cache_is_bounded_and_a_tenant_that_fills_it_loses_only_its_own_answers():
    answers, large = cache.Answers(), cache.Answer(0, (0, 0), bytes(cache.MAX_ANSWER_BYTES))
    keys = [str(number).encode() for number in range(1000)]
    for tenant, own in (("modest", keys[:50]), ("greedy", keys * 2), ("late", keys[:50])):
        for key in own:
            answers.keep(answers.of(tenant), key, large)

    modest, greedy, late = (answers.of(tenant).by_key for tenant in ("modest", "greedy", "late"))
    assert len(modest) == len(late) == 50 and keys[-1] in greedy
    assert cache.MAX_BYTES * 0.9 < (100 + len(greedy)) * cache.MAX_ANSWER_BYTES <= cache.MAX_BYTES
