import asyncio
import base64
import hmac
import importlib.metadata
import inspect
import json
import os
import re
import subprocess
import sys
import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from standardwebhooks import Webhook

import agent_reach
from agent_reach import (
    Client,
    GatewayUnreachable,
    InvalidCallback,
    Reply,
    ReplyError,
    RequestRefused,
    SyncClient,
    verify_callback,
)
from agent_reach.protocol.replies import http_status, rejected
from agent_reach.protocol.requests import Metadata
from agent_reach.sdk import plans
from agent_reach.sdk.events import EventParser

DONE = Reply("success", {"id": "T-9"}, trace_id="a" * 32, task_id="t1")
TASK = {"task_id": "t1", "state": "SUCCEEDED", "action": "a", "trace_id": "b", "result": DONE.to_dict()}
ACCEPTED = Reply("accepted", task_id="t1")
RUNNING = {**TASK, "state": "EXECUTING", "result": ACCEPTED.to_dict()}
SECRET = "whsec_" + base64.b64encode(b"k" * 32).decode()
TOOLS = {"tools": [{"type": "function", "function": {"name": "ticket__create"}}]}
BAD_GATEWAY = (502, "<html>Bad Gateway</html>")
EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/reference/sdk.md").read_text(), re.S
)


def hang_up(handler):
    handler.close_connection = True


def cut_short(handler):
    handler.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"status"')
    hang_up(handler)


def die(handler):
    handler.server.stop()
    hang_up(handler)


def stay_silent(handler):
    handler.rfile.read(1)
    hang_up(handler)


def event(name, data):
    return f"event: {name}\ndata: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def events(*parts, then=hang_up):
    def step(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\n\r\n")
        for part in parts:
            handler.wfile.write(part)
        then(handler)

    return step


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(method=self.command, target=self.path, headers=self.headers, body=body)
        self.server.seen.append(request)
        script = self.server.script
        step = script.pop(0) if len(script) > 1 else script[0]
        step = step(self) if callable(step) else step
        if step:
            status, content = (http_status(step), step.to_dict()) if isinstance(step, Reply) else step
            raw = json.dumps(content).encode()
            self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(raw), raw))

    do_GET = do_POST


class Scripted(ThreadingHTTPServer):
    """Answers with each step of `script` in turn, and then with the last one for ever."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.seen = [DONE], []
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def stop(self):
        self.shutdown()
        self.socket.close()

    def keys(self):
        return [json.loads(request.body)["metadata"]["idempotency_key"] for request in self.seen]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(plans, "_FIRST_PAUSE", 0.001)
    with Scripted() as scripted:
        yield scripted
        scripted.stop()


class Blocking:
    """Lets one test drive the async client as it does the sync one, on a new event loop each time."""

    def __init__(self, *args, **kwargs):
        self._client = Client(*args, **kwargs)

    def read(self, *args, **kwargs):
        async def read():
            stream = self._client.stream(*args, **kwargs)
            return [chunk async for chunk in stream], stream.reply

        return asyncio.run(read())

    def __getattr__(self, name):
        return lambda *args, **kwargs: asyncio.run(getattr(self._client, name)(*args, **kwargs))


@pytest.fixture(params=[SyncClient, Blocking])
def reach(request, server):
    return request.param(f"{server.url}/edge/reach/", "app-1", "s3cret", "商店")


def read_stream(reach, *args, **kwargs):
    if isinstance(reach, Blocking):
        return reach.read(*args, **kwargs)
    stream = reach.stream(*args, **kwargs)
    return list(stream), stream.reply


def assert_signed(request):
    head = request.headers
    target = request.target.removeprefix("/edge/reach")
    lines = ["v1", "app-1", head["X-Reach-Timestamp"], head["X-Reach-Nonce"], request.method, target, "", ""]
    digest = hmac.digest(b"s3cret", "\n".join(lines).encode() + request.body, "sha256")
    assert head["X-Reach-Signature"] == base64.b64encode(digest).decode()
    assert head["X-Reach-Tenant"] == "%E5%95%86%E5%BA%97"
    assert "s3cret" not in str(head)


def test_a_call_is_signed_and_carries_its_metadata(reach, server):
    params = {"title": "打印机", "n": 10**30, "due": date(2030, 1, 2), "sum": Decimal("1.10")}
    assert reach.invoke("ticket.create", params, idempotency_key="键-1", user_id="u", reason=None) == DONE
    [request] = server.seen
    assert_signed(request)
    assert request.target == "/edge/reach/v1/invoke"
    assert json.loads(request.body) == {
        "action": "ticket.create",
        "params": {"title": "打印机", "n": 10**30, "due": "2030-01-02", "sum": "1.10"},
        "metadata": {"idempotency_key": "键-1", "user_id": "u"},
    }


def test_every_status_is_a_reply_and_is_not_repeated(reach, server):
    replies = [
        Reply("business_error", error=ReplyError("upstream_rejected", "No.", details={"a": 1})),
        Reply("accepted", task_id="t1"),
        rejected("invalid_params", "Fix it."),
        rejected("rate_limited", "Later.", retry_after=3),
        rejected("unavailable", "Later."),
    ]
    server.script = list(replies)
    assert [reach.invoke("a") for _ in replies] == replies
    assert len(set(server.keys())) == len(server.seen) == len(replies)


@pytest.mark.parametrize(
    ("status", "details", "kept"),
    [("system_error", None, {}), ("unknown", {"a": 1}, {"a": 1}), ("unknown", "x", {"upstream": "x"})],
)
def test_a_reply_that_may_be_repeated_names_its_key(reach, server, status, details, kept):
    server.script = [Reply(status, error=ReplyError("timeout", "Slow.", True, details=details))]
    assert reach.invoke("a").error.details == {**kept, "idempotency_key": server.keys()[0]}


@pytest.mark.parametrize("loss", [hang_up, cut_short, BAD_GATEWAY, (200, "<html>")])
def test_a_lost_reply_is_asked_for_again_under_the_same_key(reach, server, loss):
    server.script = [loss, rejected("unavailable", "Starting."), DONE]
    assert reach.invoke("a") == DONE
    assert len(set(server.keys())) == 1
    assert len({request.headers["X-Reach-Nonce"] for request in server.seen}) == 3
    assert_signed(server.seen[-1])


@pytest.mark.parametrize(
    ("script", "tries"),
    [
        ([hang_up], 3),
        ([die], 1),
        ([BAD_GATEWAY], 3),
        ([hang_up, (404, "nginx")], 2),
        ([hang_up, rejected("unavailable", "Draining.")], 3),
        ([BAD_GATEWAY, rejected("unauthenticated", "Rotated.")], 2),
    ],
)
def test_a_call_that_may_have_arrived_is_never_reported_as_not_run(reach, server, script, tries):
    server.script = list(script)
    reply = reach.invoke("a")
    assert (reply.status, reply.error.code, reply.error.retryable) == ("unknown", "no_answer", True)
    assert server.keys() == [reply.error.details["idempotency_key"]] * tries
    assert reply.trace_id in server.seen[0].headers["traceparent"]


def test_silence_past_the_timeout_is_unknown(reach, server, monkeypatch):
    monkeypatch.setattr(plans, "GRACE", 0.1)
    server.script = [stay_silent]
    assert reach.invoke("a", timeout=0.2).status == "unknown"
    assert reach.invoke("a", wait=0).status == reach.submit("a", timeout=3600).status == "unknown"
    assert len(server.seen) == 3


def test_a_submitted_call_is_waited_for_through_a_restart(reach, server):
    outage = [hang_up, BAD_GATEWAY, (404, "no route"), rejected("unavailable", "Starting.")]
    server.script = [ACCEPTED, ACCEPTED, (200, RUNNING), *outage, (200, TASK)]
    assert reach.submit("a", priority=3) == reach.invoke("a", mode="async") == ACCEPTED
    assert [json.loads(request.body)["mode"] for request in server.seen] == ["async"] * 2
    assert reach.wait(ACCEPTED) == DONE
    assert server.seen[-1].target.endswith("/v1/tasks/t1?wait=25.0")
    assert_signed(server.seen[-1])
    with pytest.raises(ValueError, match=r"use stream\(\)"):
        reach.invoke("a", mode="stream")


def test_waiting_ends_at_unknown_or_at_its_timeout(reach, server):
    unknown = Reply("unknown", error=ReplyError("timeout", "Slow."), task_id="t1")
    assert reach.wait(unknown) is unknown
    assert not server.seen
    server.script = [(200, {**TASK, "state": "UNKNOWN", "result": unknown.to_dict()}), (200, RUNNING)]
    assert reach.wait("t1") == unknown
    assert reach.wait("t1", timeout=0) == reach.wait("t1", timeout=0.2) == ACCEPTED
    assert len(server.seen) < 20
    server.stop()
    assert reach.wait(ACCEPTED, timeout=0.05) == ACCEPTED


def test_waiting_for_what_will_never_answer_raises(reach, server, monkeypatch):
    server.script = [rejected("not_found", "No such task."), (404, "nginx"), hang_up]
    with pytest.raises(RequestRefused, match="not_found"):
        reach.wait("t1")
    with pytest.raises(GatewayUnreachable, match="HTTP 404"):
        reach.wait("t1")
    with pytest.raises(GatewayUnreachable):
        reach.wait("t1", timeout=0.05)
    monkeypatch.setattr(plans, "_LONGEST_OUTAGE", 0.05)
    with pytest.raises(GatewayUnreachable):
        reach.wait(ACCEPTED)


def test_a_task_is_cancelled(reach, server):
    server.script = [hang_up, (200, {**TASK, "state": "CANCELLED"})]
    assert reach.cancel("t1").state == "CANCELLED"
    assert (server.seen[1].method, server.seen[1].target) == ("POST", "/edge/reach/v1/tasks/t1/cancel")
    assert_signed(server.seen[1])


def test_a_stream_gives_its_chunks_and_then_its_reply(reach, server):
    chunks = ["一\u2028二\x85", None, {"n": 10**30}]
    parts = [b": alive\n\n", *(event("chunk", chunk) for chunk in chunks), event("news", 1)]
    server.script = [hang_up, events(*parts, event("result", DONE.to_dict())), rejected("forbidden", "No.")]
    assert read_stream(reach, "a") == (chunks, DONE)
    assert json.loads(server.seen[1].body)["mode"] == "stream"
    assert len(set(server.keys())) == 1
    assert read_stream(reach, "a") == ([], rejected("forbidden", "No."))


@pytest.mark.parametrize(
    ("tail", "then"),
    [
        (b"", hang_up),
        (b"", stay_silent),
        (b"event: chunk\ndata: 2", hang_up),
        (b"event: chunk\ndata: <html>\n\n", hang_up),
        (event("result", {}), hang_up),
    ],
)
def test_a_broken_stream_is_unknown_and_is_not_read_twice(reach, server, monkeypatch, tail, then):
    monkeypatch.setattr(plans, "GRACE", 0.5)
    server.script = [events(event("chunk", 1), tail, then=then)]
    chunks, reply = read_stream(reach, "a")
    assert (chunks, reply.status, reply.error.code) == ([1], "unknown", "no_answer")
    assert server.keys() == [reply.error.details["idempotency_key"]]


async def test_a_chunk_comes_at_once_and_a_stream_can_be_left(server):
    server.script = [events(event("chunk", 1), then=stay_silent)]
    async with Client(server.url, "a", "s", "t").stream("a") as stream:
        assert await anext(stream) == 1
        with pytest.raises(RuntimeError, match="not ended"):
            _ = stream.reply
    with SyncClient(server.url, "a", "s", "t").stream("a") as twin:
        assert next(twin) == 1
    assert stream.reply.status == twin.reply.status == "unknown"


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text()), st.integers(1, 40), st.sampled_from([b"\n", b"\r\n"]))
def test_events_are_the_same_however_the_bytes_are_cut(chunks, size, newline):
    wire = b": alive\n".join(event("chunk", chunk) for chunk in chunks).replace(b"\n", newline)
    parser = EventParser()
    found = [each for at in range(0, len(wire), size) for each in parser.feed(wire[at : at + size])]
    assert [json.loads(data) for _, data in found] == chunks


def signed(body, age=0):
    at = datetime.now(UTC) - timedelta(seconds=age)
    signature = Webhook(SECRET).sign("m1", at, body)
    return {"Webhook-Id": "m1", "Webhook-Timestamp": str(int(at.timestamp())), "Webhook-Signature": signature}


def test_only_a_fresh_signed_task_passes_as_a_callback():
    body = json.dumps(TASK).encode()
    assert verify_callback(body, signed(body), SECRET).result == DONE
    assert verify_callback(body.decode(), signed(body), SECRET + "\n").task_id == "t1"
    for args, cause in [
        ((body + b" ", signed(body), SECRET), "No matching signature"),
        ((body, signed(body), "whsec_b3RoZXI="), "No matching signature"),
        ((body, signed(body, age=600), SECRET), "too old"),
        ((body, {}, SECRET), "Missing"),
        ((body, {**signed(body), "Webhook-Signature": "签\udcff"}, SECRET), "not proven"),
        ((TASK, signed(body), SECRET), "raw body"),
        ((body, signed(body), None), "webhook_secret"),
        ((body, signed(body), "密钥"), "webhook_secret"),
        ((b"{}", signed(b"{}"), SECRET), "not a task"),
    ]:
        with pytest.raises(InvalidCallback, match=cause):
            verify_callback(*args)


def test_a_gateway_that_was_never_reached_raises(reach, server):
    server.script = [(404, "nginx")]
    with pytest.raises(GatewayUnreachable, match="HTTP 404"):
        reach.invoke("a")
    server.stop()
    fresh = type(reach)(server.url.replace("//", "//ann:proxy-password@"), "a", "s", "t")
    for call in (fresh.invoke, fresh.get_task):
        with pytest.raises(GatewayUnreachable, match=re.escape(server.url)):
            call("a")


async def test_no_default_of_httpx_cuts_in(server):
    everyone = threading.Barrier(120)

    def answer_all_late(handler):
        everyone.wait(60)
        threading.Event().wait(5.2)
        return DONE

    server.script = [answer_all_late]
    async with Client(server.url, "a", "s", "t") as client:
        with SyncClient(server.url, "a", "s", "t") as twin:
            calls = [asyncio.to_thread(twin.invoke, "a"), *(client.invoke("a") for _ in range(119))]
            assert await asyncio.gather(*calls) == [DONE] * 120
    assert len(server.seen) == 120


def test_what_cannot_be_sent_is_refused_here(reach, server):
    assert reach.invoke("a", {"text": "x" * 2**20}).error.code == "too_large"
    with pytest.raises(ValueError, match="JSON"):
        reach.invoke("a", {"amount": float("nan")})
    with pytest.raises(TypeError, match=r"'sesion_id'.*session_id"):
        reach.invoke("a", sesion_id="x")
    with pytest.raises(ValueError, match="task_id"):
        reach.get_task(None)
    assert not server.seen


def test_tasks_traces_and_tools_are_fetched(reach, server, caplog):
    trace = {"trace_id": "b", "calls": []}
    server.script = [hang_up, (200, TASK), (200, trace), (200, {**TOOLS, "warnings": ["Use tag=."]})]
    assert reach.get_task("a/b?", wait=2).result == DONE
    assert reach.get_trace("..") == trace
    assert reach.generate_tool_definitions(tag="订单 &") == TOOLS["tools"]
    assert "Use tag=." in caplog.text
    assert [request.target.removeprefix("/edge/reach/v1/") for request in server.seen[1:]] == [
        "tasks/a%2Fb%3F?wait=2",
        "traces/%2E%2E",
        "tools?format=openai&tag=%E8%AE%A2%E5%8D%95%20%26",
    ]
    for request in server.seen:
        assert_signed(request)


def test_a_refused_lookup_raises_with_its_reply(reach, server):
    server.script = [rejected("not_found", "No such task.")]
    with pytest.raises(RequestRefused, match="not_found: No such task") as caught:
        reach.get_task("t1")
    assert caught.value.reply == server.script[0]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((None, "a", "s", "t"), "AGENT_REACH_URL"),
        (("localhost:8080", "a", "s", "t"), "must look like"),
        (("http://127.0.0.1", "a", "", "t"), "app_secret"),
        (("http://127.0.0.1", "a", "s"), "default_tenant"),
    ],
)
def test_a_wrong_setting_is_named(args, cause, monkeypatch):
    monkeypatch.delenv("AGENT_REACH_URL", raising=False)
    with pytest.raises((ValueError, TypeError), match=cause):
        Client(*args)


def test_the_twins_match_each_other_and_the_wire():
    for name in {name for name in {*vars(Client), *vars(SyncClient)} if name[0] != "_"} | {"__init__"}:
        members = (getattr(cls, name) for cls in (Client, SyncClient))
        ours, twins = (inspect.signature(getattr(each, "fget", each)) for each in members)
        assert ours.parameters == twins.parameters
    assert set(plans.CallMetadata.__annotations__) == set(Metadata.__struct_fields__)
    assert agent_reach.__version__ == importlib.metadata.version("agent-reach-gateway")


def run_python(code, url="", app_id="a", app_secret="s"):
    env = {"AGENT_REACH_URL": url, "AGENT_REACH_APP_ID": app_id, "AGENT_REACH_APP_SECRET": app_secret}
    command = [sys.executable, "-W", "error", "-c", code]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_importing_loads_no_server_code():
    code = "import sys, agent_reach; print(*sys.modules); from agent_reach import *; print(*sys.modules)"
    bare, full = (set(line.split()) for line in run_python(code).splitlines())
    assert not bare & {"httpx", "msgspec", "agent_reach.sdk"}
    assert {name.split(".")[1] for name in full if name.startswith("agent_reach.")} == {"sdk", "protocol"}
    assert not full & {"fastapi", "sqlalchemy", "aiohttp", "pydantic"}


def test_a_client_that_is_never_closed_leaves_no_warning(server):
    code = """
import asyncio, agent_reach
async def main():
    print((await agent_reach.Client(default_tenant="t").invoke("a")).status)
asyncio.run(main())
"""
    assert run_python(code, server.url) == "success\n"


@pytest.mark.parametrize(
    ("example", "script"),
    list(
        zip(
            EXAMPLES[:-1],
            [
                [DONE],
                [Reply("system_error", error=ReplyError("timeout", "Slow.", True, 0.01)), DONE],
                [ACCEPTED, (200, TASK)],
                [events(event("chunk", 1), event("result", DONE.to_dict()))],
                [(200, TOOLS), DONE, (200, TASK)],
            ],
            strict=True,
        )
    ),
    ids=["call", "repeat", "submit", "stream", "tools"],
)
def test_the_examples_in_the_docs_run(server, example, script):
    server.script = list(script)
    assert re.search("success|SUCCEEDED", run_python(example, server.url))
    assert len(server.seen) == len(script)


def test_the_callback_example_in_the_docs_runs(monkeypatch, capsys):
    monkeypatch.setenv("WEBHOOK_SECRET", SECRET)
    example, body = {}, json.dumps(TASK).encode()
    exec(EXAMPLES[-1], example)
    assert [example["receive"](body, headers) for headers in ({}, signed(body))] == [400, 204]
    assert capsys.readouterr().out == "t1 SUCCEEDED {'id': 'T-9'}\n"
