"""Reading an answer without trusting its size."""

import asyncio
from collections.abc import Awaitable, Callable

import aiohttp

from agent_reach.net.client import Response
from agent_reach.protocol.jsonio import LARGE_BYTES

MakeRoom = Callable[[int, int | None], Awaitable[int]]


class BodyTooLarge(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"the answer is larger than {limit:,} bytes")
        self.limit = limit


async def read_body(
    response: aiohttp.ClientResponse | Response, limit: int, make_room: MakeRoom | None = None
) -> bytes:
    """The body, of at most `limit` bytes once decompressed. A cut-off one raises `aiohttp.ClientError`.

    While `make_room` waits, the rest of a large body stays with its sender.
    """
    content = response.content
    chunks = []
    size, room = 0, LARGE_BYTES
    try:
        # The answer to a HEAD states a length and is already at its end.
        if not content.is_eof() and (response.content_length or 0) > limit:
            raise BodyTooLarge(limit)
        # `response.read()` would inflate a compressed body in one piece, whatever its size.
        while chunk := await content.readany():
            size += len(chunk)
            if size > limit:
                raise BodyTooLarge(limit)
            chunks.append(chunk)
            if content.at_eof():
                break
            if size > room and make_room:
                plain = "Content-Encoding" not in response.headers
                room = await make_room(size, response.content_length if plain else None)
            if size > LARGE_BYTES:
                # All of a compressed body may be here already, and then reading it never waits.
                await asyncio.sleep(0)
    except BaseException:
        response.close()
        raise
    return b"".join(chunks)
