"""Real servers for tests, each on a free loopback port."""

import asyncio
import itertools
import os
import pwd
import random
import shutil
import socket
import subprocess
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import psutil
import pytest


def _own_ports():
    """This worker's share of the ports below those that the kernel hands out, from a random start."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    # Every second one, as Vault also takes the port after its own.
    ports = range(11000 + 2 * worker, 32767, 2 * workers)
    return itertools.islice(itertools.cycle(ports), random.SystemRandom().randrange(len(ports)), None)


_PORTS = _own_ports()


def free_port():
    """A port that no recent test had. A shared gateway goes on calling the servers of finished tests."""
    for port in itertools.islice(_PORTS, 1000):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("No free port was found on 127.0.0.1")


def missing(what):
    """Skips the test, except in CI, which must have everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def program(name, *folders):
    """The path of a program that is in one of `folders` or on PATH."""
    search = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    return shutil.which(name, path=search) or missing(name)


@contextmanager
def frozen(pid):
    """SIGSTOP for a process and all below it. Their connections stay open, and hang."""
    parent = psutil.Process(pid)
    parent.suspend()
    family = [parent, *parent.children(recursive=True)]
    try:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in reversed(family):
            with suppress(psutil.NoSuchProcess):
                process.resume()


async def _migrate(url):
    # Here, as programs that only want a free port import this module too.
    from agent_reach.store.database import Database
    from agent_reach.store.migrations import migrate

    database = Database(url)
    await database.transact(migrate)
    await database.close()


class Postgres:
    def __init__(self, folder, standby_of=None):
        self.port = free_port()
        self._folder = folder
        self._bin = Path(
            program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
        ).parent
        # PostgreSQL refuses to run as root.
        self._user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
        if self._user:
            os.chown(folder, self._user, -1)
        if standby_of:
            self._run("pg_basebackup", "-D", "data", "-d", standby_of.url(), "-R", "-N", "-c", "fast")
            return
        self._run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")

    def start(self):
        # Tests kill the server but never the machine, so what it has written is safe without fsync.
        # Autovacuum would visit every finished test's database once a minute.
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder} -F -c autovacuum=off"
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")

    def become_standby(self):
        self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", "fast")
        Path(self._folder, "data", "standby.signal").touch()
        self.start()

    def promote(self):
        self._run("pg_ctl", "promote", "-w", "-D", "data")

    @property
    def pid(self):
        return int(Path(self._folder, "data", "postmaster.pid").read_text().split()[0])

    def frozen(self):
        return frozen(self.pid)

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def new_database(self, migrated=False):
        """Empty, or with the gateway's tables. Copying those takes a seventh of the time of making them."""
        name, copy = f"test_{uuid.uuid4().hex}", ["-T", self._template] if migrated else []
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres", *copy, name)
        return self.url(name)

    @cached_property
    def _template(self):
        url = self.new_database()
        # This thread's event loop is the test's.
        with ThreadPoolExecutor() as thread:
            thread.submit(asyncio.run, _migrate(url)).result()
        return url.rpartition("/")[2]

    def _run(self, name, *args):
        command = [self._bin / name, *args]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def postgres_server(standby_of=None):
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = Postgres(folder, standby_of)
        server.start()
        try:
            yield server
        finally:
            server.stop()
