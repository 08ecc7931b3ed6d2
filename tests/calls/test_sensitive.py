"""Marked fields and credentials reach those who need them, and nothing that is kept."""

import json
import uuid

import pytest

from tests.support.gateway import action
from tests.support.leaks import TALKER, assert_absent, echoes, kept
from tests.support.tasks import once, shown
from tests.support.upstream import answer, eventually, hang_up

MARKED = {"type": "string", "x-sensitive": True}
CARD = {"type": "object", "properties": {"number": MARKED, "brand": {"type": "string"}}}
INPUT = {
    "type": "object",
    "properties": {
        "ref": {"type": "string"},
        "pass_word": MARKED | {"pattern": "^[^!]*$"},
        "cards": {"type": "array", "items": {"$ref": "#/$defs/card"}},
    },
    "$defs": {"card": CARD},
}
OUTPUT = {"type": "object", "properties": {"token": MARKED, "note": {}}}
PAY = action("pay", input_schema=INPUT, output_schema=OUTPUT, aliases={"pass_word": ["pw"]})


def marker():
    return f'{uuid.uuid4().hex}/+"密 {uuid.uuid4().hex[:8]}'


async def test_a_credential_echoed_in_every_way_is_found_nowhere(shop, upstream):
    secret = f"{uuid.uuid4().hex}/+~?>{uuid.uuid4().hex[:8]}"
    await shop.credential("crm", secret)
    statuses = (200, 400, 500)
    await shop.register(*[action(f"e{n}") for n in statuses], auth={"type": "bearer", "credential": "crm"})
    await shop.register_file("talker.py", TALKER)
    for status in statuses:
        upstream.on(f"/e{status}", answer({"message": " ".join(echoes(secret))}, status))
    upstream.on("/talk", lambda received: echoes(received.json))

    replies = [await shop.invoke(f"e{n}", callback_url=f"{upstream.url}/cb", wait=30) for n in statuses]
    await upstream.arrival(3, "/cb")
    body = {"action": "talker", "params": {"url": f"{upstream.url}/talk"}, "mode": "stream"}
    headers = {"Authorization": f"Bearer {shop.app['api_key']}"}
    async with shop.http.post(f"{shop.gateway.url}/v1/invoke", json=body, headers=headers) as response:
        lines = (await response.text()).splitlines()
    streamed = "".join(json.loads(line[6:]).get("delta", "") for line in lines if line.startswith("data: "))

    assert streamed.count("[redacted]") == replies[0].data["message"].count("[redacted]") == 12
    told = json.dumps([streamed, [r.to_dict() for r in replies], [each.json for each in upstream.at("/cb")]])
    assert_absent(told + await kept(shop, *replies), secret)


@pytest.mark.parametrize("mode", ["sync", "async"])
async def test_marked_values_reach_the_system_and_the_app_and_nothing_else(each_shop, upstream, mode):
    shop, (password, number, token) = each_shop, (marker(), marker(), marker())
    await shop.register(PAY)
    result = {"token": token, "note": echoes(password) + echoes(token)}
    upstream.on("/pay", result)
    params = {"ref": "r-1", "pw": password, "cards": json.dumps([{"Number": number, "brand": "visa"}])}
    about = {"idempotency_key": "k", "callback_url": f"{upstream.url}/cb", "reason": f"Pay with {number}"}

    reply = await shop.invoke("pay", params, mode=mode, **about)
    await upstream.arrival(1, "/cb")
    again = await shop.invoke("pay", params, **about)

    sent = {"ref": "r-1", "pass_word": password, "cards": [{"number": number, "brand": "visa"}]}
    assert [each.json for each in upstream.at("/pay")] == [sent]
    assert again.data == upstream.at("/cb")[0].json["result"]["data"] == result
    assert (await shop.task(reply.task_id))["result"]["data"] == result
    masked = {"ref": "r-1", "pass_word": "[sensitive]", "cards": [{"number": "[sensitive]", "brand": "visa"}]}
    assert (await shown(shop, reply))["params"] == (await shop.trace(reply.trace_id))[0]["params"] == masked
    assert_absent(await kept(shop, reply, again), password, number, token)


async def test_refused_and_failed_calls_are_masked(shop, upstream):
    secret, token, long = marker(), marker(), marker() * 40
    await shop.register(PAY)
    upstream.on(
        "/pay",
        answer({"message": " ".join(echoes(secret))}, 500),
        answer({"token": token}, 400),
        answer({"message": "x" * 930 + secret}, 400),
        answer({"message": long}, 400),
    )
    wrong = [{"PassWord": f"{secret}!"}, {"pasword": secret}, {"cards": secret}, f'{{"pw": "{secret}']

    refused = [await shop.invoke("pay", params) for params in wrong]
    refused += [await shop.invoke("pai", {"pw": secret})]
    refused += [await shop.invoke("pay", {"pw": secret}, app=await shop.new_app("other"))]
    failed = [
        await shop.invoke("pay", {"pw": pw, "ref": str(n)}) for n, pw in enumerate([secret] * 3 + [long])
    ]

    assert {reply.status for reply in refused} == {"rejected"}
    assert secret[:32] in refused[0].error.message
    assert [reply.status for reply in failed] == ["unknown", *["business_error"] * 3]
    assert_absent(await kept(shop, *refused, *failed), secret, token, long)


async def test_a_probe_and_an_undo_that_mark_nothing_keep_the_secret(shop, upstream):
    secret, token = marker(), marker()
    rule = {"action": "find", "params": "{q: params.pass_word}", "applied": "data.found", "settle_after": 0}
    undo = {"action": "undo", "params": "{q: params.pass_word, t: data.token}"}
    pay = PAY | {"reconcile": rule | {"on_mismatch": "compensate"}, "compensate": undo}
    await shop.register(pay, action("find", "GET"), action("undo"))
    upstream.on("/pay", answer({}, 400))
    upstream.on("/find", {"found": True, "token": token, "saw": echoes(secret)})
    upstream.on("/undo", answer({"message": f"{secret} {token}"}, 400))

    reply = await shop.invoke("pay", {"pw": secret})
    task = await once(shop, reply, lambda task: task["checks"])

    async def alerted():
        return "compensation_failed" in str(await shop.admin("GET", "alerts", tenant=shop.name))

    await eventually(alerted)
    assert upstream.at("/find")[0].query == {"q": secret}
    assert upstream.at("/undo")[0].json == {"q": secret, "t": token}
    assert task["checks"][0]["params"] == {"q": "[sensitive]"}
    assert_absent(await kept(shop, reply), secret, token)


async def test_what_a_connector_logs_of_a_marked_param_is_masked(shop, gateway):
    secret = marker()
    await shop.register_file("talker.py", TALKER)

    reply = await shop.invoke("talker", {"pin": secret}, wait=30)

    await eventually(lambda: all(f"{how} [sensitive]" in gateway.log for how in ("printed", "crashed with")))
    assert_absent(await kept(shop, reply), secret)


async def test_a_pasted_credential_is_sent_and_not_kept(shop, upstream):
    secret = uuid.uuid4().hex
    await shop.credential("crm", secret)
    await shop.register(action("note"))

    reply = await shop.invoke("note", {"text": f"my key is {secret}"})

    assert upstream.received[0].json == {"text": f"my key is {secret}"}
    assert (await shop.trace(reply.trace_id))[0]["params"] == {"text": "my key is [redacted]"}
    assert_absent(await kept(shop, reply), secret)


async def test_a_mark_changes_no_export_and_hides_no_duplicate(shop, upstream):
    async def exports():
        formats = ("openai", "openai-responses", "anthropic", "gemini", "openapi")
        return [await shop.request("GET", f"/v1/tools?format={name}") for name in formats]

    await shop.register(json.loads(json.dumps(PAY).replace(', "x-sensitive": true', "")))
    upstream.on("/pay", hang_up)
    first, before = await shop.invoke("pay", {"pw": "p"}), await exports()
    await shop.register(PAY, version="1.0.1")
    second = await shop.invoke("pay", {"pw": "p"})

    assert await exports() == before
    assert (first.status, second.version, second.error.code) == ("unknown", "1.0.1", "duplicate_write")


PLAIN = {
    "type": "object",
    "properties": {
        "pin": {"type": "string", "format": "password"},
        "answer": {"$ref": "#/$defs/hidden"},
        "clientSecret": {"type": "string", "maxLength": 60},
        "secret": {"$ref": "#/$defs/hidden", "x-sensitive": False},
        "has_password": {"type": "boolean"},
        "page_token": {"type": "string"},
        "more": {"type": "object"},
    },
    "$defs": {"hidden": {"type": "string", "writeOnly": True}},
}


async def test_plain_secrets_need_no_mark_unless_the_schema_says_otherwise(shop, upstream):
    await shop.register(action("join", input_schema=PLAIN, aliases={"clientSecret": ["cs"]}))
    secrets = pin, spoken, client, nested, issued, too_long = [marker() for _ in range(5)] + [marker() * 2]
    upstream.on("/join", {"access_token": issued, "note": f"for {client}"})
    harmless = {"secret": "recipe", "has_password": True, "page_token": "p2"}
    params = {"pin": pin, "answer": spoken, "clientSecret": client, "more": {"登录密码": nested}}

    reply = await shop.invoke("join", params | harmless)
    refused = await shop.invoke("join", {"cs": too_long})

    assert upstream.at("/join")[0].json == params | harmless
    assert (reply.data["access_token"], refused.error.code) == (issued, "invalid_params")
    masked = dict.fromkeys(params, "[sensitive]") | {"more": {"登录密码": "[sensitive]"}} | harmless
    [call] = await shop.trace(reply.trace_id)
    assert call["params"] == (await shown(shop, reply))["params"] == masked
    assert call["result"] == {"access_token": "[sensitive]", "note": "for [sensitive]"}
    assert_absent(await kept(shop, reply, refused), *secrets)


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("in_text", [False, True])
async def test_a_secret_that_no_schema_declares_is_masked_by_its_name(shop, upstream, status, in_text):
    await shop.register(action("login", "GET"))
    secret = uuid.uuid4().hex
    said = {"user": "visible", "Refresh-Token": secret}
    upstream.on("/login", answer({"text": json.dumps(said)} if in_text else said, status))

    reply = await shop.invoke("login")

    assert secret in json.dumps(reply.to_dict())
    everything = await kept(shop, reply)
    assert "visible" in everything
    assert_absent(everything, secret)
