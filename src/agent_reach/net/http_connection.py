"""One HTTP/1.1 connection. aiohttp parses its answers; when each byte of a request leaves is decided here."""

import asyncio
import ssl
import struct
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from socket import SO_LINGER, SOL_SOCKET, socket
from typing import Protocol, Self

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError

from agent_reach.net.session import MAX_HEADER_BYTES
from agent_reach.net.whole_answers import whole_answer

# The kernel takes this much from a quiet connection in one write.
_AT_ONCE = 8 * 1024
# Undoes `sockets.discard_on_close`.
_POLITE = struct.pack("ii", 0, 0)
# Answers to one request, such as `102 Processing`, of which a slow system sends one every few seconds.
MAX_HEADS = 1000

# A peer that has answered, and then takes nothing for so many seconds, wants no more.
_STALL = 5.0
_GLANCE = 0.02


class TooManyHeads(HttpProcessingError):
    pass


class StreamedBody(Protocol):
    def __len__(self) -> int: ...

    def chunks(self) -> AsyncGenerator[bytes, None]:
        """From its start, each time."""


class BodyUnavailable(Exception):
    """A streamed body could not be read, for the reason that is its cause. The request was broken off."""


class HttpConnection(ResponseHandler):
    # Below TLS, where there is any.
    _tcp: asyncio.Transport
    # While a request's last byte waits: the same socket, as the loop lets nobody watch a transport's own.
    _watched: socket | None = None
    # Sends a streamed body, up to its last chunk.
    _pump: asyncio.Task[None] | None = None
    _chunks_sent = 0
    # The last byte of a streamed request has left.
    _ended = False
    # The method of a request of whose answer nothing has come yet.
    _awaited: str | None = None

    @classmethod
    async def over(cls, made: socket, tls: ssl.SSLContext | None, host: str) -> Self:
        """Takes the socket over, and shakes hands."""
        loop = asyncio.get_running_loop()
        self = cls(loop)
        if tls is None:
            self._tcp, _ = await loop.create_connection(lambda: self, sock=made)
            return self
        self._tcp, _ = await loop.create_connection(asyncio.Protocol, sock=made)
        try:
            secured = None
            if not self._tcp.is_closing():
                secured = await loop.start_tls(self._tcp, self, tls, server_hostname=host.rstrip("."))
            if secured is None:
                raise ConnectionResetError
        except BaseException:
            self._tcp.abort()
            raise
        self.transport = secured
        return self

    def is_reusable(self) -> bool:
        # `should_close` covers words that came while it was idle: a 408 would pass for the next answer.
        return self._watched is None and self._pump is None and not self.should_close and self.is_connected()

    def expect_answer(self, method: str) -> None:
        """Call it before each request. aiohttp's parser is made only once an answer needs it."""
        self._awaited, self._parser = method, None
        if self._tail or method == "HEAD":
            self._start_parser()

    def _start_parser(self) -> None:
        skip_payload, self._awaited = self._awaited == "HEAD", None
        self.set_response_params(
            skip_payload=skip_payload, read_until_eof=True, max_field_size=MAX_HEADER_BYTES
        )

    def send(self, request: bytes, leaving: Callable[[], None]) -> None:
        """Calls `leaving` in the step that hands the kernel the first bytes, and in the one for the last.

        If it raises `TimeoutError` for the last, they stay here and `read` raises that.
        """
        if self.transport is None or self._tcp.is_closing():
            raise self.exception() or aiohttp.ServerDisconnectedError()
        leaving()
        if len(request) <= _AT_ONCE:
            self.transport.write(request)
        else:
            self._send_end(request, leaving)

    def stream(self, head: bytes, body: StreamedBody, leaving: Callable[[], None]) -> None:
        """As `send`, and it goes on while the answer is read. `read` may raise `BodyUnavailable` too."""
        self._ended = False
        self._pump = asyncio.create_task(self._send_chunks(head, body, leaving))

    async def _send_chunks(self, waiting: bytes, body: StreamedBody, leaving: Callable[[], None]) -> None:
        """It stays a chunk behind, so a body that cannot be read at all sends nothing."""
        try:
            async with aclosing(body.chunks()) as chunks:
                async for chunk in chunks:
                    if len(waiting) <= _AT_ONCE or not chunk:
                        waiting += chunk
                        continue
                    if self.transport is None or self._tcp.is_closing():
                        return
                    leaving()
                    self.transport.write(waiting)
                    waiting, self._chunks_sent = chunk, self._chunks_sent + 1
                    try:
                        await self._drain_helper()
                    except OSError:
                        return
            if self.transport is not None and not self._tcp.is_closing():
                leaving()
                self._send_end(waiting, leaving)
                self._pump = None
        except Exception as error:  # noqa: BLE001 - whoever reads the answer is told
            failure = error if isinstance(error, TimeoutError) else BodyUnavailable()
            self.set_exception(failure, error)
            self._tcp.abort()

    async def sent(self, deadline: float) -> bool:
        """Whether the whole request leaves, where its answer came first. It waits while the peer reads on."""
        seen, since = None, time.monotonic()
        while self._pump is not None or self._watched is not None:
            now, progress = time.monotonic(), (self._chunks_sent, self._tcp.get_write_buffer_size())
            if progress != seen:
                seen, since = progress, now
            if self._tcp.is_closing() or now > min(since + _STALL, deadline - 5 * _GLANCE):
                break
            await asyncio.sleep(_GLANCE)
        return self._ended

    def _send_end(self, request: bytes, leaving: Callable[[], None]) -> None:
        assert self.transport is not None
        # What the kernel does not take at once, the transport sends later and without asking.
        self.transport.write(memoryview(request)[:-1])
        if not self._tcp.is_closing():
            self._watched = self._tcp.get_extra_info("socket").dup()
            self._loop.add_writer(self._watched, self._send_last, request[-1:], leaving, False)

    def _send_last(self, last: bytes, leaving: Callable[[], None], drained: bool) -> None:
        """Runs whenever the kernel has room. That room is ours only if the transport was empty before."""
        assert self._watched is not None
        if self.transport is None or self._tcp.is_closing():
            self._stop_watching()
            self._tcp.abort()
        elif drained:
            self._stop_watching()
            try:
                leaving()
            except TimeoutError as late:
                self.set_exception(late)
                self._tcp.abort()
            else:
                self.transport.write(last)
                self._ended = True
        elif not self.transport.get_write_buffer_size() and not self._tcp.get_write_buffer_size():
            self._loop.add_writer(self._watched, self._send_last, last, leaving, True)

    def data_received(self, data: bytes) -> None:
        if self._awaited is not None:
            if whole := whole_answer(data):
                # With no parser, any further bytes are kept, and the connection is then not reused.
                self._awaited = None
                self.feed_data(whole)  # type: ignore[arg-type]
                return
            self._start_parser()
        super().data_received(data)
        # The loop would go on reading and parsing for as long as the peer is faster.
        if len(self._buffer) > MAX_HEADS:
            self.reset()
            self.set_exception(TooManyHeads())

    def resume_reading(self, resume_parser: bool = True) -> None:
        # aiohttp asks twice for every answer, and would run its parser again although nothing was paused.
        if self._reading_paused:
            super().resume_reading(resume_parser)

    def eof_received(self) -> None:
        if self._watched is not None or self._pump is not None:
            # The transport would first send all that it holds, to a peer that may never read it.
            self._stop_watching()
            self._tcp.abort()

    def _stop_watching(self) -> None:
        if self._watched is not None:
            self._loop.remove_writer(self._watched)
            self._watched.close()
            self._watched = None

    def reset(self) -> None:
        """Closes it, and discards whatever has not left yet."""
        if self._pump is not None:
            self._pump.cancel()
        self._stop_watching()
        self.abort()
        self._tcp.abort()

    def close(self) -> None:
        """For one whose last request was answered. It does not wait for the peer."""
        if self._watched is None and self._pump is None and not self._tcp.is_closing():
            self._tcp.get_extra_info("socket").setsockopt(SOL_SOCKET, SO_LINGER, _POLITE)
        self.reset()
