"""One connection to MySQL or MariaDB. asyncmy logs in and frames the packets.

Its own prepared statements hold a whole result in memory, so results are read here. No code here opens a
file, whatever a server asks for.
"""

import asyncio
import ssl
import struct
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import contextmanager, suppress
from socket import socket
from typing import NamedTuple

from asyncmy.connection import Connection
from asyncmy.constants import CLIENT, COMMAND
from asyncmy.errors import MySQLError

from agent_reach.connectors.login import Account
from agent_reach.connectors.sql.mysql_values import Column, read_column, read_count, read_sized
from agent_reach.connectors.sql.rows import MAX_ROW_BYTES
from agent_reach.connectors.sql.server import NO_TLS, ConnectionRejected
from agent_reach.net.sockets import connect
from agent_reach.protocol.garbled import legible

_NO_METHOD = "The connector's user signs in by a method that the gateway does not have."
_KILL_LIMIT = 2.0
_FULL_PACKET = 2**24 - 1
_RESET_CONNECTION = 0x1F
_MORE_RESULTS = 8
_OK, _LOCAL_FILE, _END = 0x00, 0xFB, 0xFE
# Among MariaDB's own capabilities.
_COLUMN_FORMATS = 8
# Tells one connection from those of its number on another server behind the same address.
_WHO = "SELECT @@hostname, HOST FROM information_schema.PROCESSLIST WHERE ID = {}"


class Target(NamedTuple):
    host: str
    address: str
    port: int
    database: str
    account: Account
    tls: ssl.SSLContext | None


class Done(NamedTuple):
    """The end of a result."""

    affected: int
    inserted_id: int
    status: int
    warnings: int


class RowTooLarge(Exception):
    """The rest of it is unread, so the session must be dropped."""


class StatementError(Exception):
    """The server answered a command with an error, or with a warning that counts as one."""

    def __init__(self, number: int, state: str, message: str) -> None:
        super().__init__(legible(message))
        self.number, self.state = number, state


class _Wire(Connection):  # type: ignore[misc]
    """Left alone, asyncmy begins TLS on a given socket too early, and takes in rows of a gigabyte."""

    _client_flag: int
    _mariadb_ext_caps: int
    _deprecate_eof: bool
    _transport: asyncio.Transport | None
    server_capabilities: int
    server_version: str

    def __init__(self, made: socket, target: Target) -> None:
        super().__init__(
            sock=made,
            host=target.host,
            user=target.account.user,
            password=target.account.password.encode(),
            database=target.database,
            autocommit=None,
            program_name="agent-reach",
            # An UPDATE counts the rows that it matched, as in the other databases.
            client_flag=CLIENT.FOUND_ROWS | CLIENT.PS_MULTI_RESULTS,
            # Only ever over verified TLS.
            enable_cleartext_plugin=True,
            # Only needed under `tls: none`, which trusts the network.
            allow_public_key_retrieval=True,
        )
        self._client_flag &= ~(CLIENT.MULTI_STATEMENTS | CLIENT.LOCAL_FILES)
        self._tls, self._awaited, self.has_formats = target.tls, 0, False

    async def _get_server_information(self) -> None:
        await super()._get_server_information()
        if self._tls:
            if not self.server_capabilities & CLIENT.SSL:
                raise ConnectionRejected("upstream_unreachable", NO_TLS)
            self._ssl_context = self._tls
            self._client_flag |= CLIENT.SSL
        if self._mariadb_ext_caps & _COLUMN_FORMATS:
            self.has_formats = True
            self._client_flag &= ~CLIENT.LONG_PASSWORD  # Has MariaDB read its own capabilities.

    def write_packet(self, payload: bytes) -> None:
        if self.has_formats and not self.connected and payload[9:28] == bytes(19):
            payload = payload[:28] + struct.pack("<I", _COLUMN_FORMATS) + payload[32:]
        super().write_packet(payload)

    async def _fill_buffer(self, need: int) -> None:
        self._awaited += need
        if self._awaited > MAX_ROW_BYTES:
            raise RowTooLarge
        await super()._fill_buffer(need)

    async def receive(self) -> bytes:
        self._awaited = 0
        with _translated():
            data: bytes = (await self.read_packet()).get_all_data()
        if len(data) > MAX_ROW_BYTES:
            raise RowTooLarge
        return data

    async def send(self, command: int, data: bytes = b"") -> None:
        """It never suspends."""
        with _translated():
            await self._execute_command(command, data)

    def abort(self) -> None:
        """A plain close would still send a COMMIT that the transport holds."""
        if self._transport is not None:
            self._transport.abort()
        self.close()


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except MySQLError as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        # Only what the server sent has a state.
        if state := getattr(error, "sqlstate", None):
            raise StatementError(error.args[0], state, error.args[1]) from None
        if error.args[0] in (2059, 2061):
            raise ConnectionRejected("upstream_auth", _NO_METHOD) from None
        raise ConnectionError from None


class MysqlSession:
    """Its methods raise `StatementError`, or `OSError` if the connection is lost."""

    def __init__(self, wire: _Wire, target: Target) -> None:
        self._wire, self._target = wire, target
        self.is_mariadb = "MariaDB" in wire.server_version
        self.max_packet = self.max_warnings = 0
        self._id = 0
        self._who: list[list[str]] = []
        self._busy = self._resetting = self._closed = False

    @classmethod
    async def open(cls, target: Target) -> "MysqlSession":
        session = await cls._logged_in(target)
        try:
            [row] = await session.select("SELECT CONNECTION_ID(), @@max_allowed_packet, @@max_error_count")
            session._id, session.max_packet, session.max_warnings = map(int, row)
            session._who = await session.select(_WHO.format(session._id))
            await session.reset()
        except BaseException:
            session._wire.abort()
            raise
        return session

    @classmethod
    async def _logged_in(cls, target: Target) -> "MysqlSession":
        wire = _Wire(await connect(target.address, target.port), target)
        try:
            with _translated():
                await wire.connect()
        except RuntimeError:  # MariaDB's ed25519, without PyNaCl.
            raise ConnectionRejected("upstream_auth", _NO_METHOD) from None
        return cls(wire, target)

    def is_alive(self) -> bool:
        return not self._closed and not self._wire._stream_broken

    async def reset(self) -> None:
        """Ends a transaction, and drops its variables, locks and statement. The next command awaits it."""
        if self.is_alive():
            await self._send(_RESET_CONNECTION)
            self._busy, self._resetting = False, True

    async def command(self, text: str) -> Done:
        await self._send(COMMAND.COM_QUERY, text.encode())
        [done] = [part async for part in self._results()]
        assert isinstance(done, Done)
        return done

    async def select(self, text: str) -> list[list[str]]:
        """For the gateway's own queries, which give no NULL."""
        await self._send(COMMAND.COM_QUERY, text.encode())
        return [list(_texts(part)) async for part in self._results() if isinstance(part, bytes)]

    async def prepare(self, text: str) -> tuple[int, list[Column]]:
        """The statement's id, and the params that the server expects. It is not run."""
        await self._send(COMMAND.COM_STMT_PREPARE, text.encode())
        statement, columns, params = struct.unpack_from("<IHH", await self._receive(), 1)
        expected = await self._definitions(params)
        await self._definitions(columns)
        self._busy = False
        return statement, expected

    async def execute(self, statement: int, params: bytes) -> AsyncIterator[list[Column] | bytes | Done]:
        """For each result, its columns and rows if it has any, and then its end."""
        await self._send(COMMAND.COM_STMT_EXECUTE, struct.pack("<IBI", statement, 0, 1) + params)
        return self._results()

    async def kill(self, what: str) -> None:
        """Stops its `QUERY` or `CONNECTION`, which takes another connection."""
        with suppress(OSError, StatementError, ConnectionRejected):
            async with asyncio.timeout(_KILL_LIMIT):
                other = await self._logged_in(self._target)
                try:
                    if await other.select(_WHO.format(self._id)) == self._who:
                        await other.command(f"KILL {what} {self._id}")
                finally:
                    other._wire.abort()

    def close(self) -> Awaitable[None] | None:
        """A server does not notice a closed connection while it works, so it is told to stop."""
        if self._closed:
            return None
        self._closed = True
        if not self._busy:
            # Or the server logs an aborted connection.
            with suppress(MySQLError):
                self._wire._write_bytes(struct.pack("<IB", 1, COMMAND.COM_QUIT))
        self._wire.abort()
        return self.kill("CONNECTION") if self._busy else None

    async def _send(self, command: int, data: bytes = b"") -> None:
        if self._resetting:
            self._resetting = False
            try:
                await self._wire.receive()
            except StatementError:
                raise ConnectionError from None
        self._busy = True
        await self._wire.send(command, data)

    async def _receive(self) -> bytes:
        try:
            return await self._wire.receive()
        except StatementError:
            self._busy = False
            raise

    async def _definitions(self, count: int) -> list[Column]:
        packets = [await self._receive() for _ in range(count)]
        if count and not self._wire._deprecate_eof:
            await self._receive()
        return [read_column(each, self._wire.has_formats) for each in packets]

    async def _results(self) -> AsyncIterator[list[Column] | bytes | Done]:
        while self._busy:
            packet = await self._receive()
            if packet[0] == _LOCAL_FILE:
                raise ConnectionError("the server asked for a file")
            if packet[0] != _OK:
                yield await self._definitions(read_count(packet, 0)[0])
                while (packet := await self._receive())[0] != _END or len(packet) >= _FULL_PACKET:
                    yield packet
            done = _done(packet)
            self._busy = bool(done.status & _MORE_RESULTS)
            yield done


def _done(packet: bytes) -> Done:
    if len(packet) == 5:  # An older server's end of rows.
        warnings, status = struct.unpack_from("<HH", packet, 1)
        return Done(0, 0, status, warnings)
    affected, at = read_count(packet, 1)
    inserted_id, at = read_count(packet, at)
    return Done(affected, inserted_id, *struct.unpack_from("<HH", packet, at))


def _texts(row: bytes) -> Iterator[str]:
    at = 0
    while at < len(row):
        text, at = read_sized(row, at)
        yield text.decode(errors="replace")
