"""Start-up time, idle memory, `--help`, 5,000 slow calls at once, and memory over a soak."""

import argparse
import asyncio
import json
import resource
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

import aiohttp
import psutil
from aiohttp import web

from agent_reach.server.launch import launch
from benchmarks.load import measure
from benchmarks.paths import GROUPS
from benchmarks.servers import BenchError, Server, Servers, on_core, prepare, run

TRIES = 5
SOAK_STEP = 10


def megabytes(pid: int) -> float:
    process = psutil.Process(pid)
    return sum(each.memory_info().rss for each in (process, *process.children(recursive=True))) / 1e6


def start_up(home: Path) -> tuple[float, float]:
    began = time.perf_counter()
    with launch(home, env={"AGENT_REACH_LOG_LEVEL": "warning"}) as gateway:
        seconds = time.perf_counter() - began
        time.sleep(2)
        return seconds, megabytes(gateway.process.pid)


def help_time() -> float:
    began = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("agent-reach"), "--help"], check=True, capture_output=True)
    return time.perf_counter() - began


async def hold(gateway: Server, count: int) -> str:
    """The upstream answers none until it has them all. Every other one is a write."""
    arrived, everyone, peak = 0, asyncio.Event(), 0.0

    async def slow(_: web.BaseRequest) -> web.Response:
        nonlocal arrived, peak
        if (arrived := arrived + 1) == count:
            peak = megabytes(gateway.pid)
            await asyncio.sleep(10)
            everyone.set()
        await everyone.wait()
        return web.json_response({})

    runner = web.ServerRunner(web.Server(slow, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    actions = [
        {"name": f"customer.{method}", "description": "Slow.", "input_schema": {"type": "object"}}
        | {"request": {"method": method, "path": "/"}}
        for method in ("GET", "POST")
    ]
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    manifest = {"kind": "http", "name": "slow", "version": "1.0.0", "base_url": url, "timeout": 120}
    gateway.register("slow.json", json.dumps(manifest | {"actions": actions}))
    headers, connector = {"Authorization": f"Bearer {gateway.token}"}, aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(headers=headers, connector=connector) as http:

        async def call(number: int) -> str:
            body = {"action": actions[number % 2]["name"], "params": {"n": number}, "metadata": {"wait": 150}}
            async with http.post(f"{gateway.url}/v1/invoke", json=body) as response:
                return str((await response.json())["status"])

        statuses = Counter(await asyncio.gather(*map(call, range(count))))
    await runner.cleanup()
    if statuses != {"success": count} or arrived != count:
        raise BenchError(f"Of {count} slow calls, {arrived} arrived, and they ended as {dict(statuses)}.")
    return f"all succeed, in {peak:.0f} MB"


def soak(gateway: Server, upstream: Server, seconds: int) -> str:
    sizes, calls = [], 0
    paths = cycle(path for group in GROUPS.values() for path in group if path.server == "gateway")
    for _ in range(seconds // SOAK_STEP):
        calls += measure(next(paths), gateway, upstream, seconds=SOAK_STEP, connections=32).calls
        sizes.append(megabytes(gateway.pid))
    fifths = (f"{sizes[max(len(sizes) * part // 5 - 1, 0)]:.0f}" for part in range(1, 6))
    return f"{', '.join(fifths)} MB, over {calls:,} calls"


def _run(stack: ExitStack, options: argparse.Namespace) -> None:
    folder, server_core, load_core = prepare(stack)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    first = [start_up(folder / f"new-{number}") for number in range(TRIES)]
    later = [start_up(folder / "new-0") for _ in range(TRIES)]
    print("| what | result |\n|---|---|")
    for name, tries in (("first start", first), ("later start", later)):
        seconds, size = map(median, zip(*tries, strict=True))
        print(f"| {name}, and memory when idle | {seconds:.2f} s, {size:.0f} MB |")
    print(f"| `agent-reach --help` | {median(help_time() for _ in range(TRIES)):.2f} s |", flush=True)
    start = Servers(stack, folder)
    with on_core(load_core):
        upstream = start.upstream()
    with on_core(server_core):
        held, soaked = start.gateway(upstream, "held"), start.gateway(upstream, "soaked")
    with on_core(load_core):
        print(
            f"| {options.slow:,} calls held at once for 10 s | {asyncio.run(hold(held, options.slow))} |",
            flush=True,
        )
        if options.soak >= SOAK_STEP:
            print(f"| each fifth of a {options.soak} s soak | {soak(soaked, upstream, options.soak)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.footprint", description=__doc__)
    parser.add_argument("--slow", type=int, choices=range(2, 9001), default=5000, metavar="2..9000")
    parser.add_argument("--soak", type=int, choices=range(3601), default=600, metavar="0..3600")
    run(partial(_run, options=parser.parse_args()))
