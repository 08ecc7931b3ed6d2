"""Each kind of limit, watched from outside one gateway."""

import asyncio

import pytest

from tests.limits.limits import HOUR, outcome, set_limits
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.upstream import Gate, eventually


async def test_min_interval_is_kept_by_session_and_action(shop, upstream):
    await shop.register(action("a", "GET", min_interval=100), action("b", "GET", min_interval=100))
    other = await shop.new_app("*")
    callers = [
        {"session_id": "1"},
        {"session_id": "2"},
        {"user_id": "1"},
        {},
        {"session_id": "1", "app": other},
    ]

    first = [await shop.invoke(name, **caller) for name in "ab" for caller in callers]
    second = [await shop.invoke("a", {"other": "params"}, **caller) for caller in callers]

    assert all(reply.ok for reply in first) and len(upstream.received) == 10
    assert {outcome(reply) for reply in second} == {"min_interval"}
    assert second[0].error.retryable and 0 < second[0].error.retry_after <= 100
    assert "once every 100 s" in second[0].error.message


async def test_waiting_for_retry_after_is_enough(shop):
    await shop.register(action("a", "GET", min_interval=0.3))
    while (reply := await shop.invoke("a")).ok:
        pass
    await asyncio.sleep(reply.error.retry_after + 0.002)
    assert (await shop.invoke("a")).ok


async def test_a_python_connector_has_min_interval_and_cache_ttl(shop):
    source = """
import uuid
from agent_reach import ActionResult, BaseConnector
class Look(BaseConnector):
    name, version, description, effect = "look", "1.0.0", "Looks.", "read"
    input_schema = {"type": "object"}
    min_interval = 100
    cache_ttl = 100
    async def execute(self, ctx, params):
        return ActionResult.success(data={"id": uuid.uuid4().hex})
"""
    await shop.register_file("look.py", source)
    replies = [await shop.invoke("look", user_id="u", session_id=each, wait=60) for each in "112"]
    assert [outcome(reply) for reply in replies] == ["success", "min_interval", "success"]
    assert replies[0].data == replies[2].data


async def test_limits_count_what_they_name_and_a_refusal_uses_up_nothing(each_shop, upstream):
    shop = each_shop
    await shop.register(action("mail.a", "GET"), action("mail.b", "GET"), action("look", "GET"))
    other = await shop.new_app("*", name="other")
    await set_limits(
        shop,
        all={"daily": 5},
        mail={"rate": 1, "window": HOUR, "action": "mail.*", "per": ["app", "action"]},
        loops={"budget": 1, "app": "other"},
    )
    calls = [
        ("mail.a", {}, "success"),
        ("mail.a", {}, "mail"),
        ("mail.b", {"mode": "async"}, "accepted"),
        ("mail.a", {"app": other, "session_id": "1"}, "success"),
        ("mail.b", {"app": other, "session_id": "1"}, "loops"),
        ("mail.b", {"app": other, "session_id": "2"}, "success"),
        ("look", {}, "success"),
        ("look", {}, "all"),
    ]
    replies = [await shop.invoke(name, **how) for name, how, _ in calls]

    assert [outcome(reply) for reply in replies] == [expected for _, _, expected in calls]
    assert "Do not call it again" in replies[4].error.message
    await set_limits(shop, all={"daily": 6})
    assert [outcome(await shop.invoke("look")) for _ in range(2)] == ["success", "all"]
    async with new_tenant(shop.gateway, upstream) as neighbour:
        await neighbour.register(action("look", "GET"))
        await set_limits(neighbour, all={"daily": 1})
        assert (await neighbour.invoke("look")).ok


async def test_replays_duplicates_and_invalid_calls_are_free(shop, upstream):
    await shop.register(action("pay", input_schema={"type": "object", "required": ["n"]}))
    await set_limits(shop, two={"budget": 2})

    assert (await shop.invoke("pay", {"n": 1})).ok
    refused = [await shop.invoke("pay", {"n": 1}), await shop.invoke("pay")]
    twins = await asyncio.gather(
        *(shop.invoke("pay", {"n": 2}, idempotency_key="k", wait=60) for _ in range(8))
    )

    assert [reply.error.code for reply in refused] == ["duplicate_write", "invalid_params"]
    assert ({outcome(reply) for reply in twins}, len(upstream.received)) == ({"success"}, 2)
    assert outcome(await shop.invoke("pay", {"n": 3})) == "two"
    assert (await shop.invoke("pay", {"n": 2}, idempotency_key="k")).replayed


async def test_a_cap_refuses_sync_calls_and_queued_tasks_wait(each_shop, upstream):
    shop = each_shop
    await shop.register(action("job"), action("look", "GET"))
    await shop.register(action("other", "GET"), name="erp")
    await set_limits(shop, cap={"concurrency": 2, "per": ["connector"]})
    gate, running, most = Gate(), set(), []

    async def job(received):
        running.add(received.body)
        most.append(len(running))
        response = await gate(received)
        await asyncio.sleep(0.01)
        running.remove(received.body)
        return response

    upstream.on("/job", job)
    tasks = [await shop.invoke("job", {"n": -1}, wait=0)]
    tasks += [await shop.invoke("job", {"n": n}, mode="async") for n in range(6)]
    await upstream.arrival(2)

    refused = await shop.invoke("look")
    assert (outcome(refused), refused.error.retry_after) == ("cap", 1)
    assert (await shop.invoke("other")).ok
    assert (await shop.task(tasks[-1].task_id))["state"] == "PENDING"
    gate.open()
    assert {(await shop.task(each.task_id, 60))["state"] for each in tasks} == {"SUCCEEDED"}
    assert max(most) == 2

    async def admitted():
        return (await shop.invoke("look")).ok

    await eventually(admitted)


async def test_a_maintainer_cannot_lift_what_an_admin_set(shop):
    route = f"tenants/{shop.name}/limits"
    made = await shop.admin(
        "POST", "operators", {"name": shop.name, "role": "maintainer", "tenants": [shop.name]}
    )
    await set_limits(shop, plan={"daily": 5}, open={"rate": 5, "locked": False})

    async def maintainer(method, path, body=None):
        url, headers = (
            f"{shop.gateway.admin_url}/admin/v1/{path}",
            {"Authorization": f"Bearer {made['token']}"},
        )
        async with shop.http.request(method, url, json=body, headers=headers) as response:
            return response.status

    for attempt in [
        ("PUT", f"{route}/plan", {"daily": 6}),
        ("PUT", f"{route}/plan", {"daily": 5, "locked": False}),
        ("PUT", f"{route}/plan", {"daily": 5, "app": "nobody"}),
        ("PUT", f"{route}/mine", {"daily": 5, "locked": True}),
        ("DELETE", f"{route}/plan"),
        ("PUT", route, {"limits": {}}),
    ]:
        assert await maintainer(*attempt) == 403, attempt
    assert await maintainer("DELETE", f"{route}/open") == 200
    for _ in range(2):
        assert await maintainer("PUT", route, {"limits": {"plan": {"daily": 5}, "我的": {"rate": 1}}}) == 200

    assert await shop.admin("GET", route) == {
        "limits": {"plan": {"daily": 5, "locked": True}, "我的": {"rate": 1, "locked": False}}
    }
    trail = await shop.admin("GET", "audit", actor=shop.name)
    assert [each["change"] for each in trail] == ["limit.replace", "limit.delete"]


async def test_a_limit_that_makes_no_sense_is_refused_with_the_fix(shop):
    for limit, words in [
        ({}, "exactly one of"),
        ({"rate": 1, "daily": 1}, "set two limits"),
        ({"daily": 1, "window": 5}, "window goes with"),
        ({"concurrency": 1, "per": ["app"]}, "by connector"),
        ({"rate": 0}, "greater than or equal to 1"),
        ({"rate": 1, "per": ["moon"]}, "'session'"),
    ]:
        with pytest.raises(AdminRefused, match=words):
            await set_limits(shop, bad=limit)
    with pytest.raises(AdminRefused, match="a name has"):
        await shop.admin("PUT", f"tenants/{shop.name}/limits/a b", {"rate": 1})
    assert await shop.admin("GET", "limits", tenant=shop.name) == []


async def test_a_shared_connector_counts_against_its_callers_tenant(shop, upstream):
    await shop.register(action("look", "GET", cache_ttl=600))
    await set_limits(shop, owner={"daily": 1})
    async with new_tenant(shop.gateway, upstream) as guest:
        await shop.admin("POST", "connectors/crm/share", {"tenant": guest.name}, tenant=shop.name)
        await set_limits(guest, guest={"daily": 2})

        assert [outcome(await guest.invoke("look")) for _ in range(3)] == ["success", "success", "guest"]
        assert [outcome(await shop.invoke("look")) for _ in range(2)] == ["success", "owner"]
        assert len(upstream.received) == 2
