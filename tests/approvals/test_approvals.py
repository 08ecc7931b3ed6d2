"""Calls that a person must allow."""

import json

import pytest

from tests.support.gateway import AdminRefused, action
from tests.support.upstream import answer
from tests.workflows.flows import end_of, flow, open_shop, paths, step, task_in


async def decide(shop, verb, task_id, reason=None):
    return await shop.admin("POST", f"approvals/{task_id}/{verb}", {"reason": reason})


async def test_an_approval_covers_those_params_and_that_version_once(each_shop):
    shop = each_shop
    await shop.register(action("pay", approval=True))
    held = await shop.invoke("pay", {"amount": 5})
    await shop.register(action("pay", path="/new", approval=True), version="1.1.0")

    assert (held.status, (await shop.task(held.task_id))["state"]) == ("accepted", "AWAITING_APPROVAL")
    assert (await shop.invoke("pay", {"amount": 5})).error.code == "duplicate_write"
    [asked] = await shop.admin("GET", "approvals", tenant=shop.name)
    [alert] = await shop.admin("GET", "alerts", tenant=shop.name)
    assert (asked["params"], asked["version"], alert["kind"]) == (
        {"amount": 5},
        "1.0.0",
        "approval_requested",
    )
    assert paths(shop) == []

    await decide(shop, "approve", held.task_id, "Agreed by phone.")

    assert (await end_of(shop, held))["status"] == "success"
    with pytest.raises(AdminRefused, match="does not await"):
        await decide(shop, "approve", held.task_id)
    assert [(each.path, each.json) for each in shop.upstream.received] == [("/pay", {"amount": 5})]
    [entry] = await shop.admin("GET", "audit", tenant=shop.name, change="approval.approve")
    assert entry["after"]["reason"] == "Agreed by phone."
    assert await shop.admin("GET", "alerts", tenant=shop.name) == []


async def test_rejected_expired_and_cancelled_calls_are_never_sent(shop):
    await shop.register(action("pay", approval=True), action("soon", approval={"expires_after": 0.01}))
    rejected, cancelled, expired = [
        await shop.invoke(name, {"n": n}) for n, name in enumerate(["pay", "pay", "soon"])
    ]

    await decide(shop, "reject", rejected.task_id, "金额不对")
    await shop.request("POST", f"/v1/tasks/{cancelled.task_id}/cancel")

    errors = [(await end_of(shop, each))["error"] for each in (rejected, cancelled, expired)]
    assert [each["code"] for each in errors] == ["approval_rejected", "cancelled", "approval_expired"]
    assert "金额不对" in errors[0]["message"]
    assert (await shop.task(expired.task_id))["state"] == "CANCELLED"
    assert (paths(shop), await shop.admin("GET", "alerts", tenant=shop.name)) == ([], [])


async def test_only_a_plain_false_skips_it(shop):
    await shop.register(action("look", "GET", approval={"when": "abs(params.amount) > `100`"}))
    amounts = [{"amount": 5}, {"amount": 500}, {"amount": "5"}, {}]

    replies = [await shop.invoke("look", each) for each in amounts]

    assert [each.status for each in replies] == ["success", "accepted", "accepted", "accepted"]


async def test_a_failed_run_needs_a_new_approval_and_a_revoked_app_gets_none(shop):
    shop.upstream.on("/pay", answer(status=429))
    await shop.register(action("pay", approval=True), retry={"max": 0})
    held = await shop.invoke("pay", idempotency_key="k")
    await decide(shop, "approve", held.task_id)
    assert (await end_of(shop, held))["status"] == "system_error"

    assert (await shop.invoke("pay", idempotency_key="k")).status == "accepted"
    with pytest.raises(AdminRefused, match="asked for anew"):
        await shop.admin("POST", f"approvals/{held.task_id}/approve", {"attempt": 1})
    await shop.admin("POST", "apps/agent/revoke", {"scopes": ["*"]}, tenant=shop.name)
    with pytest.raises(AdminRefused, match="still held, as its app may no longer"):
        await decide(shop, "approve", held.task_id)

    [asked] = await shop.admin("GET", "approvals", tenant=shop.name)
    assert (asked["attempt"], asked["obstacle"], paths(shop)) == (2, "scope_missing", ["pay"])


@pytest.mark.parametrize(
    ("thing", "obstacle"), [("apps/agent", "app_disabled"), ("connectors/crm", "connector_disabled")]
)
async def test_a_call_that_could_only_fail_stays_held(shop, thing, obstacle):
    await shop.register(action("pay", approval=True))
    held = await shop.invoke("pay")
    await shop.admin("POST", f"{thing}/disable", tenant=shop.name)
    with pytest.raises(AdminRefused, match="is disabled"):
        await decide(shop, "approve", held.task_id)
    assert (await shop.admin("GET", f"tasks/{held.task_id}"))["obstacle"] == obstacle

    await shop.admin("POST", f"{thing}/enable", tenant=shop.name)
    await decide(shop, "approve", held.task_id)
    assert (await end_of(shop, held))["status"] == "success"


async def test_a_held_step_names_its_run_and_the_run_says_that_it_waits(shop):
    await open_shop(shop, action("mail"), action("pay", approval=True))
    await flow(shop, step("a"), step("pay"), name="inner")
    await flow(shop, step("mail"), step("inner"))
    run = await shop.invoke("flow", mode="async", reason="She asked.", idempotency_key="k")
    held = await task_in(shop, "AWAITING_APPROVAL")

    [asked] = await shop.admin("GET", "approvals", tenant=shop.name)
    about = asked["workflow"]
    assert (about["task_id"], about["reason"], about["step"]) == (run.task_id, "She asked.", "inner/pay")
    assert {each["step"]: each["fate"] for each in about["steps"]} == {"mail": "stays", "a": "undoable"}
    repeated = await shop.invoke("flow", mode="async", idempotency_key="k")
    for warnings in (repeated.warnings, (await shop.task(run.task_id))["result"]["warnings"]):
        assert "A person must approve a step" in warnings[0]

    await decide(shop, "reject", held)
    assert (await end_of(shop, run))["status"] == "partial"
    about = (await shop.admin("GET", f"tasks/{held}"))["workflow"]
    assert {each["step"]: each["fate"] for each in about["steps"]} == {"mail": "stays", "a": "undone"}


async def test_a_sync_run_whose_wait_ends_says_that_it_waits_for_a_person(shop):
    await shop.register(action("pay", approval=True))
    await flow(shop, step("pay"))
    reply = await shop.invoke("flow", wait=2)
    assert (reply.status, "A person must approve a step" in reply.warnings[0]) == ("accepted", True)


async def test_it_holds_over_mcp_in_a_stream_and_for_a_fallback(shop):
    shop.upstream.on("/sick", answer(status=429))
    await shop.register(
        action("pay", approval=True), action("sick", fallback={"action": "pay"}), retry={"max": 0}
    )
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "pay", "arguments": {"n": 1}},
    }

    _, over_mcp = await shop.request(
        "POST", "/mcp", headers={"Accept": "application/json, text/event-stream"}, json=call
    )
    streamed = await shop.http.post(
        f"{shop.gateway.url}/v1/invoke",
        json={"action": "pay", "params": {"n": 2}, "mode": "stream"},
        headers={"Authorization": f"Bearer {shop.app['api_key']}"},
    )
    fell_back = await shop.invoke("sick", {"n": 3}, wait=30)

    assert "must approve" in over_mcp["result"]["content"][0]["text"]
    assert '"accepted"' in await streamed.text()
    assert (fell_back.status, paths(shop)) == ("accepted", ["sick"])
    assert len(await shop.admin("GET", "approvals", tenant=shop.name)) == 3


async def test_it_holds_a_workflow_its_steps_and_their_undos(shop):
    await shop.register(
        action("a", compensate={"action": "una"}), action("una", approval=True), action("b", approval=True)
    )
    await flow(shop, step("a"), step("b"), approval=True)
    held = await shop.invoke("flow")

    seen = []
    for verb in ("approve", "reject", "approve"):
        waiting = await task_in(shop, "AWAITING_APPROVAL")
        seen.append(paths(shop))
        await decide(shop, verb, waiting)

    assert (await end_of(shop, held))["error"]["code"] == "approval_rejected"
    assert (seen, paths(shop)) == ([[], ["a"], ["a"]], ["a", "una"])


async def test_a_failed_sibling_withdraws_the_request(shop):
    await open_shop(shop, a={"approval": True})
    shop.upstream.on("/b", answer(status=400))
    await flow(shop, step("a"), step("b", needs=[]))

    assert (await shop.invoke("flow", wait=60)).status == "business_error"
    assert await shop.admin("GET", "approvals", tenant=shop.name) == []


async def test_an_approver_can_reveal_what_is_masked_and_it_is_audited(shop):
    await shop.register(action("pay", approval=True))
    await shop.credential("bank", "a-credential-of-the-tenant")
    held = await shop.invoke("pay", {"password": "hunter22", "note": "a-credential-of-the-tenant"})
    [asked] = await shop.admin("GET", "approvals", tenant=shop.name)
    assert (asked["params"]["password"], asked["masked"]) == ("[sensitive]", True)

    revealed = shop.gateway.cli("approval", "reveal", held.task_id, "--json")

    assert json.loads(revealed.stdout)["params"] == {"password": "hunter22", "note": "[redacted]"}
    [entry] = await shop.admin("GET", "audit", tenant=shop.name, change="approval.reveal")
    assert entry["subject"] == held.task_id
    assert "hunter22" not in json.dumps(entry)
    await decide(shop, "reject", held.task_id)
    with pytest.raises(AdminRefused, match="does not await"):
        await shop.admin("POST", f"approvals/{held.task_id}/reveal")
