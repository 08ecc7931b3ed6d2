"""Deciding on held calls."""

import asyncio

import pytest

from agent_reach.console.figures import spread
from tests.api.world import new_operator
from tests.console.visitor import signed_in
from tests.support.gateway import action
from tests.support.upstream import answer
from tests.workflows.flows import end_of, flow, open_shop, paths, step, task_in


@pytest.fixture
async def approver(shop):
    return await signed_in(shop, (await new_operator(shop, "maintainer"))["token"])


def buttons(page):
    return page.tree.xpath("//button[@name='verdict']/text()")


async def test_a_decision_ends_on_a_page_with_no_other_calls_button(shop, approver):
    await shop.register(action("refund", approval={"when": "params.amount > `1`"}))
    small, large = [await shop.invoke("refund", {"amount": n, "to": "\u202eabc"}) for n in (5, 9000)]
    page, other_tab = await approver.open("approvals"), await approver.open("approvals")
    assert buttons(page)[:2] == ["Approve refund for agent", "Reject refund for agent"]
    assert r'"\u202eabc"' in page.text

    for _ in range(2):
        after = await approver.submit(page, "decide", verdict="approve")
        assert (after.path, after.notice) == (f"/console/tasks/{small.task_id}", "Approved refund for agent.")
        assert (buttons(after), large.task_id in after.html) == ([], False)
    late = await approver.submit(other_tab, "decide", verdict="reject", reason="Too much.")
    assert (late.path, late.tone, buttons(late)) == (after.path, "bad", [])
    assert "no longer awaits approval" in late.notice
    assert "Too much." in late.text and "Held because params.amount > `1`" in late.text
    await end_of(shop, small)
    assert [each.json["amount"] for each in shop.upstream.received] == [5]

    after = await approver.do("approvals", "decide", verdict="reject", reason="Too much.")
    assert after.notice == "Rejected refund for agent. It was not sent."
    assert "Held because params.amount > `1`" in after.text
    await approver.open("prefer", language="zh")
    decided = (await approver.request("GET", after.path)).text
    assert "操作员 maintainer-" in decided and "理由 Too much." in decided
    assert "Too much." in (await end_of(shop, large))["error"]["message"]


async def test_a_call_that_was_held_anew_is_not_approved_unread(shop, approver):
    shop.upstream.on("/pay", answer(status=429))
    await shop.register(action("pay", approval=True), retry={"max": 0})
    held = await shop.invoke("pay", idempotency_key="k")
    page = await approver.open("approvals")
    await shop.admin("POST", f"approvals/{held.task_id}/approve")
    await end_of(shop, held)
    await shop.invoke("pay", idempotency_key="k")

    after = await approver.submit(page, "decide", verdict="approve", reason="Fine.")
    assert ("anew" in after.notice, after.tone, after.form("decide").fields["reason"]) == (
        True,
        "bad",
        "Fine.",
    )
    assert (await shop.task(held.task_id))["state"] == "AWAITING_APPROVAL"
    assert "Approved" in (await approver.submit(after, "decide", verdict="approve")).notice


async def test_a_disabled_apps_call_can_only_be_rejected(shop, approver):
    await shop.register(action("pay", approval=True))
    await shop.invoke("pay")
    page = await approver.open("approvals")
    await shop.admin("POST", "apps/agent/disable", tenant=shop.name)
    after = await approver.submit(page, "decide", verdict="approve")
    assert (after.tone, buttons(after)) == ("bad", ["Reject pay for agent"])
    assert "while its app is disabled" in after.text


async def test_a_held_step_shows_its_workflow_and_what_a_rejection_leaves(shop, approver):
    await open_shop(shop, action("mail"), action("pay", approval=True))
    await flow(shop, step("mail"), step("a"), step("pay"))
    run = await shop.invoke("flow", mode="async", reason="She asked.")
    await task_in(shop, "AWAITING_APPROVAL")
    page = await approver.open("approvals")
    for part in ("flow Waiting Step pay", "She asked.", "mail Done, and stays", "a Done; undone if"):
        assert part in page.text
    after = await approver.submit(page, "decide", verdict="reject")
    assert after.notice.endswith("so flow stops. Stays in place: mail. To be undone: a.")
    await end_of(shop, run)
    assert paths(shop) == ["mail", "a", "una"]


async def test_a_huge_param_is_folded_with_a_sign_and_hides_no_other(shop, approver):
    await shop.register(action("pay", approval=True))
    params = {"order": {"note": "x " * 500_000, "amount": 9000}, "password": "open-sesame"}
    held = await shop.invoke("pay", params)
    listed = await approver.open("approvals")
    assert (len(listed.html) < 50_000, buttons(listed), "on its own page" in listed.text) == (True, [], True)

    page = await approver.open(f"tasks/{held.task_id}")
    assert page.tree.xpath("//dl[@class='parts']/dd/pre/text()") == ["9000", '"[sensitive]"']
    assert page.tree.xpath("//details[not(@open)]/summary/span/text()") == ["1,000,002 characters"]
    assert "open-sesame" in (await approver.submit(page, "decide", do="reveal")).text


def test_no_path_of_a_param_stands_for_two():
    long = "x" * 500
    assert spread({"a": {"b": 1, "c": [long, 2]}, "a.b": 3}) == {
        "a.b": 1,
        "a.c[0]": long,
        "a.c[1]": 2,
        "'a.b'": 3,
    }


async def test_each_of_106_approvals_tasks_and_alerts_is_reached(shop, approver):
    await shop.register(action("pay", approval=True))
    replies = await asyncio.gather(*(shop.invoke("pay", {"n": n}) for n in range(106)))
    assert "Awaiting approval 106" in (await approver.open("")).text
    for name in ("approvals", "tasks", "alerts"):
        onward, links = [f"/console/{name}"], set()
        while onward:
            page = await approver.request("GET", onward[0])
            links.update(page.tree.xpath("//main//a[starts-with(@href, '/console/tasks/')]/@href"))
            onward = page.tree.xpath("//a[@rel='next']/@href")
        assert links == {f"/console/tasks/{each.task_id}" for each in replies}, name
        found = await approver.open(name, q=replies[0].task_id)
        assert (replies[0].task_id in found.html, replies[1].task_id in found.html) == (True, False)
    await asyncio.gather(*(shop.request("POST", f"/v1/tasks/{each.task_id}/cancel") for each in replies))
