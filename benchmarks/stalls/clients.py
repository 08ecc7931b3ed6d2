"""Clients that hold connections: they read nothing, or wait for a task that does not end."""

import json
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil

from agent_reach.server.slow_clients import PATIENCE
from benchmarks.stage import Stage, require, scene

POLLS, MAX_IDLE_LOAD = 10_000, 0.05


def manifest(name: str, actions: list[dict[str, object]], url: str) -> str:
    return json.dumps({"kind": "http", "name": name, "version": "1.0.0", "base_url": url, "actions": actions})


def ask_and_leave(stage: Stage, key: str, path: str, body: bytes = b"") -> socket.socket:
    client, address = stage.stack.enter_context(socket.socket()), urlsplit(stage.gateway.url)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect((address.hostname, address.port))
    head = (
        f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: {address.netloc}\r\n"
        f"Authorization: Bearer {key}\r\nContent-Length: {len(body)}\r\n"
        "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n\r\n"
    )
    client.sendall(head.encode() + body)
    return client


def never_read(stage: Stage, path: str, body: bytes = b"") -> str:
    fields = {f"field_{n}": {"type": "string", "description": "What goes here. " * 8} for n in range(18)}
    about = {"description": "Read a row.", "input_schema": {"type": "object", "properties": fields}}
    actions = [
        {"name": f"row.get{n}", "request": {"method": "GET", "path": "/"}, **about} for n in range(1000)
    ]
    key = stage.tenant("busy", manifest("wide", actions, stage.shop.url), "wide.json")
    size = len(stage.ask(key, "POST" if body else "GET", path, json.loads(body or "null")).content)
    gateway = psutil.Process(stage.gateway.process.pid)
    before = gateway.num_fds()
    with stage.watched():
        for _ in range(300):
            ask_and_leave(stage, key, path, body)
        began = time.monotonic()
        time.sleep(5)
        while gateway.num_fds() > before + 10 and time.monotonic() < began + PATIENCE * 4:
            time.sleep(0.5)
    require(gateway.num_fds() <= before + 10, "The clients were not dropped.")
    return f"300 never read {size / 1e6:.1f} MB; all dropped in {time.monotonic() - began:.0f} s"


@scene("unread-tools")
def unread_tools(stage: Stage) -> str:
    return never_read(stage, "/v1/tools")


@scene("unread-mcp-tools")
def unread_mcp_tools(stage: Stage) -> str:
    return never_read(stage, "/mcp", b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}')


@scene("idle-polls")
def idle_polls(stage: Stage) -> str:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    held = {"description": "Pay.", "input_schema": {"type": "object"}, "approval": True}
    held["request"] = {"method": "POST", "path": "/"}
    key = stage.tenant("busy")
    # One connector may have only half of the waiting callers.
    for name in "ab":
        text = manifest(name, [{"name": f"{name}.pay", **held}], stage.shop.url)
        stage.admin("POST", "connectors", tenant="busy", filename="pay.json", text=text)
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda n: stage.invoke(key, f"{'ab'[n % 2]}.pay", {"n": n}), range(POLLS)))
    clients = []
    for count, reply in enumerate(replies):
        clients.append(ask_and_leave(stage, key, f"/v1/tasks/{reply['task_id']}?wait=600"))
        if count % 50 == 0:
            # So that they arrive no faster than they are taken up.
            stage.ask(key, "GET", f"/v1/tasks/{reply['task_id']}")
    time.sleep(5)
    cpu, began = stage.cpu_time(), time.monotonic()
    time.sleep(20)
    load = (stage.cpu_time() - cpu) / (time.monotonic() - began)
    for client in clients:
        client.setblocking(False)
        try:
            require(False, f"A poll was answered early: {client.recv(1000)!r}")
        except BlockingIOError:
            client.setblocking(True)
    if load > MAX_IDLE_LOAD:
        stage.missed.append(f"idle polls took over {MAX_IDLE_LOAD:.0%} of a core")
    with stage.watched():
        stage.admin("POST", "apps/agent/disable?tenant=busy")
        require(all(client.recv(12) == b"HTTP/1.1 401" for client in clients), "A poll outlived its key.")
    return f"{POLLS:,} idle took {load:.1%} of a core, then all were cut off"
