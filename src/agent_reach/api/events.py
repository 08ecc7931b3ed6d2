"""A streamed call, as server-sent events: `chunk`s, then one `result`."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from starlette.types import Receive, Scope, Send

from agent_reach.api.services import Services
from agent_reach.api.wire import respond
from agent_reach.calls.context import Request
from agent_reach.calls.present import WITHHELD
from agent_reach.calls.stream import Stream
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal, Reply

# A comment this often keeps proxies from closing a quiet stream.
HEARTBEAT = 5.0
_CUT = "The later chunks were dropped, as the caller lost its access."
HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


async def stream_reply(
    services: Services, request: Request, scope: Scope, receive: Receive, send: Send
) -> None:
    """The call runs to its end even if the caller leaves, or is cut off."""
    stream = request.stream
    assert stream is not None

    def recheck() -> None:
        if _lost_access(request, stream):
            stream.changed.set()

    with services.access_watch.watching(request.principal, recheck), stream.within(services.unsent):
        await _stream(services, request, stream, scope, receive, send)


async def _stream(
    services: Services, request: Request, stream: Stream, scope: Scope, receive: Receive, send: Send
) -> None:
    calling = asyncio.ensure_future(services.pipeline.invoke(request))
    calling.add_done_callback(lambda _: stream.changed.set())
    await _news(stream)
    # The status line waits for the first news, so that a refusal has its usual status.
    if calling.done() and calling.result().status == "rejected":
        await respond(calling.result())(scope, receive, send)
        return
    await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
    lost: Refusal | None = None
    while True:
        reply: Reply | None = calling.result() if calling.done() else None
        events = b"".join(b"event: chunk\ndata: %b\n\n" % chunk for chunk in stream.take())
        # Once lost, it stays so, and the chunks that were sent have no holes.
        if lost := lost or _lost_access(request, stream):
            events, reply = b"", reply or _parting_reply(stream, lost)
            stream.warnings.add(_CUT)
        if reply is not None:
            break
        await send({"type": "http.response.body", "body": events or b": waiting\n\n", "more_body": True})
        if not calling.done():
            await _news(stream)
    result = jsonio.dumps(
        replace(reply, warnings=[*reply.warnings, *sorted(stream.warnings.difference(reply.warnings))])
    )
    await send({"type": "http.response.body", "body": events + b"event: result\ndata: %b\n\n" % result})
    await asyncio.shield(calling)


def _lost_access(request: Request, stream: Stream) -> Refusal | None:
    return request.principal.refusal(stream.run.action.scopes if stream.run else ())


def _parting_reply(stream: Stream, refusal: Refusal) -> Reply | None:
    """For a caller who is cut off while the call goes on. None while it is not known whether a write runs."""
    if (run := stream.run) is None:
        return None
    if run.task is not None:
        return Reply("accepted", trace_id=run.request.trace_id, task_id=run.task.id, warnings=[WITHHELD])
    return replace(refusal.reply, trace_id=run.request.trace_id) if run.action.effect == "read" else None


async def _news(stream: Stream) -> None:
    """Waits for a chunk, the call's end, the loss of access or the next heartbeat."""
    with suppress(TimeoutError):
        async with asyncio.timeout(HEARTBEAT):
            await stream.changed.wait()
