"""A trace says what was sent and what came back, to those who may know."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.gateway import action
from tests.support.trace_context import CONTEXT
from tests.support.traces import attempt_of, request_of
from tests.support.upstream import answer

TOKEN = "token-of-the-crm-4711"
BEARER = {"type": "bearer", "credential": "key"}
TEXT = {"type": "string"}
SECRET = TEXT | {"x-sensitive": True}


def obj(*required, **properties):
    return {"type": "object", "properties": properties, "required": required}


def text(body, status, media):
    return lambda _: web.Response(text=body, status=status, content_type=media)


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_a_rebuilt_request_is_the_one_that_the_system_got(shop, upstream, effect):
    await shop.credential("key", TOKEN)
    request = {
        "method": "POST",
        "path": "/a/{id}",
        "query": {"q": "params.q"},
        "headers": {"X-N": "params.n"},
    }
    schema = obj("id", id=TEXT, q=TEXT, n={"type": "integer"}, note=TEXT)
    keys = {"effect": effect, "request": request, "input_schema": schema}
    keys |= {"idempotency_header": "Idempotency-Key"} if effect == "write" else {}
    await shop.register(action("act", **keys), auth=BEARER, headers={"X-Shop": "7"})

    reply = await shop.invoke("act", {"id": "a b", "q": "茶&", "n": 3.0, "note": "x"}, headers=CONTEXT)

    attempt, [sent] = await attempt_of(shop, reply), upstream.received
    added = ("Host", "Content-Length", "Accept-Encoding")
    headers = {name: value for name, value in sent.headers.items() if name not in added}
    assert attempt["request"] == {
        "method": "POST",
        "address": upstream.url + sent.request.raw_path,
        "headers": headers | {"Authorization": "Bearer [redacted]"},
        "body": sent.json,
        "cut": False,
        "rebuilt": True,
    }
    assert "answer" not in attempt


async def test_each_failed_attempt_keeps_its_request_and_answer(shop, upstream):
    await shop.credential("key", TOKEN)
    auth = {"type": "api_key", "credential": "key", "query": "key"}
    await shop.register(action("act", effect="read"), auth=auth)
    echo = {"message": "No such order", "code": "E17", "echo": TOKEN, "password": "hunter-22"}
    upstream.on("/act", text("<h1>Busy</h1>", 503, "text/html"), answer(echo, 404))

    reply = await shop.invoke("act", {"id": 1})

    first, second = (await shop.trace(reply.trace_id))[0]["attempts"]
    assert (first["answer"]["body"], first["message"]) == ("<h1>Busy</h1>", "The system answered 503.")
    assert second["answer"]["body"] == echo | {"echo": "[redacted]", "password": "[sensitive]"}
    for attempt, sent in zip((first, second), upstream.received, strict=True):
        request = attempt["request"]
        assert (request["rebuilt"], request["address"]) == (False, f"{upstream.url}/act?key=[redacted]")
        assert request["headers"]["traceparent"] == sent.headers["traceparent"]
    shown = await asyncio.to_thread(shop.gateway.cli, "trace", "show", reply.trace_id)
    assert json.loads(shown.stdout)["calls"][0]["attempts"] == [first, second]


@pytest.mark.parametrize("padding", [0, 20_000, 200_000])
async def test_an_answer_that_lost_fields_is_kept_with_their_names(shop, upstream, padding):
    await shop.credential("key", TOKEN)
    rows = obj(rows={"type": "array", "items": obj(name=TEXT)})
    cases = {
        "missed": ({"output_schema": obj("name", name=TEXT)}, ["errcode", "echo", "rows", "pad"]),
        "renamed": ({"output_schema": rows}, ["errcode", "echo", "rows[].Name", "pad"]),
        "selected": ({"response": {"select": "{name: data.name}"}}, []),
        "refused": ({"response": {"error_when": "errcode", "error_message": "'No'"}}, []),
        "fine": ({"output_schema": obj(errcode={"type": "integer"})}, None),
    }
    actions = (action(name, path="/a", effect="read", **keys) for name, (keys, _) in cases.items())
    await shop.register(*actions, auth=BEARER)
    # Wherever the excerpt ends, it ends in a secret.
    upstream.on(
        "/a",
        {
            "errcode": 40013,
            "echo": TOKEN,
            "rows": [{"Name": "Li"}],
            "pad": TOKEN * min(padding, 1000) + "x" * padding,
        },
    )

    for name, (_, dropped) in cases.items():
        reply = await shop.invoke(name, wait=60)
        kept = (await attempt_of(shop, reply)).get("answer")
        if dropped is None:
            assert (reply.data, kept) == ({"errcode": 40013}, None)
            continue
        assert (kept["dropped"], kept["cut"]) == (dropped, padding > 0), name
        assert (kept["body"]["errcode"], kept["body"]["rows"]) == (40013, [{"Name": "Li"}])
        assert TOKEN[:5] not in str(kept) and len(json.dumps(kept["body"])) < 8300


@pytest.mark.parametrize(
    ("body", "media"),
    [
        ('<r><code>E1</code><a:Password x="1">hunter-22</a:Password><p>hunter-22</p></r>', "text/xml"),
        ('<r code="E1" apiKey="hunter-22"/>', "text/xml"),
        ('{"code": "E1", "secret": {"a": "hunter-22"}, broken', "application/json"),
        ('{"code": "E1", "pwd": "hunter-22", "more": "' + "x" * 30_000 + '"}', "application/json"),
    ],
    ids=["element", "attribute", "broken", "long"],
)
async def test_a_plain_secret_in_an_answer_that_is_text_is_masked(shop, upstream, body, media):
    await shop.register(action("act"))
    upstream.on("/act", text(body, 400, media))
    kept = (await attempt_of(shop, await shop.invoke("act")))["answer"]["body"]
    assert "E1" in kept and "hunter" not in kept


async def test_sensitive_values_are_masked_even_in_other_forms_and_under_other_names(shop, upstream):
    request = {
        "method": "POST",
        "path": "/a/{card}",
        "json": {"last": "reverse(params.card)", "note": "params.note"},
    }
    schemas = {"input_schema": obj("card", card=SECRET, note=TEXT), "output_schema": obj(ssn=SECRET)}
    await shop.register(action("act", request=request, response={"error_when": "errcode"}, **schemas))
    upstream.on("/a/4111222233334444", {"errcode": 0, "social": "078-05-1120"})

    reply = await shop.invoke("act", {"card": "4111222233334444", "note": "tea"})

    attempt = await attempt_of(shop, reply)
    assert upstream.received[0].json["last"] == "4444333322221114"
    assert attempt["request"]["address"] == f"{upstream.url}/a/[sensitive]"
    assert attempt["request"]["body"]["note"] == "tea" and "44443333" not in str(attempt)
    assert attempt["answer"]["body"] == {"errcode": 0, "social": "[sensitive]"}


async def test_a_large_request_is_cut_and_a_file_is_left_out(shop):
    parts = {"name": "params.name", "file": {"from": "params.file", "filename": "'a.txt'"}}
    upload = {"method": "POST", "path": "/up", "multipart": parts}
    await shop.register(action("big"), action("up", request=upload, input_schema=obj(name=TEXT, file=TEXT)))

    big = await request_of(shop, await shop.invoke("big", {"id": 1, "text": "x" * 100_000}))
    assert big["cut"] and big["body"]["id"] == 1 and len(big["body"]["text"]) < 8192
    body = (await request_of(shop, await shop.invoke("up", {"name": "tea", "file": "12345"})))["body"]
    assert 'name="name"\n\ntea' in body and body.endswith("[5 bytes of text/plain]")


async def test_an_app_learns_nothing_from_its_trace_that_its_reply_hid(shop, upstream):
    keys = {"bind": {"region": "'north-7'"}, "output_schema": obj(name=TEXT), "effect": "read"}
    await shop.register(action("act", **keys), headers={"X-Shop": "shop-9"})
    upstream.on("/act", answer({"salary": "high-1"}, 503), {"salary": "high-1"})
    reply = await shop.invoke("act", {"id": 1})

    _, own = await shop.request("GET", f"/v1/traces/{reply.trace_id}")

    assert own["calls"][0]["params"] == {"id": 1} and len(own["calls"][0]["attempts"]) == 2
    for hidden in ("north-7", "shop-9", "salary", upstream.url.removeprefix("http://")):
        assert hidden in str(await shop.trace(reply.trace_id)) and hidden not in str(own)


async def test_an_app_does_not_see_what_a_workflows_steps_passed_on(shop, upstream):
    await shop.register(action("look", effect="read"))
    upstream.on("/look", {"salary": "high-1"})
    steps = [{"id": "a", "action": "look", "params": "{region: params.region}"}]
    run = {"name": "run", "description": "Runs.", "input_schema": obj(), "steps": steps, "output": "'done'"}
    flow = {"kind": "workflow", "name": "flow", "version": "1.0.0"}
    await shop.register_file(
        "flow.json", json.dumps(flow | {"actions": [run | {"bind": {"region": "'north-7'"}}]})
    )
    reply = await shop.invoke("run")

    _, own = await shop.request("GET", f"/v1/traces/{reply.trace_id}")

    assert reply.data == "done" and "look" in {each["action"] for each in own["calls"]}
    for hidden in ("north-7", "high-1"):
        assert hidden in str(await shop.trace(reply.trace_id)) and hidden not in str(own)


@pytest.mark.parametrize("rows", [0, 3_000], ids=["small", "large"])
async def test_a_secret_that_only_select_names_is_masked_in_the_answer(shop, upstream, rows):
    await shop.register(action("login", response={"select": "{id: id, access_token: t}"}))
    upstream.on("/login", {"id": 7, "t": "Zq81-xW7-4f9a", "rows": ["x" * 100] * rows})

    reply = await shop.invoke("login", fields=["id", "misspelt"], wait=60)

    body = (await attempt_of(shop, reply))["answer"]["body"]
    assert (body["id"], body["t"]) == (7, "[sensitive]")
