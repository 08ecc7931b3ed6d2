"""`connector try` and `connector test` as their users meet them."""

import gzip
import json

import pytest

from agent_reach.authoring.answers import answer_in
from agent_reach.authoring.examples import tested as run_examples
from agent_reach.authoring.trial import ID, Bench
from agent_reach.connectors.base import UnusableAnswer
from agent_reach.connectors.kinds import load_manifest
from agent_reach.manifest.expressions import check_expression
from tests.support.gateway import action

MANIFEST = """\
kind: http
name: crm
version: 1.0.0
base_url: ${UNSET_CRM_URL}/v1
headers: {X-Client-Secret: written-in-the-file, X-Version: "2"}
actions:
  - name: find
    description: Finds.
    input_schema: {type: object, properties: {a: {type: string}, b: {type: integer}}}
    request: {method: GET, path: /find}
"""
PYTHON = """
from agent_reach import BaseConnector

class Hello(BaseConnector):
    name = "hello"
    version = "1.0.0"
    description = "Says hello."
    input_schema = {"type": "object"}

    async def execute(self, ctx, params):
        raise AssertionError
"""


async def report_on(manifest):
    text = json.dumps({"name": "it", "version": "1.0.0"} | manifest)
    return await run_examples(Bench([load_manifest(text, "it.json")], lambda _: "it.json:1"))


async def test_each_expectation_can_hold_and_can_fail():
    gone = {"status": 404, "body": {"message": "No such order"}}
    paged = {"headers": {"Link": '<https://a.example/v1/a?b=2>; rel="next"'}, "body": []}
    cases = [
        ({"params": {"a": "x y", "b": 1}, "request": {"url": "/a?b=1&a=x+y", "method": "get"}}, []),
        ({"request": {"url": "https://a.example/v1/a"}}, []),
        ({"request": {"url": "/v1/a", "headers": {"x-version": 2, "X-Other": None}, "body": None}}, []),
        ({"params": {"b": 1}, "request": {"url": "/a"}}, ["request.url"]),
        ({"request": {"method": "POST", "body": {}}}, ["request.method", "request.body"]),
        ({"request": {"headers": {"X-Version": None}}}, ["request.headers.X-Version"]),
        ({"request": {"headers": {"X-Other": "1"}}}, ["request.headers.X-Other"]),
        ({"answer": {"a": [1.0], "b": None}, "data": {"a": [1], "b": None}}, []),
        ({"answer": {"a": [1, 2], "b": None}, "data": {"a": [True]}}, ["data.a[0]", "data.a[1]", "data.b"]),
        ({"answer": {"a": 1}, "data": None}, ["data"]),
        ({"answer": {"status": "sent", "body": "Hi"}, "data": {"status": "sent", "body": "Hi"}}, []),
        ({"answer": gone}, ["status", "error"]),
        ({"answer": gone, "status": "business_error", "error": {"message": "No such"}}, []),
        ({"answer": gone, "error": {"code": "timeout", "message": "Late"}}, ["error.code", "error.message"]),
        ({"answer": {}, "error": {}}, ["error"]),
        ({"params": {"b": "many"}, "error": {"code": "invalid_params"}}, []),
        ({"params": {"b": "many"}, "request": {"method": "GET"}}, ["request", "status", "error"]),
        ({"answer": paged, "meta": {"next": {"b": 2}}}, []),
        ({"answer": paged, "meta": {"next": None}}, ["meta.next"]),
        ({"params": {}}, "expects nothing"),
        ({"data": 1}, "no reply to compare"),
        ({"answer": {"status": 99, "body": ""}}, "cannot be used"),
    ]
    schema = {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "integer"}}}
    actions = [action("a", "GET", input_schema=schema, examples=[case for case, _ in cases]), action("b")]
    head = {"kind": "http", "base_url": "https://a.example/v1", "headers": {"X-Version": "2"}}
    report = await report_on(head | {"actions": actions})
    assert (report["ok"], report["untested"]) == (False, ["b"])
    for (example, expected), result in zip(cases, report["examples"], strict=True):
        assert result["passed"] == (expected == []), (example, result)
        if isinstance(expected, str):
            assert expected in result["problem"]
        else:
            assert [each["path"] for each in result["differences"]] == expected, example


async def test_examples_of_an_mcp_tool_and_of_a_message():
    example = {"params": {"q": 1}, "answer": {"structuredContent": {"a": 5}}, "data": 5}
    find = {"name": "docs.find", "response": {"select": "a"}, "examples": [example]}
    assert (await report_on({"kind": "mcp", "command": ["/no/such"], "overrides": {"search": find}}))["ok"]
    sent = {"params": {"a": 1}, "request": {"headers": {"routing_key": "orders"}, "body": {"a": 1}}}
    examples = [sent | {"answer": "ack", "data": {"message_id": ID}}, {"answer": "nack", "status": "unknown"}]
    send = {"name": "send", "description": "Sends.", "input_schema": {"type": "object"}, "examples": examples}
    broker = {"kind": "amqp", "url": "amqp://mq.example", "auth": {"credential": "mq"}}
    assert (await report_on(broker | {"actions": [send | {"publish": {"routing_key": "'orders'"}}]}))["ok"]


def test_answers_as_people_save_them():
    head, body = b"HTTP/1.1 201 Created\r\nContent-Type: application/json\r\n", b'{"a": 1}'
    for raw, status in [
        (body, None),
        (b"\xef\xbb\xbf" + body, None),
        (body.decode().encode("utf-16"), None),
        (head + b"Transfer-Encoding: chunked\r\n\r\n" + body, 201),
        (b"HTTP/2 201 \ncontent-length: 3\n\n" + body, 201),
        (
            b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 302 Found\r\nLocation: /b\r\n\r\n"
            + head
            + b"\r\n"
            + body,
            201,
        ),
        (head + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(body), 201),
        (head + b"Content-Encoding: gzip\r\n\r\n" + body, 201),
        (b'{"status": 404, "body": {"a": 1}}', 404),
    ]:
        saved = answer_in(raw)
        assert (saved.status, json.loads(saved.body)) == (status, {"a": 1}), raw
        assert saved.headers == [("Content-Type", "application/json")], raw
    assert answer_in(b"HTTP/1.1 204 No Content\r\n").body == b""
    assert answer_in(b"a,b\n", "rows.csv").headers == [("Content-Type", "text/csv")]
    with pytest.raises(UnusableAnswer, match="empty line"):
        answer_in(head + body)


def test_the_commands_exit_codes_and_mistakes(gateway, tmp_path):
    def run(text, *args, name="crm.yaml"):
        (tmp_path / name).write_text(text)
        return gateway.cli("connector", args[0], tmp_path / name, *args[1:])

    tried = run(MANIFEST, "try", "find", "--params", '{"B": "1"}', "--json")
    report = json.loads(tried.stdout)
    assert (tried.returncode, report["reply"]) == (0, None)
    assert report["request"]["url"] == "http://unset.invalid/v1/find?b=1"
    assert "written-in-the-file" not in tried.stdout
    assert "UNSET_CRM_URL is not set" in report["notes"][0]
    (tmp_path / "answer.txt").write_text('HTTP/2 200\n\n{"a": 1}')
    example = "    examples:\n      - {answer: '${file:answer.txt}', data: {a: %d}}\n"
    for text, args, code, said in [
        (MANIFEST, ["try", "fnid"], 1, "did you mean find?"),
        (MANIFEST, ["try", "find", "--params", "{"], 1, "not valid JSON"),
        (MANIFEST + "    bind: {c: caller.user.email}\n", ["try", "find"], 1, "--caller"),
        (MANIFEST.replace("path:", "pth:"), ["try", "find"], 1, "crm.yaml:10: actions[0].request.pth"),
        (MANIFEST, ["try", "find", "--answer", '{"a": 1}'], 1, "takes a file's name"),
        (MANIFEST, ["test"], 1, "has no examples"),
        (MANIFEST + example % 1, ["test"], 0, "Passed: 1. Failed: 0."),
        (MANIFEST + example % 2, ["test", "--json"], 1, '"at": "crm.yaml:12"'),
    ]:
        done = run(text, *args)
        assert (done.returncode, said in done.stdout + done.stderr) == (code, True), done
    (tmp_path / "data.json").write_text('{"a": 1}')
    tried = run(PYTHON, "try", "hello", "--answer", tmp_path / "data.json", "--json", name="hello.py")
    assert json.loads(tried.stdout)["reply"]["data"] == {"a": 1}


async def test_an_expected_url_may_leave_out_the_credential_and_nothing_else():
    urls = {"/a?b=1": True, "/a?b=1&token=[redacted]": True, "/a": False, "/a?b=1&token=x": False}
    examples = [{"params": {"b": 1}, "request": {"url": url}} for url in urls]
    schema = {"type": "object", "properties": {"b": {"type": "integer"}}}
    auth = {"type": "api_key", "credential": "it", "query": "token"}
    actions = [action("a", "GET", input_schema=schema, examples=examples)]
    report = await report_on(
        {"kind": "http", "base_url": "https://a.example", "auth": auth, "actions": actions}
    )
    assert [each["passed"] for each in report["examples"]] == list(urls.values())


@pytest.mark.parametrize("written", ["{text}", "{{ params.text }}"])
def test_a_template_in_a_body_is_told_how_to_name_a_param(written):
    with pytest.raises(ValueError, match=r"write params\.text"):
        check_expression(written, ["params"])


async def test_examples_are_no_part_of_a_version(shop):
    await shop.register(action("a", examples=[{"answer": "only-in-an-example"}]))
    await shop.register(action("a", examples=[{"answer": "another"}]))
    shown = await shop.admin("GET", "connectors/crm", tenant=shop.name)
    status, tools = await shop.request("GET", "/v1/tools")
    assert (status, "Does a." in json.dumps(tools)) == (200, True)
    assert "example" not in json.dumps([shown, tools])
