import asyncio
import random
from unittest.mock import Mock

from aiohttp.client_proto import ResponseHandler

from agent_reach.net.whole_answers import whole_answer

USUAL = b"HTTP/1.1 200 OK\r\nServer: a: b\r\nContent-Length: 2\r\nConnection: keep-alive\r\n\r\n{}"
FIELDS = (
    *(b"Content-Length: 2", b"content-length: 3", b"Transfer-Encoding: chunked", b"CONTENT-ENCODING: gzip"),
    *(b"Connection: close", b"Proxy-Connection: close", b"Upgrade: h2c", b"Sec-WebSocket-Key1: 1"),
    *(b"Link: <a>", b"Link: <b> ", b"X:  y", b"X:", b" folded", b"X: \xc3\xa9", b"X: a\0b", b"X : y"),
)


def varied(rng):
    lines = USUAL.split(b"\r\n")
    for _ in range(rng.randrange(3)):
        lines.insert(rng.randrange(1, 4), rng.choice(FIELDS))
    data = bytearray(b"\r\n".join(lines))
    for _ in range(rng.randrange(2)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.randrange(2)] = rng.choice([b"", *(bytes([each]) for each in b"\r\n\t :024x\xff")])
    return bytes(data)


async def test_what_it_reads_is_what_aiohttp_reads():
    rng = random.Random(1)
    read = {data: whole for _ in range(6000) if (whole := whole_answer(data := varied(rng)))}
    assert USUAL in read and len(read) > 100
    for data, (head, body) in read.items():
        peer = ResponseHandler(asyncio.get_running_loop())
        peer.transport = Mock(spec=asyncio.Transport)
        peer.set_response_params(read_until_eof=True)
        peer.data_received(data)
        theirs, content = await peer.read()
        assert (head.code, list(head.headers.items())) == (theirs.code, list(theirs.headers.items())), data
        assert content.is_eof() and not peer.should_close, data
        assert await body.readany() == await content.readany(), data
        assert body.at_eof() and await body.readany() == b""
