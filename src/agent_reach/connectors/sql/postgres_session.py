"""One connection to PostgreSQL, on psycopg's `pq` layer.

Its connection classes hold a whole result in memory, and delay a cancelled call by up to ten seconds.
"""

import asyncio
import os
import select
import socket
import ssl
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, suppress

import psycopg
from psycopg import pq
from psycopg.conninfo import make_conninfo
from psycopg.pq.abc import PGcancelConn, PGresult

from agent_reach.connectors.login import Account
from agent_reach.connectors.sql.rows import MAX_ROW_BYTES
from agent_reach.net.sockets import discard_on_close
from agent_reach.protocol.garbled import legible

# Given an empty path, libpq looks in the home folder of the gateway's user.
_NO_FILE = "/dev/null/none"
_CANCEL_LIMIT = 2.0
# In Linux's `struct tcp_info`.
_BYTES_RECEIVED = slice(128, 136)


class ConnectError(Exception):
    """The message is libpq's, without the address."""


class RowTooLarge(psycopg.OperationalError):
    """The rest of it is unread, so the session must be dropped."""


class StatementError(Exception):
    """The server answered a command with an error."""

    def __init__(self, result: PGresult) -> None:
        def field(name: pq.DiagnosticField) -> str:
            return legible((result.error_field(name) or b"").decode(errors="replace"))

        # Not the detail, which can quote the whole of a row that the caller may not read.
        super().__init__(field(pq.DiagnosticField.MESSAGE_PRIMARY))
        self.state = field(pq.DiagnosticField.SQLSTATE)
        self.constraint = field(pq.DiagnosticField.CONSTRAINT_NAME)
        self.is_statement_mode = self.state == "08P01" and "statement pooling" in str(self)


def _settings(given: dict[str, str]) -> str:
    """Every setting that libpq would otherwise take from the gateway's environment or files."""
    ours = {
        **dict.fromkeys(("passfile", "sslcert", "sslkey", "sslrootcert", "sslcrl"), _NO_FILE),
        **dict.fromkeys(("min_protocol_version", "max_protocol_version"), "3.0"),
        "sslmode": "disable",
        "sslcertmode": "disable",
        "gssencmode": "disable",
        "require_auth": "!gss,!sspi",
        "client_encoding": "UTF8",
        "application_name": "agent-reach",
    } | given
    settings = {
        name: ours.get(name, (option.compiled or b"").decode())
        for option in pq.Conninfo.get_defaults()
        if (name := option.keyword.decode()) in ours or (option.envvar and name != "service")
    }
    return make_conninfo("", **settings)


def _file(files: ExitStack, text: str) -> str:
    """libpq reads certificates only from paths. This file has no name, so no crash leaves a key on disk."""
    handle = files.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
    os.pwrite(handle, text.encode(), 0)
    return f"/dev/fd/{handle}"


class PostgresSession:
    def __init__(
        self, place: dict[str, str], account: Account, tls: bool, ca: str | None, key: str | None
    ) -> None:
        given = place | {"user": account.user, "password": account.password}
        with ExitStack() as files:
            if tls:
                roots = _file(files, ca) if ca else ssl.get_default_verify_paths().cafile or "system"
                given |= {"sslmode": "verify-full", "sslrootcert": roots}
            if key:
                path = _file(files, key)
                given |= {"sslcertmode": "allow", "sslcert": path, "sslkey": path, "sslpassword": "-"}
            self._pg = pq.PGconn.connect_start(_settings(given).encode())
            # A request to cancel is a new connection, and reads them again.
            self._files = files.pop_all()
        # How much had been received when the message that is arriving was first waited for.
        marks = self._marks = list[int]()
        self._pg.notice_handler = lambda notice: marks.clear()
        self._closed = False

    async def connect(self) -> None:
        if not await _established(self._pg, self._pg.connect_poll):
            text = self._pg.error_message.decode(errors="replace")
            raise ConnectError(text.partition(" failed: ")[2].partition("\n")[0] or "the connection failed")
        self._pg.nonblocking = 1

    @property
    def sent_password(self) -> bool:
        return self._pg.used_password or self._pg.needs_password

    def is_alive(self) -> bool:
        """A server has nothing to say on an idle connection, except that it is closing it."""
        if self._closed or self._pg.transaction_status != pq.TransactionStatus.IDLE:
            return False
        poll = select.poll()
        poll.register(self._pg.socket, select.POLLIN)
        return not poll.poll(0)

    async def command(self, text: str) -> None:
        self._pg.send_query(text.encode())
        async for _ in self._results():
            pass

    def query(self, text: str, values: list[bytes | None]) -> AsyncIterator[PGresult]:
        """A result for each row, and then one that counts them."""
        self._pg.send_query_params(text.encode(), values)
        self._pg.set_single_row_mode()
        return self._results()

    async def parameter_types(self, text: str) -> list[int]:
        """As the server infers them. The statement is not run."""
        self._pg.send_prepare(b"", text.encode())
        async for _ in self._results():
            pass
        self._pg.send_describe_prepared(b"")
        [described] = [result async for result in self._results()]
        return [described.param_type(at) for at in range(described.nparams)]

    def close(self) -> Awaitable[None] | None:
        """A server does not notice a closed connection while it works, so it is told to stop."""
        if self._closed:
            return None
        self._closed, request = True, None
        if self._pg.transaction_status == pq.TransactionStatus.ACTIVE:
            with suppress(psycopg.Error):
                request = self._pg.cancel_conn()
            # libpq would flush a COMMIT that it still holds.
            with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(self._pg.socket)) as made:
                discard_on_close(made)
                made.shutdown(socket.SHUT_WR)
        self._pg.finish()
        if request is not None:
            return self._cancel(request)
        self._files.close()
        return None

    async def _cancel(self, request: PGcancelConn) -> None:
        with self._files, suppress(psycopg.Error, TimeoutError), ExitStack() as stack:
            stack.callback(request.finish)
            request.start()
            async with asyncio.timeout(_CANCEL_LIMIT):
                await _established(request, request.poll)

    async def _results(self) -> AsyncIterator[PGresult]:
        pg, refused = self._pg, None
        while pg.flush():
            await _ready(pg.socket, writing=True)
        while True:
            self._marks.clear()
            while pg.is_busy():
                self._marks[1:] = [_received(pg.socket)]
                if self._marks[-1] - self._marks[0] > MAX_ROW_BYTES:
                    raise RowTooLarge
                await _ready(pg.socket, writing=False)
                pg.consume_input()
            if (result := pg.get_result()) is None:
                break
            if result.status == pq.ExecStatus.FATAL_ERROR:
                refused = refused or StatementError(result)
                if refused.is_statement_mode:
                    # PgBouncer hangs up next, which would hide the cause.
                    break
            else:
                yield result
        if refused:
            raise refused


def _received(handle: int) -> int:
    """libpq does not say how much it has read. Only Linux does."""
    if not hasattr(socket, "TCP_INFO"):
        return 0
    borrowed = socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0, handle)
    try:
        info = borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.stop)
    except OSError:
        return 0
    finally:
        borrowed.detach()
    return int.from_bytes(info[_BYTES_RECEIVED], sys.byteorder)


async def _established(connection: "pq.abc.PGconn | PGcancelConn", poll: Callable[[], int]) -> bool:
    state: int = pq.PollingStatus.WRITING
    while connection.status != pq.ConnStatus.BAD and state in (
        pq.PollingStatus.READING,
        pq.PollingStatus.WRITING,
    ):
        await _ready(connection.socket, writing=state == pq.PollingStatus.WRITING)
        state = poll()
    return state == pq.PollingStatus.OK


async def _ready(handle: int, *, writing: bool) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    (loop.add_writer if writing else loop.add_reader)(handle, ready.set)
    try:
        await ready.wait()
    finally:
        (loop.remove_writer if writing else loop.remove_reader)(handle)
