"""A trial's request is the one that a real gateway sends, and its reply the one that it gives."""

import base64
import json
import re
import sqlite3
import sys
from contextlib import AsyncExitStack, closing

import pytest
from aiohttp import web

from agent_reach.authoring.answers import answer_of
from agent_reach.authoring.trial import ID, Bench
from agent_reach.connectors.base import SavedAnswer, UnusableAnswer
from agent_reach.connectors.kinds import load_manifest
from agent_reach.manifest.models import ExampleCaller
from tests.connectors import grpc_support, mcp_support, smtp_support
from tests.connectors.erp import Erp
from tests.connectors.manuals import action as plain_action
from tests.connectors.stored_files import upload
from tests.support.gateway import action

SECRET = "s3cret-of-the-crm"
OF_CONNECTION = {"host", "content-length", "accept-encoding"}


class Both:
    """One manifest, in the gateway and on the bench."""

    def __init__(self, shop):
        self.shop = shop

    async def register(self, manifest):
        once = {} if manifest["kind"] == "workflow" else {"retry": {"max": 0}, "breaker": False}
        text = json.dumps({"name": "it", "version": "1.0.0"} | once | manifest)
        await self.shop.register_file("it.json", text)
        self.bench = Bench([load_manifest(text, "it.json")], lambda _: "it.json:1")

    async def same(self, name, params, answer):
        """Gives the trial. `answer` may be a function, for what is known only after the real call."""
        self.reply = await self.shop.invoke(name, params, user_id="u7", allow_duplicate=True)
        answer = answer() if callable(answer) else answer
        saved = answer if isinstance(answer, SavedAnswer) else answer_of(answer)
        trial = await self.bench.trial(name, params, ExampleCaller(user_id="u7"), saved)
        assert without_ids(trial.reply.to_dict()) == without_ids(self.reply.to_dict())
        return trial

    def assert_sent(self, request):
        got = self.shop.upstream.received[-1]

        def plain(text):
            text = re.sub(r"(?<=^00-).{49}", f"{ID}-{ID[:16]}", text.replace(SECRET, "[redacted]"))
            return text.replace(self.reply.task_id or ID, ID)

        assert request["method"] == got.method
        assert request["url"] == plain(self.shop.upstream.url + got.request.raw_path)
        sent = {
            name.lower(): plain(text)
            for name, text in got.headers.items()
            if name.lower() not in OF_CONNECTION
        }
        assert {name.lower(): text for name, text in request["headers"].items()} == sent
        is_json = "json" in sent.get("content-type", "")
        assert request["body"] == (got.json if is_json else got.body.decode() or None)


def without_ids(reply):
    return json.loads(re.sub(r"[0-9a-f]{32}", "ID", json.dumps(reply)))


def serving(saved):
    return lambda _: web.Response(body=saved.body, status=saved.status or 200, headers=saved.headers)


@pytest.fixture
def both(shop):
    return Both(shop)


async def test_http(both, shop, upstream):
    await shop.credential("crm", SECRET)
    paged = {"type": "object", "properties": {"page": {"type": "integer"}, "page_token": {"type": "string"}}}
    rules = {"select": "items", "error_when": "errcode", "error_message": "errmsg"}
    only_ids = {"type": "array", "items": {"type": "object", "properties": {"id": {"type": "integer"}}}}
    form = {"method": "PUT", "path": "/x", "form": {"text": "params.text"}}
    await both.register(
        {
            "kind": "http",
            "base_url": upstream.url,
            "auth": [
                {"type": "bearer", "credential": "crm", "expired_when": "errcode == `42001`"},
                {"type": "api_key", "query": "key", "credential": "crm"},
            ],
            "actions": [
                action("list", "GET", "/x", input_schema=paged, response=rules, output_schema=only_ids),
                action("add", "POST", "/x", bind={"owner": "caller.user_id"}, idempotency_header="X-Once"),
                plain_action("form", "text", request=form),
                action("get", "GET", "/x", max_response_bytes=200),
                action("pdf", "GET", "/x", response={"file": "content"}),
            ],
        }
    )
    link = {"Link": f'<{upstream.url}/x?page=3&page_token=a%20b>; rel="next"', "X-Total-Count": "9"}
    cases = [
        (
            "list",
            {"Page": "2", "page_token": "a b"},
            {"headers": link, "body": {"items": [{"id": 1, "x": 2}]}},
        ),
        ("list", {}, {"errcode": 7, "errmsg": "没有"}),
        ("list", {}, {"errcode": 42001, "errmsg": "expired"}),
        ("form", {"text": "c"}, {"errcode": 42001}),
        ("list", {}, {"items": [{"id": "one"}]}),
        ("list", {}, "<html><title>Sign in</title></html>"),
        ("add", {"name": "茶", "password": "mine"}, {"status": 201, "headers": {"Location": "/x/1"}}),
        ("add", {"n": 2}, {"status": 429, "headers": {"Retry-After": "3"}, "body": {"message": "Slow"}}),
        ("form", {"text": "a&b c"}, {"status": 207, "body": [1]}),
        ("form", {"text": "b"}, {"status": 500, "body": "down"}),
        ("get", {}, {"status": 404, "body": {"message": "No such"}}),
        ("get", {}, list(range(500))),
        ("get", {}, list(range(8000))),
        ("get", {}, SavedAnswer(b"%PDF-1.7\0", 200, [("Content-Type", "application/pdf")])),
        ("pdf", {}, {"content": base64.b64encode(b"%PDF-1.7").decode()}),
    ]
    statuses = set()
    for name, params, answer in cases:
        saved = answer if isinstance(answer, SavedAnswer) else answer_of(answer)
        upstream.on("/x", serving(saved))
        trial = await both.same(name, params, saved)
        both.assert_sent(trial.request)
        statuses.add(trial.reply.status)
    assert statuses == {"success", "business_error", "system_error", "partial", "unknown"}
    assert (await both.same("list", {"page": "many"}, {})).request is None


async def test_a_file_in_the_params_is_named_and_not_read(both, shop, upstream):
    reference, content = await upload(shop, b"scan"), {"from": "params.f", "base64": True}
    bodies = {"form": {"multipart": {"f": content}}, "raw": {"raw": content}}
    actions = [
        plain_action(name, "f", request={"method": "POST", "path": "/x", **body})
        for name, body in bodies.items()
    ]
    await both.register({"kind": "http", "base_url": upstream.url, "actions": actions})
    for name in bodies:
        trial = await both.same(name, {"f": reference}, {"ok": True})
        assert trial.reply.ok
        assert f"[the bytes of {reference}]" in trial.request["body"]


async def test_graphql(both, upstream):
    ask = plain_action("ask", "id", document="query Ask($id: ID) { order(id: $id) { id } }")
    await both.register({"kind": "graphql", "base_url": f"{upstream.url}/x", "actions": [ask]})
    for answer in ({"data": {"order": {"id": "7"}}}, {"errors": [{"message": "No such order"}]}):
        upstream.on("/x", answer)
        both.assert_sent((await both.same("ask", {"id": "7"}, answer)).request)


async def test_soap(both, shop, upstream):
    erp, answers = Erp(), []
    upstream.on("/x", lambda received: answers.append(erp(received)) or answers[-1])
    async with shop.http.get(f"{upstream.url}/x?wsdl") as response:
        wsdl = await response.text()
    place = {"name": "place", "description": "Places.", "operation": "PlaceOrder"}
    await both.register({"kind": "soap", "base_url": f"{upstream.url}/x", "wsdl": wsdl, "actions": [place]})
    for customer, status in (("李", "success"), ("nobody", "business_error")):
        params = {"customer": customer, "lines": [{"sku": "A", "units": "2"}]}
        trial = await both.same(
            "place", params, lambda: {"status": answers[-1].status, "body": answers[-1].text}
        )
        both.assert_sent(trial.request)
        assert trial.reply.status == status


async def test_grpc(both):
    api = grpc_support.compiled_api()
    with grpc_support.Server(api) as server:
        actions = [grpc_support.action("Place"), grpc_support.action("List", max_messages=1)]
        place = {"url": f"grpc://127.0.0.1:{server.port}", "descriptors": grpc_support.encoded(api)}
        await both.register({"kind": "grpc", **place, "actions": actions})
        trial = await both.same("place", {"note": "a", "total_cents": 5}, {"note": "a", "totalCents": "5"})
        assert server.orders == [server.Order(**trial.request["body"])]
        await both.same("place", {"note": "NOT_FOUND"}, {"status": "NOT_FOUND", "body": "库存不足"})
        await both.same("list", {"count": 2}, [{"sku": "茶"}, {"sku": "茶", "count": 1}])
    with pytest.raises(UnusableAnswer, match=r"no shop\.Order"):
        await both.bench.trial("place", {}, ExampleCaller(), answer_of({"colour": 1}))


async def test_sql(both, tmp_path):
    with closing(sqlite3.connect(tmp_path / "it.db")) as database:
        database.executescript("CREATE TABLE t (id); INSERT INTO t VALUES (1), (2), (3)")
    actions = [
        plain_action("find", "low", statement="SELECT id FROM t WHERE id > :low", effect="read", max_rows=2),
        plain_action(
            "drop", "id", statement="DELETE FROM t WHERE id = :id", response={"error_when": "changed == `0`"}
        ),
    ]
    await both.register({"kind": "sql", "url": f"sqlite://{tmp_path}/it.db", "actions": actions})
    trial = await both.same("find", {"low": 0}, [{"id": 1}, {"id": 2}, {"id": 3}])
    assert (trial.request["headers"], trial.request["body"]) == ({":low": 0}, actions[0]["statement"])
    assert (await both.same("drop", {"id": 1}, {"changed": 1})).reply.ok
    assert not (await both.same("drop", {"id": 9}, {"changed": 0})).reply.ok


async def test_smtp(both):
    async with AsyncExitStack() as stack:
        box = await smtp_support.mail_server(stack)
        await both.register(smtp_support.manifest(box.relay.port))
        request = (await both.same("send", smtp_support.HELLO, box.receipt)).request
        assert request["headers"]["RCPT TO"] == ", ".join(box.envelopes[0].rcpt_tos)
        assert request["headers"]["Subject"] == box.mails[0]["Subject"]
        assert request["body"] == box.mails[0].get_content().strip()
        box.verdicts.append("554 Spam")
        await both.same("send", smtp_support.HELLO | {"text": "Buy"}, "554 Spam")


async def test_command(both):
    script = "import sys; print(sys.argv[1]); sys.exit(int(sys.argv[2]))"
    run = [sys.executable, "-S", "-c", script, "{say}", "{code}"]
    say = plain_action("say", "say", "code", run=run, stdout="json", exit_codes={"business": [3]})
    await both.register({"kind": "command", "actions": [say]})
    trial = await both.same("say", {"say": '{"a": 1}', "code": 0}, {"a": 1})
    assert trial.request["url"].endswith("""'{"a": 1}' 0""")
    for code in (3, 4):
        await both.same("say", {"say": "no stock", "code": code}, {"status": code, "body": "no stock"})


async def test_mcp(both, tmp_path):
    async with mcp_support.http_server(tmp_path / "server") as server:
        await both.register({"kind": "mcp", "health_check": None, **server.where})
        said = {"content": [{"type": "text", "text": "Hello"}]}
        trial = await both.same("it.act", {"result": said}, said)
        sent, shown = server.noted("tools/call")[-1], trial.request["body"]["params"]
        assert (shown["name"], shown["arguments"]) == (sent["name"], sent["arguments"])
        for answer in (mcp_support.failing("No"), {"error": {"code": -32603, "message": "Broken"}}):
            await both.same("it.act", answer, answer)


async def test_workflow(both, shop, upstream):
    upstream.on("/find", {"ids": [1, 2]})
    await shop.register(action("find", "GET"), action("tell"))
    steps = [
        {"id": "find", "action": "find"},
        {"id": "tell", "action": "tell", "for_each": "steps.find.ids", "params": "{id: item}"},
    ]
    flow = plain_action("flow", steps=steps, output="{told: length(steps.tell)}")
    await both.register({"kind": "workflow", "actions": [flow]})
    calls = (await both.same("flow", {}, {"find": {"ids": [1, 2]}, "tell": [{}, {}]})).request["body"]
    sent = sorted((each.json for each in upstream.at("/tell")), key=str)
    assert [calls[f"tell[{index}]"]["params"] for index in (0, 1)] == sent
    unanswered = await both.bench.trial("flow", {}, ExampleCaller(), None)
    assert (list(unanswered.request["body"]), unanswered.reply) == (["find"], None)
