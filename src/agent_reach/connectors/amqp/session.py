"""One connection to the broker, with one channel in confirm mode. It never reconnects."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

import aiormq
from aiormq.abc import AbstractChannel
from aiormq.connection import TransportFactory
from yarl import URL

T = TypeVar("T")

# It logs every lost connection with a traceback, and returned messages whole. Outcomes report both.
logging.getLogger("aiormq").setLevel(logging.CRITICAL)


class Session(TransportFactory):
    """Gives aiormq streams that are connected already, and keeps the means to cut them."""

    channel: AbstractChannel

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, vhost: str, user: str, password: str
    ) -> None:
        self._reader, self._writer = reader, writer
        login = f"{quote(user, safe='')}:{quote(password, safe='')}"
        url = URL(f"amqp://{login}@broker:5672", encoded=True)
        self._connection = aiormq.Connection(url, transport_factory=self)
        self._connection.vhost = vhost
        self._steps: set[asyncio.Future[Any]] = set()

    async def create(self, url: URL, **_: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return self._reader, self._writer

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
        return self._connection.is_opened and not self._writer.is_closing()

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
            self._writer.transport.abort()
            for step in self._steps:
                step.cancel()
            await asyncio.gather(*self._steps, return_exceptions=True)
