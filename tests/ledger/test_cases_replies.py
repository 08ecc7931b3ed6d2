"""A reply claims only what is known."""

import asyncio

import pytest

from tests.ledger.cases import FIND, Books, alerts_on, probe, reaches
from tests.support.gateway import action
from tests.support.upstream import answer, eventually, hang_up


async def test_a_success_notice_overrules_not_applied(each_shop, upstream):
    shop = each_shop
    await shop.register(FIND, action("pay", deferred={"param": "notify"}, async_timeout=1, reconcile=probe()))
    upstream.on("/find", {"found": False})
    upstream.on("/pay", hang_up)
    first = await shop.invoke("pay", {"ref": "R"}, mode="async", idempotency_key="k")
    assert (await reaches(shop, first.task_id, "FAILED"))["result"]["error"]["code"] == "not_applied"

    async with shop.http.post(upstream.at("/pay")[0].json["notify"], json={"data": {"id": 7}}) as response:
        assert response.status == 200

    assert (await reaches(shop, first.task_id, "SUCCEEDED", within=5))["result"]["data"] == {"id": 7}
    assert "mismatch" in [each["kind"] for each in await alerts_on(shop, first.task_id)]
    again = await shop.invoke("pay", {"ref": "R"}, idempotency_key="k")
    assert (again.status, again.replayed, len(upstream.at("/pay"))) == ("success", True, 1)


async def test_a_job_that_overruns_is_never_taken_for_lost(shop, upstream):
    keys = {"deferred": {"param": "notify"}, "async_timeout": 0.3, "reconcile": probe(settle_after=0.1)}
    await shop.register(FIND, action("pay", **keys))
    upstream.on("/find", {"found": False})
    first = await shop.invoke("pay", {"ref": "R"}, mode="async", idempotency_key="k")
    await reaches(shop, first.task_id, "UNKNOWN")
    await asyncio.sleep(0.6)

    assert (await shop.admin("POST", f"tasks/{first.task_id}/reconcile"))["state"] == "UNKNOWN"
    again = await shop.invoke("pay", {"ref": "R"}, idempotency_key="k")
    assert (again.status, len(upstream.at("/pay"))) == ("unknown", 1)
    assert any("may still be running" in each["message"] for each in await alerts_on(shop, first.task_id))
    async with shop.http.post(upstream.at("/pay")[0].json["notify"], json={"data": {"id": 7}}):
        await reaches(shop, first.task_id, "SUCCEEDED")


async def test_refused_repeats_do_not_keep_a_call_unknown(shop, upstream):
    keys = {"effect": "idempotent", "retry": {"max": 0}, "reconcile": probe()}
    await shop.register(FIND, action("pay", **keys), breaker=False)
    upstream.on("/find", {"found": False})
    upstream.on("/pay", hang_up, answer({}, 422))
    statuses = []
    while len(statuses) < 50 and "business_error" not in statuses:
        statuses.append((await shop.invoke("pay", {"ref": "R"}, idempotency_key="k")).status)
        await asyncio.sleep(0.4)

    assert (statuses[:2], statuses[-1]) == (["unknown"] * 2, "business_error")


@pytest.mark.parametrize(
    ("rule", "done", "refused"),
    [
        ("code != `0`", "0", "7"),
        ("code == '7'", 0, 7),
        ("code > `0`", "0", "7"),
        ("code", "0", "7"),
        ("!code", "true", "false"),
        ("code == `false`", "true", "false"),
        ("contains([`7`, `8`], code)", "0", "7"),
        ("!contains(`[0]`, code)", "0", "7"),
    ],
)
async def test_error_when_reads_a_code_in_either_type(shop, upstream, rule, done, refused):
    await shop.register(action("pay", response={"error_when": rule}))
    upstream.on("/pay", {"code": done}, {"code": refused})
    assert [(await shop.invoke("pay", {"n": n})).status for n in (1, 2)] == ["success", "business_error"]


async def test_a_lost_write_is_not_confirmed_by_the_record_of_another(each_shop, upstream):
    shop, books = each_shop, Books(upstream)
    await shop.register(FIND, action("pay", reconcile=probe()), breaker=False)
    upstream.on("/pay", hang_up, books.pay)
    upstream.on("/find", answer({}, 503))
    lost = await shop.invoke("pay", {"ref": "R", "qty": 10})
    other = await shop.invoke("pay", {"ref": "R", "qty": 1})
    assert (lost.status, other.status) == ("unknown", "success")
    upstream.on("/find", books.find)

    checked = await shop.admin("POST", f"tasks/{lost.task_id}/reconcile")

    assert checked["state"] == "UNKNOWN"
    await eventually(lambda: alerts_on(shop, lost.task_id))
    assert (await shop.task(lost.task_id))["state"] == "UNKNOWN"


async def test_a_limit_does_not_call_an_unknown_write_unrun(shop, upstream):
    await shop.register(action("put", effect="idempotent", min_interval=600, retry={"max": 0}))
    upstream.on("/put", hang_up)

    first, again = [await shop.invoke("put", idempotency_key="k", session_id="s") for _ in range(2)]

    assert (first.status, again.status, again.task_id) == ("unknown", "unknown", first.task_id)
    assert len(upstream.at("/put")) == 1


async def test_a_sync_write_with_no_timeout_set_may_take_over_30_seconds(shop, upstream):
    async def slowly(_):
        await asyncio.sleep(32)
        return {"id": 7}

    await shop.register(action("pay"))
    upstream.on("/pay", slowly)

    reply = await shop.invoke("pay")

    assert reply.status == "accepted"
    task = await shop.task(reply.task_id, wait=60)
    assert (task["state"], task["result"]["data"], len(upstream.at("/pay"))) == ("SUCCEEDED", {"id": 7}, 1)


TICKET = {"input_schema": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}}
OPPOSITES = {
    "undone_by": [action("close", undone_by=["reopen"], **TICKET), action("reopen", **TICKET)],
    "compensate": [
        action("close", compensate={"action": "reopen", "params": "{id: params.id}"}, **TICKET),
        action("reopen", **TICKET),
    ],
    "one address": [
        action("close", "DELETE", "/open/{id}", **TICKET),
        action("reopen", "PUT", "/open/{id}", **TICKET),
    ],
}


@pytest.mark.parametrize("link", OPPOSITES)
async def test_a_write_that_was_undone_may_be_done_again(each_shop, upstream, link):
    await each_shop.register(*OPPOSITES[link])

    async def ask(name, ticket="T-1"):
        reply = await each_shop.invoke(name, {"id": ticket}, from_model=True)
        return reply.error.code if reply.error else reply.status

    assert [await ask("close"), await ask("reopen"), await ask("close")] == ["success"] * 3
    assert [await ask("close"), await ask("reopen", "T-2"), await ask("close")] == [
        "duplicate_write",
        "success",
        "duplicate_write",
    ]
    assert len(upstream.received) == 4


async def test_an_undo_that_shares_no_param_counts_only_if_it_names_nothing(shop, upstream):
    await shop.register(action("close", undone_by=["reopen"]), action("reopen"))

    async def close_after(reopened):
        assert (await shop.invoke("reopen", reopened)).ok
        return await shop.invoke("close", {"ref": "T-1"})

    assert (await shop.invoke("close", {"ref": "T-1"})).ok
    assert (await close_after({"id": "T-2"})).error.code == "duplicate_write"
    assert (await close_after({})).ok


async def test_another_write_between_does_not_let_a_mail_go_twice(each_shop, upstream):
    await each_shop.register(action("mail"))

    first, _, again = [await each_shop.invoke("mail", {"to": to}, from_model=True) for to in "ABA"]

    assert [each.json["to"] for each in upstream.received] == ["A", "B"]
    details = again.error.details
    assert (again.error.code, details["task_id"]) == ("duplicate_write", first.task_id)
    assert details["state"] == "SUCCEEDED" and details["ended_at"]
    assert "already done" not in again.error.message
