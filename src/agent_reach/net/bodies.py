"""Reading an answer without trusting its size."""

import aiohttp

from agent_reach.net.client import Response


class BodyTooLarge(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"the answer is larger than {limit:,} bytes")
        self.limit = limit


async def read_body(response: aiohttp.ClientResponse | Response, limit: int) -> bytes:
    """The body, of at most `limit` bytes once decompressed. A cut-off one raises `aiohttp.ClientError`."""
    content = response.content
    chunks = []
    size = 0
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
    except BaseException:
        response.close()
        raise
    return b"".join(chunks)
