"""Publishes an action's message, and sorts what the broker says of it."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from aiormq import exceptions
from pamqp.commands import Basic

from agent_reach.connectors.amqp.delays import asks_for_delay, delays
from agent_reach.connectors.amqp.manifest import AmqpAction, AmqpManifest, Message, Publish
from agent_reach.connectors.amqp.session import AmqpSession
from agent_reach.connectors.base import (
    Failure,
    Host,
    Invocation,
    Outcome,
    Outgoing,
    SavedAnswer,
    Success,
    UnusableAnswer,
)
from agent_reach.connectors.http.describing import body_of
from agent_reach.connectors.login import Account
from agent_reach.connectors.network import disconnected, proxy_login, tls_context, unreachable
from agent_reach.credentials.errors import CredentialError
from agent_reach.net.pool import Pool
from agent_reach.net.route import ConnectionInfo, Route, Unreachable
from agent_reach.protocol.garbled import legible

T = TypeVar("T")

# One message at a time on each, so that a channel's error belongs to exactly one call.
_CONNECTIONS = 32
_PERSISTENT = 2
_TYPE_TRUSTED_SECONDS = 60.0
_BLOCKED = "The broker takes no messages for now: it is short of memory or disk."
_TROUBLE = (Unreachable, OSError, exceptions.AMQPError, exceptions.ChannelInvalidStateError)


class AmqpConnector:
    def __init__(self, manifest: AmqpManifest, host: Host) -> None:
        self._manifest = manifest
        self._route = Route(manifest.endpoints()[0], manifest.egress, host.off_limits)
        self._pool = Pool(self._route, _CONNECTIONS, AmqpSession.usable, self._retire)
        # A connection that the broker has blocked, kept only to hear when that ends.
        self._blocked: AmqpSession | None = None
        self._watch: asyncio.Timeout | None = None
        self._closed = False
        # For each exchange that was found to delay messages, until when that is believed.
        self._delays_until: dict[str, float] = {}

    async def close(self) -> None:
        self._closed = True
        if self._watch is not None and not self._watch.expired():
            self._watch.reschedule(0)
        await self._pool.close()

    async def check(self, invocation: Invocation) -> Failure | None:
        async def look(session: AmqpSession) -> None:
            for name in {action.publish.exchange for action in self._manifest.actions} - {""}:
                await session.run(session.channel.exchange_declare(name, passive=True))

        return await self._with_session(look, invocation)

    async def call(self, invocation: Invocation) -> Outcome:
        invocation.may_have_left = False
        action = invocation.action
        assert isinstance(action, AmqpAction)
        try:
            message = action.publish.message(invocation.params)
        except ValueError as problem:
            return _unmade(problem)
        properties = Basic.Properties(
            content_type=message.content_type,
            headers=message.headers | invocation.trace_headers(),
            delivery_mode=_PERSISTENT,
            message_id=invocation.idempotency_key,
            timestamp=datetime.now(UTC),
        )

        async def publish(session: AmqpSession) -> Outcome:
            await session.unblocked()
            session.writer.leaving = invocation.leaving
            try:
                await session.run(
                    session.channel.basic_publish(
                        message.body,
                        exchange=action.publish.exchange,
                        routing_key=message.routing_key,
                        properties=properties,
                        mandatory=True,
                    )
                )
            except exceptions.PublishError:
                if failure := await self._returned(session, action.publish, message):
                    return failure
            except exceptions.DeliveryError:
                return _confirmation(invocation, acked=False)
            return _confirmation(invocation, acked=True)

        return await self._with_session(publish, invocation)

    async def _returned(self, session: AmqpSession, publish: Publish, message: Message) -> Failure | None:
        """None if the broker has kept the message for later all the same."""
        kept = publish.delayed if publish.exchange and asks_for_delay(message.headers) else False
        if kept or (kept is None and time.monotonic() < self._delays_until.get(publish.exchange, 0)):
            return None
        if kept is None and (kept := await delays(session, publish.exchange)):
            self._delays_until[publish.exchange] = time.monotonic() + _TYPE_TRUSTED_SECONDS
            return None
        cause = f"No queue takes messages with the routing key '{message.routing_key}'"
        if kept is False:
            return Failure("business", "upstream_rejected", f"{cause}.")
        doubt = "but an exchange may have kept this one for later. The action's `publish.delayed` would tell"
        return Failure("maybe_done", "upstream_error", f"{cause} now, {doubt}.")

    async def _with_session(
        self, work: Callable[[AmqpSession], Awaitable[T]], invocation: Invocation
    ) -> T | Failure:
        if self._blocked is not None and self._blocked.connected:
            return Failure("not_done", "upstream_error", _BLOCKED, True)
        account = await self._manifest.auth.account(invocation)
        if not account.password:
            # aiormq would send `guest` in its place.
            raise CredentialError(f"The credential {self._manifest.auth.credential} has no password")
        context = await tls_context(self._manifest.egress, invocation) if self._route.endpoint.tls else None
        opener = partial(self._open, account, context, invocation)
        try:
            async with self._pool.lend(opener, invocation, (account, context)) as session:
                return await work(session)
        except _TROUBLE as error:
            if not invocation.may_have_left and time.monotonic() >= invocation.deadline:
                raise TimeoutError from error
            return _failure(error, invocation)

    async def _open(
        self, account: Account, context: ssl.SSLContext | None, invocation: Invocation
    ) -> tuple[AmqpSession, ConnectionInfo]:
        login = await proxy_login(self._route.policy, invocation)
        made, link = await self._route.connect(invocation.facts, invocation.deadline, login)
        name = self._route.endpoint.host if context else None
        async with asyncio.timeout(self._manifest.egress.connect_timeout):
            streams = await asyncio.open_connection(sock=made, ssl=context, server_hostname=name)
            session = AmqpSession(*streams, self._manifest.vhost, *account)
            try:
                await session.start()
            except BaseException:
                self._pool.drop(session)
                raise
        return session, link

    def _retire(self, session: AmqpSession) -> Awaitable[None]:
        session.writer.leaving = None
        return self._close_when_unblocked(session)

    async def _close_when_unblocked(self, session: AmqpSession) -> None:
        """While the broker blocks it, other calls are refused unsent, rather than left in doubt too."""
        try:
            if self._blocked is None and not self._closed:
                with suppress(TimeoutError):
                    try:
                        async with asyncio.timeout(self._manifest.egress.max_age) as self._watch:
                            self._blocked = session
                            await session.unblocked()
                    finally:
                        self._blocked = self._watch = None
        finally:
            await session.close()


def describe(manifest: AmqpManifest, invocation: Invocation) -> Outgoing:
    assert isinstance(invocation.action, AmqpAction)
    publish = invocation.action.publish
    message = publish.message(invocation.params)
    properties = {
        "exchange": publish.exchange,
        "routing_key": message.routing_key,
        "content_type": message.content_type,
        "message_id": invocation.idempotency_key,
        "headers": message.headers | invocation.trace_headers(),
    }
    return Outgoing("PUBLISH", manifest.url, properties, body_of(message.body, message.content_type))


async def read_saved(manifest: AmqpManifest, invocation: Invocation, saved: SavedAnswer) -> Outcome:
    assert isinstance(invocation.action, AmqpAction)
    try:
        invocation.action.publish.message(invocation.params)
    except ValueError as problem:
        return _unmade(problem)
    if (word := saved.body.strip()) not in (b"ack", b"nack"):
        raise UnusableAnswer("a broker only confirms a message or fails to; write `ack` or `nack`")
    return _confirmation(invocation, acked=word == b"ack")


def _unmade(problem: ValueError) -> Failure:
    return Failure("business", "invalid_params", f"The message could not be made: {problem}.")


def _confirmation(invocation: Invocation, *, acked: bool) -> Outcome:
    if acked:
        return Success({"message_id": invocation.idempotency_key})
    # A nack comes when any one queue fails to take it. Others may have it all the same.
    cause = "The broker did not confirm the message: a queue is full or has failed."
    return Failure("maybe_done", "upstream_error", cause, True)


def _failure(error: Exception, invocation: Invocation) -> Failure:
    """The broker closes a channel over a message before it routes it."""
    last = error.args[-1] if error.args else ""
    said = legible(last.decode(errors="replace") if isinstance(last, bytes) else str(last))
    if isinstance(error, exceptions.ChannelNotFoundEntity):
        return Failure("not_done", "upstream_error", f"The broker answered {said}")
    if isinstance(error, exceptions.ChannelAccessRefused):
        return Failure("not_done", "upstream_auth", f"The broker answered {said}")
    if isinstance(error, exceptions.ChannelPreconditionFailed):
        return Failure("business", "upstream_rejected", f"The broker answered {said}")
    if invocation.may_have_left:
        return disconnected(invocation)
    if isinstance(error, Unreachable | ssl.SSLError):
        return unreachable(error)
    if isinstance(error, exceptions.ProbableAuthenticationError | exceptions.AuthenticationError):
        return Failure("not_done", "upstream_auth", "The broker refused the login.", stale_credential=True)
    if "Connection.Close" in said or "NOT_ALLOWED" in said:
        cause = "The broker did not open the virtual host: it is missing, full, or closed to this user."
        return Failure("not_done", "upstream_auth", cause)
    return disconnected(invocation)
