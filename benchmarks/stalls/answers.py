"""A system answers with as much as the gateway reads, in the shapes that cost most."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from typing import Any

from agent_reach.protocol.jsonio import LARGE_BYTES
from benchmarks.stage import Stage, require, scene

LIMIT = 16 * 1024 * 1024
ROW = b'{"id":12345,"name":"Harbour Books","price":19.99,"tags":["a","b"],"open":true}'
DEEP = b"[" * 60 + b"]" * 60
READ = {"name": "rows.list", "description": "List.", "input_schema": {"type": "object"}, "timeout": 240}


def filled(item: bytes, size: int = LIMIT) -> bytes:
    return b"[" + b",".join([item] * ((size - 200) // (len(item) + 1))) + b"]"


def connector(kind: str, action: dict[str, Any], **keys: Any) -> str:
    return json.dumps({"kind": kind, "name": "big", "version": "1.0.0", "actions": [action], **keys})


def manifest(url: str, **action: Any) -> str:
    return connector("http", {**READ, "request": {"method": "GET", "path": "/"}, **action}, base_url=url)


def read_at_once(stage: Stage, key: str, count: int = 1) -> str:
    with stage.watched(), ThreadPoolExecutor(count) as threads:
        calls = [threads.submit(stage.invoke, key, "rows.list", metadata={"wait": 240}) for _ in range(count)]
        for call in calls:
            reply = call.result()
            require(reply["status"] == "success" and reply["truncated"] and reply["data"], reply)
    return f"{count} cut to size"


@scene("answer-rows")
def rows(stage: Stage) -> str:
    return read_at_once(stage, stage.tenant("busy", manifest(stage.serve_body(filled(ROW)))))


@scene("answer-deep")
def deep(stage: Stage) -> str:
    key = stage.tenant("busy", manifest(stage.serve_body(filled(DEEP))))
    with stage.watched():
        reply = stage.invoke(key, "rows.list", metadata={"wait": 240})
    require(reply["error"] and "470 MiB" in reply["error"]["message"], reply)
    return "refused, as it takes over 470 MiB"


@scene("answer-rows-24")
def many(stage: Stage) -> str:
    return read_at_once(stage, stage.tenant("busy", manifest(stage.serve_body(filled(ROW)))), 24)


@scene("answer-gzip-24")
def compressed(stage: Stage) -> str:
    url = stage.serve_body(gzip.compress(filled(b'"' + b"x" * 1000 + b'"')), content_encoding="gzip")
    return read_at_once(stage, stage.tenant("busy", manifest(url)), 24)


@scene("answer-medium-24")
def medium(stage: Stage) -> str:
    """Each is just too small for another process."""
    return read_at_once(
        stage, stage.tenant("busy", manifest(stage.serve_body(filled(DEEP, LARGE_BYTES)))), 24
    )


@scene("answer-xml")
def xml(stage: Stage) -> str:
    row = b"<row><id>12345</id><name>Harbour Books</name><city>Bergen, in the west of Norway</city></row>"
    url = stage.serve_body(b"<rows>" + row * (LIMIT // len(row) - 1) + b"</rows>", "application/xml")
    return read_at_once(stage, stage.tenant("busy", manifest(url)))


@scene("answer-graphql")
def graphql(stage: Stage) -> str:
    url = stage.serve_body(b'{"data":{"rows":%b}}' % filled(ROW))
    read = {**READ, "document": "query { rows { id } }"}
    return read_at_once(stage, stage.tenant("busy", connector("graphql", read, base_url=url)))


@scene("answer-script-24")
def script(stage: Stage) -> str:
    read = {**READ, "effect": "read", "run": ["/bin/sh", "-c", "yes 'Harbour Books' | head -c 16000000"]}
    return read_at_once(stage, stage.tenant("busy", connector("command", read)), 24)


@scene("answer-mcp")
def mcp(stage: Stage) -> str:
    tool = {"name": "list", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    results = {
        "server/discover": b'{"supportedVersions":["2026-07-28"]}',
        "tools/list": json.dumps({"tools": [tool]}).encode(),
        "tools/call": b'{"structuredContent":{"rows":%b}}' % filled(ROW),
    }

    def answer(request: BaseHTTPRequestHandler) -> None:
        asked = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        message = b'{"jsonrpc":"2.0","id":%d,"result":%b}' % (asked["id"], results[asked["method"]])
        request.wfile.write(b"data: %b\n\n" % message)

    server = {
        "kind": "mcp",
        "name": "rows",
        "version": "1.0.0",
        "base_url": stage.serve(answer),
        "timeout": 240,
    }
    return read_at_once(stage, stage.tenant("busy", json.dumps(server)))


@scene("answer-told-whole")
def told_whole(stage: Stage) -> str:
    """A write's result is stored, told, replayed and polled with all of its 16 MiB."""
    url = stage.serve_body(filled(ROW))
    key = stage.tenant("busy", manifest(url, effect="write", max_response_bytes=LIMIT))
    with stage.watched():
        about = {"wait": 240, "idempotency_key": "k"}
        replies = [stage.invoke(key, "rows.list", metadata=about) for _ in range(2)]
        replies.append(stage.ask(key, "GET", f"/v1/tasks/{replies[0]['task_id']}").json()["result"])
    require(all(len(reply["data"] or ()) > 200_000 for reply in replies), "A result was not whole.")
    return "told, replayed and polled"


@scene("answer-polled")
def polled(stage: Stage) -> str:
    """The largest result that is stored whole by default, in the worst shape."""
    key = stage.tenant("busy", manifest(stage.serve_body(filled(DEEP, 1024 * 1024)), effect="write"))
    path = f"/v1/tasks/{stage.invoke(key, 'rows.list', metadata={'wait': 240})['task_id']}"
    with stage.watched(), ThreadPoolExecutor(8) as threads:
        for task in threads.map(lambda _: stage.ask(key, "GET", path).json(), range(8)):
            require(task["result"]["truncated"], task)
    return "8 polls at once"


@scene("answer-102")
def interim(stage: Stage) -> str:
    return _endless(stage, b"", b"HTTP/1.1 102 Processing\r\n\r\n", "upstream_disconnected")


@scene("answer-tiny-chunks")
def tiny_chunks(stage: Stage) -> str:
    return _endless(stage, b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", b"1\r\nx\r\n", "timeout")


def _endless(stage: Stage, start: bytes, piece: bytes, code: str) -> str:
    def answer(request: BaseHTTPRequestHandler) -> None:
        request.wfile.write(start)
        while True:
            request.wfile.write(piece * 100_000)

    key = stage.tenant("busy", manifest(stage.serve(answer), timeout=2))
    with stage.watched():
        reply = stage.invoke(key, "rows.list")
    require(reply["error"] and reply["error"]["code"] == code, reply)
    return f"ended as `{code}`"


_PYTHON = """
from agent_reach import ActionResult, BaseConnector

class Rows(BaseConnector):
    name = "rows.list"
    description = "List."
    version = "1.0.0"
    effect = "read"
    timeout = 240
    input_schema = {"type": "object"}

    async def execute(self, ctx, params):
        import json
        %s
"""


@scene("answer-python")
def python(stage: Stage) -> str:
    body = f"return ActionResult.success([json.loads({ROW!r})] * {LIMIT // (len(ROW) + 2)})"
    return read_at_once(stage, stage.tenant("busy", _PYTHON % body, "rows.py"))


@scene("answer-streamed")
def streamed(stage: Stage) -> str:
    """The largest chunks, in the worst shape."""
    chunk = f"[json.loads({DEEP!r})] * {1024 * 1024 // (len(DEEP) + 2)}"
    body = f"[await ctx.emit({chunk}) for _ in range(3)]; return ActionResult.success(1)"
    key = stage.tenant("busy", _PYTHON % body, "rows.py")
    with stage.watched():
        call = {"action": "rows.list", "mode": "stream", "metadata": {"wait": 240}}
        events = stage.ask(key, "POST", "/v1/invoke", call).text
    require(events.count("event: chunk") == 3 and '"success"' in events, events[-1000:])
    return "3 chunks cut to size"


def _for_each(stage: Stage, item: bytes, count: int) -> Any:
    """Each item's result is just too small for another process."""
    key = stage.tenant("busy", manifest(stage.serve_body(filled(item, LARGE_BYTES))))
    step = {"id": "each", "action": "rows.list", "for_each": "params.items", "max_items": 1000}
    schema = {"type": "object", "properties": {"items": {"type": "array"}}}
    flow = {"name": "rows.all", "description": "List all.", "input_schema": schema, "steps": [step]}
    text = connector("workflow", flow, name="flow")
    stage.admin("POST", "connectors", tenant="busy", filename="flow.json", text=text)
    with stage.watched():
        return stage.invoke(key, "rows.all", {"items": [*range(count)]}, metadata={"wait": 240})


@scene("answer-for-each-rows")
def for_each_rows(stage: Stage) -> str:
    require((reply := _for_each(stage, ROW, 40))["status"] == "success", reply)
    return "40 items"


@scene("answer-for-each-1000")
def for_each_texts(stage: Stage) -> str:
    reply = _for_each(stage, b'"' + b"x" * 1000 + b'"', 1000)
    require(reply["error"] and "32 MiB in all" in reply["error"]["message"], reply)
    return "stopped at 32 MiB"
