"""Turns an action's params into a gRPC call, and its messages and status into an outcome."""

import asyncio
import ssl
from collections.abc import AsyncIterable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from google.protobuf.wrappers_pb2 import StringValue
from grpc import StatusCode
from grpc.aio import AioRpcError, Metadata

from agent_reach.connectors.base import (
    MAX_UPSTREAM_BYTES,
    Failure,
    Host,
    Invocation,
    Outcome,
    Outgoing,
    SavedAnswer,
    Success,
    Unread,
    UnusableAnswer,
)
from agent_reach.connectors.grpc.channels import HEALTH, Channels, calling
from agent_reach.connectors.grpc.manifest import GrpcAction, GrpcManifest
from agent_reach.connectors.grpc.statuses import failure_for, request_too_large
from agent_reach.connectors.http.auth import listed, places_in
from agent_reach.connectors.network import unreachable
from agent_reach.net.offload import OffloadFailed, in_turn, offload
from agent_reach.net.route import Unreachable
from agent_reach.protocol import jsonio
from agent_reach.sdk.running import MAX_CHUNK_BYTES

T = TypeVar("T")

# Protobuf's JSON mapping is written in Python. Larger values are translated outside the event loop.
_INLINE_BYTES = 8 * 1024
# About how many times as large a message is in JSON.
_GROWTH = 2
_SERVING = b"\x08\x01"


class _DropConnection(Exception):
    """Has the pool drop a connection and its idle neighbours, which may be dead without a sign."""


class GrpcConnector:
    def __init__(self, manifest: GrpcManifest, host: Host) -> None:
        self._manifest = manifest
        self._channels = Channels(manifest, host.off_limits)

    async def close(self) -> None:
        await self._channels.close()

    async def check(self, invocation: Invocation) -> Failure | None:
        rule = self._manifest.health_check
        # A health request is one string in field 1, as this message is.
        request = StringValue(value=rule.service if rule else "").SerializeToString()
        metadata = await self._channels.metadata(invocation)
        try:
            async with (
                await self._channels.lender(invocation) as channel,
                calling(channel, HEALTH, request, metadata, invocation.deadline) as answers,
            ):
                answer = await anext(answers, None)
        except (Unreachable, ssl.SSLError) as error:
            return unreachable(error)
        except AioRpcError as error:
            # A server without the health service has still answered.
            return None if error.code() is StatusCode.UNIMPLEMENTED else failure_for(error)
        if answer == _SERVING:
            return None
        return Failure("not_done", "upstream_error", "The system says that it is not serving.", True)

    async def call(self, invocation: Invocation) -> Outcome | Unread:
        invocation.may_have_left = False
        action, params = invocation.action, invocation.params
        assert isinstance(action, GrpcAction)
        method = self._manifest.methods[action.name]
        try:
            request = await _translated(
                invocation.caller.tenant, method.encode, params, len(jsonio.dumps(params))
            )
        except ValueError as problem:
            return _unfit(problem)
        metadata = await self._channels.metadata(invocation)
        try:
            async with await self._channels.lender(invocation) as channel:
                deadline, leaving = invocation.deadline, invocation.leaving
                async with calling(channel, method.path, request, metadata, deadline, leaving) as answers:
                    outcome = await _read(answers, self._manifest, action, invocation, len(request))
                if isinstance(outcome, Failure) and outcome.code in ("timeout", "upstream_disconnected"):
                    raise _DropConnection
        except (Unreachable, ssl.SSLError) as error:
            return unreachable(error)
        except _DropConnection:
            pass
        return outcome


def describe(manifest: GrpcManifest, invocation: Invocation) -> Outgoing:
    """The message is in protobuf's JSON form."""
    assert isinstance(invocation.action, GrpcAction)
    pairs = manifest.metadata | invocation.trace_headers() | places_in("header", listed(manifest.auth))
    address = f"{manifest.url.rstrip('/')}/{invocation.action.method}"
    return Outgoing("gRPC", address, {name.lower(): text for name, text in pairs.items()}, invocation.params)


async def read_saved(manifest: GrpcManifest, invocation: Invocation, saved: SavedAnswer) -> Outcome | Unread:
    """The message in JSON, or a list of them for a stream. Or a status's name, with its text."""
    action = invocation.action
    assert isinstance(action, GrpcAction)
    method = manifest.methods[action.name]
    try:
        request = method.encode(invocation.params)
    except ValueError as problem:
        return _unfit(problem)
    if (code := StatusCode.__members__.get(str(saved.status or "OK"))) is None:
        raise UnusableAnswer(f"gRPC has no status {saved.status}; write a name, such as NOT_FOUND")

    async def answers() -> AsyncIterable[bytes]:
        if code is not StatusCode.OK:
            raise AioRpcError(code, Metadata(), Metadata(), saved.body.decode(errors="replace"))
        given = saved.json("the message in protobuf's JSON form")
        for message in given if method.streams and isinstance(given, list) else [given]:
            try:
                yield method.encode_answer(message)
            except ValueError as problem:
                raise UnusableAnswer(f"it is no {method.output.full_name}: {problem}") from None

    return await _read(answers(), manifest, action, invocation, len(request))


def _unfit(problem: ValueError) -> Failure:
    return Failure("business", "invalid_params", f"The params do not fit the request: {problem}")


async def _read(
    stream: AsyncIterable[bytes],
    manifest: GrpcManifest,
    action: GrpcAction,
    invocation: Invocation,
    sent: int,
) -> Outcome | Unread:
    method, tenant = manifest.methods[action.name], invocation.caller.tenant
    messages: list[bytes] = []
    count = size = 0
    truncated, emit = False, invocation.emit if method.streams else None
    try:
        async for raw in stream:
            count += 1
            truncated = truncated or count > action.max_messages or size + len(raw) > MAX_UPSTREAM_BYTES
            if truncated:
                # Hanging up on a write could stop it halfway, so it is heard to its end.
                if action.effect == "read":
                    break
                continue
            size += len(raw)
            messages.append(raw)
            try:
                if emit:
                    chunk = await _chunk(tenant, manifest, action.name, raw)
                    if passed_on := emit(chunk):
                        await asyncio.wait([passed_on])
                    emit = emit if chunk else None
            except ValueError:
                emit = None  # The result will say why.
    except AioRpcError as error:
        invocation.facts["grpc_status"] = error.code().name
        if not method.streams and _too_large_for_us(error):
            return Success(None, f"it is larger than {MAX_UPSTREAM_BYTES} bytes")
        failure = request_too_large(error, sent) or failure_for(error, action.no_effect)
        if count and action.effect != "read":
            # The server had begun, so its refusal is only of the rest.
            failure.certainty, failure.stale_credential = "maybe_done", False
        return failure
    if not (messages or method.streams):
        return Success(None, "it holds no message")
    read = partial(_success, manifest, action.name, truncated, messages)
    return Unread(size * _GROWTH, read) if size > _INLINE_BYTES else read()


async def _chunk(tenant: str, manifest: GrpcManifest, action: str, raw: bytes) -> bytes | None:
    """None if it is too large."""
    as_chunk = partial(_as_chunk, manifest, action)
    if len(raw) <= jsonio.LARGE_BYTES:
        return await _translated(tenant, as_chunk, raw, len(raw))
    with suppress(OffloadFailed):
        if len(raw) <= MAX_CHUNK_BYTES:
            return await offload(tenant, len(raw), as_chunk, raw)
    return None


def _as_chunk(manifest: GrpcManifest, action: str, raw: bytes) -> bytes | None:
    chunk = jsonio.dumps(manifest.methods[action].decode(raw))
    return chunk if len(chunk) <= MAX_CHUNK_BYTES else None


def _success(manifest: GrpcManifest, action: str, truncated: bool, messages: list[bytes]) -> Success:
    method = manifest.methods[action]
    try:
        values = [method.decode(raw) for raw in messages]
    except ValueError as problem:
        return Success(None, str(problem))
    data = {"messages": values, "truncated": truncated} if method.streams else values[0]
    more = (
        f"The system has more messages than these {len(values)}, and they are not kept. To see them, "
        "read with narrower params, or have an operator raise the action's max_messages. "
        "Do not repeat a write for them."
    )
    return Success(data, size=len(jsonio.dumps(data)), warnings=(more,) if truncated else ())


def _too_large_for_us(error: AioRpcError) -> bool:
    said = error.details() or ""
    ours = "CLIENT: Received message larger than max" in said and f"vs. {MAX_UPSTREAM_BYTES})" in said
    return ours and error.code() is StatusCode.RESOURCE_EXHAUSTED


async def _translated(tenant: str, translate: Callable[[Any], T], value: Any, size: int) -> T:
    return translate(value) if size <= _INLINE_BYTES else await in_turn(tenant, size, translate, value)
