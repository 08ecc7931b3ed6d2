"""A streamed call, as server-sent events: `chunk`s, then one `result`."""

import asyncio
from dataclasses import replace

from starlette.types import Receive, Scope, Send

from agent_reach.api.visits import lost_access
from agent_reach.api.wire import respond
from agent_reach.pipeline.call import Call, Handler
from agent_reach.pipeline.stream import Stream
from agent_reach.protocol import jsonio

# A comment this often keeps proxies from closing a quiet stream.
HEARTBEAT = 5.0
_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


async def stream_reply(invoke: Handler, call: Call, scope: Scope, receive: Receive, send: Send) -> None:
    """The call runs to its end even if the caller leaves."""
    stream = call.stream = Stream()
    calling = asyncio.ensure_future(invoke(call))
    calling.add_done_callback(lambda _: stream.changed.set())
    await _news(stream)
    # The status line waits for the first news, so that a refusal has its usual status.
    if calling.done() and calling.result().status == "rejected":
        await respond(calling.result())(scope, receive, send)
        return
    await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
    while True:
        ended = calling.done()
        events = b"".join(b"event: chunk\ndata: %b\n\n" % chunk for chunk in stream.take())
        if lost_access():
            events = b""
        if ended:
            reply = replace(calling.result(), warnings=[*calling.result().warnings, *sorted(stream.warnings)])
            await send(
                {
                    "type": "http.response.body",
                    "body": events + b"event: result\ndata: %b\n\n" % jsonio.dumps(reply),
                }
            )
            return
        await send({"type": "http.response.body", "body": events or b": waiting\n\n", "more_body": True})
        if not calling.done():
            await _news(stream)


async def _news(stream: Stream) -> None:
    timer = asyncio.get_running_loop().call_later(HEARTBEAT, stream.changed.set)
    await stream.changed.wait()
    timer.cancel()
