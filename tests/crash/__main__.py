"""The full crash test: `make crash`, or `python -m tests.crash --help`."""

import argparse
import asyncio
import secrets
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path

from tests.cluster.nodes import cluster
from tests.crash.faults import KILL, cluster_faults
from tests.crash.harness import SETTINGS, crash_test
from tests.support.redis import redis_server
from tests.support.services import postgres_server

_SHOWN = 20


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.crash")
    parser.add_argument("--calls", type=int, choices=range(1, 20_001), default=2000, metavar="1..20000")
    parser.add_argument("--faults", type=int, choices=range(501), default=25, metavar="0..500")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a new one")
    parser.add_argument("--workers", type=int, choices=range(1, 9), default=1, metavar="1..8")
    parser.add_argument(
        "--nodes",
        type=int,
        choices=range(1, 6),
        default=1,
        metavar="1..5",
        help="one is only killed; several share PostgreSQL and Redis, and all are stopped and frozen too",
    )
    parser.add_argument("--database", choices=["sqlite", "postgres"], help="default: sqlite for one node")
    options = parser.parse_args()
    if options.nodes > 1 and options.database == "sqlite":
        parser.error("several nodes need --database postgres")
    options.database = options.database or ("postgres" if options.nodes > 1 else "sqlite")
    return options


def _run(options, folder):
    with ExitStack() as stack:
        env, kinds = SETTINGS, [KILL]
        postgres = stack.enter_context(postgres_server()) if options.database == "postgres" else None
        if options.nodes > 1:
            redis = stack.enter_context(redis_server())
            env, kinds = env | redis.env, cluster_faults(postgres, redis).values()
        workers = ("--workers", str(options.workers))
        nodes = stack.enter_context(cluster(folder, options.nodes, postgres, *workers, env=env))
        faults = list(islice(cycle(kinds), options.faults))
        return asyncio.run(crash_test(nodes, faults, calls=options.calls, seed=options.seed))


def main():
    options, start = _options(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(" ".join(f"--{name} {value}" for name, value in vars(options).items()), flush=True)
    folder = Path(tempfile.mkdtemp(prefix="crash-"))
    broken, figures = _run(options, folder)
    for name, count in figures.items():
        print(f"{count:>8,}  {name}")
    if broken:
        print("", *broken[:_SHOWN], sep="\n", flush=True)
        sys.exit(f"FAILED: {len(broken)} broken promises. The nodes' logs and homes are in {folder}.")
    shutil.rmtree(folder)
    print(f"Every promise was kept, in {time.monotonic() - start:.0f} s.")


if __name__ == "__main__":
    main()
