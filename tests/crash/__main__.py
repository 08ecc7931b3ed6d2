"""The full crash test: `make crash`, or `python -m tests.crash --help`."""

import argparse
import secrets
import shutil
import signal
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from tests.crash.breakages import BREAKAGES
from tests.crash.faults import faults_for
from tests.crash.harness import crash_test
from tests.crash.plan import MIX

_SHOWN = 20


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.crash")
    parser.add_argument("--calls", type=int, choices=range(1, 20_001), default=2000, metavar="1..20000")
    parser.add_argument("--faults", type=int, choices=range(501), default=12, metavar="0..500")
    parser.add_argument(
        "--only", nargs="+", metavar="FAULT", help="default: every kind that can befall the nodes"
    )
    parser.add_argument("--actions", nargs="+", choices=MIX, default=list(MIX), help="default: all")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a new one")
    parser.add_argument("--workers", type=int, choices=range(1, 9), default=1, metavar="1..8")
    parser.add_argument(
        "--nodes",
        type=int,
        choices=range(1, 6),
        default=1,
        metavar="1..5",
        help="several share PostgreSQL and Redis, which are struck too",
    )
    parser.add_argument("--database", choices=["sqlite", "postgres"], help="default: sqlite for one node")
    parser.add_argument(
        "--breakages",
        nargs="*",
        choices=BREAKAGES,
        metavar="NAME",
        help=f"instead, see that broken gateways are caught. Default: all of {', '.join(BREAKAGES)}",
    )
    options = parser.parse_args()
    if options.nodes > 1 and options.database == "sqlite":
        parser.error("several nodes need --database postgres")
    options.database = options.database or ("postgres" if options.nodes > 1 else "sqlite")
    possible = faults_for(options.nodes, options.workers, options.database == "postgres", options.nodes > 1)
    options.only = options.only or list(possible)
    if not set(options.only) <= set(possible):
        parser.error(f"the faults of this set-up are {', '.join(possible)}")
    return options


def _run(options):
    start, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="crash-"))
    shown = ("nodes", "workers", "database", "calls", "faults", "seed")
    print(*(f"--{name} {getattr(options, name)}" for name in shown), "--only", *options.only, flush=True)
    result = crash_test(
        folder,
        list(islice(cycle(options.only), options.faults)),
        calls=options.calls,
        seed=options.seed,
        actions=options.actions,
        nodes=options.nodes,
        workers=options.workers,
        on_postgres=options.database == "postgres",
    )
    for name, count in result.figures.items():
        print(f"{count:>8,}  {name}")
    # Harm ends a run early, which leaves calls unfinished.
    if broken := result.harm or result.unfinished:
        (folder / "calls.txt").write_text("\n".join(result.timelines()))
        print("", *broken[:_SHOWN], sep="\n", flush=True)
        sys.exit(
            f"FAILED: {len(broken)} broken promises. The nodes' logs and each call's story are in {folder}."
        )
    shutil.rmtree(folder)
    print(f"Every promise was kept, in {time.monotonic() - start:.0f} s.")


def _catch(names, seed):
    print(f"--seed {seed}", flush=True)
    missed = []
    for name in names:
        start, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="crash-"))
        if evidence := BREAKAGES[name].evidence(BREAKAGES[name].run(folder, seed)):
            print(f"{name}: caught in {time.monotonic() - start:.0f} s. {evidence[0]}", flush=True)
            shutil.rmtree(folder)
        else:
            print(f"{name}: NOT CAUGHT. The nodes' logs are in {folder}.", flush=True)
            missed.append(name)
    if missed:
        sys.exit(f"FAILED: the test did not catch {', '.join(missed)}.")
    print("Every breakage was caught.")


def main():
    options = _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if options.breakages is None:
        _run(options)
    else:
        _catch(options.breakages or BREAKAGES, options.seed)


if __name__ == "__main__":
    main()
