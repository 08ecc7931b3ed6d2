"""Real MySQL and MariaDB servers. `root` has no password, and TLS has a certificate for `localhost`."""

import os
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import asyncmy
import trustme

from tests.support.services import free_port, missing, program

_SMALL = [
    "--innodb-buffer-pool-size=32M",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=0",
    "--innodb-use-native-aio=0",
    "--performance-schema=0",
    "--skip-log-bin",
    "--max-allowed-packet=64M",
    "--key-buffer-size=1M",
]
_MARIADB = ["--innodb-log-file-size=8M", "--aria-pagecache-buffer-size=4M", "--debug-no-sync"]
_MYSQL = [
    "--innodb-redo-log-capacity=32M",
    "--auto-generate-certs=0",
    "--sha256-password-auto-generate-rsa-keys=0",
]


class Server:
    def __init__(self, name, folder):
        self.is_mariadb, self.port, authority = name == "mariadb", free_port(), trustme.CA()
        self.ca = authority.cert_pem.bytes().decode()
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
        self._log = folder / "log"
        (folder / "data").mkdir()
        options = [f"--datadir={folder}/data", *_SMALL, *(_MARIADB if self.is_mariadb else _MYSQL)]
        options += [f"--tmpdir={folder}", f"--ssl-cert={folder}/tls.pem", f"--ssl-key={folder}/tls.pem"]
        as_root = ["--user=root"] * (os.geteuid() == 0)
        if self.is_mariadb:
            server = [program("mariadbd", "/usr/sbin"), "--no-defaults", *as_root, *options]
            # What mariadb-install-db does, without the help texts and the `sys` schema.
            scripts = [Path(f"/usr/share/mysql/mysql_system_tables{part}.sql") for part in ("", "_data")]
            tables = "CREATE DATABASE mysql;\nUSE mysql;\nSET @auth_root_socket = NULL;\n"
            self._run([*server, "--bootstrap"], tables + "".join(path.read_text() for path in scripts))
        else:
            # Debian's MariaDB also goes by this name.
            if "mariadb" in Path(binary := program("mysqld")).resolve().name:
                missing("MySQL's mysqld")
            server = [binary, "--no-defaults", *as_root, *options]
            self._run([*server, "--initialize-insecure"])
            server.append("--mysqlx=0")
        server += ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={folder}/socket"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*server, "--local-infile=1"], stdout=log, stderr=log)

    def _run(self, command, script=""):
        done = subprocess.run(command, input=script, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr

    def wait(self):
        until = time.monotonic() + 90
        while self.process.poll() is None and time.monotonic() < until:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 30) as probe:
                if probe.recv(1):
                    return
            time.sleep(0.02)
        raise RuntimeError(self._log.read_text())

    @asynccontextmanager
    async def new_database(self, *statements):
        """Gives a function from a statement, run as root, to its rows. Its `name` is the database's."""
        connection = await asyncmy.connect(
            host="127.0.0.1", port=self.port, user="root", autocommit=True, allow_public_key_retrieval=True
        )

        async def run(statement):
            await connection.query(statement)
            while connection._result.has_next:
                await connection.next_result()
            return list(connection._result.rows or ())

        try:
            run.name = f"test_{uuid.uuid4().hex}"
            for statement in (f"CREATE DATABASE {run.name} CHARSET utf8mb4", f"USE {run.name}", *statements):
                await run(statement)
            yield run
        finally:
            await connection.ensure_closed()


@contextmanager
def mysql_server(name):
    with tempfile.TemporaryDirectory(prefix=f"{name}-") as folder:
        server = Server(name, Path(folder))
        try:
            server.wait()
            yield server
        finally:
            server.process.kill()
            server.process.wait()
