"""uvicorn's HTTP protocol, with a reply's head and body in one packet. Two cost a twentieth of a read."""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from agent_reach.api.wire import ARRIVED

_INVALID = "Invalid HTTP request received."


class _Joining:
    """A transport that holds the head of a 200 of known length, as its body follows at once."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._head:
            data, self._head = self._head + data, b""
        elif data.startswith(b"HTTP/1.1 200 ") and b"\r\ncontent-length: " in data:
            self._head = data
            return
        self._transport.write(data)

    def flush(self) -> None:
        if self._head:
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()


class Protocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._joining = _Joining(transport)
        self.transport = cast(asyncio.Transport, self._joining)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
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
            cast(dict[str, Any], self.scope)[ARRIVED] = True

    def on_response_complete(self) -> None:
        self._joining.flush()
        super().on_response_complete()
