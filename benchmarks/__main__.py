"""Starts the servers, runs the rounds and prints the table. Progress goes to stderr."""

import argparse
import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import report
from benchmarks.load import Sample, check_auth, measure
from benchmarks.paths import PATHS
from benchmarks.servers import HERE, BenchError, Servers, on_core, program

WARM_UP = 2


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--fastmcp-python", type=Path, required=True, help="the peer's interpreter")
    parser.add_argument("--rounds", type=int, choices=range(1, 21), default=5, metavar="1..20")
    parser.add_argument("--seconds", type=int, choices=range(1, 61), default=5, metavar="1..60")
    parser.add_argument("--connections", type=int, choices=range(1, 257), default=32, metavar="1..256")
    return parser.parse_args()


def _run(stack: ExitStack, options: argparse.Namespace) -> None:
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        raise BenchError("It needs Linux and two cores: one for the server, one for the load.")
    program("nginx")
    program("wrk")
    cores = sorted(os.sched_getaffinity(0))
    server_core, load_core = cores[-1], cores[0]

    # Not in /tmp, which is often in memory, where an fsync costs nothing.
    build = HERE.resolve().parent / "build"
    build.mkdir(exist_ok=True)
    folder = Path(stack.enter_context(TemporaryDirectory(prefix="bench-", dir=build)))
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


def main() -> None:
    options = _options()
    # These would point the gateway and its commands at a real database or gateway.
    for name in [name for name in os.environ if name.upper().startswith("AGENT_REACH_")]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ExitStack() as stack:
            _run(stack, options)
    except BenchError as error:
        sys.exit(f"The benchmark stopped. {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
