"""Starts the servers, runs the rounds and prints the table. Progress goes to stderr."""

import argparse
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

from benchmarks import report
from benchmarks.load import Sample, check_auth, measure
from benchmarks.paths import PATHS
from benchmarks.servers import Servers, on_core, prepare, run

WARM_UP = 2


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--fastmcp-python", type=Path, required=True, help="the peer's interpreter")
    parser.add_argument("--rounds", type=int, choices=range(1, 21), default=5, metavar="1..20")
    parser.add_argument("--seconds", type=int, choices=range(1, 61), default=5, metavar="1..60")
    parser.add_argument("--connections", type=int, choices=range(1, 257), default=32, metavar="1..256")
    return parser.parse_args()


def _run(stack: ExitStack, options: argparse.Namespace) -> None:
    folder, server_core, load_core = prepare(stack)
    machine = report.machine(folder, options.fastmcp_python)
    busy = psutil.cpu_percent(interval=1)

    start = Servers(stack, folder)
    with on_core(load_core):
        upstream = start.upstream()
    with on_core(server_core):
        servers = {
            "gateway": start.gateway(upstream),
            "fastmcp": start.fastmcp(upstream, options.fastmcp_python),
            "proxy": start.proxy(upstream),
        }

    samples: dict[str, list[Sample]] = {path.name: [] for path in PATHS}
    with on_core(load_core):
        for path in PATHS:
            print(f"warming up: {path.name}", file=sys.stderr)
            check_auth(path, servers[path.server])
            measure(path, servers[path.server], upstream, seconds=WARM_UP, connections=options.connections)
        for number in range(options.rounds):
            # Each round starts one path later, so that a drift in the machine favours none.
            first = number % len(PATHS)
            for path in PATHS[first:] + PATHS[:first]:
                server = servers[path.server]
                sample = measure(
                    path, server, upstream, seconds=options.seconds, connections=options.connections
                )
                samples[path.name].append(sample)
                print(f"round {number + 1}: {path.name}: {sample.calls_per_second:,.0f}/s", file=sys.stderr)

    print(f"\n{report.table(samples, [path.name for path in PATHS if path.server == 'fastmcp'])}\n")
    print(f"Medians of {options.rounds} rounds of {options.seconds} s, at {options.connections} connections.")
    print(machine)
    if busy > 10:
        print(f"The machine was {busy:.0f}% busy before the run, so these figures are not reliable.")


if __name__ == "__main__":
    run(partial(_run, options=_options()))
