"""What the audit trail holds. test_routes.py checks that each route that changes something writes to it."""

import json
import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.api.world import ANY_SECRET, SECRET, new_operator, new_world, send
from tests.support.gateway import AdminRefused, action


def difference(entry):
    before, after = entry["before"] or {}, entry["after"] or {}
    return {
        key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)
    }


async def test_an_entry_says_who_changed_what_from_what_to_what(each_gateway):
    async with new_world(each_gateway) as world:
        shop, things = world.ours, world.things
        mei = await new_operator(shop, "admin")
        app, operator = f"apps/{things['app']}", f"operators/{things['operator']}"
        credential = {"tenant": shop.name, "name": things["credential"], "connectors": ["crm"]}
        oauth = {"type": "oauth2_client_credentials", "token_url": shop.upstream.url, "client_id": "id"}
        newer = (await shop.admin("GET", "connectors/books", tenant=shop.name))["manifest"] | {
            "version": "2.0.0"
        }
        steps = [
            ("PATCH", f"tenants/{shop.name}", {"require_dynamic_credentials": True}, "tenant.set",
             {"require_dynamic_credentials": (False, True)}),
            ("POST", f"{app}/grant", {"scopes": ["订单.*"]}, "app.grant",
             {"scopes": (["*"], ["*", "订单.*"])}),
            ("POST", f"{app}/revoke", {"scopes": ["*"]}, "app.revoke",
             {"scopes": (["*", "订单.*"], ["订单.*"])}),
            ("POST", f"{app}/rotate", None, "app.rotate", {}),
            ("POST", f"{app}/disable", None, "app.disable", {"disabled": (False, True)}),
            ("POST", "credentials", credential | {"provider": oauth | {"client_secret": SECRET}},
             "credential.set",
             {"type": ("static", oauth["type"]), "connectors": (["none"], ["crm"])}),
            ("DELETE", f"credentials/{things['credential']}", None, "credential.delete",
             {"connectors": (["crm"], None)}),
            ("POST", "connectors", {"tenant": shop.name, "filename": "x.json", "text": json.dumps(newer)},
             "connector.register", {"stable": ("1.0.0", "2.0.0")}),
            ("POST", f"tasks/{things['task']}/resolve", {"applied": True, "reason": "对账单"}, "task.resolve",
             {"state": ("UNKNOWN", "SUCCEEDED"), "reason": (None, "对账单")}),
            ("POST", f"alerts/{things['alert']}/ack", None, "alert.ack", {"open": (True, False)}),
            ("POST", "callbacks/drop", None, "callback.drop", {"dead": (1, 0)}),
            ("POST", f"{operator}/grant", {"role": "maintainer", "tenants": [shop.name]}, "operator.grant",
             {"roles": ({shop.name: "viewer"}, {shop.name: "maintainer"})}),
            ("POST", f"{operator}/rotate", None, "operator.rotate", {}),
        ]  # fmt: skip

        for method, path, body, *_ in steps:
            url = f"{each_gateway.admin_url}/admin/v1/{path}?tenant={shop.name}"
            assert (await send(shop, mei["token"], method, url, json=body)).status == 200, path

        trail = (await shop.admin("GET", "audit", actor=mei["name"]))[::-1]
        for entry, (*_, change, changed) in zip(trail, steps, strict=True):
            assert entry["change"] == change
            assert changed.items() <= difference(entry).items()
        assert not ANY_SECRET.search(json.dumps(trail))


async def test_the_trail_is_read_in_pages_and_has_no_refused_change(each_shop):
    shop = each_shop
    with pytest.raises(AdminRefused, match="already exists"):
        await shop.new_app(name="agent")
    await shop.new_app(name="second")

    newest = await shop.admin("GET", "audit", tenant=shop.name, limit=2)
    [oldest] = await shop.admin("GET", "audit", tenant=shop.name, before=newest[-1]["id"])

    assert [each["subject"] for each in newest] == ["second", "agent"]
    assert (oldest["change"], oldest["before"]) == ("tenant.create", None)
    assert oldest["after"]["require_dynamic_credentials"] is False


def connect(gateway):
    if url := gateway.env.get("AGENT_REACH_DATABASE_URL"):
        return psycopg.connect(url, autocommit=True)
    return closing(sqlite3.connect(gateway.home / "gateway.db", isolation_level=None, timeout=30))


async def test_the_database_refuses_to_change_or_remove_an_entry(each_shop):
    shop = each_shop
    trail = await shop.admin("GET", "audit", tenant=shop.name)
    copy = "INTO audit (id, actor, change, subject, created_at) SELECT id, 'x', 'x', 'x', 0 FROM audit"
    statements = [
        "UPDATE audit SET actor = 'x'",
        "DELETE FROM audit",
        f"INSERT {copy} WHERE true ON CONFLICT (id) DO UPDATE SET actor = 'x'",
    ]
    if "AGENT_REACH_DATABASE_URL" in shop.gateway.env:
        statements.append("TRUNCATE audit")

    with connect(shop.gateway) as database:
        for statement in statements:
            with pytest.raises((sqlite3.Error, psycopg.Error), match="append-only"):
                database.execute(statement)

    assert await shop.admin("GET", "audit", tenant=shop.name) == trail != []


async def test_a_change_whose_entry_cannot_be_stored_is_not_made(shop):
    with connect(shop.gateway) as database:
        database.execute(
            f"CREATE TRIGGER {shop.name} BEFORE INSERT ON audit WHEN NEW.tenant = '{shop.name}' "
            "BEGIN SELECT RAISE(ABORT, 'no room'); END"
        )
        try:
            with pytest.raises(AdminRefused, match="503"):
                await shop.new_app(name="unaudited")
        finally:
            database.execute(f"DROP TRIGGER {shop.name}")

    assert [app["name"] for app in await shop.admin("GET", "apps", tenant=shop.name)] == ["agent"]


async def test_a_failure_after_a_change_does_not_say_that_it_was_not_made(shop, upstream):
    await shop.register(action("pay", approval=True))
    held = await shop.invoke("pay", {"amount": 9000})

    with connect(shop.gateway) as database:
        # The answer lists the task's checks, and this one cannot be opened.
        database.execute("INSERT INTO evidence VALUES (?, ?, 'applied', '$:', 0)", (shop.name, held.task_id))
        try:
            with pytest.raises(AdminRefused, match="may have taken effect"):
                await shop.admin("POST", f"approvals/{held.task_id}/approve")
        finally:
            database.execute("DELETE FROM evidence WHERE id = ?", (shop.name,))

    await upstream.arrival(path="/pay")
