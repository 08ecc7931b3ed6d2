"""The command line, forked from a process that has done its imports, which are most of a start's cost."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from multiprocessing.connection import wait
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.support.preloaded"])


def _read_while_loading(env):
    prefixes = ("PYTHON", "LD_", "SSL_", "TMPDIR", "LANG", "LC_", "TZ")
    return {name: value for name, value in env.items() if name.startswith(prefixes)}


_AS_LOADED = _read_while_loading(os.environ)


def can_fork(env):
    """Whether these variables, on top of ours, would take effect in a fork."""
    return _read_while_loading(os.environ | env) == _AS_LOADED


class Forked:
    """Is handled like a `subprocess.Popen`. Its streams are files."""

    def __init__(self, args, env, log, output=os.devnull, typed=os.devnull, cwd=None):
        self._process = CONTEXT.Process(target=_run, args=(args, env, typed, output, log.name, cwd))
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


def run_forked(args, env, input=None, cwd=None):
    with tempfile.TemporaryDirectory() as folder:
        typed, output, errors = (Path(folder, name) for name in ("in", "out", "err"))
        typed.write_text(input or "")
        with errors.open("ab") as log:
            process = Forked(args, env, log, output, typed, cwd)
        try:
            return subprocess.CompletedProcess(args, process.wait(), output.read_text(), errors.read_text())
        finally:
            process.kill()


def _run(args, env, typed, output, errors, cwd):
    from agent_reach.cli.main import main

    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd or ".")
    sys.stdin = Path(typed).open(newline="")  # noqa: SIM115 - for the life of the process
    for descriptor, path in ((1, output), (2, errors)):
        with Path(path).open("ab") as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv = ["agent-reach", *args]
    main()
