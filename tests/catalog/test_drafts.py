"""A draft reaches only those that it names, gets round nothing, and outlives itself for its tasks."""

import json

import psutil
import pytest
from sqlalchemy import select, update

from agent_reach.catalog.drafts import prune_saves
from agent_reach.store import tables
from tests.api.world import new_operator, send
from tests.console.visitor import signed_in
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.tasks import FOUND, database_of, once, shown
from tests.support.upstream import answer, eventually, hang_up


def file_of(shop, *actions, **keys):
    manifest = {"kind": "http", "name": "crm", "version": "1.0.0", "base_url": shop.upstream.url}
    return {"filename": "crm.json", "text": json.dumps(manifest | keys | {"actions": actions}, indent=1)}


async def start(shop, *actions, **keys):
    body = file_of(shop, *actions, **keys) | {"tenant": shop.name, "apps": ["agent"]}
    return await shop.admin("POST", "drafts", body)


async def save(shop, draft, *actions, **keys):
    return await shop.admin("PUT", f"drafts/{draft['draft_id']}", file_of(shop, *actions, **keys))


async def end(shop, draft):
    await shop.admin("DELETE", f"drafts/{draft['draft_id']}")


async def change(shop, statement):
    async with database_of(shop) as database:
        await database.transact(lambda tx: tx.change(statement))


async def has_no_draft(shop):
    return not await shop.admin("GET", "drafts", tenant=shop.name)


async def test_only_its_apps_and_call_get_it_and_it_leaves_no_version(shop, upstream):
    for path in ("/old", "/new"):
        upstream.on(path, {"from": path})
    upstream.on("/down", answer({}, 500))
    keys = {"breaker": {"failures": 1, "cooldown": 600}, "retry": {"max": 0}}
    await shop.register(action("find", "GET", "/old", cache_ttl=600), action("gone"), **keys)
    other, listed = await shop.new_app("*"), await shop.admin("GET", "connectors", tenant=shop.name)
    assert (await shop.invoke("find")).data == {"from": "/old"}

    draft = await start(shop, action("find", "GET", "/down"), **keys)
    assert [(await shop.invoke("find")).ok for _ in range(2)] == [False, False]
    assert len(upstream.at("/down")) == 1
    await save(shop, draft, action("find", "GET", "/new", cache_ttl=600), action("added"), **keys)

    mine, theirs = await shop.invoke("find"), await shop.invoke("find", app=other)
    assert (mine.version, mine.data) == ("draft", {"from": "/new"})
    assert (theirs.version, theirs.data) == ("1.0.0", {"from": "/old"})
    assert (await shop.admin("POST", "invoke", {"action": "find"}, tenant=shop.name))["version"] == "draft"
    assert (await shop.invoke("gone")).error.code == "unknown_action"
    assert (await shop.invoke("added", app=other)).error.code == "unknown_action"
    assert await shop.admin("GET", "connectors", tenant=shop.name) == listed
    async with new_tenant(shop.gateway, upstream) as partner:
        await shop.admin("POST", "connectors/crm/share", {"tenant": partner.name}, tenant=shop.name)
        assert (await partner.invoke("find")).version == "1.0.0"
        with pytest.raises(AdminRefused, match="already has a connector crm"):
            await start(partner, action("find"))
    with pytest.raises(AdminRefused, match="admin is already serving a draft of crm"):
        await start(shop, action("find"))
    visitor = await signed_in(shop)
    for page in ("connectors", "connectors/crm"):
        assert "admin is serving a draft of crm" in (await visitor.open(page, tenant=shop.name)).text
    await shop.admin("POST", "connectors/crm/disable", tenant=shop.name)
    assert (await shop.invoke("added")).status == "rejected"
    await shop.admin("POST", "connectors/crm/enable", tenant=shop.name)

    await end(shop, draft)
    assert (await shop.invoke("find")).data == {"from": "/old"}
    versions = (await shop.admin("GET", "connectors/crm", tenant=shop.name))["versions"]
    assert [each["version"] for each in versions] == ["1.0.0"]
    trail = [each["change"] for each in await shop.admin("GET", "audit", tenant=shop.name)]
    assert [each for each in trail if "draft" in each] == ["draft.end", "draft.save", "draft.start"]


async def test_its_tasks_outlive_it_and_other_saves_are_pruned(each_shop, upstream):
    shop = each_shop
    upstream.on("/pay", hang_up)
    upstream.on("/find", answer({}, 404))
    probe = {"action": "find", "applied": "data.found", "settle_after": 3600}
    draft = await start(shop, action("look", "GET"))
    looked = await shop.invoke("look")
    await save(
        shop, draft, action("pay", reconcile=probe), action("find", "GET"), action("refund", approval=True)
    )
    unknown, held = await shop.invoke("pay", idempotency_key="k"), await shop.invoke("refund")
    assert unknown.status == "unknown"
    await save(shop, draft, action("other"))

    # As if its command had been killed.
    await change(shop, update(tables.connector_draft).filter_by(tenant=shop.name).values(lease_until=0))
    await eventually(lambda: has_no_draft(shop))
    with pytest.raises(AdminRefused, match="has ended"):
        await save(shop, draft, action("other"))
    await change(shop, update(tables.replaced_save).values(check_at=0))
    async with database_of(shop) as database:
        await prune_saves(database)
        [kept] = await database.rows(select(tables.connector_version).filter_by(tenant=shop.name))
    assert kept["manifest"]["actions"][0]["name"] == "pay"
    assert (await shop.trace(looked.trace_id))[0]["version"] == "draft"

    await shop.admin("POST", f"approvals/{held.task_id}/approve", {})
    await once(shop, held, lambda task: task["state"] == "SUCCEEDED")
    upstream.on("/find", FOUND)
    await shop.admin("POST", f"tasks/{unknown.task_id}/reconcile")
    assert (await once(shop, unknown, lambda task: task["state"] == "SUCCEEDED"))["version"] == "draft"
    await shop.register(action("pay"))
    assert (await shop.invoke("pay", idempotency_key="k")).replayed
    assert (len(upstream.at("/pay")), len(upstream.at("/refund"))) == (1, 1)
    assert (await shown(shop, held))["version"] == "draft"


async def test_it_gets_round_no_approval_policy_or_review(shop, upstream):
    upstream.on("/owner", {"ok": False})
    refund, pay = action("refund", approval=True), action("pay")
    await shop.register(refund, pay, action("owner", "GET"))
    with pytest.raises(AdminRefused, match=r"crm.json:\d+: refund needs an approval in 1.0.0"):
        await start(shop, action("refund"))

    rule = {"name": "own", "actions": ["pay"], "lookup": {"action": "owner"}}
    rule |= {"when": "lookup.ok != `true`", "then": "deny"}
    await shop.admin("PUT", f"tenants/{shop.name}/policy", {"rules": [rule]})
    draft = await start(shop, refund, pay, action("owner", "GET", "/yes"))
    assert (await shop.invoke("pay")).status == "rejected"
    renamed = await save(shop, draft, refund, action("pay2", path="/pay"), action("owner", "GET"))
    assert "The policy does not fit pay2" in renamed["warnings"][0]
    assert (await shop.invoke("pay2")).status == "rejected"
    assert not upstream.at("/pay")

    await shop.admin("PATCH", f"tenants/{shop.name}", {"reviews": 1})
    await eventually(lambda: has_no_draft(shop))
    with pytest.raises(AdminRefused, match="has its connectors reviewed"):
        await start(shop, refund)


async def test_it_keeps_to_an_operators_role_and_a_credentials_places(shop, upstream):
    await shop.credential("key", "secret-value")
    auth = {"auth": {"type": "bearer", "credential": "key"}}
    token, url = (
        (await new_operator(shop, "maintainer"))["token"],
        f"{shop.gateway.admin_url}/admin/v1/drafts",
    )
    for file in ({"filename": "a.py", "text": ""}, file_of(shop, action("pay"), **auth)):
        assert (await send(shop, token, "POST", url, json=file | {"tenant": shop.name})).status == 403

    draft = await start(shop, action("pay"), **auth)
    assert f"Credential key is now tied to {upstream.url}, and stays so" in draft["warnings"][0]
    assert (await save(shop, draft, action("pay"), **auth))["warnings"] == []
    with pytest.raises(AdminRefused, match="--allow-new-origin"):
        await save(
            shop, draft, action("pay"), **auth, base_url=upstream.url.replace("127.0.0.1", "localhost")
        )
    taken = await send(shop, token, "PUT", f"{url}/{draft['draft_id']}", json=file_of(shop, action("pay")))
    assert taken.status == 403
    assert (await shop.invoke("pay")).ok
    await end(shop, draft)


async def test_it_weakens_no_effect_redaction_or_trust_of_a_policy(shop, upstream):
    def card(field):
        return action("card", "GET", output_schema={"type": "object", "properties": {field: {}}})

    upstream.on("/card", {"pin": "1234", "code": "1234"})
    for path in ("/contacts", "/inbox"):
        upstream.on(path, {"email": f"{path[1:]}@example.com"})
    await shop.register(action("pay"), action("mail"), card("pin"), action("contacts", "GET"))
    rules = [
        {"name": "frozen", "actions": ["pay*"], "effects": ["write"], "then": "deny"},
        {"name": "strangers", "actions": ["mail"], "unless_known": "params.to", "then": "deny"},
    ]
    policy = {"rules": rules, "redact": [{"actions": ["card"], "fields": ["pin"]}]}
    policy["trusted"] = [{"actions": ["contacts"], "fields": ["email"]}]
    await shop.admin("PUT", f"tenants/{shop.name}/policy", policy)
    session = (await shop.request("POST", "/v1/sessions"))[1]["session_id"]

    async def may_mail_what_it_finds():
        found = await shop.invoke("contacts", session_id=session)
        return (await shop.invoke("mail", {"to": found.data["email"]}, session_id=session)).ok

    assert await may_mail_what_it_finds()
    as_read, elsewhere = action("pay", effect="read"), action("contacts", "GET", "/inbox")
    draft = await start(shop, as_read, action("mail"), card("code"), elsewhere)
    assert [(await shop.invoke(name)).status for name in ("pay", "card")] == ["rejected"] * 2
    assert not await may_mail_what_it_finds()
    await end(shop, draft)


async def test_a_check_of_all_tasks_finds_those_of_a_draft_that_has_ended(shop, upstream):
    upstream.on("/pay", hang_up)
    upstream.on("/find", answer({}, 404))
    probe = {"action": "find", "applied": "data.found", "settle_after": 3600}
    draft = await start(shop, action("pay", reconcile=probe), action("find", "GET"))
    assert (await shop.invoke("pay")).status == "unknown"
    assert await shop.admin("POST", "reconcile", tenant=shop.name) == {"queued": 1}
    await end(shop, draft)
    assert await shop.admin("POST", "reconcile", tenant=shop.name) == {"queued": 1}


async def test_its_workflow_lends_scopes_only_while_it_is_served(shop, upstream):
    await shop.register(action("pay"))
    app = await shop.new_app("flow", name="narrow")
    run = {"name": "flow", "description": "Runs.", "input_schema": {"type": "object"}, "scopes": "own"}
    run["steps"] = [{"id": "pay", "action": "pay"}]
    text = json.dumps({"kind": "workflow", "name": "flow", "version": "1.0.0", "actions": [run]})
    body = {"tenant": shop.name, "apps": ["narrow"], "filename": "flow.json", "text": text}
    draft = await shop.admin("POST", "drafts", body)
    assert (await shop.invoke("flow", app=app, wait=20)).ok
    assert (await shop.invoke("pay", app=app)).error.code == "forbidden"
    assert any("lend" in each["change"] for each in await shop.admin("GET", "audit", tenant=shop.name))
    await end(shop, draft)
    assert (await shop.invoke("flow", app=app)).error.code == "unknown_action"


async def test_each_save_of_a_program_gets_a_process_that_ends_with_it(shop):
    text = """
import os
from agent_reach import ActionResult, BaseConnector

class Pid(BaseConnector):
    name, version, description, input_schema = "pid", "1.0.0", "Gives its pid.", {"type": "object"}

    async def execute(self, ctx, params):
        return ActionResult.success({"pid": os.getpid(), "save": SAVE})
"""
    first, second = ({"filename": "pid.py", "text": text.replace("SAVE", each)} for each in "12")
    draft = await shop.admin("POST", "drafts", first | {"tenant": shop.name, "apps": ["agent"]})
    seen = [(await shop.invoke("pid", idempotency_key="1")).data]
    await shop.admin("PUT", f"drafts/{draft['draft_id']}", second)
    seen += [(await shop.invoke("pid", idempotency_key=key)).data for key in "12"]
    assert [each["save"] for each in seen] == [1, 1, 2]
    await end(shop, draft)
    await eventually(lambda: not any(psutil.pid_exists(each["pid"]) for each in seen))
