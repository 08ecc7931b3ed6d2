"""What a read and a write cost a PostgreSQL primary. It starts its own, with default settings."""

import argparse
from contextlib import ExitStack
from functools import partial
from statistics import median

import psutil

from benchmarks.load import cpu_seconds, measure
from benchmarks.paths import READ, WRITE, CallPath
from benchmarks.servers import Server, Servers, on_core, prepare, run
from tests.support.services import postgres_server

COLUMNS = ["calls/s", "gateway CPU, µs", "PostgreSQL CPU, µs", "WAL, bytes", "stored, bytes"]


def _spent(gateway: Server) -> tuple[float, ...]:
    """The primary's totals so far, in the units of the last three columns."""
    with gateway.database() as database:
        backend, wal, size = database.execute(
            "SELECT pg_backend_pid(), pg_current_wal_lsn() - '0/0', pg_database_size(current_database())"
        ).fetchone()
        return cpu_seconds(psutil.Process(backend).ppid()) * 1e6, float(wal), size


def _round(path: CallPath, gateway: Server, upstream: Server, options: argparse.Namespace) -> list[float]:
    before = _spent(gateway)
    sample = measure(path, gateway, upstream, seconds=options.seconds, connections=options.connections)
    costs = [(new - old) / sample.calls for old, new in zip(before, _spent(gateway), strict=True)]
    return [sample.calls_per_second, sample.cpu_us, *costs]


def _run(stack: ExitStack, options: argparse.Namespace) -> None:
    folder, server_core, load_core = prepare(stack)
    start = Servers(stack, folder)
    with on_core(load_core):
        upstream = start.upstream()
        database_url = stack.enter_context(postgres_server()).new_database()
    with on_core(server_core):
        gateway = start.gateway(upstream, database_url=database_url)
    print(f"| call | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    with on_core(load_core):
        for name, path in (("read", READ), ("durable write", WRITE)):
            rounds = [_round(path, gateway, upstream, options) for _ in range(options.rounds)]
            cells = (f"{median(column):,.0f}" for column in zip(*rounds, strict=True))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.postgres", description=__doc__)
    parser.add_argument("--rounds", type=int, choices=range(1, 21), default=5, metavar="1..20")
    parser.add_argument("--seconds", type=int, choices=range(1, 61), default=10, metavar="1..60")
    parser.add_argument("--connections", type=int, choices=range(1, 257), default=32, metavar="1..256")
    run(partial(_run, options=parser.parse_args()))
