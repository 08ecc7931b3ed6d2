"""Starts the servers, runs the rounds and prints the table. Progress goes to stderr."""

import argparse
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

from benchmarks import report
from benchmarks.load import Sample, check_auth, measure
from benchmarks.paths import GROUPS, CallPath
from benchmarks.servers import Servers, on_core, prepare, run
from benchmarks.signed_in import gateway_signed_in

WARM_UP = 2


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--fastmcp-python", type=Path, required=True, help="the peer's interpreter")
    parser.add_argument("--release-python", required=True, help="the last release's interpreter")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS, help="the rows to run")
    parser.add_argument("--rounds", type=int, choices=range(1, 21), default=5, metavar="1..20")
    parser.add_argument("--seconds", type=int, choices=range(1, 61), default=5, metavar="1..60")
    parser.add_argument("--connections", type=int, choices=range(1, 257), default=32, metavar="1..256")
    return parser.parse_args()


def _order(groups: list[list[CallPath]], number: int) -> list[CallPath]:
    """Each round starts one group later, and every other one runs each group backwards.

    So a drift in the machine favours no row, and the two rows of a pair meet the same machine.
    """
    first = number % len(groups)
    return [path for group in groups[first:] + groups[:first] for path in group[:: -1 if number % 2 else 1]]


def _run(stack: ExitStack, options: argparse.Namespace) -> None:
    folder, server_core, load_core = prepare(stack)
    machine = report.machine(folder, options.fastmcp_python if "fastmcp" in options.only else None)
    busy = psutil.cpu_percent(interval=1)

    start = Servers(stack, folder)
    with on_core(load_core):
        upstream = start.upstream()
    starters = {
        "gateway": start.gateway,
        "users": start.gateway_with_user,
        "policy": start.gateway_with_policy,
        "signed-in": partial(gateway_signed_in, start),
        "release": partial(start.gateway, name="release", python=options.release_python),
        "fastmcp": partial(start.fastmcp, python=options.fastmcp_python),
        "proxy": start.proxy,
    }
    groups = [group for name, group in GROUPS.items() if name in options.only]
    paths = _order(groups, 0)
    with on_core(server_core):
        servers = {name: starters[name](upstream) for name in dict.fromkeys(path.server for path in paths)}

    samples: dict[str, list[Sample]] = {path.name: [] for path in paths}
    with on_core(load_core):
        for path in paths:
            print(f"warming up: {path.name}", file=sys.stderr)
            check_auth(path, servers[path.server])
            measure(path, servers[path.server], upstream, seconds=WARM_UP, connections=options.connections)
        for number in range(options.rounds):
            for path in _order(groups, number):
                server = servers[path.server]
                sample = measure(
                    path, server, upstream, seconds=options.seconds, connections=options.connections
                )
                samples[path.name].append(sample)
                print(f"round {number + 1}: {path.name}: {sample.calls_per_second:,.0f}/s", file=sys.stderr)

    print(f"\n{report.table(samples, [path.name for path in paths if path.server == 'fastmcp'])}\n")
    print(f"Medians of {options.rounds} rounds of {options.seconds} s, at {options.connections} connections.")
    print(machine)
    if busy > 10:
        print(f"The machine was {busy:.0f}% busy before the run, so these figures are not reliable.")


if __name__ == "__main__":
    run(partial(_run, options=_options()))
