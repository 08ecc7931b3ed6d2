"""One tenant's p99, alone and while another floods an upstream that hangs.

    python -m benchmarks.isolation [--seconds 10] [--rounds 3] [--connections 256]

The gateway has one core, and everything else another. The flood sends again as soon as it is answered,
whatever `retry_after` says. It runs once with no limit set, and once under a concurrency cap.
"""

import argparse
import http.client
import json
import os
import random
import re
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import httpx

from agent_reach.server.launch import Launched, launch
from benchmarks.servers import CUSTOMER_NAME, HERE, BenchError, Servers, on_core, program

TARGET = 2.0
WARM_UP = 2
# The quiet tenant's mean pause between calls.
PAUSE = 0.002
CALL = json.dumps({"action": "customer.query", "params": {"customer_id": "C-1001"}})
SCENES: dict[str, dict[str, Any]] = {"no limit": {}, "capped at 32": {"cap": {"concurrency": 32}}}


def admin(gateway: Launched, method: str, path: str, **body: Any) -> Any:
    headers = {"Authorization": f"Bearer {gateway.admin_token}"}
    url = f"{gateway.admin_url}/admin/v1/{path}"
    answer = httpx.request(method, url, json=body, headers=headers, timeout=60, trust_env=False)
    if answer.is_error:
        raise BenchError(f"{method} {path} failed: {answer.text}")
    return answer.json()


def new_tenant(gateway: Launched, name: str, url: str, token: str, limits: dict[str, Any]) -> str:
    """Gives its app's API key."""
    manifest = (HERE / "shop.yaml").read_text().replace("UPSTREAM_URL", url)
    provider = {"type": "static", "value": token}
    admin(gateway, "POST", "tenants", name=name)
    admin(gateway, "POST", "credentials", tenant=name, name="shop", connectors=["*"], provider=provider)
    admin(gateway, "POST", "connectors", tenant=name, filename="shop.yaml", text=manifest)
    admin(gateway, "PUT", f"tenants/{name}/limits", limits=limits)
    return str(admin(gateway, "POST", "apps", tenant=name, name="agent", scopes=["*"])["api_key"])


def latencies(gateway: Launched, key: str, seconds: float) -> list[float]:
    """In ms. Every reply is checked, so a call that was shed ends the run."""
    times, end, pauses = [], time.monotonic() + seconds, random.Random(0)
    with closing(http.client.HTTPConnection(gateway.url.removeprefix("http://"), timeout=30)) as connection:
        while time.monotonic() < end:
            start = time.perf_counter()
            connection.request("POST", "/v1/invoke", CALL.encode(), {"Authorization": f"Bearer {key}"})
            reply = connection.getresponse().read().decode()
            times.append((time.perf_counter() - start) * 1000)
            if CUSTOMER_NAME not in reply:
                raise BenchError(f"The quiet tenant's call failed: {reply}")
            time.sleep(pauses.uniform(0, 2 * PAUSE))
    return times


@contextmanager
def flood(gateway: Launched, key: str, script: Path, connections: int, seconds: int) -> Iterator[list[int]]:
    """Afterwards, the list holds how many of its calls were answered."""
    command = [program("wrk"), "-t1", f"-c{connections}", f"-d{seconds + 30}s", "--timeout=60s"]
    command += [f"--header=Authorization: Bearer {key}", f"--script={script}", f"{gateway.url}/v1/invoke"]
    answered: list[int] = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
        try:
            yield answered
        finally:
            wrk.send_signal(signal.SIGINT)
        if not (found := re.search(r"(\d+) requests in", report := wrk.communicate()[0])):
            raise BenchError(f"wrk failed: {report}")
        answered.append(int(found[1]))


def one_round(limits: dict[str, Any], seconds: int, connections: int) -> tuple[float, float, int]:
    """On a gateway of its own, so that no earlier flood's calls are still under way."""
    cores = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = stack.enter_context((folder / "gateway.log").open("wb"))
        with on_core(cores[0]):
            gateway = stack.enter_context(
                launch(folder / "home", env={"AGENT_REACH_DRAIN_TIMEOUT": "0"}, log=log)
            )
        stack.enter_context(on_core(cores[-1]))
        upstream = Servers(stack, folder).upstream()
        # The kernel takes connections and requests, and nobody reads them.
        hanging = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=4096))
        quiet = new_tenant(gateway, "quiet", upstream.url, upstream.token, {})
        busy = new_tenant(gateway, "busy", f"http://127.0.0.1:{hanging.getsockname()[1]}", "x" * 32, limits)
        (script := folder / "flood.lua").write_text(f"wrk.method = 'POST'; wrk.body = '{CALL}'")

        latencies(gateway, quiet, WARM_UP)
        alone = latencies(gateway, quiet, seconds)
        with flood(gateway, busy, script, connections, WARM_UP + seconds) as answered:
            latencies(gateway, quiet, WARM_UP)
            flooded = latencies(gateway, quiet, seconds)
    return _p99(alone), _p99(flooded), answered[0]


def _p99(times: list[float]) -> float:
    return statistics.quantiles(times, n=100, method="inclusive")[-1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--connections", type=int, default=256)
    options = parser.parse_args()
    print("| flood | p99 alone, ms | p99 flooded, ms | ratio | flood's replies |\n|---|---|---|---|---|")
    ratios = []
    for name, limits in SCENES.items():
        rounds = [one_round(limits, options.seconds, options.connections) for _ in range(options.rounds)]
        alone, flooded, answered = map(statistics.median, zip(*rounds, strict=True))
        ratios.append(flooded / alone)
        print(f"| {name} | {alone:.2f} | {flooded:.2f} | {ratios[-1]:.2f} | {answered:.0f} |", flush=True)
    return 0 if max(ratios) < TARGET else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(str(error))
