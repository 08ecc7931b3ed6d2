"""Release 0.1.0 itself, from the repository's history.

It runs on this environment's packages, with its source ahead of ours on the path. That saves installing it,
and holds for as long as our pins are within the ranges that it asks for.
"""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import psycopg

from tests.support.services import missing, program

RELEASE = "25833d9"
ROOT = Path(__file__).parents[2]


def source():
    kept = Path(sys.prefix, f"release-{RELEASE}")
    if not kept.exists():
        archive = subprocess.run([program("git"), "archive", RELEASE], cwd=ROOT, capture_output=True)
        if archive.returncode:
            missing(f"Release {RELEASE}, which comes from the history (run `git fetch --unshallow`),")
        with tempfile.TemporaryDirectory(dir=kept.parent) as folder:
            (draft := Path(folder, "source")).mkdir()
            subprocess.run(["tar", "-x", "-C", draft], input=archive.stdout, check=True)
            # Another test may have got there first.
            with suppress(OSError):
                draft.rename(kept)
    return kept


def old_code():
    """The variables under which Python is that release's."""
    return {"PYTHONPATH": str(source() / "src"), "PYTHONDONTWRITEBYTECODE": ""}


def database_of(node):
    if url := node.env.get("AGENT_REACH_DATABASE_URL"):
        return psycopg.connect(url, autocommit=True)
    return closing(sqlite3.connect(node.home / "gateway.db", isolation_level=None))


def environment(home, settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AGENT_REACH_")}
    return inherited | {"AGENT_REACH_HOME": str(home)} | settings


def serve_command():
    return [sys.executable, "-m", "agent_reach", "serve", "--port", "0", "--admin-port", "0"]


def refusal_to_start(home, settings):
    """The last line of a gateway that must not start. One that does is stopped, and raises."""
    ended = subprocess.run(
        serve_command(), env=environment(home, settings), capture_output=True, text=True, timeout=180
    )
    assert ended.returncode == 1, ended.stderr
    return ended.stderr.strip().splitlines()[-1]
