"""Deleting connectors, apps and tenants through a real gateway."""

import json
import time
import uuid
from pathlib import Path

import pytest
from sqlalchemy import insert, select, update

from agent_reach.store import tables
from tests.api.world import new_operator
from tests.console.visitor import signed_in
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.tasks import database_of
from tests.support.upstream import Gate, answer, eventually, hang_up

PAY = action("order.pay")
PROGRAM = """
import os
from agent_reach import ActionResult, BaseConnector

class Pid(BaseConnector):
    name, version, description, input_schema = "pid", "1.0.0", "Gives its pid.", {"type": "object"}

    async def execute(self, ctx, params):
        return ActionResult.success({"pid": os.getpid()})
"""


async def delete(shop, kind, name=None):
    if kind == "tenant":
        return await shop.admin("DELETE", f"tenants/{shop.name}")
    name = name or {"app": "agent", "connector": "crm"}[kind]
    return await shop.admin("DELETE", f"{kind}s/{name}", tenant=shop.name)


async def refused(shop, kind, name=None):
    with pytest.raises(AdminRefused, match="409") as error:
        await delete(shop, kind, name)
    return str(error.value)


async def test_unresolved_work_refuses_every_delete_and_is_named(each_shop):
    shop, gate = each_shop, Gate()
    await shop.register(
        PAY, action("order.hold", approval=True), action("order.slow"), action("order.get", "GET")
    )
    shop.upstream.on("/order.pay", hang_up)
    shop.upstream.on("/order.slow", gate)
    shop.upstream.on("/gone", answer(status=410))
    unknown, held = await shop.invoke("order.pay"), await shop.invoke("order.hold")
    slow = await shop.invoke("order.slow", mode="async")
    owed = await shop.invoke("order.get", mode="async", callback_url=f"{shop.upstream.url}/gone")
    await eventually(lambda: shop.admin("GET", "callbacks", tenant=shop.name, state="dead"))
    for kind in ("connector", "app", "tenant"):
        said = await refused(shop, kind)
        for reply, label in (
            (unknown, "UNKNOWN"),
            (held, "approval"),
            (slow, "unfinished"),
            (owed, "callbacks"),
        ):
            assert f"{label}: {reply.task_id}." in said
    gate.open()
    await shop.task(slow.task_id, wait=10)
    await shop.admin("POST", f"tasks/{unknown.task_id}/resolve", {"applied": True, "reason": "Seen."})
    await shop.admin("POST", f"tasks/{held.task_id}/cancel")
    await shop.admin("POST", "callbacks/drop", tenant=shop.name)
    for kind in ("connector", "app"):
        assert (await delete(shop, kind))["deleted"]
    assert (await shop.admin("GET", f"tasks/{slow.task_id}"))["state"] == "SUCCEEDED"
    assert await shop.trace(unknown.trace_id)
    await delete(shop, "tenant")
    trail = {
        each["change"] for each in await shop.admin("GET", "audit", limit=20) if each["tenant"] == shop.name
    }
    assert trail >= {"connector.delete", "app.delete", "tenant.delete"}


async def test_a_finished_task_refuses_a_delete_while_it_may_be_sent_checked_or_disputed(shop):
    await shop.register(PAY)
    done = await shop.invoke("order.pay")
    this, app_id = update(tables.task).filter_by(id=done.task_id), shop.app["app_id"]
    alert = {"id": uuid.uuid4().hex, "tenant": shop.name, "kind": "mismatch", "subject": done.task_id}
    alert |= {
        "key": f"{shop.name}/mismatch/{done.task_id}",
        "message": "Disputed.",
        "details": "{}",
        "count": 1,
    }
    alert |= dict.fromkeys(("first_at", "last_at", "notified_at"), time.time())
    consent = dict.fromkeys(("id", "user_key", "app_id", "client", "code_hash", "sealed"), app_id)
    consent |= dict.fromkeys(("busy_until", "created_at", "used_at", "expires_at"), 2e9)
    access = {"token_hash": app_id, "consent_id": app_id, "expires_at": 2e9}
    async with database_of(shop) as database:
        for change, said in [
            (this.values(senders="a-lost-node.1"), "may still be sent"),
            (this.values(senders=None, check_at=2e9), "yet to be checked"),
            (insert(tables.alert).values(alert), "disputed"),
        ]:
            await database.transact(lambda tx, change=change: tx.change(change))
            for kind in ("connector", "app", "tenant"):
                assert said in await refused(shop, kind)
        await shop.admin("POST", f"alerts/{alert['id']}/ack")
        rows = {tables.oauth_consent: consent, tables.oauth_access: access}
        changes = [this.values(check_at=None), *(insert(table).values(row) for table, row in rows.items())]
        await database.transact(lambda tx: list(map(tx.change, changes)))
        await delete(shop, "app")
        assert not await database.rows(select(tables.oauth_consent).filter_by(id=app_id))
        assert not await database.rows(select(tables.oauth_access).filter_by(consent_id=app_id))


async def test_whatever_names_a_connector_refuses_its_delete(shop):
    await shop.register(PAY, action("order.get", "GET"))
    await shop.register(action("other.get", "GET", fallback={"action": "order.get"}), name="other")
    await shop.admin("POST", "tenants", {"name": (partner := uuid.uuid4().hex)})
    await shop.admin("POST", "connectors/crm/share", {"tenant": partner}, tenant=shop.name)
    schedule = {
        "tenant": shop.name,
        "name": "yearly",
        "app": "agent",
        "action": "order.get",
        "cron": "0 0 1 1 *",
    }
    await shop.admin("POST", "schedules", schedule)
    rule = {"name": "looks", "actions": ["other.get"], "lookup": {"action": "order.get"}, "then": "deny"}
    await shop.admin(
        "PUT", f"tenants/{shop.name}/policy", {"rules": [rule | {"when": "lookup.ok == `false`"}]}
    )
    draft = {
        "kind": "http",
        "name": "crm",
        "version": "1.0.0",
        "base_url": shop.upstream.url,
        "actions": [PAY, action("order.get", "GET")],
    }
    await shop.admin(
        "POST", "drafts", {"tenant": shop.name, "filename": "crm.json", "text": json.dumps(draft)}
    )
    said = await refused(shop, "connector")
    assert [
        each for each in ("actions: other.", "connector dev", partner, "yearly", "looks") if each not in said
    ] == []
    assert "yearly" in await refused(shop, "app")
    assert partner in await refused(shop, "tenant")
    with pytest.raises(AdminRefused, match="belongs to tenant"):
        await shop.admin("DELETE", "connectors/crm", tenant=partner)
    await shop.admin("DELETE", f"tenants/{partner}")
    assert (await shop.admin("GET", "connectors/crm", tenant=shop.name))["shared_with"] == []


async def test_a_run_keeps_the_connectors_of_its_finished_and_its_later_steps(each_shop):
    shop, gate = each_shop, Gate()
    for name in ("first", "slow", "last"):
        await shop.register(action(f"{name}.do"), name=name)
    shop.upstream.on("/slow.do", gate)

    async def flow(version, *names):
        steps = [{"id": name, "action": f"{name}.do"} for name in names]
        run = {"name": "flow.run", "description": "Runs.", "input_schema": {"type": "object"}, "steps": steps}
        manifest = {"kind": "workflow", "name": "flow", "version": version, "actions": [run]}
        await shop.register_file("flow.json", json.dumps(manifest))

    await flow("1.0.0", "first", "slow", "last")
    run = await shop.invoke("flow.run", mode="async")
    await shop.upstream.arrival(path="/slow.do")
    await flow("2.0.0", "slow")
    for name in ("first", "last", "flow"):
        assert run.task_id in await refused(shop, "connector", name)
    gate.open()
    assert (await shop.task(run.task_id, wait=10))["state"] == "SUCCEEDED"
    await delete(shop, "connector", "last")


async def test_nothing_that_is_made_again_frees_a_key_a_duplicate_or_a_total(shop):
    total = {"of": "params.n", "per": "caller.app_id", "max": 10, "window": 3600}
    policy = {"rules": [{"name": "cap", "actions": ["order.pay"], "total": total, "then": "deny"}]}
    pay = PAY | {
        "input_schema": {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    }

    async def set_up():
        await shop.register(pay)
        await shop.admin("PUT", f"tenants/{shop.name}/policy", policy)

    async def codes():
        calls = ({"n": 4}, {"idempotency_key": "k"}), ({"n": 4}, {}), ({"n": 7}, {})
        replies = [await shop.invoke("order.pay", params, **about) for params, about in calls]
        return ["replayed" if each.replayed else each.error.code for each in replies]

    await set_up()
    first = await shop.invoke("order.pay", {"n": 4}, idempotency_key="k")
    await delete(shop, "connector")
    assert await codes() == ["replayed", "unknown_action", "unknown_action"]
    with pytest.raises(AdminRefused, match="give the file a new version"):
        await shop.register(pay | {"description": "Another."})
    await set_up()
    assert await codes() == ["replayed", "duplicate_write", "denied"]
    assert len((await shop.admin("GET", "connectors/crm", tenant=shop.name))["versions"]) == 1

    for _ in range(2):
        await delete(shop, "app")
        assert (await shop.invoke("order.pay", {"n": 1})).error.code == "unauthenticated"
        shop.app = await shop.new_app("*", name="agent")
        assert await codes() == ["idempotency_conflict", "duplicate_write", "denied"]
    assert (await shop.request("GET", f"/v1/tasks/{first.task_id}"))[0] == 404

    operator = await new_operator(shop, "maintainer")
    await shop.credential("crm", "a-secret-of-the-first-tenant")
    await delete(shop, "tenant")

    async def made_again():
        try:
            return await shop.admin("POST", "tenants", {"name": shop.name})
        except AdminRefused as refusal:
            assert "being removed" in str(refusal)

    await eventually(made_again)
    for listing in ("apps", "connectors", "credentials", "tasks", "traces"):
        assert await shop.admin("GET", listing, tenant=shop.name) == []
    assert [each["roles"] for each in await shop.admin("GET", "operators", q=operator["name"])] == [{}]
    shop.app = await shop.new_app("*", name="agent")
    await set_up()
    assert await codes() == ["idempotency_conflict", "duplicate_write", "denied"]
    assert len(shop.upstream.received) == 1
    assert (await shop.invoke("order.pay", {"n": 6}, idempotency_key="new")).ok


async def test_another_tenants_tasks_keep_a_connector_and_then_outlast_its_tenant(shop):
    await shop.register(PAY)
    shop.upstream.on("/order.pay", hang_up)
    async with new_tenant(shop.gateway, shop.upstream) as other:
        await shop.admin("POST", "connectors/crm/share", {"tenant": other.name}, tenant=shop.name)
        first = await other.invoke("order.pay", idempotency_key="k")
        await shop.admin("POST", "connectors/crm/unshare", {"tenant": other.name}, tenant=shop.name)
        for kind in ("connector", "tenant"):
            assert f"UNKNOWN: some in {other.name}." in await refused(shop, kind)
        await shop.admin("POST", f"tasks/{first.task_id}/resolve", {"applied": True, "reason": "Seen."})
        await delete(shop, "tenant")
        async with database_of(shop) as database:
            assert await database.rows(select(tables.connector_version).filter_by(tenant=other.name))
        again = await other.invoke("order.pay", idempotency_key="k")
        assert (again.ok, again.replayed, len(shop.upstream.received)) == (True, True, 1)
        assert await other.admin("GET", "connectors", tenant=other.name) == []


async def test_a_deleted_connectors_program_ends(shop):
    await shop.register_file("pid.py", PROGRAM)
    process = Path(f"/proc/{(await shop.invoke('pid')).data['pid']}")
    assert process.exists()
    await delete(shop, "connector", "pid")
    await eventually(lambda: not process.exists())


async def test_the_console_deletes_each_kind(shop):
    await shop.register(PAY)
    visitor = await signed_in(shop)
    for path in ("connectors/crm", "apps/agent", f"tenants/{shop.name}"):
        page = await visitor.open(path, tenant=shop.name)
        assert "for good" in page.html
        assert "is deleted" in (await visitor.submit(page, "delete")).notice
