"""uvicorn's HTTP protocol, less what every call would pay for: a timer, and a reply in two packets.

It also bounds what uvicorn does not: a request's head, the time that it may take, and pipelining.
"""

import asyncio
import time
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from agent_reach.api.wire import ARRIVED, SEND_JSON

_INVALID = "Invalid HTTP request received."
_MAX_HEAD_BYTES = 64 * 1024
_MAX_PIPELINED = 256
_JSON_REPLY = b"HTTP/1.1 200 OK\r\n%bcontent-length: %d\r\ncontent-type: application/json\r\n\r\n%b"


class Protocol(HttpToolsProtocol):
    # When the last reply left, unless a request has come since.
    _idle_since: float | None = None
    _idle_timer: asyncio.TimerHandle | None = None
    # Of the head that is arriving, less the packets in which it began and ends.
    _head_bytes = -1

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._idle_since = time.monotonic()
        self._close_if_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._parse(data)
        cycle = self.cycle
        if cycle is not None and not cycle.response_complete:
            self._idle_since = None
        if self.scope is None or (cycle is not None and cycle.scope is self.scope):
            self._head_bytes = -1
        elif self._head_bytes < 0:
            self._head_bytes = 0
        else:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self.send_400_response("The request's headers are over 64 KiB. Send fewer.")
        if len(self.pipeline) > _MAX_PIPELINED:
            self.transport.abort()

    def _parse(self, data: bytes) -> None:
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserError:
                self.logger.warning(_INVALID)
                self.send_400_response(_INVALID)
                return
            except httptools.HttpParserUpgrade as offer:
                # Java's client offers HTTP/2 on plain HTTP, and the parser then skips the request's body.
                data = self._start_over() + data[offer.args[0] :] if self._should_upgrade() else b""

    def _should_upgrade(self) -> bool:
        """Asked of a request that offers another protocol. If true, uvicorn leaves it to us."""
        return self.scope["method"] != "CONNECT"

    def _start_over(self) -> bytes:
        """Takes a new parser, and gives the request's head without its offer."""
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        method, version = self.scope["method"].encode(), self.scope["http_version"].encode()
        fields = b"".join(b"%b: %b\r\n" % field for field in self.headers if field[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, fields)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self.cycle is not None and not self.cycle.more_body:
            scope: Any = self.scope
            scope[ARRIVED], scope[SEND_JSON] = True, self._send_json

    def _send_json(self, scope: Any, body: bytes) -> bool:
        """A whole 200 in one write. False leaves any case but the usual one to uvicorn."""
        cycle = self.cycle
        usual = scope is cycle.scope and cycle.keep_alive and scope["method"] == "POST"
        if not usual or cycle.disconnected or cycle.response_started or self.flow.write_paused:
            return False
        cycle.response_started = cycle.response_complete = True
        cycle.message_event.set()
        fields = b"".join([b"%b: %b\r\n" % field for field in cycle.default_headers])
        self.transport.write(_JSON_REPLY % (fields, len(body), body))
        self.on_response_complete()
        return True

    def on_response_complete(self) -> None:
        if self.pipeline or self.transport.is_closing():
            super().on_response_complete()
            return
        self.flow.resume_reading()
        self._idle_since = time.monotonic()
        if self._idle_timer is None:
            self._close_if_idle()

    def _close_if_idle(self) -> None:
        self._idle_timer = None
        if self._idle_since is None:
            return
        if (left := self._idle_since + self.timeout_keep_alive - time.monotonic()) > 0:
            self._idle_timer = self.loop.call_later(left, self._close_if_idle)
        else:
            self.transport.close()
