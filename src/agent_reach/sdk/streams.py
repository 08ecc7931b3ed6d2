"""What `stream` returns: the chunks of one call, and then its reply."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from typing import Any, Self

import httpx
import msgspec

from agent_reach.protocol.replies import Reply
from agent_reach.sdk import numbers
from agent_reach.sdk.calls import Call
from agent_reach.sdk.events import EventParser
from agent_reach.sdk.plans import describe

Opened = Reply | httpx.Response


class _Reading:
    """What the twins share. A stream that has begun is never asked for again, so no chunk comes twice."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._parser = EventParser()
        self.reply: Reply | None = None

    def feed(self, received: bytes) -> Iterator[Any]:
        try:
            for name, data in self._parser.feed(received):
                if name == b"chunk":
                    yield numbers.loads(data)
                elif name == b"result":
                    reply, call = Reply.from_dict(numbers.loads(data)), self._call
                    self.reply = call.with_key(reply) if call.is_settled_by(reply) else call.unanswered(reply)
                    return
        except (msgspec.MsgspecError, ValueError, RecursionError):
            self.end("the stream is not in the gateway's format")

    def end(self, cause: str = "the stream was closed before its result") -> None:
        self.reply = self.reply or self._call.unanswered(cause)


class _Ending:
    _reading: _Reading

    @property
    def reply(self) -> Reply:
        """The call's outcome, once the chunks have run out. `unknown` if the stream broke or was closed."""
        if self._reading.reply is None:
            raise RuntimeError("The stream has not ended. Iterate over all its chunks, then read `reply`.")
        return self._reading.reply


class Stream(_Ending):
    """The call is sent when iteration begins. Use `async with` if you may stop early."""

    def __init__(self, call: Call, send: Callable[[], Awaitable[Opened]]) -> None:
        self._reading = _Reading(call)
        self._chunks = _read_async(self._reading, send)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await anext(self._chunks)

    async def close(self) -> None:
        """Stop listening. That does not undo or cancel a write."""
        await self._chunks.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()


class SyncStream(_Ending):
    """`Stream` without `await`."""

    def __init__(self, call: Call, send: Callable[[], Opened]) -> None:
        self._reading = _Reading(call)
        self._chunks = _read_sync(self._reading, send)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._chunks)

    def close(self) -> None:
        """Stop listening. That does not undo or cancel a write."""
        self._chunks.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


async def _read_async(reading: _Reading, send: Callable[[], Awaitable[Opened]]) -> AsyncGenerator[Any, None]:
    opened = await send()
    if isinstance(opened, Reply):
        reading.reply = opened
        return
    try:
        async for received in opened.aiter_bytes():
            for chunk in reading.feed(received):
                yield chunk
            if reading.reply:
                break
    except httpx.RequestError as error:
        reading.end(describe(error))
    finally:
        reading.end()
        await opened.aclose()


def _read_sync(reading: _Reading, send: Callable[[], Opened]) -> Generator[Any, None, None]:
    opened = send()
    if isinstance(opened, Reply):
        reading.reply = opened
        return
    try:
        for received in opened.iter_bytes():
            yield from reading.feed(received)
            if reading.reply:
                break
    except httpx.RequestError as error:
        reading.end(describe(error))
    finally:
        reading.end()
        opened.close()
