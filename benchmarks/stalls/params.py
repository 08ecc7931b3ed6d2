"""A tenant sends params as large as a request may be, in the shapes that cost most."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler

from agent_reach.api.large_requests import MAX_CONTAINERS
from agent_reach.protocol.requests import MAX_BODY_BYTES
from benchmarks.stage import Stage, require, scene
from benchmarks.stalls.answers import DEEP, ROW, filled, manifest


def _written(stage: Stage, item: bytes, count: int, mode: str = "sync") -> str:
    schema = {"type": "object", "properties": {"n": {"type": "integer"}, "rows": {"type": "array"}}}
    write = {"effect": "write", "input_schema": schema, "request": {"method": "POST", "path": "/"}}
    key = stage.tenant("busy", manifest(stage.serve_body(b"{}"), **write))
    containers = item.count(b"[") + item.count(b"{")
    rows = filled(item, min(MAX_BODY_BYTES, (MAX_CONTAINERS - 10) // containers * (len(item) + 1)))

    def call(number: int) -> str:
        head = json.dumps({"action": "rows.list", "mode": mode, "metadata": {"wait": 240}})[:-1].encode()
        connection = stage.connect()
        body = b'%b,"params":{"n":%d,"rows":%b}}' % (head, number, rows)
        connection.request("POST", "/v1/invoke", body, {"Authorization": f"Bearer {key}"})
        reply = json.load(connection.getresponse())
        connection.close()
        if reply["status"] == "accepted":
            reply = stage.ask(key, "GET", f"/v1/tasks/{reply['task_id']}?wait=240").json()["result"]
        require(reply["status"] == "success" or reply["error"]["code"] == "unavailable", reply)
        return "written" if reply["status"] == "success" else "told to try again"

    with stage.watched(), ThreadPoolExecutor(count) as threads:
        ends = Counter(threads.map(call, range(count)))
    return ", ".join(f"{number} {end}" for end, number in ends.items())


@scene("params-rows-24")
def rows(stage: Stage) -> str:
    return _written(stage, ROW, 24)


@scene("params-deep-8")
def deep(stage: Stage) -> str:
    return _written(stage, DEEP, 8)


@scene("params-deep-queued-8")
def queued(stage: Stage) -> str:
    return _written(stage, DEEP, 8, "async")


@scene("params-backlog-64")
def backlog(stage: Stage) -> str:
    """All are queued before the system answers any."""
    answers = threading.Event()

    def answer(request: BaseHTTPRequestHandler) -> None:
        request.rfile.read(int(request.headers["Content-Length"]))
        answers.wait(240)
        request.wfile.write(b"HTTP/1.0 204 No Content\r\n\r\n")

    schema = {"type": "object", "properties": {"n": {"type": "integer"}, "rows": {"type": "array"}}}
    write = {"effect": "write", "input_schema": schema, "request": {"method": "POST", "path": "/"}}
    key = stage.tenant("busy", manifest(stage.serve(answer), **write))
    rows = json.loads(filled(ROW, MAX_BODY_BYTES * 3 // 4))
    with stage.watched():
        replies = [stage.invoke(key, "rows.list", {"n": n, "rows": rows}, mode="async") for n in range(64)]
        answers.set()
        for reply in replies:
            task = stage.ask(key, "GET", f"/v1/tasks/{reply['task_id']}?wait=240").json()
            require(task["state"] == "SUCCEEDED", task)
    return "64 written"


@scene("params-unfinished-800")
def unfinished(stage: Stage) -> str:
    """With no key, and each a byte short."""
    head = b"POST /v1/invoke HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % MAX_BODY_BYTES
    with stage.watched():
        for _ in range(800):
            connection = stage.stack.enter_context(closing(stage.connect()))
            connection.send(head + bytes(MAX_BODY_BYTES - 1))
    return "the oldest were refused"
