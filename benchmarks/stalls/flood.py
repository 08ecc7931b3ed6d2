"""A tenant floods a system that hangs. It sends again as soon as it is answered, whatever `retry_after` says.

These also compare the quiet tenant's p99 by the wall clock, so they need a quiet machine. The gateway has one
core, and everything else another.
"""

import os
import random
import re
import signal
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import psutil

from benchmarks.servers import BenchError, on_core, program
from benchmarks.stage import SMALL_READ, Stage, scene, small_read

MAX_RATIO = 2.0
CONNECTIONS, WARM_UP, SECONDS = 256, 2, 10
# The quiet tenant's mean pause between calls.
PAUSE = 0.002


@scene("flood")
def unlimited(stage: Stage) -> str:
    return _compared(stage, {})


@scene("flood-capped")
def capped(stage: Stage) -> str:
    return _compared(stage, {"cap": {"concurrency": 32}})


def _compared(stage: Stage, limits: dict[str, Any]) -> str:
    cores = sorted(os.sched_getaffinity(0))
    for thread in psutil.Process(stage.gateway.process.pid).threads():
        os.sched_setaffinity(thread.id, {cores[0]})
    os.sched_setaffinity(stage.shop.pid, {cores[-1]})
    # The kernel takes connections and requests, and nobody reads them.
    hanging = stage.stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=4096))
    busy = stage.shop_tenant("busy", f"http://127.0.0.1:{hanging.getsockname()[1]}", "x" * 32)
    stage.admin("PUT", "tenants/busy/limits", limits=limits)
    with on_core(cores[-1]):
        _p99(stage, WARM_UP)
        alone = _p99(stage, SECONDS)
        with _flood(stage, busy) as answered:
            with stage.watched():
                time.sleep(WARM_UP)
            flooded = _p99(stage, SECONDS)
    if flooded / alone >= MAX_RATIO:
        stage.missed.append(f"{MAX_RATIO:g} times the p99 alone")
    return f"p99 {alone:.2f} ms alone, {flooded:.2f} ms flooded; the flood got {answered[0]:,} replies"


def _p99(stage: Stage, seconds: float) -> float:
    """In ms."""
    times, end, pauses = [], time.monotonic() + seconds, random.Random(0)
    with closing(stage.connect()) as connection:
        while time.monotonic() < end:
            start = time.perf_counter()
            small_read(connection, stage.quiet)
            times.append((time.perf_counter() - start) * 1000)
            time.sleep(pauses.uniform(0, 2 * PAUSE))
    return statistics.quantiles(times, n=100, method="inclusive")[-1]


@contextmanager
def _flood(stage: Stage, key: str) -> Iterator[list[int]]:
    """Afterwards, the list holds how many of its calls were answered."""
    (script := stage.folder / "flood.lua").write_text(f"wrk.method = 'POST'; wrk.body = '{SMALL_READ}'")
    command = [program("wrk"), "-t1", f"-c{CONNECTIONS}", f"-d{WARM_UP + SECONDS + 30}s", "--timeout=60s"]
    command += [f"--header=Authorization: Bearer {key}", f"--script={script}"]
    answered: list[int] = []
    with subprocess.Popen([*command, f"{stage.gateway.url}/v1/invoke"], stdout=subprocess.PIPE) as wrk:
        try:
            yield answered
        finally:
            wrk.send_signal(signal.SIGINT)
        if not (found := re.search(r"(\d+) requests in", report := wrk.communicate()[0].decode())):
            raise BenchError(f"wrk failed: {report}")
        answered.append(int(found[1]))
