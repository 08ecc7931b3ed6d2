"""Gateways forked from a process that has done their imports, which are most of the cost of a start."""

import multiprocessing
import os
import signal
import subprocess
import sys
from multiprocessing.connection import wait
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        __name__,
        "agent_reach.cli.main",
        "agent_reach.server.serve",
        "agent_reach.store.postgres",
        "alembic.command",
    ]
)


def can_fork(args, env):
    """Python and libraries read their own variables as they load, and workers load everything anew."""
    return "--workers" not in args and all(name.startswith("AGENT_REACH_") for name in env)


class Forked:
    """Runs the command line, and is handled like a `subprocess.Popen`."""

    def __init__(self, args, env, log):
        self._process = CONTEXT.Process(target=_run, args=(args, env, log.name))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if self.poll() is None and not wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired("agent-reach", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(args, env, log):
    from agent_reach.cli.main import main

    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in ((1, os.devnull), (2, log)):
        with Path(path).open("ab") as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv = ["agent-reach", *args]
    main()
