"""The pages of apps, permissions, credentials and limits."""

import base64
import json
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.api.world import new_operator
from tests.console.visitor import signed_in
from tests.limits.limits import HOUR, set_limits
from tests.support.gateway import action, new_tenant


@pytest.fixture
async def keeper(shop):
    """A maintainer of the test's tenant alone."""
    operator = await new_operator(shop, "maintainer")
    visitor = await signed_in(shop, operator["token"])
    visitor.name = operator["name"]
    return visitor


def issued(page, name):
    return page.tree.xpath(f"//*[@id='{name}']//pre")[0].text


def verbs(page):
    return set(page.tree.xpath("//main//*[@name='do']/@value"))


async def test_roles_are_those_of_the_api_and_changes_are_audited_by_name(shop, keeper):
    await keeper.do("apps", "create", name="second")
    [entry] = await shop.admin("GET", "audit", tenant=shop.name, subject="second")
    assert entry["actor"] == keeper.name
    assert (await keeper.open("operators")).status == 403

    page = await keeper.open("apps")
    await shop.admin("POST", f"operators/{keeper.name}/grant", {"role": "viewer", "tenants": [shop.name]})
    assert (await keeper.submit(page, "create", name="third")).status == 403


async def test_a_refused_app_keeps_its_input_and_marks_each_field(keeper):
    typed = {"name": 'two "words"', "scopes": "crm.*", "callback_origins": "x", "public_key": "y"}
    page = await keeper.submit(await keeper.open("apps"), "create", require_signature="on", **typed)
    assert (page.status, set(page.errors)) == (400, {"name", "callback_origins", "public_key"})
    assert (typed | {"require_signature": "on"}).items() <= {
        name: text.strip() for name, text in page.form("create").form_values()
    }.items()


async def test_an_apps_snippet_runs_and_its_rights_are_changed(shop, keeper):
    await shop.register(action("find", "GET"))
    page = await keeper.do("apps", "create", name="second", scopes="find")
    [snippet] = page.tree.xpath("//details[summary='Python']//pre/text()")
    ran = subprocess.run(
        [sys.executable, "-c", snippet], capture_output=True, text=True, env={"no_proxy": "*"}
    )
    assert "'find'" in ran.stdout

    path = f"apps/{issued(page, 'app_id')}"
    keeper.cookies["reach-zone"] = "Asia/Shanghai"
    await keeper.do(path, "grant", "scopes", scopes="a, b*, bc")
    assert (await keeper.do(path, "revoke", "a")).notice == "a is revoked from second."
    assert (await keeper.do(path, "revoke", "bc")).tone == "warn"
    await keeper.do(path, "set", allow_from="10.0.0.0/8", expires_at="2100-01-01T08:00")
    await keeper.do(path, "rotate", overlap="60")
    await keeper.do(path, "end-old-keys")
    await keeper.do(path, "disable")
    expected = {
        "scopes": ["find", "b*"],
        "allow_from": ["10.0.0.0/8"],
        "expires_at": 4102444800,
        "old_keys_end_at": None,
        "disabled": True,
    }
    assert expected.items() <= (await shop.admin("GET", path)).items()


async def test_a_rotation_sent_twice_shows_the_keys_that_work(shop, keeper):
    page = await keeper.open("apps/agent")
    [key] = {issued(await keeper.submit(page, "rotate"), "api_key") for _ in range(2)}
    assert (await shop.request("GET", "/v1/tools", app={"api_key": key}))[0] == 200


async def test_a_public_key_is_given_kept_and_taken_away(shop, keeper):
    key = base64.b64encode(Ed25519PrivateKey.generate().public_key().public_bytes_raw()).decode()
    await keeper.do("apps/agent", "rotate", public_key=key)
    assert "private key still works" in (await keeper.do("apps/agent", "rotate")).notice
    assert (await shop.admin("GET", "apps/agent", tenant=shop.name))["public_key"] == key
    await keeper.do("apps/agent", "rotate", public_key="")
    assert (await shop.admin("GET", "apps/agent", tenant=shop.name))["public_key"] is None


async def test_open_rules_wipe_neither_a_later_restriction_nor_an_expirys_seconds(shop, keeper):
    path, expiry = f"apps/{shop.app['app_id']}", 4102444837.25
    page = await keeper.open(path)
    await shop.admin("POST", f"{path}/set", {"allow_from": ["10.0.0.0/8"], "expires_at": expiry})

    refused = await keeper.submit(page, "set", require_signature="on")
    assert (refused.status, set(refused.errors)) == (409, {"allow_from", "expires_at"})
    await keeper.submit(refused, "set")

    app = await shop.admin("GET", path)
    assert (app["allow_from"], app["expires_at"], app["require_signature"]) == (["10.0.0.0/8"], expiry, True)


async def with_shared_scopes(shop, *scopes):
    needs = {"find": ["crm.read"], "list": ["crm.read"], "merge": ["crm.read", "crm.write"]}
    await shop.register(*(action(name, "GET", required_scopes=each) for name, each in needs.items()))
    flow = {"name": "flow", "description": "Finds.", "input_schema": {"type": "object"}}
    flow["steps"] = [{"id": "first", "action": "find"}]
    flows = {"kind": "workflow", "name": "flows", "version": "1.0.0", "actions": [flow]}
    await shop.register_file("flows.json", json.dumps(flows))
    return (await shop.new_app(*scopes, name="clerk"))["app_id"]


async def test_a_tick_names_the_other_actions_before_and_after_and_acts_once(shop, keeper):
    app_id = await with_shared_scopes(shop, "flow")
    cell, page = f"{app_id} find", await keeper.open("permissions")
    assert page.form("grant", cell).get("data-confirm").endswith("also opens these (2): flow, list")

    for _ in range(2):
        granted = await keeper.submit(page, "grant", cell)
        assert granted.notice == "clerk now holds crm.read. Actions opened (3): find, flow, list"
    assert (await shop.admin("GET", f"apps/{app_id}"))["actions"] == ["find", "list", "flow"]

    await shop.admin("POST", f"apps/{app_id}/grant", {"scopes": ["crm.write"]})
    outdated = await keeper.submit(granted, "revoke", cell)
    assert outdated.status == 409
    assert outdated.form("revoke", cell).get("data-confirm").endswith("closes these (3): flow, list, merge")
    assert "closed (4): find, flow, list, merge" in (await keeper.submit(outdated, "revoke", cell)).notice


async def test_held_scopes_show_while_disabled_and_a_wildcard_cannot_be_unticked(shop, keeper):
    app_id = await with_shared_scopes(shop, "crm.read", "crm.r*", "crm.write")
    await shop.admin("POST", f"apps/{app_id}/disable")
    await shop.admin("POST", "connectors/crm/disable", tenant=shop.name)

    page = await keeper.open("permissions", apps_q="clerk")

    rows = {
        row.find(".//span").text: row.find_class("tick")[0].get("class")
        for row in page.tree.xpath("//tbody/tr")
    }
    assert rows == {"find": "tick fixed", "list": "tick fixed", "merge": "tick on", "flow": "tick"}
    assert page.form("revoke").get("data-confirm") == "Revoke crm.write from clerk? This closes merge."


async def test_a_credential_is_edited_replaced_and_deleted(shop, keeper):
    await shop.register(action("find", "GET"), auth={"type": "bearer", "credential": "crm"})
    path, typed = f"credentials/crm?tenant={shop.name}", {"name": "crm", "connectors": "other"}
    admin = await signed_in(shop)
    await admin.do(f"credentials?tenant={shop.name}", "create", "static", value="first-secret", **typed)
    again = await keeper.submit(await keeper.open("credentials"), "create", "static", value="other", **typed)
    assert (again.status, list(again.errors)) == (409, ["name"])

    assert verbs(await keeper.open(path)) == {"replace", "delete"}
    assert "keeps its secret" in (await admin.do(path, "edit", connectors="crm")).notice
    await shop.invoke("find")
    await keeper.do(path, "replace", "static", value="second-secret")
    await shop.invoke("find")

    sent = [each.headers["Authorization"] for each in shop.upstream.received]
    assert sent == ["Bearer first-secret", "Bearer second-secret"]
    await keeper.do(path, "delete")
    assert await shop.admin("GET", "credentials", tenant=shop.name) == []


async def test_only_an_admin_is_offered_a_credentials_address_or_the_machine(shop, keeper):
    client = {"token_url": f"{shop.upstream.url}/token", "client_id": "reach", "client_secret": "hunter22"}
    await keeper.do(
        "credentials", "create", "oauth2_client_credentials", name="crm", connectors="crm", **client
    )
    path, admin = f"credentials/crm?tenant={shop.name}", await signed_in(shop)

    page = await keeper.do(path, "edit", timeout="20")
    assert (page.tone, "token_url" in page.form("edit").fields, "hunter22" in page.html) == (
        "good",
        False,
        False,
    )
    assert not {"env", "file"} & set(page.tree.xpath("//*[@name='id']/@value"))
    assert list((await keeper.submit(page, "edit", timeout="0.1")).errors) == ["timeout"]
    assert (await keeper.submit(page, "edit")).notice == "Nothing was changed."

    refused = await admin.submit(await admin.open(path), "edit", token_url=f"{shop.upstream.url}/new")
    assert list(refused.errors) == ["allow_new_origin"]
    await admin.submit(refused, "edit", allow_new_origin="on")
    settings = (await shop.admin("GET", "credentials/crm", tenant=shop.name))["settings"]
    assert (settings["token_url"], settings["timeout"]) == (f"{shop.upstream.url}/new", 20)


async def test_a_token_exchange_and_vaults_other_addresses_are_edited(shop):
    admin, url, path = await signed_in(shop), shop.upstream.url, f"credentials/crm?tenant={shop.name}"
    request = {"url": url, "query": {"key": "{secret}"}}
    await shop.credential(
        "crm", {"type": "token_endpoint", "request": request, "secret": "hunter22", "token": "a"}
    )
    page = await admin.do(path, "edit", token="data.token")
    assert (page.tone, "data.token" in page.html, "hunter22" in page.html) == ("good", True, False)

    await shop.credential(
        "crm", {"type": "vault_kv", "address": url, "token": "hunter22", "path": "a", "key": "b"}
    )
    refused = await admin.submit(await admin.open(path), "edit", other_addresses=f'["{url}/b"]')
    assert list(refused.errors) == ["allow_new_origin"]
    await admin.submit(refused, "edit", allow_new_origin="on")
    settings = (await shop.admin("GET", "credentials/crm", tenant=shop.name))["settings"]
    assert settings["other_addresses"] == [f"{url}/b"]


async def test_credentials_of_each_users_own_have_forms(shop):
    admin, url = await signed_in(shop), shop.upstream.url
    client = {
        "authorize_url": f"{url}/a",
        "token_url": f"{url}/t",
        "client_id": "c",
        "client_secret": "hunter22",
    }
    await admin.do(
        "credentials", "create", "oauth2_user", name="git", connectors="git", tenant=shop.name, **client
    )
    await admin.do(
        "credentials", "create", "user_secret", name="crm", connectors="crm", tenant=shop.name, label="Key"
    )
    await admin.do(f"credentials/crm?tenant={shop.name}", "edit", label="Token")
    assert "hunter22" not in (await admin.open(f"credentials/git?tenant={shop.name}")).html
    git, crm = [await shop.admin("GET", f"credentials/{name}", tenant=shop.name) for name in ("git", "crm")]
    assert (git["type"], crm["settings"]) == ("oauth2_user", {"label": "Token"})


@pytest.mark.parametrize(
    "provider",
    [
        '{"value": "hunter22"',
        '{"type": "vault_kv", "token": "hunter22"}',
        '{"type": "env", "variable": "hunter22"}',
    ],
)
async def test_a_refused_provider_is_marked_and_not_shown(keeper, provider):
    page = await keeper.open("credentials")
    refused = await keeper.submit(page, "create", "other", name="crm", connectors="crm", provider=provider)
    assert (list(refused.errors), "hunter22" in refused.html) == (["provider"], False)


async def test_a_credential_goes_only_into_a_chosen_tenant_that_one_may_change(shop, keeper):
    async with new_tenant(shop.gateway, shop.upstream) as other:
        await shop.admin(
            "POST", f"operators/{keeper.name}/grant", {"role": "viewer", "tenants": [other.name]}
        )
        await other.credential("crm", "a-secret-value")
        for path in ("credentials", "credentials/crm", "apps", "apps/agent"):
            assert not verbs(await keeper.open(path, tenant=other.name)), path
        admin, typed = await signed_in(shop), {"name": "new", "connectors": "*", "value": "a-secret-value"}
        unchosen = await admin.submit(await admin.open("credentials"), "create", "static", **typed)
        assert unchosen.errors == {"tenant": "Choose a tenant."}


async def test_limits_show_what_is_used(shop, keeper):
    await shop.register(action("find", "GET"))
    await set_limits(shop, apps={"rate": 5, "window": 24 * HOUR, "per": ["app"]}, chats={"budget": 9})
    for _ in range(2):
        await shop.invoke("find")
    listed = (await keeper.open("limits")).text
    assert "2 / 5 Fullest: agent On this node only" in listed
    assert "Not known" in listed
    assert "agent 2" in (await keeper.open("limits/apps", tenant=shop.name)).text
