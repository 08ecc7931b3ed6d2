"""What a system brings back of the gateway's own tokens, in a wrong charset, or into another tenant's log."""

import hmac
import json
from urllib.parse import quote

import pytest
from aiohttp import web

from agent_reach.calls.layers.defer import Completions
from tests.support.gateway import action, new_tenant
from tests.support.upstream import answer, eventually

KEY = "sk-live-0123456789"
BEARER = {"type": "bearer", "credential": "crm"}


async def test_a_completion_url_reaches_the_job_system_and_no_other_call_brings_it_back(shop, upstream):
    await shop.register(action("start", deferred={"param": "notify"}), action("jobs", "GET"))
    upstream.on("/start", {"queued": True})
    started = await shop.invoke("start", wait=0)
    await eventually(lambda: upstream.at("/start"))
    url = upstream.at("/start")[0].json["notify"]
    upstream.on("/jobs", {"notify": url, "next": quote(url, safe="")})

    listed = await shop.invoke("jobs")

    address, _, token = url.partition("token=")
    assert listed.data["notify"] == f"{address}token=[redacted]"
    assert token not in json.dumps([listed.data, await shop.trace(listed.trace_id)])
    async with shop.http.post(url, json={"data": "done"}) as response:
        assert response.status == 200
    assert (await shop.task(started.task_id, wait=30))["state"] == "SUCCEEDED"


def test_a_completion_token_of_either_release_is_good_for_its_own_task_and_round():
    completions = Completions("http://gateway", lambda _: [b"key"])
    old = f"2-{hmac.digest(b'key', b'task/2', 'sha256')[:20].hex()}"
    for token in (old, completions.token("task", 2)):
        assert completions.round_of("task", token) == 2
        assert completions.round_of("other", token) is None
    for token in ("", "arc_", "arc_é", "arc_=", "-", f"3{old[1:]}"):
        assert completions.round_of("task", token) is None


async def test_no_token_of_any_tenant_or_operator_is_in_a_reply_trace_or_log(shop, gateway, upstream):
    async with new_tenant(gateway, upstream) as other:
        made = await shop.admin(
            "POST", "operators", {"name": shop.name, "role": "viewer", "tenants": [shop.name]}
        )
        keys = [other.app[name] for name in ("api_key", "app_secret", "webhook_secret")]
    tokens = [*keys, made["token"], gateway.admin_token]
    await shop.register(action("find", "GET"), action("pay"))
    upstream.on("/find", {"found": tokens})
    upstream.on("/pay", answer({"message": " ".join(tokens)}, 500))

    found, paid = await shop.invoke("find"), await shop.invoke("pay", {"note": tokens[0]})

    assert found.data == {"found": ["[redacted]"] * 5}
    assert paid.error.message.count("[redacted]") == 5
    alerts = await shop.admin("GET", "alerts", tenant=shop.name)
    kept = json.dumps([await shop.trace(found.trace_id), await shop.trace(paid.trace_id), alerts])
    assert not [token for token in tokens if token in kept + gateway.log]


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32-le"])
async def test_wide_text_with_no_charset_is_not_quoted(shop, upstream, codec, status):
    await shop.credential("crm", KEY)
    await shop.register(action("find", "GET"), auth=BEARER)
    body = f"Bad key {KEY}".encode(codec)
    upstream.on("/find", lambda _: web.Response(body=body, status=status, content_type="text/plain"))

    reply = await shop.invoke("find")

    assert "`encoding`" in reply.error.message
    assert "Bad key" not in json.dumps(reply.to_dict()).replace("\\u0000", "")


async def test_a_token_endpoint_gives_away_neither_a_secret_param_nor_garbled_text(shop, upstream):
    client = {"token_url": f"{upstream.url}/token", "client_id": "bot", "client_secret": "bots-secret"}
    params = {"client_assertion": KEY, "audience": "orders"}
    await shop.credential("crm", {"type": "oauth2_client_credentials", **client, "params": params})
    await shop.register(action("find", "GET"), auth=BEARER)
    upstream.on("/token", answer({"error": f"orders {KEY}"}, 400), answer({"error": "bots-s\ufffdcret"}, 400))

    assert "(orders [redacted])" in (await shop.invoke("find")).error.message
    assert "could not be decoded" in (await shop.invoke("find")).error.message


async def test_a_secret_with_a_letter_in_another_charset_is_still_found(shop, upstream):
    await shop.credential("crm", "sk-münchen-0123456789")
    await shop.register(action("find", "GET"))
    body = '{"key": "sk-münchen-0123456789"}'.encode("cp1252")
    upstream.on("/find", lambda _: web.Response(body=body, content_type="application/json"))
    assert (await shop.invoke("find")).data == {"key": "[redacted]"}


@pytest.mark.parametrize("codec", ["utf-16-le", "cp1252"])
async def test_what_a_connector_prints_in_another_charset_is_not_logged(shop, gateway, codec):
    source = f"""
import os
from agent_reach import ActionResult, BaseConnector

class Printer(BaseConnector):
    name, version, description = "printer", "1.0.0", "Prints."
    input_schema = {{"type": "object"}}

    async def execute(self, ctx, params):
        os.write(2, "Schlüssel {shop.name}".encode("{codec}") + b"\\nplain {shop.name}\\n")
        return ActionResult.success(data={{}})
"""
    await shop.register_file("printer.py", source)
    assert (await shop.invoke("printer", wait=30)).ok
    await eventually(lambda: f"plain {shop.name}" in gateway.log)
    assert f"ssel {shop.name}" not in gateway.log.replace("\\u0000", "")


async def test_a_tenant_s_secret_is_redacted_in_its_own_log_lines_alone(shop, gateway, upstream):
    async with new_tenant(gateway, upstream) as other:
        await shop.credential("short", "system", ["nothing"])
        await shop.credential("long", "out of order today")
        upstream.on("/pay", answer({"message": "out of order today"}, 500))
        lines = []
        for tenant in (shop, other):
            await tenant.register(action("pay"))
            trace_id = (await tenant.invoke("pay")).trace_id
            await eventually(lambda trace_id=trace_id: trace_id in gateway.log)
            lines.append("".join(line for line in gateway.log.splitlines() if trace_id in line))

    assert "system" not in lines[0] and "out of order" not in lines[0]
    assert "system" in lines[1] and "out of order today" in lines[1] and "[redacted]" not in lines[1]
