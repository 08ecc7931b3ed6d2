"""The narrow moments in a task's life: a lost lease, a repeated key, a notice or a probe at a bad time."""

import asyncio

import pytest
from msgspec.structs import replace
from sqlalchemy import update

from agent_reach.ledger.watcher import Watcher
from agent_reach.store import tables
from tests.support.gateway import action, new_tenant
from tests.support.ledger import ledger_of
from tests.support.tasks import FOUND, NOT_FOUND, alert_kinds, database_of, once, register, shown
from tests.support.upstream import Gate, answer, eventually, hang_up

DEFERRED = {"deferred": {"param": "notify"}}


async def notify(shop, body):
    async with shop.http.post(shop.upstream.at("/create")[0].json["notify"], json=body) as response:
        assert response.status == 200


async def test_an_unknown_keyed_write_is_not_its_own_duplicate(shop, upstream):
    await shop.register(action("pay", idempotency_header="Key", retry={"max": 0}))
    upstream.on("/pay", hang_up, {"id": "P-1"})

    first = await shop.invoke("pay", idempotency_key="k")
    again = await shop.invoke("pay", idempotency_key="k")

    assert (first.error.retryable, again.status) == (True, "success")
    assert [each.headers["Key"] for each in upstream.received] == [first.task_id] * 2


async def test_a_repeat_that_names_no_callback_keeps_the_tasks_own(shop, upstream):
    await shop.register(action("pay", effect="idempotent", retry={"max": 0}))
    upstream.on("/pay", hang_up, {"id": "P-1"})

    await shop.invoke("pay", idempotency_key="k", callback_url=f"{upstream.url}/cb")
    await shop.invoke("pay", idempotency_key="k")

    await eventually(lambda: "SUCCEEDED" in [each.json["state"] for each in upstream.at("/cb")], 10)


async def test_a_run_that_lost_its_task_does_not_report_its_own_failure(each_shop, upstream):
    await each_shop.register(action("pay", idempotency_header="Key"))
    upstream.on("/pay", gate := Gate(answer({}, 409)), {"id": "P-1"})
    calling = asyncio.create_task(each_shop.invoke("pay", wait=30))
    await upstream.arrival()
    first_run = update(tables.task).where(tables.task.c.tenant == each_shop.name, tables.task.c.attempt == 1)

    async with database_of(each_shop) as database:

        async def taken_over():
            return not await database.transact(
                lambda tx: tx.change(first_run.values(lease_until=0.0, senders="lost:1"))
            )

        await eventually(taken_over)
    await upstream.arrival(2)
    gate.open()

    reply = await calling
    assert (reply.status, reply.data) == ("success", {"id": "P-1"})


async def test_a_waiter_is_not_told_the_outcome_of_an_earlier_run(shop):
    await shop.register(action("pay"))
    reply = await shop.invoke("pay")
    async with database_of(shop) as database:
        ledger = ledger_of(database)
        done, watcher = await ledger.by_id(reply.task_id), Watcher(ledger)
        waiting = asyncio.create_task(watcher.ended(replace(done, state="EXECUTING", attempt=2), 30))
        await asyncio.sleep(0)

        watcher.notice(replace(done, state="FAILED"))
        watcher.notice(replace(done, attempt=2))

        assert (await waiting).state == "SUCCEEDED"


async def test_a_notice_stored_before_a_crash_outranks_the_deadline(own_gateway, upstream):
    gateway = own_gateway()
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("job", "GET", **DEFERRED))
        upstream.on("/job", Gate())
        reply = await shop.invoke("job", mode="async")
        await upstream.arrival()
        async with shop.http.post(upstream.received[0].query["notify"], json={"data": 7}) as response:
            assert response.status == 200

        gateway.kill()
        # As if `pending` had been recorded just before the crash, and the gateway stayed down for long.
        overdue = update(tables.task).values(state="WAITING", lease_until=None, expires_at=1.0)
        async with database_of(shop) as database:
            await database.transact(lambda tx: tx.change(overdue))
        gateway.start()

        assert (await shop.task(reply.task_id, wait=30))["result"]["data"] == 7


async def test_a_deferred_write_whose_answer_was_lost_keeps_all_its_time(shop, upstream):
    await register(shop, DEFERRED)
    upstream.on("/create", hang_up)
    upstream.on("/find", NOT_FOUND)

    reply = await shop.invoke("create", {"ref": "r"})
    checked = await shop.admin("POST", f"tasks/{reply.task_id}/reconcile")
    await notify(shop, {"data": 7})

    assert (checked["state"], (await shown(shop, reply))["state"]) == ("UNKNOWN", "SUCCEEDED")


async def test_a_notice_that_contradicts_a_settlement_corrects_it_and_alerts(shop, upstream):
    await shop.register(action("create", **DEFERRED))
    upstream.on("/create", hang_up)
    reply = await shop.invoke("create")
    await shop.admin("POST", f"tasks/{reply.task_id}/resolve", {"applied": False})

    await notify(shop, {"data": 7})

    assert (await shown(shop, reply))["state"] == "SUCCEEDED"
    assert await alert_kinds(shop) == ["mismatch"]


@pytest.mark.parametrize(
    ("body", "state"), [({"data": 7, "error": ""}, "SUCCEEDED"), ({"error": ""}, "FAILED")]
)
async def test_an_empty_error_beside_data_is_no_error(shop, upstream, body, state):
    await shop.register(action("create", **DEFERRED))
    reply = await shop.invoke("create", mode="async")
    await upstream.arrival()

    await notify(shop, body)

    assert (await shop.task(reply.task_id, wait=30))["state"] == state


@pytest.mark.parametrize(("policy", "status"), [("compensate", 400), ("alert", 429)])
async def test_a_corrected_writes_work_is_not_put_down_to_the_failed_one(each_shop, upstream, policy, status):
    await register(each_shop, {"retry": {"max": 0}}, on_mismatch=policy, settle_after=3600)
    upstream.on("/create", answer({}, status), {"id": "T-1"})
    upstream.on("/find", FOUND)
    failed = await each_shop.invoke("create", {"ref": "r", "title": ""})
    await each_shop.invoke("create", {"ref": "r", "title": "Printer"})

    task = await each_shop.admin("POST", f"tasks/{failed.task_id}/reconcile")

    assert (task["state"], task["result"]["error"]["code"]) == ("FAILED", failed.error.code)
    assert await alert_kinds(each_shop) == ["mismatch"]


async def test_another_records_write_does_not_stop_an_undo(shop, upstream):
    await register(shop, on_mismatch="compensate", settle_after=3600)
    upstream.on("/create", answer({}, 400), {"id": "T-2"})
    upstream.on("/find", FOUND)
    failed = await shop.invoke("create", {"ref": "r"})
    await shop.invoke("create", {"ref": "other"})

    await asyncio.gather(*[shop.admin("POST", f"tasks/{failed.task_id}/reconcile") for _ in range(5)])

    assert len(await shop.admin("GET", "tasks", tenant=shop.name, action="delete")) == 1


async def test_a_record_that_was_there_already_is_not_undone(shop, upstream):
    await register(shop, on_mismatch="compensate")
    upstream.on("/create", answer({}, 409))
    upstream.on("/find", FOUND)

    reply = await shop.invoke("create", {"ref": "r"})
    task = await once(shop, reply, lambda task: task["checks"])

    assert (task["result"]["error"]["code"], await alert_kinds(shop)) == ("upstream_rejected", ["mismatch"])


async def test_two_failures_do_not_both_undo_one_record(shop, upstream):
    await register(shop, on_mismatch="compensate", settle_after=3600)
    upstream.on("/create", answer({}, 400))
    upstream.on("/find", FOUND)
    failures = [await shop.invoke("create", {"ref": "r"}) for _ in range(2)]

    await asyncio.gather(*[shop.admin("POST", f"tasks/{each.task_id}/reconcile") for each in failures])

    assert await shop.admin("GET", "tasks", tenant=shop.name, action="delete") == []
    assert await alert_kinds(shop) == ["mismatch", "mismatch"]
