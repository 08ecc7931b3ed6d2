"""Connected channels to one server. Each carries one call at a time, so a stuck one harms no other."""

import asyncio
import os
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import lru_cache, partial
from typing import Any

import grpc
from grpc import ChannelConnectivity as State
from grpc.aio import AioRpcError, Channel, UnaryStreamMultiCallable

from agent_reach.connectors.base import MAX_UPSTREAM_BYTES, Invocation
from agent_reach.connectors.grpc.manifest import GrpcManifest
from agent_reach.connectors.http.auth import listed
from agent_reach.connectors.network import client_certificate, tls_context
from agent_reach.credentials.errors import CredentialError
from agent_reach.net.addresses import OffLimits
from agent_reach.net.policy import authority
from agent_reach.net.pool import Pool
from agent_reach.net.route import ConnectionInfo, Route, Unreachable

# The gateway's children all run a new program, so gRPC need not stop its threads around a fork.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

HEALTH = "/grpc.health.v1.Health/Check"
Metadata = tuple[tuple[str, str], ...]
_SIZE = 64
_OPTIONS = (
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
    # Or channels would share one connection, and one memory of its failures.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", MAX_UPSTREAM_BYTES),
)


class Channels:
    def __init__(self, manifest: GrpcManifest, off_limits: OffLimits) -> None:
        self._manifest = manifest
        self._route = Route(manifest.endpoints()[0], manifest.egress, off_limits)
        self._pool: Pool[Channel] = Pool(
            self._route,
            _SIZE,
            lambda channel: channel.get_state() is State.READY,
            lambda channel: channel.close(None),
        )

    async def metadata(self, invocation: Invocation) -> Metadata:
        pairs = {name.lower(): text for name, text in self._manifest.metadata.items()}
        pairs |= invocation.trace_headers()
        for auth in listed(self._manifest.auth):
            proof = auth.proof(await invocation.get_credential(auth.credential, auth.scope))
            if not (proof.text.isascii() and proof.text.isprintable()):
                raise CredentialError(f"The credential {auth.credential} must be ASCII to be sent over gRPC")
            pairs[proof.name.lower()] = proof.text
            invocation.disguises += proof.disguises
        return tuple(pairs.items())

    async def lender(self, invocation: Invocation) -> AbstractAsyncContextManager[Channel]:
        """Entering it gives a channel that is connected. It raises `Unreachable` or `ssl.SSLError`."""
        secure, policy = None, self._manifest.egress
        if self._route.endpoint.tls:
            context = await tls_context(policy, invocation)
            secure = _credentials(context, policy.ca, await client_certificate(policy, invocation))
        return self._pool.lend(partial(self._open, secure, invocation), invocation, secure)

    async def close(self) -> None:
        await self._pool.close()

    async def _open(
        self, secure: grpc.ChannelCredentials | None, invocation: Invocation
    ) -> tuple[Channel, ConnectionInfo]:
        handshakes = []

        async def opener(address: str, port: int) -> Channel:
            try:
                return await self._connect(address, port, secure)
            except ssl.SSLError as error:
                handshakes.append(error)
                raise

        try:
            return await self._route.dial(opener, invocation.facts, invocation.deadline)
        except Unreachable as error:
            raise handshakes[0] if handshakes else error from None

    async def _connect(self, address: str, port: int, secure: grpc.ChannelCredentials | None) -> Channel:
        endpoint = self._route.endpoint
        target = f"{'ipv6' if ':' in address else 'ipv4'}:{authority(address, port)}"
        options = (
            *_OPTIONS,
            # The certificate is checked against the authority, not against the address.
            ("grpc.default_authority", authority(endpoint.host, endpoint.port)),
            # Despite its name, this bounds a handshake, which goes on even after its channel is closed.
            ("grpc.min_reconnect_backoff_ms", max(100, int(self._route.policy.connect_timeout * 1000))),
        )
        if secure is None:
            channel = grpc.aio.insecure_channel(target, options)
        else:
            channel = grpc.aio.secure_channel(target, secure, options)
        try:
            while (state := channel.get_state(try_to_connect=True)) is not State.READY:
                if state is State.TRANSIENT_FAILURE:
                    raise await _cause(channel)
                await channel.wait_for_state_change(state)
        except BaseException:
            self._pool.drop(channel)
            raise
        return channel


@asynccontextmanager
async def calling(
    channel: Channel,
    path: str,
    request: bytes,
    metadata: Metadata,
    deadline: float,
    leaving: Callable[[], None] = lambda: None,
) -> AsyncIterator[AsyncIterator[bytes]]:
    """Sends one message, and gives the answers. Reading them raises `AioRpcError`.

    On the wire a unary answer is a stream of one. Read so, it is seen even if an error follows.
    """
    late = False

    def serialized(message: bytes) -> bytes:
        """gRPC sends from a task of its own, and calls this in the step that does."""
        nonlocal late
        try:
            leaving()
        except TimeoutError:
            late = True
            # It would log any other exception, and send all the same.
            raise asyncio.CancelledError from None
        return message

    method: UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream(path, serialized)
    call = method(request, metadata=metadata, timeout=deadline - time.monotonic())
    answers: Any = aiter(call)
    try:
        yield answers
    except asyncio.CancelledError:
        if late and (task := asyncio.current_task()) and not task.cancelling():
            raise TimeoutError from None
        raise
    finally:
        call.cancel()
        # Left half read, it and the call hold each other, and so the socket, until a garbage collection.
        await answers.aclose()


async def _cause(channel: Channel) -> OSError:
    """gRPC tells why a channel failed only to a call, so this makes a harmless one."""
    try:
        async with calling(channel, HEALTH, b"", (), time.monotonic() + 1) as answers:
            await anext(answers, None)
    except AioRpcError as error:
        cause = (error.details() or "").lower()
        if "certificate_verify_failed" in cause or "verification" in cause:
            return ssl.SSLCertVerificationError()
        if "ssl" in cause or "tls" in cause:
            return ssl.SSLError()
    return ConnectionError()


@lru_cache(maxsize=256)
def _credentials(context: ssl.SSLContext, ca: str | None, certificate: str | None) -> grpc.ChannelCredentials:
    """Trusts what the other kinds trust, rather than the list that comes with gRPC."""
    roots = ca or "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True)))
    pem = certificate.encode() if certificate else None
    return grpc.ssl_channel_credentials(roots.encode() or None, pem, pem)
