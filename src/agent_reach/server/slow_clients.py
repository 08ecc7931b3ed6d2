"""What clients that read slowly, or not at all, may cost."""

import asyncio
import socket
from collections import Counter
from collections.abc import Awaitable
from functools import partial
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent_reach.api.wire import SLICE

# Seconds for which a client may take nothing of what it is sent.
PATIENCE = 30
MAX_HELD_BYTES = 128 * 1024 * 1024


def bound_in_kernel(listener: socket.socket) -> None:
    """The kernel takes little more than a client reads, and ends a connection that is stuck."""
    # It would otherwise copy megabytes for each client at once.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2 * SLICE)
    # Only Linux has this option.
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, PATIENCE * 1000)


class SlicedBodies:
    """Sends a large body a slice at a time, so that it is never copied, and bounds all that are under way.

    Past the bound, the clients that have gone longest without reading are dropped.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        # uvicorn's cycles and their bodies. The one that last took a slice is last.
        self._sending: dict[Any, bytes] = {}
        # By `id`: many clients may be sent the same body, such as a list of tools.
        self._readers = Counter[int]()
        self._held = 0

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return self._app(scope, receive, partial(self._send, send))

    def _send(self, send: Send, message: Message) -> Awaitable[None]:
        return self._in_slices(send, message) if len(message.get("body", b"")) > SLICE else send(message)

    async def _in_slices(self, send: Any, message: Message) -> None:
        cycle, body = send.__self__, message["body"]
        self._hold(cycle, body)
        try:
            for start in range(0, len(body), SLICE):
                more = start + SLICE < len(body) or message.get("more_body", False)
                await send({**message, "body": body[start : start + SLICE], "more_body": more})
                # To a fast reader, `send` never waits.
                await asyncio.sleep(0)
                if cycle.disconnected or cycle not in self._sending:
                    return
                self._sending[cycle] = self._sending.pop(cycle)
        finally:
            self._release(cycle)

    def _hold(self, cycle: Any, body: bytes) -> None:
        self._sending[cycle] = body
        self._readers[id(body)] += 1
        self._held += SLICE + (len(body) if self._readers[id(body)] == 1 else 0)
        while self._held > MAX_HELD_BYTES and (slowest := next(iter(self._sending))) is not cycle:
            self._release(slowest)
            slowest.disconnected = True
            slowest.transport.abort()

    def _release(self, cycle: Any) -> None:
        if (body := self._sending.pop(cycle, None)) is not None:
            self._held -= SLICE
            self._readers[id(body)] -= 1
            if not self._readers[id(body)]:
                del self._readers[id(body)]
                self._held -= len(body)
