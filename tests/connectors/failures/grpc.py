import asyncio
from functools import partial

from tests.connectors.failures.rows import Row
from tests.connectors.grpc_support import Server, action, compiled_api, encoded, register
from tests.connectors.relay import relay_to
from tests.support.services import free_port


def started(scene):
    return scene.stack.enter_context(
        Server(compiled_api(), options=[("grpc.max_receive_message_length", 1000)])
    )


async def placed(scene, note, card="visa", **keys):
    server = started(scene)
    await register(scene.shop, server.port, action("Place", **keys))
    reply = await scene.shop.invoke("place", {"note": note, "card": card})
    assert not note.isupper() or reply.error.details == {"grpc_status": note}
    return reply, len(server.orders)


def declined(status, **keys):
    return partial(placed, note=status, card="declined", **keys)


async def down(scene):
    await register(scene.shop, free_port(), descriptors=encoded(compiled_api()))
    return await scene.shop.invoke("place"), 0


async def cut(scene):
    server = started(scene)
    relay = await scene.stack.enter_async_context(relay_to(server.port))
    await register(scene.shop, relay.port)
    calling = asyncio.create_task(scene.shop.invoke("place", {"note": "wait"}))
    assert await asyncio.to_thread(server.waiting.wait, 20)
    await relay.cut()
    return await calling, len(server.orders)


async def refused_halfway(scene):
    server = started(scene)
    await register(scene.shop, server.port, action("List"))
    return await scene.shop.invoke("list", {"count": 1, "then": "NOT_FOUND"}), server.streamed


# gRPC's doc/statuscodes.md lists these as codes that only the application gives, never a library.
REFUSALS = {
    "INVALID_ARGUMENT": "The argument is wrong whatever the system's state.",
    "NOT_FOUND": "What was to be acted on is not there.",
    "ALREADY_EXISTS": "What was to be created was there before.",
    "FAILED_PRECONDITION": "The operation was rejected, for the state that the system is in.",
    "OUT_OF_RANGE": "The operation was tried outside the valid range.",
    "ABORTED": "As for an aborted transaction, the client is told to start its whole sequence again.",
}
TURNED_AWAY = {
    "UNAUTHENTICATED": "The code is defined as a request without valid credentials for the operation.",
    "PERMISSION_DENIED": "The code is defined as a caller who may not execute the operation.",
}

ROWS = [
    *(
        Row(
            "`OK`, even with an answer that is too large or unreadable",
            "success",
            None,
            partial(placed, note=note),
        )
        for note in ("tea", "garbage", "huge")
    ),
    *(
        Row(
            ", ".join(f"`{each}`" for each in REFUSALS),
            "business",
            "upstream_rejected",
            declined(status),
            why,
        )
        for status, why in REFUSALS.items()
    ),
    Row(
        "The request is over the server's size limit",
        "business",
        "upstream_rejected",
        partial(placed, note="x" * 2000),
        "The server's library refuses to receive the message, and names this request's exact size.",
    ),
    Row(
        "No connection, or a failed TLS handshake",
        "not_done",
        "upstream_unreachable",
        down,
        "`Channels` lends only a channel that is ready, and no call is begun without one.",
    ),
    *(
        Row("`UNAUTHENTICATED`, `PERMISSION_DENIED`", "not_done", "upstream_auth", declined(status), why)
        for status, why in TURNED_AWAY.items()
    ),
    Row(
        "`UNIMPLEMENTED`",
        "not_done",
        "upstream_error",
        declined("UNIMPLEMENTED"),
        "doc/statuscodes.md: a server gives it for a method, compression or count of requests that it "
        "cannot take. "
        "A client gives it for a wrong count of answers, but never this one, "
        "which reads each answer as a stream.",
    ),
    Row(
        "`RESOURCE_EXHAUSTED`, if `no_effect` lists it",
        "not_done",
        "upstream_rate_limited",
        declined("RESOURCE_EXHAUSTED", no_effect=["RESOURCE_EXHAUSTED"]),
        "The manifest's author vouches for it.",
    ),
    *(
        Row(
            "`RESOURCE_EXHAUSTED` otherwise",
            "maybe_done",
            "upstream_rate_limited",
            partial(placed, note=note),
        )
        for note in ("RESOURCE_EXHAUSTED", "relay")
    ),
    *(
        Row(
            "`UNAVAILABLE` once connected, or a lost connection",
            "maybe_done",
            "upstream_disconnected",
            provoke,
        )
        for provoke in (partial(placed, note="UNAVAILABLE"), cut)
    ),
    Row("`DEADLINE_EXCEEDED`", "maybe_done", "timeout", partial(placed, note="DEADLINE_EXCEEDED")),
    *(
        Row("Any other status", "maybe_done", "upstream_error", partial(placed, note=note))
        for note in ("raise", "INTERNAL", "DATA_LOSS", "CANCELLED")
    ),
    Row("A refusal after a first message", "maybe_done", "upstream_rejected", refused_halfway),
]
