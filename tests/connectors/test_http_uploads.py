"""What is said of a write whose file does not get through, as seen from a bare socket."""

import asyncio
import re
from contextlib import asynccontextmanager

import pytest

from agent_reach.connectors.base import Success
from agent_reach.files.file import StoredFile
from agent_reach.store.database import StoreUnavailable
from tests.connectors.http_calls import invocation_of, manifest_of, run
from tests.support.services import free_port

PART, PARTS = b"x" * (256 * 1024), 64


class Files:
    """One file, larger than a socket's buffers. `before` is called with each part's number."""

    def __init__(self, before=lambda number: None):
        self.before = before

    def given(self, reference):
        return StoredFile("a", "a.bin", "application/octet-stream", len(PART) * PARTS, "")

    async def read(self, file):
        for number in range(PARTS):
            await asyncio.sleep(0)
            self.before(number)
            yield PART


@asynccontextmanager
async def system(early=None, reads=True):
    """Gives its address, and a future of how many bytes of the body never came."""
    missing, ended = asyncio.Future(), asyncio.Event()

    async def serve(reader, writer):
        left = None
        try:
            left = int(re.search(rb"Content-Length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1])
            if early:
                writer.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % early)
            if early == 200 and not reads:
                writer.write_eof()
            if not reads:
                await ended.wait()
            while left and (chunk := await reader.read(1 << 20)):
                left -= len(chunk)
        except (OSError, asyncio.IncompleteReadError):
            pass
        missing.set_result(left)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", free_port()) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", missing
        ended.set()
        await missing


def upload(url, files):
    request = {"method": "POST", "path": "/", "raw": {"from": "params.file", "base64": True}}
    manifest = manifest_of(request, ["file"], url=url)
    invocation = invocation_of(manifest.actions[0], {"file": "reach://files/a"})
    invocation.files = files
    return manifest, invocation


@pytest.mark.parametrize(("status", "certainty"), [(401, "not_done"), (413, "business"), (200, "maybe_done")])
async def test_an_answer_that_comes_while_the_file_is_still_leaving(status, certainty):
    async with system(status, reads=False) as (url, missing):
        assert (await run(*upload(url, Files()))).certainty == certainty
    assert await missing > 0


async def test_a_system_that_says_yes_at_once_still_gets_the_whole_file():
    async with system(200) as (url, missing):
        assert await run(*upload(url, Files())) == Success(None)
    assert await missing == 0


@pytest.mark.parametrize(("failing", "certainty"), [(0, "not_done"), (PARTS - 1, "maybe_done")])
async def test_a_store_that_fails_never_completes_the_request(failing, certainty):
    def before(number):
        if number == failing:
            raise StoreUnavailable("down")

    async with system() as (url, missing):
        failure = await run(*upload(url, Files(before)))
    assert (failure.certainty, failure.code) == (certainty, "unavailable")
    assert await missing is None if certainty == "not_done" else await missing > 0


async def test_the_last_bytes_do_not_leave_after_the_deadline():
    def freeze(number):
        if number == PARTS - 1:
            invocation.deadline = 0

    async with system() as (url, missing):
        manifest, invocation = upload(url, Files(freeze))
        with pytest.raises(TimeoutError):
            await run(manifest, invocation)
    assert await missing > 0
