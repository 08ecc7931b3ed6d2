"""The dialogue with a mail server. Every recipient is accepted before any of the mail is sent."""

import asyncio
import ssl
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from functools import partial
from typing import Any, cast

import aiosmtplib
from aiosmtplib import SMTP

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
from agent_reach.connectors.login import Account
from agent_reach.connectors.network import disconnected, proxy_login, tls_context, unreachable
from agent_reach.connectors.smtp.attachments import AttachmentFetcher
from agent_reach.connectors.smtp.draft import InvalidMail, Mailbox, mailbox_of
from agent_reach.connectors.smtp.manifest import SmtpAction, SmtpManifest
from agent_reach.connectors.smtp.mime import Mail, rendered
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.net.pool import Pool
from agent_reach.net.route import ConnectionInfo, Route, Unreachable
from agent_reach.net.sockets import drained, send_last
from agent_reach.protocol.garbled import legible

# Mail servers allow a client few connections.
CONNECTIONS = 8
_NOT_LOGGED_IN = (530, 534, 535, 538)
_CLOSING, _TOO_BIG = 421, 552
_ERRORS = (aiosmtplib.SMTPException, Unreachable, OSError)


class SmtpConnector:
    def __init__(self, manifest: SmtpManifest, host: Host) -> None:
        self._manifest = manifest
        self._sender = mailbox_of(manifest.sender, "from")
        self._route = Route(manifest.endpoints()[0], manifest.egress, host.off_limits)
        self._pool: Pool[SMTP] = Pool(self._route, CONNECTIONS, lambda client: client.is_connected, _drop)
        self._attachments = AttachmentFetcher(host.off_limits)
        # Bounds the memory that attachments take.
        self._turns = asyncio.Semaphore(CONNECTIONS)

    async def close(self) -> None:
        await self._pool.close()
        await self._attachments.close()

    async def check(self, invocation: Invocation) -> Failure | None:
        invocation.may_have_left = False
        try:
            async with await self._connection(invocation, self._sender) as client:
                await client.noop()
        except _ERRORS as error:
            return _failure(error, invocation)
        return None

    async def call(self, invocation: Invocation) -> Outcome:
        invocation.may_have_left = False
        try:
            async with self._turns:
                return await self._send(invocation)
        except InvalidMail as problem:
            return Failure("business", "invalid_params", str(problem))
        except _ERRORS as error:
            if type(error) is TimeoutError:
                raise
            return _failure(error, invocation)

    async def _send(self, invocation: Invocation) -> Outcome:
        assert isinstance(invocation.action, SmtpAction)
        draft = invocation.action.draft(invocation.params)
        if failure := await self._attachments.fill(draft.attachments, invocation):
            return failure
        sender = draft.sender or self._sender
        message_id = _message_id(invocation, sender)
        mail = await asyncio.to_thread(rendered, draft, sender, message_id, invocation.trace_headers())
        async with await self._connection(invocation, sender) as client:
            if failure := _too_big(client, mail):
                return failure
            size = [f"SIZE={mail.size}"] if client.supports_extension("size") else []
            await client.mail(sender.address, options=size)
            await _name_recipients(client, draft.recipients)
            said = await _hand_over(client, mail, invocation)
        return _taken(message_id, draft.recipients, said)

    async def _connection(self, invocation: Invocation, sender: Mailbox) -> AbstractAsyncContextManager[SMTP]:
        manifest = self._manifest
        context = None if manifest.tls == "none" else await tls_context(manifest.egress, invocation)
        account = await manifest.auth.account_for(invocation, sender.address) if manifest.auth else None
        opener = partial(self._open, invocation, context, account)
        return self._pool.lend(opener, invocation, (context, account))

    async def _open(
        self, invocation: Invocation, context: ssl.SSLContext | None, account: Account | None
    ) -> tuple[SMTP, ConnectionInfo]:
        endpoint = self._route.endpoint
        sock, link = await self._route.connect(
            invocation.facts, login=await proxy_login(self._route.policy, invocation)
        )
        own = sock.getsockname()[0]
        client = SMTP(
            sock=sock,
            hostname=endpoint.host,
            # An address is always a valid greeting, and takes no lookup.
            local_hostname=f"[IPv6:{own}]" if ":" in own else f"[{own}]",
            use_tls=endpoint.tls,
            start_tls=context is not None and not endpoint.tls,
            tls_context=context,
            timeout=None,
        )
        try:
            await client.connect()
            if account and self._manifest.auth:
                await self._manifest.auth.log_in(client, account)
            elif client.is_ehlo_or_helo_needed:
                # To learn its SIZE. One that knows only HELO is greeted so before the first mail.
                with suppress(aiosmtplib.SMTPHeloError):
                    await client.ehlo()
        except BaseException:
            _drop(client)
            # The transport lets go of the socket on the loop's next turn, if it ever had it.
            asyncio.get_running_loop().call_later(0.1, sock.close)
            raise
        return client, link


def describe(manifest: SmtpManifest, invocation: Invocation) -> Outgoing:
    """From the fields as they are given, since a masked address would not pass for one."""
    assert isinstance(invocation.action, SmtpAction)
    fields, server = invocation.action.fields(invocation.params), manifest.endpoints()[0]
    sender = _mailbox(written := fields.get("from") or manifest.sender)
    recipients = (_mailbox(each).address for name in ("to", "cc", "bcc") for each in _given(fields, name))
    auth = manifest.auth
    headers = {
        "AUTH": auth and auth.type == "oauth2" and f"{auth.username or sender.address}, Bearer {REDACTED}",
        "MAIL FROM": sender.address,
        "RCPT TO": ", ".join(dict.fromkeys(recipients)),
        "From": written,
        **{name.title(): ", ".join(_given(fields, name)) for name in ("to", "cc")},
        "Reply-To": ", ".join(_given(fields, "reply_to")),
        "Subject": fields.get("subject"),
        "Message-ID": _message_id(invocation, sender),
        **invocation.trace_headers(),
    }
    names = (
        each.get("filename") or each.get("file") if isinstance(each, dict) else each
        for each in _given(fields, "attachments")
    )
    parts = [
        *_given(fields, "text"),
        *_given(fields, "html"),
        *(f"[attachment {name or ''}]" for name in names),
    ]
    shown = {name: text for name, text in headers.items() if text}
    return Outgoing("MAIL", f"smtp://{server.host}:{server.port}", shown, "\n\n".join(parts))


async def read_saved(manifest: SmtpManifest, invocation: Invocation, saved: SavedAnswer) -> Outcome:
    """The server's line after the mail."""
    assert isinstance(invocation.action, SmtpAction)
    try:
        draft = invocation.action.draft(invocation.params)
    except InvalidMail as problem:
        return Failure("business", "invalid_params", str(problem))
    line = f"{saved.status or ''} {saved.body.decode(errors='replace')}".strip()
    code, said = line[:3], line[4:]
    if not (code.isdecimal() and code[0] in "245"):
        raise UnusableAnswer("write the mail server's last line, such as `250 queued` or `554 refused`")
    if code[0] != "2":
        return _refusal(aiosmtplib.SMTPDataError(int(code), said), sent=True)
    sender = draft.sender or mailbox_of(manifest.sender, "from")
    return _taken(_message_id(invocation, sender), draft.recipients, _words(said))


def _taken(message_id: str, recipients: list[str], said: str) -> Success:
    return Success({"message_id": message_id, "recipients": recipients, "server_reply": said})


def _given(fields: dict[str, Any], name: str) -> list[Any]:
    value = fields.get(name)
    return [each for each in (value if isinstance(value, list) else [value]) if each]


def _mailbox(text: str) -> Mailbox:
    with suppress(InvalidMail):
        return mailbox_of(text, "")
    return Mailbox("", text)


def _message_id(invocation: Invocation, sender: Mailbox) -> str:
    return f"<{invocation.idempotency_key}@{sender.address.rpartition('@')[2]}>"


def _drop(client: SMTP) -> None:
    if client.transport is not None:
        client.transport.abort()  # type: ignore[attr-defined]
    client.close()


def _too_big(client: SMTP, mail: Mail) -> Failure | None:
    """Many servers that name their limit still take the whole mail before they refuse it."""
    most = client.esmtp_extensions.get("size", "")
    if not (most.isdecimal() and 0 < int(most) < mail.size):
        return None
    message = (
        f"The mail has {mail.size} bytes once it is encoded, and the mail server takes at most {most}. "
        "Attach less, or send a link instead."
    )
    return Failure("business", "upstream_rejected", message, details={"status": _TOO_BIG})


async def _name_recipients(client: SMTP, recipients: list[str]) -> None:
    refused = []
    for address in recipients:
        try:
            await client.rcpt(address)
        except aiosmtplib.SMTPRecipientRefused as error:
            if error.code < 500 or error.code in _NOT_LOGGED_IN:
                raise
            refused.append(error)
            if not client.is_connected:
                break
    if refused:
        raise aiosmtplib.SMTPRecipientsRefused(refused)


async def _hand_over(client: SMTP, mail: Mail, invocation: Invocation) -> str:
    """DATA in steps, unlike `SMTP.data`: until the final dot has left, no server delivers anything."""
    answer = await client.execute_command(b"DATA")
    if answer.code != 354:
        raise aiosmtplib.SMTPDataError(answer.code, answer.message)
    protocol, transport = client.protocol, cast(asyncio.WriteTransport | None, client.transport)
    if protocol is None or transport is None:
        raise ConnectionResetError
    async with aclosing(mail.data(invocation.files)) as pieces:
        async for piece in pieces:
            await drained(transport)
            protocol.write(piece)
    await send_last(transport, b"\r\n.\r\n", invocation.leaving)
    answer = await protocol.read_response()
    invocation.facts["status"] = answer.code
    if not 200 <= answer.code < 300:
        raise aiosmtplib.SMTPDataError(answer.code, answer.message)
    return _words(answer.message)


def _words(message: str) -> str:
    return legible(message).replace("\n", " ")


def _failure(error: Exception, invocation: Invocation) -> Failure:
    invocation.facts.setdefault("error", type(error).__name__)
    if isinstance(error, aiosmtplib.SMTPRecipientsRefused):
        reasons = "; ".join(f"{e.recipient} ({e.code} {_words(e.message)})" for e in error.recipients)
        details = {"refused": [each.recipient for each in error.recipients]}
        message = f"Nobody got the mail, because the mail server refused {reasons}."
        return Failure("business", "upstream_rejected", message, details=details)
    if isinstance(error, aiosmtplib.SMTPResponseException) and 400 <= error.code < 600:
        invocation.facts["status"] = error.code
        return _refusal(error, invocation.may_have_left)
    if invocation.may_have_left:
        return disconnected(invocation)
    for cause in (error, error.__cause__):
        if isinstance(cause, Unreachable | ssl.SSLError):
            return unreachable(cause)
    if isinstance(error, OSError):
        return disconnected(invocation)
    said = _words(getattr(error, "message", "")).rstrip(".")
    message = f"The mail server does not fit the connector's `port`, `tls` or `auth`: {said}."
    return Failure("not_done", "upstream_unreachable", message)


def _refusal(error: aiosmtplib.SMTPResponseException, sent: bool) -> Failure:
    message, details = (
        f"The mail server answered {error.code}: {_words(error.message)}",
        {"status": error.code},
    )
    if error.code == _CLOSING and sent:
        # A server that is being stopped says this at any moment, even with the mail already queued.
        return Failure("maybe_done", "upstream_disconnected", message, True, details=details)
    if error.code < 500:
        return Failure("not_done", "upstream_error", message, True, details=details)
    if error.code in _NOT_LOGGED_IN or isinstance(error, aiosmtplib.SMTPAuthenticationError):
        return Failure("not_done", "upstream_auth", message, details=details, stale_credential=True)
    if isinstance(error, aiosmtplib.SMTPDataError) or error.code == _TOO_BIG:
        return Failure("business", "upstream_rejected", message, details=details)
    return Failure("not_done", "upstream_error", message, details=details)
