"""One connection to the broker, with one channel in confirm mode. It never reconnects."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar, cast
from urllib.parse import quote

import aiormq
from aiormq.abc import AbstractChannel
from aiormq.connection import TransportFactory
from yarl import URL

from agent_reach.net.sockets import send_last

T = TypeVar("T")

# It logs every lost connection with a traceback, and returned messages whole. Outcomes report both.
logging.getLogger("aiormq").setLevel(logging.CRITICAL)


# In a method frame, after its type, channel and size: class 60, method 40.
_PUBLISH = b"\x00\x3c\x00\x28"


class _PublishGate:
    """A stream's writer that holds back a message's last byte, without which the broker takes none of it.

    aiormq writes from a task of its own: a whole message at once, and then it drains.
    """

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        # That of the call that is publishing. None once it is given up.
        self.leaving: Callable[[], None] | None = None
        self._stream, self._held = writer, b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, data: bytes) -> None:
        if self._held:
            self._stream.transport.abort()
        elif data[:1] == b"\x01" and data[7:11] == _PUBLISH:
            self._held = data[-1:]
            self._stream.write(data[:-1])
        else:
            self._stream.write(data)

    async def drain(self) -> None:
        if self._held:
            try:
                await send_last(self._stream.transport, self._held, self._leave)
            except BaseException:
                self._stream.transport.abort()
                raise
            self._held = b""
        await self._stream.drain()

    def _leave(self) -> None:
        leaving, self.leaving = self.leaving, None
        if leaving is None:
            raise ConnectionAbortedError
        leaving()


class AmqpSession(TransportFactory):
    """Gives aiormq streams that are connected already, and keeps the means to cut them."""

    channel: AbstractChannel

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, vhost: str, user: str, password: str
    ) -> None:
        self._reader, self.writer = reader, _PublishGate(writer)
        login = f"{quote(user, safe='')}:{quote(password, safe='')}"
        url = URL(f"amqp://{login}@broker:5672", encoded=True)
        self._connection = aiormq.Connection(url, transport_factory=self)
        self._connection.vhost = vhost
        self._steps: set[asyncio.Future[Any]] = set()

    async def create(self, url: URL, **_: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return self._reader, cast(asyncio.StreamWriter, self.writer)

    async def start(self) -> None:
        await self.run(self._connection.connect({"connection_name": "agent-reach"}))
        self.channel = await self.run(
            self._connection.channel(publisher_confirms=True, on_return_raises=True)
        )

    async def run(self, step: Awaitable[T]) -> T:
        """Keeps aiormq's cancels apart from the caller's.

        It reports some lost connections as a cancel, and answers a cancel by talking to the broker.
        """
        task = asyncio.ensure_future(step)
        self._steps.add(task)
        await asyncio.wait([task])
        self._steps.discard(task)
        if task.cancelled():
            raise ConnectionError
        return task.result()

    @property
    def connected(self) -> bool:
        return self._connection.is_opened and not self.writer.is_closing()

    def usable(self) -> bool:
        return self.connected and not self.channel.is_closed

    async def unblocked(self) -> None:
        """Returns at once, unless the broker has said that it takes no messages for now."""
        if self.connected:
            await self._connection.ready()

    async def close(self) -> None:
        try:
            if self.connected and not self._steps:
                with suppress(Exception):
                    async with asyncio.timeout(1):
                        await self.run(self._connection.close())
        finally:
            self.writer.transport.abort()
            for step in self._steps:
                step.cancel()
            await asyncio.gather(*self._steps, return_exceptions=True)
