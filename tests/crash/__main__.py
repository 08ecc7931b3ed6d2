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
from pathlib import Path

from tests.crash.faults import sigkill
from tests.crash.harness import SETTINGS, crash_test
from tests.support.gateway import Gateway
from tests.support.services import postgres_server

_SHOWN = 20


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.crash")
    parser.add_argument("--calls", type=int, choices=range(1, 20_001), default=2000, metavar="1..20000")
    parser.add_argument("--kills", type=int, choices=range(501), default=25, metavar="0..500")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a new one")
    parser.add_argument("--workers", type=int, choices=range(1, 9), default=1, metavar="1..8")
    parser.add_argument("--database", choices=["sqlite", "postgres"], default="sqlite")
    return parser.parse_args()


def _run(options, folder):
    with ExitStack() as stack:
        env = dict(SETTINGS)
        if options.database == "postgres":
            env["AGENT_REACH_DATABASE_URL"] = stack.enter_context(postgres_server()).new_database()
        gateway = Gateway(folder, "--workers", str(options.workers), env=env)
        stack.callback(gateway.stop)
        nodes = [gateway.start()]
        return asyncio.run(
            crash_test(nodes, sigkill, calls=options.calls, faults=options.kills, seed=options.seed)
        )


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
        sys.exit(f"FAILED: {len(broken)} broken promises. The gateway's log and home are in {folder}.")
    shutil.rmtree(folder)
    print(f"Every promise was kept, in {time.monotonic() - start:.0f} s.")


if __name__ == "__main__":
    main()
