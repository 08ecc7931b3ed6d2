"""Whether a call costs more CPU with 10,000 actions, or with 1,000,000 rows in the ledger and the traces."""

import argparse
import json
import sys
import time
from contextlib import ExitStack
from functools import partial
from statistics import median

from benchmarks.load import measure
from benchmarks.paths import READ, WRITE
from benchmarks.servers import Server, Servers, on_core, prepare, run

# What `Servers.gateway` registers.
OWN_ACTIONS = 3


def add_actions(gateway: Server, upstream: Server, total: int) -> None:
    actions = [
        {
            "name": f"customer.report{number}",
            "description": f"Report {number} on a customer.",
            "input_schema": {"type": "object", "properties": {f"field{number}": {"type": "string"}}},
            "request": {"method": "GET", "path": f"/reports/{number}"},
        }
        for number in range(total - OWN_ACTIONS)
    ]
    manifest = {"kind": "http", "name": "reports", "version": "1.0.0", "base_url": upstream.url}
    gateway.register("reports.json", json.dumps(manifest | {"actions": actions}))


def add_rows(gateway: Server, count: int) -> None:
    """Copies of a finished write and its trace, spread over the last day, each with keys of its own."""
    first = int((time.time() - 86400) * 1000)
    new_id = f"printf('%012x', {first} + n * 86000000 / {count}) || lower(hex(randomblob(10)))"
    own = {"id": new_id, "trace_id": new_id} | dict.fromkeys(
        ("key", "fingerprint"), "lower(hex(randomblob(16)))"
    )
    with gateway.database() as database:
        database.execute("PRAGMA cache_size = -1000000")
        for table in ("task", "trace"):
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(own.get(column, f'"{column}"') for column in columns)
            numbers = (
                f"WITH RECURSIVE each(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM each WHERE n < {count})"
            )
            model = f"(SELECT * FROM {table} ORDER BY id DESC LIMIT 1)"
            database.execute(f"{numbers} INSERT INTO {table} SELECT {values} FROM {model}, each")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _run(stack: ExitStack, options: argparse.Namespace) -> None:
    folder, server_core, load_core = prepare(stack)
    start = Servers(stack, folder)
    with on_core(load_core):
        upstream = start.upstream()
    names = ["10 actions, nearly empty", f"{options.actions:,} actions", f"{options.rows:,} rows"]
    with on_core(server_core):
        gateways = [start.gateway(upstream, f"gateway-{number}") for number in range(len(names))]
    for gateway, actions in zip(gateways, (10, options.actions, 10), strict=True):
        add_actions(gateway, upstream, actions)
    costs: dict[tuple[int, str], list[float]] = {}
    with on_core(load_core):
        sample = partial(measure, upstream=upstream, seconds=options.seconds, connections=32)
        for gateway in gateways:
            sample(READ, gateway, seconds=1)
            sample(WRITE, gateway, seconds=1)
        add_rows(gateways[-1], options.rows)
        for number in range(options.rounds):
            print(f"round {number + 1}", file=sys.stderr)
            for path in (READ, WRITE):
                for place in ((number + step) % len(gateways) for step in range(len(gateways))):
                    costs.setdefault((place, path.name), []).append(sample(path, gateways[place]).cpu_us)
    print("| gateway | CPU a read, µs | CPU a write, µs |\n|---|--:|--:|")
    for place, name in enumerate(names):
        pairs = [(median(costs[place, path.name]), median(costs[0, path.name])) for path in (READ, WRITE)]
        cells = (f"{own:,.0f}" + (f" ({own / base - 1:+.0%})" if place else "") for own, base in pairs)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--actions", type=int, default=10_000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, choices=range(1, 21), default=5, metavar="1..20")
    parser.add_argument("--seconds", type=int, choices=range(1, 61), default=3, metavar="1..60")
    run(partial(_run, options=parser.parse_args()))
