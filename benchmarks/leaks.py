"""Makes many calls with mixed outcomes through a real gateway, and counts what it still holds afterwards."""

import argparse
import asyncio
import json
import socket
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from agent_reach.server.launch import Launched, launch
from tests.connectors import mcp_scripted

CONCURRENCY = 16
# Pools are counted once empty, or their size at that instant would hide a leak or pass for one.
IDLE_TIMEOUT = 0.5
SETTLE_LIMIT = 60.0
# The Python connector's, and the shell that ends it if the gateway dies.
PROCESSES_AT_REST = 2
_CLOSE_WAIT = "08"
_BEHAVIOURS = ("ok", "ok", "ok", "refuse", "fail", "close", "hang_up", "cut_off", "silent", "redirect")
_ACTIONS = ("read", "write", "python")
_SCRIPT = 'case "$1" in ok) ;; silent) sleep 30 ;; *) exit 1 ;; esac'
# What the scripted MCP server is asked to do in place of an answer.
_WISHES = {"hang_up": {"then": "die"}, "silent": {"then": None}, "fail": {"error": {"code": -32603}}}
_PYTHON = """
import os
from agent_reach import ActionResult, BaseConnector

class Relay(BaseConnector):
    name = "python"
    version = "1.0.0"
    description = "Passes a call on."
    effect = "write"
    breaker = False
    input_schema = {"type": "object"}

    async def execute(self, ctx, params):
        if params["do"] == "crash":
            os._exit(1)
        async with ctx.http.post("UPSTREAM/" + params["do"]) as response:
            if response.status != 200:
                return ActionResult.fail(status_code=response.status, message="No.")
            return ActionResult.success(data=await response.json())
"""


@dataclass(frozen=True)
class Result:
    before: dict[str, int]
    after: dict[str, int]
    outcomes: Counter[str]

    @property
    def grown(self) -> list[str]:
        return [name for name, count in self.after.items() if count > self.before[name]]


def held(pid: int, upstream_port: int) -> dict[str, int]:
    """By a process and all that descend from it."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    family = [pid]
    for member in family:
        family.extend(child for child, parent in parents.items() if parent == member)
    files = []
    for member in family:
        with suppress(OSError):
            for descriptor in Path(f"/proc/{member}/fd").iterdir():
                with suppress(OSError):
                    files.append(str(descriptor.readlink()))
    table = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    own = [row for row in table if f"socket:[{row[9]}]" in files]
    return {
        "sockets": sum(name.startswith("socket:") for name in files),
        "to the upstream": sum(int(row[2].partition(":")[2], 16) == upstream_port for row in own),
        "CLOSE_WAIT": sum(row[3] == _CLOSE_WAIT for row in own),
        # The database's own pool has a fixed size, and fills when it pleases.
        "descriptors": sum("gateway.db" not in name for name in files),
        "child processes": len(family) - 1,
    }


async def _upstream(request: web.BaseRequest) -> web.StreamResponse:
    do, transport = request.path[1:], request.transport
    assert transport is not None
    if do == "silent":
        await asyncio.Event().wait()
    if do == "cut_off":
        transport.write(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"id":')
    if do in ("hang_up", "cut_off"):
        transport.close()
    status = {"refuse": 422, "fail": 500, "redirect": 302}.get(do, 200)
    response = web.json_response({"id": 1}, status=status, headers={"Location": "/ok"})
    if do == "close":
        response.force_close()
    return response


async def _post(url: str, token: str, body: dict[str, Any]) -> Any:
    async with aiohttp.request("POST", url, json=body, headers={"Authorization": f"Bearer {token}"}) as reply:
        return await reply.json()


async def _set_up(gateway: Launched, port: int, dead_port: int, folder: str) -> str:
    """Gives an app's key."""

    async def admin(path: str, **body: Any) -> Any:
        answer = await _post(f"{gateway.admin_url}/admin/v1/{path}", gateway.admin_token, body)
        if answer.get("error"):
            raise RuntimeError(answer["error"]["message"])
        return answer

    schema = {"type": "object", "properties": {"do": {}, "number": {}}}
    common = {"description": "Calls.", "input_schema": schema}
    script = {"name": "command", "run": ["sh", "-c", _SCRIPT, "script", "{do}"], **common}
    tool = {"name": "act", "description": "Acts.", "inputSchema": {"type": "object"}}
    mcp_scripted.Script(folder).set(tools=[tool])
    program = {
        "command": [sys.executable, "-S", mcp_scripted.__file__, folder],
        "egress": {"idle_timeout": IDLE_TIMEOUT},
        "health_check": None,
        "breaker": False,
    }

    def manifest(port: int, **methods: str) -> str:
        actions = [
            {"name": name, "request": {"method": method, "path": "/{do}"}, **common}
            for name, method in methods.items()
        ]
        head = {
            "kind": "http",
            "name": f"at{port}",
            "version": "1.0.0",
            "breaker": False,
            "egress": {"idle_timeout": IDLE_TIMEOUT},
        }
        return json.dumps(head | {"base_url": f"http://127.0.0.1:{port}", "actions": actions})

    await admin("tenants", name="leaks")
    for filename, text in {
        "live.json": manifest(port, read="GET", write="POST"),
        "dead.json": manifest(dead_port, dead="POST"),
        "command.json": json.dumps(
            {"kind": "command", "name": "sh", "version": "1.0.0", "breaker": False, "actions": [script]}
        ),
        "mcp.json": json.dumps({"kind": "mcp", "name": "mcp", "version": "1.0.0", **program}),
        "relay.py": _PYTHON.replace("UPSTREAM", f"http://127.0.0.1:{port}"),
    }.items():
        await admin("connectors", tenant="leaks", filename=filename, text=text)
    return str((await admin("apps", tenant="leaks", name="agent", scopes=["*"]))["api_key"])


def _mix(number: int) -> tuple[str, str]:
    if number % 2000 == 50:
        return "python", "crash"
    if number % 31 == 0:
        return "dead", "ok"
    action = {0: "command", 1: "mcp.act"}.get(number % 17, _ACTIONS[number % len(_ACTIONS)])
    return action, _BEHAVIOURS[number % len(_BEHAVIOURS)]


async def measure(gateway: Launched, calls: int, upstream_idle: float = 3600) -> Result:
    """A short `upstream_idle` saves waiting for the Python connector's pool, but does some of its work."""
    runner = web.ServerRunner(
        web.Server(_upstream, access_log=None, handler_cancellation=True, keepalive_timeout=upstream_idle),
        shutdown_timeout=0.1,
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        port = runner.addresses[0][1]
        with socket.socket() as dead, tempfile.TemporaryDirectory() as folder:
            dead.bind(("127.0.0.1", 0))
            key = await _set_up(gateway, port, dead.getsockname()[1], folder)
            await _load(gateway, key, range(-min(calls, 300) // 2, 0))
            before = await _at_rest(gateway, key, port)
            outcomes = await _load(gateway, key, range(calls))
            return Result(before, await _at_rest(gateway, key, port), outcomes)
    finally:
        await runner.cleanup()


async def _load(gateway: Launched, key: str, numbers: range) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    queue = iter(numbers)

    async def work() -> None:
        for number in queue:
            action, do = _mix(number)
            # The number keeps one write from being refused as a duplicate of another.
            wish = _WISHES.get(do, {}) if action == "mcp.act" else {}
            body = {"action": action, "params": {"do": do, "number": number, **wish}}
            limit = {"metadata": {"timeout": 0.3}} if do == "silent" else {}
            reply = await _post(f"{gateway.url}/v1/invoke", key, body | limit)
            outcomes[f"{action} {(reply.get('error') or {}).get('code', reply['status'])}"] += 1

    await asyncio.gather(*(work() for _ in range(CONCURRENCY)))
    return outcomes


async def _at_rest(gateway: Launched, key: str, port: int) -> dict[str, int]:
    """Once the Python connector is running, the pools have emptied and the counts have stopped moving."""
    give_up, counts = time.monotonic() + SETTLE_LIMIT, None
    while time.monotonic() < give_up:
        body = {"action": "python", "params": {"do": "ok", "at": time.time()}}
        if (await _post(f"{gateway.url}/v1/invoke", key, body))["status"] == "success":
            break
        await asyncio.sleep(0.2)
    while True:
        last, counts = counts, await asyncio.to_thread(held, gateway.process.pid, port)
        # The MCP program stops when idle, and only the Python connector's stays.
        idle = not counts["to the upstream"] and counts["child processes"] <= PROCESSES_AT_REST
        if (counts == last and idle) or time.monotonic() > give_up:
            return counts
        await asyncio.sleep(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000)
    calls = parser.parse_args().calls
    with (
        tempfile.TemporaryDirectory() as folder,
        Path(folder, "log").open("wb") as log,
        launch(Path(folder, "home"), log=log) as gateway,
    ):
        result = asyncio.run(measure(gateway, calls))
    for name, count in sorted(result.outcomes.items()):
        print(f"{count:>7,}  {name}")
    print(f"\n{'':<16} before  after")
    for name, count in result.before.items():
        print(f"{name:<16} {count:>6} {result.after[name]:>6}")
    if not all(result.outcomes[f"{action} success"] for action in (*_ACTIONS, "command", "mcp.act")):
        sys.exit("Some kind of call never succeeded, so the counts prove nothing.")
    if result.grown:
        sys.exit(f"These grew: {', '.join(result.grown)}")


if __name__ == "__main__":
    main()
