"""Puts one path under load with wrk, and checks that what it measured was real work."""

import secrets
import subprocess
import time
from dataclasses import dataclass

import httpx
import psutil

from benchmarks.paths import CallPath
from benchmarks.servers import HERE, BenchError, Server, program

# Calls under way and traces written behind finish in this time, and their CPU is counted.
SETTLE = 1.0


@dataclass(frozen=True)
class Sample:
    calls_per_second: float
    p50_ms: float
    p99_ms: float
    cpu_us: float
    calls: int


def check_auth(path: CallPath, server: Server) -> None:
    headers = path.headers | {"Authorization": "Bearer wrong"}
    answer = httpx.request(
        path.method, server.url + path.route, headers=headers, content=path.body_text, trust_env=False
    )
    if answer.status_code != 401:
        raise BenchError(f"{path.name}: a wrong token got {answer.status_code}, so caller auth is not on.")


def measure(path: CallPath, server: Server, upstream: Server, *, seconds: int, connections: int) -> Sample:
    headers = path.headers | dict(server.headers) | {"Authorization": f"Bearer {server.token}"}
    command = [
        *(program("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s"),
        *(f"--header={name}: {value}" for name, value in headers.items()),
        *(f"--script={HERE / 'load.lua'}", server.url + path.route, "--"),
        *(secrets.token_hex(4), path.method, path.body_text, *path.expect),
    ]
    received_before, cpu_before = _requests_received(upstream), cpu_seconds(server.pid)
    traces_before = _traces_stored(server)
    wrk = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=seconds + 30)
    time.sleep(SETTLE)
    cpu = cpu_seconds(server.pid) - cpu_before
    # Asking for the count is a request too.
    received = _requests_received(upstream) - received_before - 1

    _, found, result = wrk.stdout.partition("RESULT\t")
    if not found:
        raise BenchError(f"{path.name}: wrk failed: {wrk.stdout}{wrk.stderr}")
    *numbers, example = result.split("\t", 6)
    calls, duration_us, p50_us, p99_us, lost, wrong = map(float, numbers)
    if wrong or lost or not calls:
        raise BenchError(f"{path.name}: {calls:.0f} replies, {wrong:.0f} wrong, {lost:.0f} lost. {example}")
    # wrk leaves up to one call on each connection unanswered when it stops.
    if not calls <= received <= calls + connections:
        raise BenchError(f"{path.name}: {calls:.0f} replies, but the upstream got {received} requests.")
    if server.home and (traces := _traces_stored(server) - traces_before) < calls:
        raise BenchError(f"{path.name}: {calls:.0f} replies, but only {traces} traces were stored.")
    return Sample(calls / duration_us * 1e6, p50_us / 1000, p99_us / 1000, cpu / received * 1e6, received)


def cpu_seconds(pid: int) -> float:
    """User and system time of a process and all its children, ended ones too."""
    process = psutil.Process(pid)
    while True:
        # A child that ends meanwhile has moved its time to its parent, so all are read again.
        try:
            return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(recursive=True)))
        except psutil.NoSuchProcess as gone:
            if gone.pid == pid:
                raise


def _traces_stored(server: Server) -> int:
    if server.home is None:
        return 0
    with server.database() as database:
        return int(database.execute("SELECT count(*) FROM trace").fetchone()[0])


def _requests_received(upstream: Server) -> int:
    headers = {"Authorization": f"Bearer {upstream.token}"}
    status = httpx.get(f"{upstream.url}/status", headers=headers, trust_env=False)
    _accepted, _handled, requests = status.text.splitlines()[2].split()
    return int(requests)
