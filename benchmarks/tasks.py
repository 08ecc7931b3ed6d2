"""How soon an idle gateway starts an async task, and how evenly it drains a backlog.

Both are timed at the upstream, which is in this process. The gateway has a core of its own.
"""

import argparse
import asyncio
import json
import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import psutil
from aiohttp import web

from agent_reach.server.launch import Launched, launch
from benchmarks.servers import HERE, BenchError, on_core

WARM_UP = 10
SUBMITTERS = 64
# With no progress for this long, the run is given up.
STALL = 60


class Upstream:
    """Answers at once while `open` is set. Each task has a number, so one that comes twice shows."""

    def __init__(self) -> None:
        self.open = asyncio.Event()
        self.arrivals = Counter[int]()
        self.last_arrival = 0.0
        self._arrived = asyncio.Event()

    async def handle(self, request: web.BaseRequest) -> web.Response:
        self.last_arrival = time.perf_counter()
        self.arrivals[(await request.json())["number"]] += 1
        self._arrived.set()
        await self.open.wait()
        return web.json_response({"id": "T-9"})

    async def reach(self, count: int) -> None:
        while len(self.arrivals) < count:
            self._arrived.clear()
            await asyncio.wait_for(self._arrived.wait(), STALL)


class Client:
    def __init__(self, http: aiohttp.ClientSession, gateway: Launched) -> None:
        self._http = http
        self._gateway = gateway
        self._tenant = f"bench-{int(time.time())}"
        self._key = ""
        self.submitted = 0

    async def set_up(self, upstream_url: str) -> None:
        action = {
            "name": "ticket.create",
            "description": "Open a support ticket.",
            "input_schema": {"type": "object", "properties": {"number": {"type": "integer"}}},
            "request": {"method": "POST", "path": "/tickets"},
            # The first tasks of the backlog are held for as long as it takes to queue the rest.
            "timeout": 3600,
            "async_timeout": 3600,
        }
        manifest = {"kind": "http", "name": "shop", "version": "1.0.0", "base_url": upstream_url}
        file = {"filename": "shop.json", "text": json.dumps(manifest | {"actions": [action]})}
        await self._admin("POST", "tenants", {"name": self._tenant})
        await self._admin("POST", "connectors", {"tenant": self._tenant, **file})
        app = await self._admin("POST", "apps", {"tenant": self._tenant, "name": "bench", "scopes": ["*"]})
        self._key = app["api_key"]

    async def submit(self) -> None:
        number = self.submitted = self.submitted + 1
        call = {"action": "ticket.create", "mode": "async", "params": {"number": number}}
        body = call | {"metadata": {"idempotency_key": str(number)}}
        reply = await self._ask("POST", f"{self._gateway.url}/v1/invoke", self._key, body)
        if reply["status"] != "accepted":
            raise BenchError(f"A task was not accepted: {reply}")

    async def any_task(self, *states: str) -> bool:
        paths = [f"tasks?tenant={self._tenant}&state={state}&limit=1" for state in states]
        return any([await self._admin("GET", path) for path in paths])

    async def _admin(self, method: str, path: str, body: Any = None) -> Any:
        url = f"{self._gateway.admin_url}/admin/v1/{path}"
        return await self._ask(method, url, self._gateway.admin_token, body)

    async def _ask(self, method: str, url: str, token: str, body: Any) -> Any:
        headers = {"Authorization": f"Bearer {token}"}
        async with self._http.request(method, url, json=body, headers=headers) as response:
            if response.status >= 400:
                raise BenchError(f"{url} answered {response.status}: {await response.text()}")
            return await response.json()


async def start_delay(client: Client, upstream: Upstream, samples: int) -> str:
    """From just before the call is sent until its request is at the upstream."""
    upstream.open.set()
    delays, rng = [], random.Random(0)
    for _ in range(WARM_UP + samples):
        # Uneven, so that the calls fall at every point between two of the gateway's polls.
        await asyncio.sleep(rng.uniform(0.05, 0.15))
        start = time.perf_counter()
        await client.submit()
        await upstream.reach(client.submitted)
        delays.append((upstream.last_arrival - start) * 1000)
    delays = delays[WARM_UP:]
    p99 = quantiles(delays, n=100, method="inclusive")[-1]
    return (
        f"An idle gateway starts a task in {median(delays):.1f} ms "
        f"(p99 {p99:.1f} ms, slowest of {samples} {max(delays):.1f} ms)."
    )


async def backlog(client: Client, upstream: Upstream, size: int, gateway: psutil.Process) -> str:
    """The upstream answers nothing until the whole backlog is queued."""
    upstream.open.clear()
    before, start = client.submitted, time.perf_counter()

    async def fill() -> None:
        while client.submitted < before + size:
            await client.submit()

    await asyncio.gather(*[fill() for _ in range(SUBMITTERS)])
    filling = time.perf_counter() - start
    lines = ["| tenth | tasks/s | RSS, MiB |", "|--:|--:|--:|", f"| queued | | {_mebibytes(gateway)} |"]
    print(f"queued in {filling:.0f} s; draining", file=sys.stderr)
    marks = [(time.perf_counter(), len(upstream.arrivals))]
    upstream.open.set()
    for tenth in range(1, 11):
        await upstream.reach(before + size * tenth // 10)
        marks.append((time.perf_counter(), len(upstream.arrivals)))
        lines.append(f"| {tenth} | {_rate(*marks[-2:])} | {_mebibytes(gateway)} |")
    summary = (
        f"{size:,} writes were queued at {size / filling:,.0f}/s, "
        f"and drained at {_rate(marks[0], marks[-1])}/s. Each reached the upstream once, and succeeded."
    )
    return "\n".join([*lines, "", summary])


def _rate(start: tuple[float, int], end: tuple[float, int]) -> str:
    return f"{(end[1] - start[1]) / (end[0] - start[0]):,.0f}"


def _mebibytes(process: psutil.Process) -> str:
    return f"{process.memory_info().rss / 2**20:.0f}"


async def _verify(client: Client, upstream: Upstream) -> None:
    async with asyncio.timeout(STALL):
        while await client.any_task("PENDING", "EXECUTING"):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    if await client.any_task("FAILED", "TIMEOUT", "UNKNOWN"):
        raise BenchError("A task did not succeed.")
    if upstream.arrivals.total() != client.submitted:
        raise BenchError(f"{client.submitted} tasks made {upstream.arrivals.total()} requests.")


async def _measure(gateway: Launched, options: argparse.Namespace) -> None:
    upstream = Upstream()
    runner = web.ServerRunner(web.Server(upstream.handle, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        async with aiohttp.ClientSession() as http:
            client = Client(http, gateway)
            await client.set_up(f"http://127.0.0.1:{runner.addresses[0][1]}")
            print(await start_delay(client, upstream, options.samples), end="\n\n", flush=True)
            table = await backlog(client, upstream, options.backlog, psutil.Process(gateway.process.pid))
            await _verify(client, upstream)
            print(table)
    except TimeoutError:
        raise BenchError("The gateway made no progress.") from None
    finally:
        await runner.cleanup()


def _run(options: argparse.Namespace) -> None:
    if sys.platform != "linux" or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        raise BenchError("It needs Linux and two cores: one for the gateway, one for the load.")
    busy = psutil.cpu_percent(interval=1)
    # Not in /tmp, which is often in memory, where an fsync costs nothing.
    build = HERE.resolve().parent / "build"
    build.mkdir(exist_ok=True)
    env = {"AGENT_REACH_DATABASE_URL": options.database_url} if options.database_url else {}
    with (
        TemporaryDirectory(prefix="bench-", dir=build) as home,
        on_core(cores[-1]),
        launch(Path(home), env=env | {"AGENT_REACH_LOG_LEVEL": "warning"}) as gateway,
        on_core(cores[0]),
    ):
        asyncio.run(_measure(gateway, options))
    if busy > 10:
        print(f"The machine was {busy:.0f}% busy before the run, so these figures are not reliable.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tasks")
    parser.add_argument("--samples", type=int, choices=range(2, 5001), default=300, metavar="2..5000")
    parser.add_argument(
        "--backlog", type=int, choices=range(1000, 500_001), default=100_000, metavar="1000..500000"
    )
    parser.add_argument("--database-url", help="a new, empty PostgreSQL database, in place of SQLite")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _run(parser.parse_args())
    except BenchError as error:
        sys.exit(f"The benchmark stopped. {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
