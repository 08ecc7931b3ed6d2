"""Workflows where they meet fallbacks, breakers, limits, reconciliation and sharing."""

import pytest

from tests.support.gateway import action, new_tenant
from tests.support.upstream import answer, eventually, hang_up
from tests.workflows.flows import end_of, flow, open_shop, paths, step, task_in

NO = answer(status=400)
# Certainly not done.
BUSY = answer(status=429)
SEEN = {"action": "seen", "applied": "data.seen"}

BOOKING = """
from agent_reach import ActionResult, BaseConnector

class Book(BaseConnector):
    name = "book"
    version = "1.0.0"
    description = "Books a room."
    input_schema = {"type": "object"}
    output_schema = {"type": "object", "properties": {}}

    async def execute(self, ctx, params):
        return ActionResult.success({"id": "R-1"})

    async def compensate(self, ctx, params, data):
        async with ctx.http.post(params["url"], json=data):
            return ActionResult.success()
"""


def named(reply, part):
    return [each["step"] for each in reply.error.details[part]]


async def test_a_python_connector_s_own_method_undoes_its_step(shop):
    await open_shop(shop)
    shop.upstream.on("/c", NO)
    await shop.register_file("book.py", BOOKING)
    await flow(shop, step("book", params="{url: params.url}"), step("c"))

    reply = await shop.invoke("flow", {"url": f"{shop.upstream.url}/unbook"}, wait=60)

    assert named(reply, "undone") == ["book"]
    assert [each.json for each in shop.upstream.at("/unbook")] == [{"id": "R-1"}]


async def test_a_fallback_that_leaves_steps_is_partial_and_keeps_its_key(shop):
    await open_shop(shop, action("mail"))
    await flow(shop, step("mail"), step("c"))
    await shop.register(action("order", fallback={"action": "flow"}), name="orders", retry={"max": 0})
    shop.upstream.on("/order", BUSY, {})
    shop.upstream.on("/c", NO)

    for _ in range(2):
        reply = await shop.invoke("order", idempotency_key="k", wait=60)
        assert (reply.status, reply.degraded, named(reply, "left")) == ("partial", True, ["mail"])
    assert paths(shop) == ["order", "mail", "c"]


async def test_a_workflow_that_stands_in_follows_no_further_fallback(shop):
    await shop.register(action("look", "GET"))
    await flow(shop, step("look"))
    looping = action("look", "GET", fallback={"action": "flow"})
    await shop.register(looping, version="1.1.0", retry={"max": 0}, breaker=False)
    shop.upstream.on("/look", BUSY)

    assert (await shop.invoke("look", wait=20)).status == "system_error"
    assert paths(shop) == ["look", "look"]


async def test_a_fallback_does_not_pass_for_an_undo(shop):
    await open_shop(shop, action("release", fallback={"data": {}}))
    await flow(shop, step("release"), name="giving_back")
    await shop.register(action("take", compensate={"action": "giving_back"}), name="stock")
    await flow(shop, step("take"), step("c"))
    shop.upstream.on("/c", NO)
    shop.upstream.on("/release", answer(status=403), {})

    reply = await shop.invoke("flow", wait=60)

    assert (named(reply, "undone"), paths(shop)) == (["take"], ["take", "c", "release", "release"])


async def test_a_read_that_can_fall_back_to_a_write_makes_its_workflow_a_write(shop):
    await open_shop(shop, action("look", "GET", fallback={"action": "a"}))
    await flow(shop, step("look"))
    shop.upstream.on("/look", BUSY)

    replies = [await shop.invoke("flow", idempotency_key="k", wait=60) for _ in range(2)]

    assert [(each.degraded, each.replayed) for each in replies] == [(True, False), (True, True)]
    assert paths(shop) == ["look", "a"]


async def test_a_degraded_run_is_still_cut_to_its_schema(shop):
    await open_shop(shop, action("look", "GET", fallback={"data": {}}))
    await flow(shop, step("look"), step("a"), output_schema={"type": "object", "properties": {"look": {}}})
    shop.upstream.on("/look", BUSY)

    reply = await shop.invoke("flow", wait=60)

    assert (reply.degraded, reply.data) == (True, {"look": {}})


async def test_neither_a_run_nor_a_failed_call_keeps_the_slot_that_it_waits_for(shop):
    await open_shop(shop, action("order", fallback={"action": "b"}))
    await flow(shop, step("a"))
    shop.upstream.on("/order", BUSY)
    await shop.admin("PUT", f"tenants/{shop.name}/limits", {"limits": {"one": {"concurrency": 1}}})

    assert (await shop.invoke("order", wait=20)).degraded
    assert (await shop.invoke("flow", wait=20)).status == "success"


async def test_a_stopped_run_withdraws_the_step_that_waits_for_a_breaker(each_shop):
    shop = each_shop
    await open_shop(shop)
    await shop.register(
        action("look", "GET"), action("send"), name="sick", breaker={"failures": 1, "cooldown": 600}
    )
    await flow(shop, step("a"), step("send"))
    shop.upstream.on("/look", answer(status=500))
    await shop.invoke("look")
    accepted = await shop.invoke("flow", mode="async")
    await eventually(lambda: shop.admin("GET", "tasks", tenant=shop.name, action="send", state="PENDING"))

    await shop.request("POST", f"/v1/tasks/{accepted.task_id}/cancel")

    assert (await shop.task(accepted.task_id, wait=20))["state"] == "CANCELLED"
    assert paths(shop) == ["look", "a", "una"]


@pytest.mark.parametrize("nested", [False, True])
async def test_reconciliation_does_not_do_an_undone_step_again(shop, nested):
    repair = {"effect": "idempotent", "reconcile": SEEN | {"settle_after": 0.01, "on_mismatch": "retry"}}
    await open_shop(shop, action("seen", "GET"), a=repair)
    await flow(shop, step("a"), name="inner", compensate={"action": "una"})
    await flow(shop, step("inner" if nested else "a"), step("c"))
    shop.upstream.on("/c", NO)
    shop.upstream.on("/seen", lambda _: {"seen": "una" not in paths(shop)})
    await shop.invoke("flow", wait=60)
    [task] = await shop.admin("GET", "tasks", tenant=shop.name, action="a")

    checked = await shop.admin("POST", f"tasks/{task['task_id']}/reconcile")

    assert (checked["state"], paths(shop).count("a")) == ("SUCCEEDED", 1)
    assert await shop.admin("GET", "alerts", tenant=shop.name) == []


async def test_an_undone_write_is_not_called_already_done(shop):
    await open_shop(shop)
    await flow(shop, step("a"), step("c"))
    shop.upstream.on("/c", NO)
    await shop.invoke("flow", wait=60)

    assert (await shop.invoke("a", wait=60)).status == "success"


@pytest.mark.parametrize("undoable", [True, False])
async def test_a_step_that_turns_out_to_have_happened_reopens_its_run(each_shop, undoable):
    shop = each_shop
    undo = {"compensate": {"action": "unb"}} if undoable else {}
    await open_shop(shop, action("seen", "GET"), action("pay", reconcile=SEEN, **undo))
    await flow(shop, step("pay"), step("c"), name="inner")
    await flow(shop, step("a"), step("inner"))
    shop.upstream.on("/pay", hang_up)
    accepted = await shop.invoke("flow", mode="async")
    lost = await task_in(shop, "UNKNOWN")
    await shop.admin("POST", f"tasks/{lost}/resolve", {"applied": False})
    assert (await end_of(shop, accepted))["status"] == "system_error"

    shop.upstream.on("/seen", {"seen": True})
    await shop.admin("POST", f"tasks/{lost}/reconcile")

    async def mended():
        return "unb" in paths(shop) if undoable else (await end_of(shop, accepted))["status"] == "partial"

    await eventually(mended)
    assert [each for each in paths(shop) if each != "seen"] == ["a", "pay", "una"] + ["unb"] * undoable


async def test_a_run_whose_step_is_disabled_is_not_listed_and_does_nothing(shop):
    await open_shop(shop)
    await shop.register(action("send"), name="mail")
    await flow(shop, step("a"), step("send"))
    await shop.admin("POST", "connectors/mail/disable", tenant=shop.name)

    reply = await shop.invoke("flow", wait=60)

    assert (reply.status, reply.error.code, paths(shop)) == ("system_error", "unavailable", [])
    assert "flow" not in [each["action"] for each in (await shop.request("GET", "/v1/tools"))[1]["tools"]]


@pytest.mark.parametrize("value", ["&params", 'to_string(`"\\ud800"`)'])
async def test_a_value_that_is_not_json_does_not_hang_a_run(shop, value):
    await open_shop(shop)
    await flow(shop, step("a"), output=f"{{x: {value}}}")
    await flow(shop, step("b"), step("c", params=f"{{x: {value}}}"), name="other")

    assert (await shop.invoke("flow", wait=20)).status == "success"
    assert (await shop.invoke("other", wait=20)).status != "accepted"


async def test_an_undo_whose_params_are_not_json_is_left(shop):
    await open_shop(shop, action("take", compensate={"action": "una", "params": "{id: &data}"}))
    await flow(shop, step("take"), step("c"))
    shop.upstream.on("/c", NO)

    assert named(await shop.invoke("flow", wait=20), "left") == ["take"]


async def test_a_shared_workflow_reaches_only_its_owner_s_actions(shop, gateway):
    await open_shop(shop)
    await flow(shop, step("a"), step("c"))
    shop.upstream.on("/c", NO)
    async with new_tenant(gateway, shop.upstream) as other:
        await other.register(action("a"), action("c"), name="own")
        await shop.admin("POST", "connectors/flow/share", {"tenant": other.name}, tenant=shop.name)

        assert (await other.invoke("flow", wait=60)).status == "system_error"
        assert paths(shop) == []
