"""The release's own tests of its docs, commands and SDKs, with today's gateway in the place of its own."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

from agent_reach.store.migrations import HEAD
from tests.support.services import missing
from tests.upgrade.release import ROOT, old_code, source

ALL = (
    *("tests/test_docs.py", "tests/node/test_docs.py", "tests/node/test_gateway.py", "tests/examples"),
    # The changelog has a step for each. `restore` refuses a newer schema, and a settled write's alert closes.
    "--deselect=tests/test_docs.py::test_the_example_of_backup",
    "--deselect=tests/test_docs.py::test_the_examples_of_tasks",
)


def old_clients(folder, *tests):
    """Gives pytest's exit code and output."""
    for packages in ("sdk-node/node_modules", "tests/node/node_modules"):
        if not (ROOT / packages).is_dir():
            missing(packages)
        with suppress(FileExistsError):
            (source() / packages).symlink_to(ROOT / packages)
    env = {
        name: value for name, value in os.environ.items() if not name.startswith("PYTEST_CURRENT")
    } | old_code()
    env["PYTHONPATH"] += f"{os.pathsep}{Path(__file__).with_name('new_gateway')}"
    plugins = ("-p", "sitecustomize", "-p", "no:cacheprovider", "-p", "no:langsmith_plugin")
    # Python has imported the plug-in before pytest could rewrite it.
    options = (
        "-q",
        "--durations=8",
        "-W",
        "ignore::pytest.PytestAssertRewriteWarning",
        f"--basetemp={folder / 'release'}",
    )
    command = [sys.executable, "-m", "pytest", *plugins, *options, *tests]
    ended = subprocess.run(command, cwd=source(), env=env, capture_output=True, text=True)
    output = ended.stdout + ended.stderr
    assert {_schema(each) for each in folder.rglob("*home/gateway.db")} == {HEAD}, output
    return ended.returncode, output


def _schema(file):
    with closing(sqlite3.connect(file)) as database:
        return database.execute("SELECT version_num FROM alembic_version").fetchone()[0]
