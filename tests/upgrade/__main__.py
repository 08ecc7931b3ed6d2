"""The long form of the upgrade's tests: `make upgrade`, or `python -m tests.upgrade --help`."""

import argparse
import secrets
import sys
import tempfile
from pathlib import Path

from tests.upgrade.clients import ALL, old_clients
from tests.upgrade.harness import upgrade_test
from tests.upgrade.large import large_upgrade

_DOWN_LIMIT = 60


def _show(title, figures):
    print(title, *(f"  {name}: {value}" for name, value in figures.items()), sep="\n", flush=True)


def _load(options, new_folder):
    for nodes, title in ((1, "One node on SQLite"), (3, "Three nodes on PostgreSQL")):
        result = upgrade_test(new_folder(), calls=options.calls, seed=options.seed, nodes=nodes, rolling=True)
        _show(f"{title}, seed {options.seed}", result.figures)
        if broken := result.harm + result.unfinished:
            print(*broken, *result.timelines(broken_only=True), sep="\n")
        yield not broken


def _clients(_options, new_folder):
    code, output = old_clients(new_folder(), *ALL)
    print("The release's commands and SDKs", output, sep="\n", flush=True)
    yield code == 0


def _large(options, new_folder):
    for title, on_postgres in (("SQLite", False), ("PostgreSQL", True)):
        figures = large_upgrade(new_folder(), options.rows, on_postgres)
        _show(f"A long history on {title}", figures)
        yield figures["down, s"] < _DOWN_LIMIT


def main():
    parts = {"load": _load, "clients": _clients, "large": _large}
    parser = argparse.ArgumentParser(prog="python -m tests.upgrade")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts), help="default: all")
    parser.add_argument("--calls", type=int, choices=range(20_001), default=600, metavar="0..20000")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a new one")
    parser.add_argument("--rows", type=int, default=1_000_000, help="a million need 6 GB of temporary space")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="upgrade-") as folder:
        passed = [
            each
            for name in options.only
            for each in parts[name](options, lambda: Path(tempfile.mkdtemp(dir=folder)))
        ]
    print("Passed." if all(passed) else "FAILED.")
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
