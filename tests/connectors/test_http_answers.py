"""What an agent is told of answers that are neither a plain yes nor a plain no."""

import json
from urllib.parse import quote

import pytest
from aiohttp import web

from agent_reach.connectors.http.exchange import Answer
from agent_reach.manifest.expressions import evaluate
from agent_reach.manifest.interpreter import answer_head
from agent_reach.protocol.for_models import for_model
from tests.connectors import manuals
from tests.support.gateway import AdminRefused, action
from tests.support.upstream import Gate, answer, eventually

ITEMS = {"items": [{"id": 1, "status": 201, "cost": 5}, {"id": 2, "status": 409, "cost": 6}]}


def body(raw, content_type="application/json", status=200):
    return lambda _: web.Response(body=raw, status=status, headers={"Content-Type": content_type})


async def workflow(shop, *steps):
    run = manuals.action("run", steps=[{"id": name, "action": name} for name in steps])
    await manuals.register(shop, {"kind": "workflow", "actions": [run]})


async def test_a_207_is_partial_with_its_body_and_is_not_sent_again(shop, upstream):
    upstream.on("/bulk", answer(ITEMS, 207))
    item = {"type": "object", "properties": {"id": {}, "status": {}}}
    schema = {"type": "object", "properties": {"items": {"type": "array", "items": item}}}
    rules = {"error_when": "items[?status > `399`]"}
    await shop.register(action("bulk", output_schema=schema, response=rules, fallback={"data": 1}))
    reply = await shop.invoke("bulk", idempotency_key="k")
    shown = {"items": [{"id": 1, "status": 201}, {"id": 2, "status": 409}]}
    assert (reply.status, reply.data, reply.error.retryable) == ("partial", shown, False)
    assert for_model(reply)["data"] == (await shop.task(reply.task_id))["result"]["data"] == shown
    again = await shop.invoke("bulk", idempotency_key="k")
    assert (again.status, again.data, again.replayed) == ("partial", shown, True)
    assert (await shop.invoke("bulk")).error.code == "duplicate_write"
    assert len(upstream.received) == 1


async def test_a_207_stops_a_workflow_and_is_left_in_place(shop, upstream):
    upstream.on("/bulk", answer(ITEMS, 207))
    await shop.register(
        action("bulk", idempotency_header="Key", compensate={"action": "undo"}), action("undo")
    )
    await workflow(shop, "bulk")
    reply = await shop.invoke("run", wait=30)
    assert (reply.status, [each["step"] for each in reply.error.details["left"]]) == ("partial", ["bulk"])
    assert [each.path for each in upstream.received] == ["/bulk"]


async def test_success_when_judges_a_207(shop, upstream):
    rules = {"success_when": "!(items[?status > `399`])"}
    await shop.register(action("bulk", response=rules), action("list", "GET"))
    steps = [
        answer({"items": ITEMS["items"][:1]}, 207),
        answer(ITEMS, 207),
        body(b"<html>", "text/html", 207),
    ]
    upstream.on("/bulk", *steps)
    assert [(await shop.invoke("bulk", {"n": n})).status for n in range(3)] == [
        "success",
        "partial",
        "partial",
    ]
    upstream.on("/list", answer(ITEMS, 207))
    assert (await shop.invoke("list")).status == "success"


async def test_unknown_when_finds_the_errors_that_leave_doubt(shop, upstream):
    # `success_when` is for a 207 or a 3xx, and must not reach a 400 by way of `unknown_when`.
    rules = {"unknown_when": "error == 'busy'", "error_when": "error", "success_when": "`true`"}
    await shop.register(action("send", response=rules), breaker=False, retry={"max": 0})
    cases = [
        (answer({}), "success"),
        (answer({"error": "busy"}), "unknown"),
        (answer({"error": "busy"}, 400), "unknown"),
        (body(b"<html>", "text/html"), "unknown"),
        (answer({"error": "no"}), "business_error"),
        (answer({}, 400), "business_error"),
        (answer({"error": "busy"}, 429), "system_error"),
    ]
    for n, (step, status) in enumerate(cases):
        upstream.on("/send", step)
        assert (await shop.invoke("send", {"n": n})).status == status, n
    assert len(upstream.received) == len(cases)


async def test_a_303_shows_its_location_and_success_when_settles_it(shop, upstream):
    rules = {
        "success_when": "starts_with(header('location'), '/orders/')",
        "select": "{at: header('Location'), status: status(), tag: header('ETag')}",
    }
    await shop.register(action("plain", path="/order"), action("order", response=rules))
    upstream.on("/order", answer(None, 303, {"Location": "/orders/7"}))
    plain, settled = await shop.invoke("plain"), await shop.invoke("order")
    assert (plain.status, settled.status) == ("unknown", "success")
    assert settled.data == {"at": "/orders/7", "status": 303, "tag": None}
    for reply in (plain, settled):
        stored = (await shop.task(reply.task_id))["result"]
        assert reply.meta == stored["meta"] == for_model(reply)["meta"] == {"location": "/orders/7"}
    upstream.on("/order", answer(None, 303, {"Location": "/sign-in"}))
    signed_out = await shop.invoke("order", {"n": 2})
    assert (signed_out.status, signed_out.meta) == ("unknown", {"location": "/sign-in"})
    assert {each.path for each in upstream.received} == {"/order"}
    alerts = await eventually(lambda: shop.admin("GET", "alerts", tenant=shop.name))
    assert all("`response.success_when`" in alert["message"] for alert in alerts)


@pytest.mark.parametrize(("charset", "shown"), [("utf-8", True), ("latin-1", False)])
def test_a_location_in_another_charset_is_left_out(charset, shown):
    location = "/next?key=s3cret-clé".encode(charset).decode(errors="surrogateescape")
    assert Answer(201, {"Location": location}, b"", None).meta == ({"location": location} if shown else None)
    token = answer_head.set((201, {"Location": location}))
    try:
        assert evaluate("header('Location')", {}) == (location if shown else None)
    finally:
        answer_head.reset(token)


async def test_a_location_gives_away_no_secret_or_sensitive_value(shop, upstream):
    secret = "s3cret/key+of=theirs"
    await shop.credential("crm", secret)
    schema = {"type": "object", "properties": {"card": {"x-sensitive": True}}}
    auth = {"type": "bearer", "credential": "crm"}
    await shop.register(action("order", input_schema=schema), auth=auth)
    for times, echoed in enumerate([secret, quote(secret, safe=""), quote(quote(secret, safe=""))]):
        card = f"411111111111111{times}"
        upstream.on("/order", answer({}, 201, {"Location": f"/cards/{card}?key={echoed}"}))
        reply = await shop.invoke("order", {"card": card})
        assert card in reply.meta["location"] and "s3cret" not in reply.meta["location"]
        trace = json.dumps(await shop.trace(reply.trace_id))
        assert "/cards/" in trace and card not in trace


async def test_a_202_is_only_queued_and_a_403_may_say_when(shop, upstream):
    await shop.register(action("export"), action("order", timeout=10))
    upstream.on("/export", answer({}, 202, {"Location": "/jobs/1"}))
    upstream.on("/order", answer({}, 403, {"Retry-After": "30"}))
    queued, limited = await shop.invoke("export"), await shop.invoke("order")
    assert "only queued" in queued.warnings[0] and queued.meta == {"location": "/jobs/1"}
    assert (limited.error.retry_after, limited.error.retryable) == (30, True)


async def test_a_write_follows_only_what_no_effect_lists_and_only_at_home(shop, upstream):
    await shop.register(action("order", no_effect=[302, 307], retry={"max": 0}), breaker=False)
    elsewhere = upstream.url.replace("127.0.0.1", "localhost")
    for n, (status, place) in enumerate([(308, ""), (302, ""), (307, elsewhere), (307, "")]):
        assert upstream.at("/new") == []
        upstream.on("/order", answer(None, status, {"Location": f"{place}/new"}))
        reply = await shop.invoke("order", {"n": n})
    assert (reply.status, [each.json for each in upstream.at("/new")]) == ("success", [{"n": 3}])


async def test_the_head_is_read_only_where_there_is_one(shop):
    with pytest.raises(AdminRefused, match="only in `response`"):
        await shop.register(action("order", bind={"a": "status()"}))
    query = manuals.action("q", document="{ a }", response={"success_when": "a"})
    with pytest.raises(AdminRefused, match="`success_when` means nothing"):
        await manuals.register(shop, {"kind": "graphql", "base_url": shop.upstream.url, "actions": [query]})


async def test_an_odd_answer_is_kept_and_says_what_was_mended(shop, upstream):
    await shop.register(action("get", "GET"), breaker=False)
    for step, data, warned in [
        (body(rb'{"a": "x\ud83d", "b": 1}'), {"a": "x\ufffd", "b": 1}, "Half"),
        (body(b'{"a": NaN, "b": 1}', "text/plain"), {"a": None, "b": 1}, "NaN"),
        (body(b'{"a": "caf\xe9"}'), {"a": "caf\ufffd"}, "`encoding`"),
        (body(b"OK"), "OK", "as text"),
        (body(b"<a>&#x1b;&#65;<![CDATA[&#1;]]></a>", "text/xml"), {"a": "\ufffdA&#1;"}, "XML forbids"),
        (body(b"<a>caf\xe9</a>", "text/xml"), {"a": "caf\ufffd"}, "`encoding`"),
    ]:
        upstream.on("/get", step)
        reply = await shop.invoke("get")
        assert (reply.data, [warned in each for each in reply.warnings]) == (data, [True])


@pytest.mark.parametrize(
    "keys", [{"output_schema": {"type": "object"}}, {"response": {"error_when": "errcode"}}]
)
async def test_text_does_not_stand_in_where_json_is_needed(shop, upstream, keys):
    upstream.on("/get", body(b"OK"))
    await shop.register(action("get", "GET", **keys))
    assert (await shop.invoke("get")).error.code == "invalid_result"


async def test_encoding_mends_text_with_no_label_or_a_wrong_one(shop, upstream):
    words = "库存不足，请稍后再试"
    await shop.register(action("get", "GET", encoding="utf-8"), action("gbk", "GET", "/get"), encoding="GBK")
    for status in (200, 409):
        upstream.on("/get", body(f"sku-77 {words}".encode("gbk"), "text/plain", status))
        message = (await shop.invoke("get")).error.message
        assert "`encoding`" in message and "sku-77" not in message and "\ufffd" not in message
    assert words in (await shop.invoke("gbk")).error.message
    for form, label in (('{"a": "%s"}', "application/json"), ("<a>%s</a>", "text/xml")):
        upstream.on("/get", body((form % words).encode("gbk"), f"{label}; charset=utf-8"))
        assert (await shop.invoke("gbk")).data == {"a": words}
    with pytest.raises(AdminRefused, match="no charset klingon"):
        await shop.register(action("get", "GET"), encoding="klingon", version="1.0.1")


async def test_a_slow_write_over_mcp_has_its_advice_in_both_parts(shop, upstream):
    upstream.on("/order", gate := Gate())
    await shop.register(action("order"))
    params = {"name": "order", "arguments": {}, "_meta": {"agent-reach/wait": 0}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-11-25"}
    result = (await shop.request("POST", "/mcp", headers=headers, json=call))[1]["result"]
    gate.open()
    advice = json.loads(result["content"][0]["text"])["next"]
    assert result["structuredContent"]["next"] == advice and "Do not call it again" in advice


async def test_an_error_inside_a_200_does_not_quote_what_could_not_be_decoded(shop, upstream):
    upstream.on("/order", body(b'{"error": "bad key sk-caf\xe9-77"}'))
    await shop.register(action("order", response={"error_when": "error", "error_message": "error"}))
    reply = await shop.invoke("order")
    assert reply.status == "business_error"
    assert "`encoding`" in reply.error.message and "sk-caf" not in reply.error.message


async def test_no_probe_or_undo_follows_a_207(shop, upstream):
    upstream.on("/bulk", answer(ITEMS, 207), {"ok": True})
    probe = {"action": "find", "applied": "data.ok", "settle_after": 0, "on_mismatch": "compensate"}
    bulk = action("bulk", reconcile=probe, compensate={"action": "undo"})
    await shop.register(bulk, action("find", "GET"), action("undo"))
    partial = await shop.invoke("bulk", {"n": 1})
    # A later success is probed, so the earlier task has had its turn.
    await shop.invoke("bulk", {"n": 2})
    await upstream.arrival(path="/find")
    assert [call["kind"] for call in await shop.trace(partial.trace_id)] == ["call"]
    assert (await shop.task(partial.task_id))["result"]["status"] == "partial"
