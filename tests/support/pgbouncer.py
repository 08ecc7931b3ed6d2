"""A real PgBouncer in front of a PostgreSQL of the tests."""

import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.services import free_port, program


class PgBouncer:
    def __init__(self, folder, mode):
        self.port, self.file, self._mode = free_port(), Path(folder, "pgbouncer.ini"), mode
        self._users = Path(folder, "users")
        self._users.write_text('"postgres" ""\n')

    def url(self, direct):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{direct.rpartition('/')[2]}"

    def configure(self, server):
        # Round robin, so that a client seldom gets the same session twice.
        self.file.write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {self._users}\nadmin_users = postgres\n"
            f"pool_mode = {self._mode}\nserver_round_robin = 1\nserver_login_retry = 1\n"
        )

    def move_to(self, server):
        """Its clients keep their connections."""
        self.configure(server)
        with psycopg.connect(self.url("/pgbouncer"), autocommit=True) as console:
            console.execute("RELOAD")


@contextmanager
def pgbouncer(server, mode):
    path = program("pgbouncer", "/usr/sbin")
    with tempfile.TemporaryDirectory(prefix="pgbouncer-") as folder:
        # It refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        Path(folder).chmod(0o755)
        pooler = PgBouncer(folder, mode)
        pooler.configure(server)
        with subprocess.Popen([path, "-q", pooler.file], user=user) as process:
            try:
                while not _listens(pooler.port):
                    assert process.poll() is None, "PgBouncer did not start"
                    time.sleep(0.01)
                yield pooler
            finally:
                process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
