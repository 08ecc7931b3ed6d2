"""Totals, as agents and approvers meet them."""

import asyncio
import json
from collections import Counter
from contextlib import suppress

import pytest

from tests.support.gateway import AdminRefused, Tenant, action, new_tenant
from tests.support.upstream import answer, eventually, hang_up
from tests.workflows.flows import end_of


def cap(then="deny", name="cap", actions=("pay",), **total):
    total = {"of": "params.amount", "per": "params.order", "max": 100, "window": 3600} | total
    return {"name": name, "actions": actions, "total": total, "then": then}


async def set_rules(shop, *rules):
    await shop.admin("PUT", f"tenants/{shop.name}/policy", {"rules": rules})


def pay(shop, amount, order=1, name="pay", **more):
    return shop.invoke(name, {"amount": amount, "order": order}, allow_duplicate=True, **more)


def told(reply):
    return reply.error.code if reply.status == "rejected" else reply.status


async def approve(shop, held):
    with suppress(AdminRefused):
        await shop.admin("POST", f"approvals/{held.task_id}/approve", {})


async def awaited(shop):
    found = await shop.admin("GET", "approvals", tenant=shop.name)
    return {each["task_id"]: [one["name"] for one in each["approvals"]] for each in found}


async def test_a_total_is_exact_spans_apps_and_outlasts_edits(shop):
    await shop.register(action("pay"))
    await set_rules(shop, cap(max=0.3))
    other = await shop.new_app("*")

    replies = [await pay(shop, 0.1, 42, idempotency_key="k"), await pay(shop, "0.10", " 42", app=other)]
    replies += [await pay(shop, 0.1, 42, idempotency_key="k"), await pay(shop, 0.1, 42.0)]
    assert [told(each) for each in replies] == ["success"] * 4
    for amount, order in [(1e-9, "42"), (-1, 7), ("ten", 7), (None, 7), (0.1, None), (1e300, 7), (0.4, 7)]:
        refused = await pay(shop, amount, order)
        assert (told(refused), refused.error.details, refused.task_id) == ("denied", {"rule": "cap"}, None)
        assert "0.3" not in refused.error.message

    await set_rules(shop)
    await set_rules(shop, cap(name="another"), cap(max=0.4, window=7200))
    assert [told(await pay(shop, each, 42)) for each in (0.2, 0.1)] == ["denied", "success"]
    assert len(shop.upstream.received) == 4


async def test_only_a_write_that_certainly_failed_gives_its_amount_back(shop):
    as_text = {"type": "object", "properties": {"amount": {"type": "string"}, "order": {"type": "integer"}}}
    await shop.register(action("pay", input_schema=as_text))
    await set_rules(shop, cap())
    shop.upstream.on("/pay", answer({}, 422), hang_up, answer({}))

    failed, unknown, refused = [await pay(shop, "60.00") for _ in range(3)]
    assert [told(each) for each in (failed, unknown, refused)] == ["business_error", "unknown", "denied"]
    await shop.admin("POST", f"tasks/{unknown.task_id}/resolve", {"applied": False})
    assert told(await pay(shop, "100")) == "success"


async def test_fallbacks_and_steps_count(shop):
    await shop.register(action("pay", fallback={"action": "spare"}), action("spare"))
    steps = [{"id": "only", "action": "spare", "params": "params"}]
    run = {"name": "run", "description": "Pays.", "input_schema": {"type": "object"}, "steps": steps}
    flow = {"kind": "workflow", "name": "flow", "version": "1.0.0", "actions": [run]}
    await shop.register_file("flow.json", json.dumps(flow))
    await set_rules(shop, cap(actions=["pay", "spare"]))
    shop.upstream.on("/pay", answer({}, 429))

    assert ((first := await pay(shop, 60)).status, first.degraded) == ("success", True)
    assert [(await pay(shop, each, name="run")).ok for each in (41, 40, 1)] == [False, True, False]
    assert [each.json["amount"] for each in shop.upstream.at("/spare")] == [60, 40]


async def test_a_call_past_an_approve_total_is_held_and_counts_once_approved(shop):
    await shop.register(action("pay"))
    await set_rules(shop, cap("approve"), cap(name="hard", max=250))

    first, second, third, small = [await pay(shop, each) for each in (90, 100, 100, 10)]
    assert [told(each) for each in (first, second, third, small)] == [
        "success",
        "accepted",
        "accepted",
        "success",
    ]
    assert await awaited(shop) == {second.task_id: ["cap"], third.task_id: ["cap"]}
    await approve(shop, second)
    await approve(shop, third)

    assert (await end_of(shop, second))["status"] == "success"
    assert (await end_of(shop, third))["error"]["code"] == "denied"
    assert [told(await pay(shop, each)) for each in (51, 50)] == ["denied", "accepted"]


async def test_held_calls_are_no_way_round_a_total(each_shop):
    shop = each_shop
    await shop.register(action("pay", approval=True))
    # They were held before there was a total.
    held = [await pay(shop, 40) for _ in range(6)]
    await set_rules(shop, cap(), cap("approve", "soft", max=50))

    await asyncio.gather(*(approve(shop, each) for each in held))
    assert list((await awaited(shop)).values()) == [["soft"]] * 5
    await asyncio.gather(*(approve(shop, each) for each in held))

    ends = [await end_of(shop, each) for each in held]
    assert Counter(each["error"]["code"] if each.get("error") else "done" for each in ends) == {
        "done": 2,
        "denied": 4,
    }
    assert len(shop.upstream.received) == 2


async def test_two_nodes_share_a_total(postgres_gateway, own_gateway, upstream):
    async with new_tenant(postgres_gateway, upstream) as shop:
        await shop.register(action("pay"))
        await set_rules(shop, cap())
        env = postgres_gateway.env | {"AGENT_REACH_ADMIN_TOKEN": postgres_gateway.admin_token}
        there = Tenant(await asyncio.to_thread(own_gateway, env=env), upstream, shop.http)
        there.app = shop.app
        for order in range(12):
            calls = [pay(node, 60 + n, order) for n, node in enumerate([shop, there] * 3)]
            assert Counter(map(told, await asyncio.gather(*calls))) == {"success": 1, "denied": 5}


async def test_schedules_and_writes_that_may_be_repeated_count(shop):
    await shop.register(action("pay", duplicate_window=0), action("put", "PUT", effect="idempotent"))
    params = {"amount": 40, "order": 1}
    yearly = {"name": "yearly", "app": "agent", "action": "pay", "params": params, "cron": "0 0 1 7 *"}
    await shop.admin("POST", "schedules", yearly | {"tenant": shop.name})
    await set_rules(shop, cap(actions=["pay", "put"]))

    await shop.admin("POST", "schedules/yearly/run", tenant=shop.name)
    await eventually(lambda: shop.admin("GET", "tasks", tenant=shop.name, state="SUCCEEDED"))
    assert [told(await pay(shop, 40, name="put")) for _ in range(2)] == ["success", "denied"]
    with pytest.raises(AdminRefused, match="rule cap does not allow"):
        await shop.admin("POST", "schedules/yearly/run", tenant=shop.name)
