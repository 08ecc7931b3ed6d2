"""Bodies that are still arriving share a bounded memory."""

import asyncio

import pytest

from agent_reach.api.uploads import MAX_BYTES
from agent_reach.api.wire import read_body
from agent_reach.protocol.replies import Refusal

MIB = 1024 * 1024


async def test_the_address_that_holds_most_loses_its_oldest_upload():
    ended = asyncio.Event()

    async def upload(address):
        messages = [{"type": "http.request", "body": bytes(MIB - 1), "more_body": True}]

        async def receive():
            if messages:
                return messages.pop()
            await ended.wait()
            return {"type": "http.request", "body": b"!"}

        return (await read_body({"client": (address, 1)}, receive, {}, MIB))[MIB - 2 :]

    for _ in range(2):
        ended.clear()
        slow, oldest, *rest = [asyncio.create_task(upload(each)) for each in "a" + "b" * (MAX_BYTES // MIB)]
        with pytest.raises(Refusal) as refused:
            await oldest
        assert (refused.value.reply.error.code, refused.value.reply.error.retry_after) == ("unavailable", 1)
        ended.set()
        assert set(await asyncio.gather(slow, *rest)) == {b"\0!"}
