"""One permission check, denying by default. Tenants see nothing of each other."""

import asyncio
import base64
import hashlib
import hmac
import json
import time
import uuid

import pytest

from tests.support.gateway import AdminRefused, action, new_tenant

PAY = b'{"action": "pay", "params": {"sum": 5}}'


def signed(app, body=PAY, method="POST", target="/v1/invoke", *, age=0, nonce=None, key=""):
    """Written from docs/reference/api.md, without the SDK's code."""
    stamp, nonce = str(int(time.time()) - age), nonce or uuid.uuid4().hex
    message = "\n".join(["v1", app["app_id"], stamp, nonce, method, target, key, ""]).encode() + body
    digest = hmac.digest(app["app_secret"].encode(), message, "sha256")
    return {
        "X-Reach-App": app["app_id"],
        "X-Reach-Timestamp": stamp,
        "X-Reach-Nonce": nonce,
        "X-Reach-Signature": base64.b64encode(digest).decode(),
    } | ({"Idempotency-Key": key} if key else {})


async def send(shop, headers, body=PAY, method="POST", target="/v1/invoke"):
    async with shop.http.request(method, shop.gateway.url + target, headers=headers, data=body) as response:
        return response.status, await response.json()


async def tools_of(shop, app):
    return {tool["action"] for tool in (await shop.request("GET", "/v1/tools", app))[1]["tools"]}


async def test_only_a_hash_of_an_api_key_is_stored(shop, gateway):
    await shop.register(action("pay"))
    assert (await shop.invoke("pay")).ok

    stored = b"".join(file.read_bytes() for file in gateway.home.glob("gateway.db*"))
    shown = json.dumps([await shop.admin("GET", path, tenant=shop.name) for path in ("apps", "traces")])

    assert hashlib.sha256(shop.app["api_key"].encode()).hexdigest().encode() in stored
    for secret in (gateway.admin_token, *map(shop.app.get, ("api_key", "app_secret", "webhook_secret"))):
        assert secret.encode() not in stored
        assert secret not in shown + gateway.log


async def test_a_signature_covers_every_part_of_the_request(shop, upstream):
    await shop.register(action("pay"))
    other = await shop.new_app("*")
    good = signed(shop.app, key="k")
    changes = {
        "X-Reach-App": other["app_id"],
        "X-Reach-Timestamp": str(int(good["X-Reach-Timestamp"]) - 1),
        "X-Reach-Nonce": "another",
        "X-Reach-Signature": "签名",
        "Idempotency-Key": "another",
    }

    refused = [await send(shop, good | {name: value}) for name, value in changes.items()]
    refused.append(await send(shop, good, PAY.replace(b"5", b"9")))
    refused.append(await send(shop, good, target="/v1/invoke?x=1"))
    refused.append(await send(shop, signed(shop.app, method="GET")))

    assert [status for status, _ in refused] == [401] * 8
    assert not upstream.received
    assert (await send(shop, good))[1]["status"] == "success"


@pytest.mark.parametrize(("age", "status"), [(280, 200), (-280, 200), (320, 401), (-320, 401)])
async def test_a_signature_lasts_five_minutes_either_way(shop, age, status):
    headers = signed(shop.app, b"", "GET", "/v1/tools?tag=a%20b", age=age)
    assert (await send(shop, headers, b"", "GET", "/v1/tools?tag=a%20b"))[0] == status


async def test_a_nonce_works_once_across_workers_and_restarts(own_gateway, upstream):
    gateway = own_gateway("--workers", "2")
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("pay", effect="read"))
        requests = [signed(shop.app) for _ in range(10)]

        for headers in requests:
            answers = await asyncio.gather(*[send(shop, headers) for _ in range(10)])
            assert sorted(status for status, _ in answers) == [200] + [401] * 9
        gateway.kill()
        gateway.start()

        for headers in requests:
            assert "already used" in (await send(shop, headers))[1]["error"]["message"]
        assert len(upstream.received) == 10


async def test_an_app_that_must_sign_cannot_use_its_api_key(shop):
    await shop.register(action("pay"))
    app = await shop.new_app("*", require_signature=True)

    assert (await shop.invoke("pay", app=app)).error.code == "unauthenticated"
    assert (await send(shop, signed(app)))[1]["status"] == "success"


async def test_rotating_and_disabling_stop_both_the_key_and_the_signature(each_shop):
    shop, old = each_shop, each_shop.app
    await shop.register(action("pay", effect="read"))

    async def statuses(app):
        bearer = {"Authorization": f"Bearer {app['api_key']}"}
        return [(await send(shop, headers))[0] for headers in (bearer, signed(app))]

    new = await shop.admin("POST", f"apps/{old['app_id']}/rotate")
    assert (await statuses(old), await statuses(new)) == ([401, 401], [200, 200])
    await shop.admin("POST", f"apps/{old['app_id']}/disable")
    assert await statuses(new) == [401, 401]
    await shop.admin("POST", f"apps/{old['app_id']}/enable")
    assert await statuses(new) == [200, 200]


@pytest.mark.parametrize(
    ("scopes", "allowed"),
    [
        ([], set()),
        (["*"], {"crm.read", "crm.notes.add", "crmx", "refund", "客户.查询"}),
        (["crm.*"], {"crm.read", "crm.notes.add"}),
        (["crm", "crm.rea?", "CRM.READ", "refund"], set()),
        (["money.out"], set()),
        (["money.out", "*.read"], {"crm.read", "refund"}),
        (["客户.*"], {"客户.查询"}),
    ],
)
async def test_an_app_can_call_exactly_what_it_is_shown(shop, upstream, scopes, allowed):
    plain = [action(name, "GET") for name in ("crm.read", "crm.notes.add", "crmx", "客户.查询")]
    await shop.register(*plain, action("refund", "GET", required_scopes=["money.out", "orders.read"]))
    app = await shop.new_app(*scopes)

    for tool in (await shop.request("GET", "/v1/tools"))[1]["tools"]:
        for name in (tool["action"], tool["name"]):
            status, _ = await shop.request("POST", "/v1/invoke", app, json={"action": name})
            assert status == (200 if tool["action"] in allowed else 403)

    assert len(upstream.received) == 2 * len(allowed)
    assert await tools_of(shop, app) == allowed
    assert set((await shop.admin("GET", f"apps/{app['app_id']}"))["actions"]) == allowed


async def test_a_revoked_scope_stops_calls_replays_and_suggestions(shop):
    await shop.register(action("payment"))
    app = await shop.new_app("pay*")
    assert (await shop.invoke("payment", app=app, idempotency_key="k")).ok
    assert "Did you mean payment" in (await shop.invoke("paymnt", app=app)).error.message

    with pytest.raises(AdminRefused, match=r"pay\*"):
        await shop.admin("POST", f"apps/{app['app_id']}/revoke", {"scopes": ["payment"]})
    await shop.admin("POST", f"apps/{app['app_id']}/revoke", {"scopes": ["pay*"]})

    assert (await shop.invoke("payment", app=app, idempotency_key="k")).error.code == "forbidden"
    assert "payment" not in (await shop.invoke("paymnt", app=app)).error.message


async def test_tenants_see_nothing_of_each_other(each_shop, each_gateway, upstream):
    shop = each_shop
    await shop.credential("crm", "the-shops-own-secret")
    await shop.register(action("pay"), auth={"type": "bearer", "credential": "crm"})
    paid = await shop.invoke("pay", idempotency_key="k")

    async with new_tenant(each_gateway, upstream) as rival:
        assert await tools_of(rival, rival.app) == set()
        assert (await rival.invoke("pay")).error.code == "unknown_action"
        assert (await rival.invoke("pay", headers={"X-Reach-Tenant": shop.name})).error.code == "forbidden"
        for path in (f"/v1/tasks/{paid.task_id}", f"/v1/traces/{paid.trace_id}"):
            assert ((await shop.request("GET", path))[0], (await rival.request("GET", path))[0]) == (200, 404)

        await rival.register(action("pay"), auth={"type": "bearer", "credential": "crm"})
        same_names = await rival.invoke("pay", idempotency_key="k")

    assert (same_names.error.code, same_names.replayed) == ("credential_unavailable", False)
    assert len(upstream.received) == 1


async def test_apps_of_one_tenant_share_no_keys_tasks_or_traces(shop, upstream):
    await shop.register(action("pay"))
    other = await shop.new_app("*")
    first = await shop.invoke("pay", idempotency_key="k")
    joined = {"traceparent": f"00-{first.trace_id}-{'1' * 16}-01"}

    second = await shop.invoke("pay", app=other, headers=joined, idempotency_key="k")

    assert (second.ok, second.replayed, len(upstream.received)) == (True, False, 2)
    assert (await shop.request("GET", f"/v1/tasks/{first.task_id}", other))[0] == 404
    _, trace = await shop.request("GET", f"/v1/traces/{first.trace_id}", other)
    assert [call["task_id"] for call in trace["calls"]] == [second.task_id]


@pytest.mark.parametrize(
    ("content_type", "body", "says"),
    [
        ("application/x-www-form-urlencoded", '{"name": "x"}', "Content-Type: application/json"),
        ("application/json", '{"name": ', "not valid JSON"),
        ("application/json", '{"name": "a b"}', "name: a name has up to 128"),
        ("application/json", '{"name": "x", "nmae": 1}', "nmae"),
    ],
)
async def test_the_admin_api_says_what_is_wrong_with_a_body(shop, gateway, content_type, body, says):
    headers = {"Authorization": f"Bearer {gateway.admin_token}", "Content-Type": content_type}
    async with shop.http.post(f"{gateway.admin_url}/admin/v1/tenants", data=body, headers=headers) as answer:
        assert answer.status == 400
        assert says in (await answer.json())["error"]["message"]
