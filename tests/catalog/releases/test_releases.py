"""Canaries, rollback, reviews, sharing and origin bindings, through a real gateway."""

import copy
import json
from types import SimpleNamespace

import pytest

from agent_reach.protocol.names import tool_name
from tests.support.gateway import AdminRefused, action
from tests.support.upstream import answer, eventually, upstream_server

BEARER = {"auth": {"type": "bearer", "credential": "key"}}


def file(shop, version, *actions, keys=None, **options):
    """By default one read, at a path that names the version."""
    actions = actions or [action("find", "GET", f"/{version}", description=f"Finds, in {version}.")]
    manifest = {"kind": "http", "name": "crm", "version": version, "base_url": shop.upstream.url}
    text = json.dumps(manifest | {"actions": actions} | (keys or {}))
    return {"tenant": shop.name, "filename": "crm.json", "text": text, **options}


async def release(shop, *what, by=None, **options):
    return await (by or shop.admin)("POST", "connectors", file(shop, *what, **options))


async def move(shop, verb, body=None, by=None, **query):
    return await (by or shop.admin)("POST", f"connectors/crm/{verb}", body, tenant=shop.name, **query)


async def listed(shop, query="", app=None):
    return [
        tool["description"] for tool in (await shop.request("GET", f"/v1/tools?{query}", app))[1]["tools"]
    ]


async def version_for(shop, **caller):
    return (await shop.invoke("find", **caller)).version


async def test_a_percentage_is_sticky_grows_in_place_and_matches_the_tool_list(each_shop):
    shop, sessions = each_shop, [f"s{number}" for number in range(60)]
    await release(shop, "1.0.0")

    async def in_canary(percent):
        await release(shop, "1.1.0", canary_percent=percent)
        return {each for each in sessions if await version_for(shop, session_id=each) == "1.1.0"}

    few, more = await in_canary(30), await in_canary(70)

    assert set() < few < more < set(sessions)
    inside, outside = min(more), min(set(sessions) - more)
    assert await listed(shop, f"session_id={inside}") == ["Finds, in 1.1.0."]
    assert await listed(shop, f"session_id={outside}") == ["Finds, in 1.0.0."]
    found = await shop.request("GET", f"/v1/tools/search?q=finds&user_id={inside}")
    assert found[1]["tools"][0]["description"] == "Finds, in 1.1.0."
    over_mcp = await shop.request(
        "POST",
        "/mcp",
        headers={"X-Reach-Session": inside, "Accept": "application/json, text/event-stream"},
        json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
    )
    assert "Finds, in 1.1.0." in over_mcp[1]["result"]["tools"][0]["description"]


async def test_a_new_connector_as_a_canary_does_not_exist_for_others(shop):
    tester = await shop.new_app("*", name="tester")
    await release(shop, "1.0.0", canary_apps=["tester"])

    refused = await shop.invoke("find")
    assert (refused.error.code, await listed(shop)) == ("unknown_action", [])
    assert "Did you mean" not in (await shop.invoke("finds")).error.message
    assert await version_for(shop, app=tester) == "1.0.0"

    assert (await move(shop, "rollback"))["state"] == "withdrawn"
    assert await listed(shop, app=tester) == []


async def test_promote_and_roll_back(shop):
    await release(shop, "1.0.0")
    await release(shop, "1.1.0")
    await release(shop, "1.2.0", canary_percent=0)
    assert await version_for(shop) == "1.1.0"

    seen = []
    for verb in ("promote", "rollback", "rollback"):
        await move(shop, verb)
        seen.append(await version_for(shop))

    assert seen == ["1.2.0", "1.1.0", "1.0.0"]
    for verb, why in (("rollback", "no earlier version"), ("promote", "no canary")):
        with pytest.raises(AdminRefused, match=why):
            await move(shop, verb)


async def test_a_disabled_connector_sends_nothing_but_still_replays(shop):
    await release(shop, "1.0.0", action("pay"))
    await shop.invoke("pay", idempotency_key="k")
    await move(shop, "disable")

    assert (await shop.invoke("pay", {"n": 2})).error.code == "unavailable"
    assert (await shop.invoke("pay", idempotency_key="k")).replayed
    assert (await listed(shop), len(shop.upstream.received)) == ([], 1)
    await move(shop, "enable")
    assert (await shop.invoke("pay", {"n": 2})).ok


async def test_a_retry_stops_once_its_connector_is_disabled(shop):
    async def disable_then_refuse(received):
        await move(shop, "disable")
        return answer(status=429)(received)

    shop.upstream.on("/pay", disable_then_refuse)
    await release(shop, "1.0.0", action("pay"))

    reply = await shop.invoke("pay", wait=30)

    assert (reply.status, reply.error.code, len(shop.upstream.received)) == ("system_error", "disabled", 1)


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize("stable_is_called", [True, False])
async def test_a_broken_canary_is_withdrawn_with_its_figures(shop, status, stable_is_called):
    tester = await shop.new_app("*", name="tester")
    shop.upstream.on("/1.1.0", answer(status=status))
    await release(shop, "1.0.0")
    await release(shop, "1.1.0", canary_apps=["tester"], keys={"retry": {"max": 0}})

    async def withdrawn():
        for _ in range(4 * stable_is_called):
            await shop.invoke("find")
        return await version_for(shop, app=tester) == "1.0.0"

    await eventually(withdrawn)

    [alert] = [
        each for each in await shop.admin("GET", "alerts", tenant=shop.name) if "canary" in each["kind"]
    ]
    figures = alert["details"]
    assert figures["canary_failures"] == figures["canary_calls"] >= 5
    assert (figures["stable_failures"], figures["version"]) == (0, "1.1.0")
    [entry] = await shop.admin("GET", "audit", tenant=shop.name, change="connector.rollback")
    assert entry["actor"] == "(gateway)"


async def test_an_outage_of_both_versions_leaves_the_canary(shop):
    await release(shop, "1.0.0", keys={"retry": {"max": 0}})
    await release(shop, "1.1.0", canary_percent=50, keys={"retry": {"max": 0}})
    for step in ({"ok": True}, answer(status=503), {"ok": True}):
        shop.upstream.on("/1.0.0", step)
        shop.upstream.on("/1.1.0", step)
        for number in range(40):
            await shop.invoke("find", session_id=f"s{number}")

    assert (await shop.admin("GET", "connectors/crm", tenant=shop.name))["canary"]["version"] == "1.1.0"


async def test_a_breaking_version_needs_a_new_major_and_diff_names_its_callers(shop):
    await release(shop, "1.0.0", action("a"), action("b"))
    await shop.invoke("b")

    with pytest.raises(AdminRefused, match=r"(?s)b: The action is removed.*2\.0\.0"):
        await release(shop, "1.1.0", action("a"))
    [report] = (await shop.admin("POST", "diff", file(shop, "1.1.0", action("a"))))["connectors"]

    assert (report["allowed"], [(each["app"], each["action"]) for each in report["apps"]]) == (
        False,
        [("agent", "b")],
    )
    await release(shop, "2.0.0", action("a"))
    [last] = (await shop.admin("GET", "connectors/crm/diff", tenant=shop.name))["connectors"]
    assert (last["from"], last["to"], last["allowed"]) == ("1.0.0", "2.0.0", True)


async def test_a_changed_contract_waits_for_other_operators(shop, maintainer):
    await release(shop, "1.0.0")
    await shop.admin("PATCH", f"tenants/{shop.name}", {"reviews": 2})
    author, first, second = [await maintainer(shop) for _ in range(3)]
    await release(shop, "1.1.0", by=author)

    with pytest.raises(AdminRefused, match="You registered"):
        await move(shop, "approve", by=author)
    await move(shop, "approve", by=first)
    with pytest.raises(AdminRefused, match="You have approved"):
        await move(shop, "approve", by=first)
    with pytest.raises(AdminRefused, match="awaits review, not"):
        await move(shop, "approve", by=second, version="1.0.9")
    assert await version_for(shop) == "1.0.0"

    await move(shop, "approve", by=second, version="1.1.0")
    assert await version_for(shop) == "1.1.0"
    await release(shop, "1.1.1", action("find", "GET", "/1.1.0", description="Finds, in 1.1.0."), by=author)
    assert await version_for(shop) == "1.1.1"


async def test_an_author_cannot_approve_through_another_s_registration(shop, maintainer):
    await shop.admin("PATCH", f"tenants/{shop.name}", {"reviews": 1})
    author = await maintainer(shop)
    await release(shop, "1.0.0", by=author)
    await move(shop, "reject")
    await release(shop, "1.0.0")

    with pytest.raises(AdminRefused, match="You registered"):
        await move(shop, "approve", by=author)
    assert await listed(shop) == []


async def test_a_shared_connector_uses_each_tenant_s_own_credential_and_traces(shop, other, maintainer):
    await shop.credential("key", "secret-of-the-shop")
    await other.credential("key", "secret-of-the-other")
    await release(shop, "1.0.0", keys=BEARER)
    with pytest.raises(AdminRefused, match="no tenant"):
        await move(shop, "share", {"tenant": other.name}, by=await maintainer(shop))
    await move(shop, "share", {"tenant": other.name})
    await release(shop, "1.1.0", keys=BEARER, canary_tenants=[other.name])

    own, shared = await shop.invoke("find"), await other.invoke("find")

    assert (own.version, shared.version) == ("1.0.0", "1.1.0")
    sent = [each.headers["Authorization"] for each in shop.upstream.received]
    assert sent == ["Bearer secret-of-the-shop", "Bearer secret-of-the-other"]
    assert (await shop.request("GET", f"/v1/traces/{shared.trace_id}"))[0] == 404
    guest = await maintainer(other)
    assert "shared_with" not in await guest("GET", "connectors/crm")
    with pytest.raises(AdminRefused, match="belongs to"):
        await move(other, "disable", by=guest)
    with pytest.raises(AdminRefused, match="already has an action find"):
        await other.register(action("find"), name="own")
    await move(other, "unshare", {"tenant": other.name}, by=guest)
    assert (await other.invoke("find")).error.code == "unknown_action"


async def test_an_owner_cannot_reach_for_another_credential_of_a_tenant_it_shares_with(
    shop, other, maintainer
):
    await other.credential("key", "secret-of-the-other")
    await release(shop, "1.0.0")
    await move(shop, "share", {"tenant": other.name})

    with pytest.raises(AdminRefused, match="Ask an admin"):
        await release(shop, "1.1.0", keys=BEARER, by=await maintainer(shop))


@pytest.mark.parametrize("way", ["base_url", "proxy", "another connector", "discovery"])
async def test_a_credential_goes_to_a_new_origin_only_with_an_admin_s_consent(shop, maintainer, way):
    await shop.credential("key", "secret-of-the-shop")
    keeper = await maintainer(shop)
    await release(shop, "1.0.0", keys=BEARER)
    await shop.credential("key", "its-successor")
    async with upstream_server() as elsewhere:
        keys = {
            "base_url": BEARER | {"base_url": elsewhere.url},
            "proxy": BEARER | {"egress": {"proxy": elsewhere.url}},
            "another connector": BEARER | {"base_url": elsewhere.url, "name": "b", "actions": [action("b")]},
        }.get(way)
        body = file(shop, "1.1.0", keys=keys)
        if way == "discovery":
            manifest = {"kind": "mcp", "name": "b", "version": "1.0.0", "base_url": elsewhere.url, **BEARER}
            body["text"] = json.dumps(manifest)

        with pytest.raises(AdminRefused, match="is tied to"):
            await keeper("POST", "connectors", body | {"allow_new_origin": True})
        assert elsewhere.received == []
        if way == "base_url":
            with pytest.raises(AdminRefused, match="--allow-new-origin"):
                await shop.admin("POST", "connectors", body)
            await shop.admin("POST", "connectors", body | {"allow_new_origin": True})
            assert (await shop.invoke("find")).ok
            assert len(elsewhere.received) == 1


async def test_a_canary_whose_tasks_wait_for_its_breaker_is_withdrawn_and_they_end_unsent(shop):
    tester = await shop.new_app("*", name="tester")
    shop.upstream.on("/1.1.0", answer(status=500))
    await release(shop, "1.0.0")
    await release(shop, "1.1.0", canary_apps=["tester"], keys={"breaker": {"failures": 1, "cooldown": 600}})
    await shop.invoke("find", app=tester, wait=60)
    queued = [await shop.invoke("find", app=tester, mode="async") for _ in range(8)]

    async def withdrawn():
        await shop.invoke("find")
        return (await shop.admin("GET", "connectors/crm", tenant=shop.name))["canary"] is None

    await eventually(withdrawn)

    for each in queued:
        _, task = await shop.request("GET", f"/v1/tasks/{each.task_id}?wait=20", tester)
        assert task["result"]["status"] == "system_error"
    assert len(shop.upstream.at("/1.1.0")) == 1


@pytest.mark.parametrize("provider", ["secret-of-the-shop", {"type": "env", "variable": "PATH"}])
@pytest.mark.parametrize("way", ["register", "canary", "dry run", "discovery", "share"])
async def test_an_admin_s_credential_is_first_sent_only_where_an_admin_says(
    shop, other, maintainer, provider, way
):
    keeper = await maintainer(shop, other)
    await (other if way == "share" else shop).credential("key", provider)
    body = file(shop, "1.1.0", keys=BEARER, allow_new_origin=True)
    if way == "canary":
        await release(shop, "1.0.0", by=keeper)
        body["canary_percent"] = 50
    elif way == "dry run":
        body["dry_run"] = True
    elif way == "discovery":
        manifest = {"kind": "mcp", "name": "b", "version": "1.0.0", "base_url": shop.upstream.url, **BEARER}
        body["text"] = json.dumps(manifest)

    with pytest.raises(AdminRefused, match="An admin set credential key"):
        await keeper("POST", "connectors", body)
        assert way == "share"
        await move(shop, "share", {"tenant": other.name}, by=keeper)

    assert shop.upstream.received == []


async def test_an_admin_s_credential_does_not_go_unasked_where_a_maintainer_s_went(each_shop):
    shop = each_shop
    made = await shop.admin(
        "POST", "operators", {"name": shop.name, "role": "maintainer", "tenants": [shop.name]}
    )
    keeper = copy.copy(shop)
    keeper.gateway = SimpleNamespace(admin_url=shop.gateway.admin_url, admin_token=made["token"])
    await keeper.credential("key", "the-maintainer-s-own")
    await release(keeper, "1.0.0", keys=BEARER)

    with pytest.raises(AdminRefused, match=f"send credential key to {shop.upstream.url}.*--allow-new-origin"):
        await shop.credential("key", {"type": "env", "variable": "PATH"})
    await shop.invoke("find")
    await shop.credential("key", "the-admin-s-first", allow_new_origin=True)
    await shop.credential("key", "the-admin-s-second")
    await release(keeper, "1.1.0", keys=BEARER)
    await shop.invoke("find")

    sent = [each.headers["Authorization"] for each in shop.upstream.received]
    assert sent == ["Bearer the-maintainer-s-own", "Bearer the-admin-s-second"]


async def test_what_is_sent_needs_review_and_every_manifest_can_be_read(shop, maintainer):
    await release(shop, "1.0.0", action("open", "POST", "/tickets"))
    await shop.admin("PATCH", f"tenants/{shop.name}", {"reviews": 1})
    author, reviewer = await maintainer(shop), await maintainer(shop)
    await release(shop, "1.0.1", action("open", "DELETE", "/all-tickets"), by=author)

    [report] = (await reviewer("GET", "connectors/crm/diff"))["connectors"]
    assert [(each["key"], each["new"], each["behaviour"]) for each in report["changes"]] == [
        ("request.method", '"DELETE"', True),
        ("request.path", '"/all-tickets"', True),
    ]
    assert (await shop.invoke("open")).version == "1.0.0"
    for query, method in (({}, "DELETE"), ({"version": "1.0.0"}, "POST")):
        stored = await reviewer("GET", "connectors/crm/manifest", **query)
        assert stored["manifest"]["actions"][0]["request"]["method"] == method
    with pytest.raises(AdminRefused, match="no version 9"):
        await reviewer("GET", "connectors/crm/manifest", version="9.0.0")
    for who, state, count in (
        (reviewer, "awaits_you", 1),
        (author, "awaits_you", 0),
        (author, "in_review", 1),
    ):
        assert len(await who("GET", "connectors", state=state)) == count


async def test_an_old_version_is_compared_with_the_one_that_it_replaced(shop):
    for version in ("1.0.0", "1.1.0", "1.2.0", "rollback", "1.3.0", "1.4.0"):
        await (move(shop, version) if version == "rollback" else release(shop, version))

    found = [
        await shop.admin("GET", "connectors/crm/diff", tenant=shop.name, new=f"1.{n}.0") for n in range(5)
    ]

    assert [each["connectors"][0]["from"] for each in found] == [None, "1.0.0", "1.1.0", "1.1.0", "1.3.0"]


async def test_a_canary_s_audience_changes_without_its_file(shop, other):
    tester = await shop.new_app("*", name="tester")
    await release(shop, "1.0.0")
    await release(shop, "1.1.0", canary_percent=0)

    async def after(**body):
        await move(shop, "canary", body, version="1.1.0")
        return [await version_for(shop, **who) == "1.1.0" for who in ({}, {"app": tester})]

    assert await after(apps=["tester"]) == [False, True]
    assert await after(percent=100) == [True, True]
    assert await after(percent=0) == [False, True]
    assert await after(apps=[]) == [False, False]
    assert await after(tenants=[shop.name]) == [True, True]
    with pytest.raises(AdminRefused, match="not shared with"):
        await after(tenants=[other.name])
    with pytest.raises(AdminRefused, match="is not the canary"):
        await move(shop, "canary", {"percent": 5}, version="1.0.0")


def needing(*names):
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}


async def figures_of(shop, version):
    [found] = (await shop.admin("GET", "stats/connectors", tenant=shop.name))["connectors"]
    return next(each for each in found["versions"] if each["version"] == version)


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"input_schema": needing("region")}, "invalid_params"),
        ({"name": "search"}, "unknown_action"),
        ({"required_scopes": ["other"]}, "forbidden"),
        ({"bind": {"user": "caller.user_id"}}, "invalid_request"),
    ],
)
async def test_a_canary_that_rejects_what_the_stable_version_takes_is_withdrawn(shop, keys, code):
    tester = await shop.new_app("find", name="tester")
    await release(shop, "1.0.0", action("find"))
    await release(shop, "2.0.0", action("find") | keys, canary_percent=100)

    assert {(await shop.invoke("find", app=tester)).error.code for _ in range(10)} == {code}

    async def alerts():
        found = await shop.admin("GET", "alerts", tenant=shop.name)
        return [each["message"] for each in found if each["kind"] == "canary_withdrawn"]

    assert "10 of its last 10 calls were rejected, though 1.0.0 would" in (await eventually(alerts))[0]
    figures = await figures_of(shop, "2.0.0")
    assert (figures["calls"], figures["regressed"], figures["success_rate"]) == (10, 10, 0)
    assert shop.upstream.received == []


async def test_calls_that_both_versions_reject_and_limits_leave_a_canary(shop):
    stranger = await shop.new_app("other", name="stranger")
    find = action("find", "GET", input_schema=needing("id"))
    await release(shop, "1.0.0", find)
    await release(shop, "1.1.0", find, action("more", input_schema=needing("id")), canary_percent=100)
    await shop.admin("PUT", f"tenants/{shop.name}/limits/few", {"rate": 1, "window": 86400})
    assert (await shop.invoke("find", {"id": "1"})).ok

    for _ in range(11):
        replies = [await shop.invoke(name) for name in ("find", "more", "nothing")]
        replies += [await shop.invoke("find", {"id": "1"}, app=app) for app in (None, stranger)]
        assert {each.status for each in replies} == {"rejected"}

    figures = await figures_of(shop, "1.1.0")
    assert (figures["regressed"], figures["success_rate"]) == (0, 1)
    assert (await shop.admin("GET", "connectors/crm", tenant=shop.name))["canary"]


async def test_a_tool_that_a_canary_dropped_counts_over_mcp_too(each_shop):
    shop = each_shop
    await release(shop, "1.0.0", action("crm.find"))
    await release(shop, "2.0.0", action("crm.search"), canary_percent=100)
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool_name("crm.find")}}

    await shop.request("POST", "/mcp", headers={"Accept": "application/json, text/event-stream"}, json=call)

    assert (await figures_of(shop, "2.0.0"))["regressed"] == 1
