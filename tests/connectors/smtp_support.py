"""What the tests of the `smtp` kind share: a real mail server behind a relay."""

import asyncio
import base64
import email
import email.policy
import re
import ssl

import trustme
from aiosmtpd.smtp import SMTP, AuthResult

from tests.connectors.manuals import action
from tests.connectors.relay import relay_to

CA = trustme.CA()
TRUST = {"ca": CA.cert_pem.bytes().decode()}
FIELDS = ("to", "cc", "bcc", "reply_to", "subject", "text", "html", "attachments")
HELLO = {"to": "li@example.com", "subject": "Hi", "text": "Hello"}


class Postbox:
    def __init__(self):
        self.mails, self.envelopes, self.logins, self.verdicts = [], [], [], []
        self.receipt = "250 Queued as 42"
        self.password = b"pass:word"
        self.accepts = lambda user, token: True
        # Who was logged in as each mail came.
        self.accounts = []

    def authenticate(self, server, session, envelope, mechanism, given):
        self.logins.append((given.login, given.password))
        return AuthResult(success=given.password == self.password, handled=False)

    async def auth_XOAUTH2(self, server, args):
        return await self._by_token(server, args, r"user=(.+)\x01auth=Bearer (.+)\x01\x01", b"")

    async def auth_OAUTHBEARER(self, server, args):
        return await self._by_token(server, args, r"n,a=([^,]+),\x01auth=Bearer (.+)\x01\x01", b"\x01")

    async def _by_token(self, server, args, form, giving_up):
        given = base64.b64decode(args[1]) if args[1:] else await server.challenge_auth("")
        self.logins.append(login := re.fullmatch(form, given.decode()).groups())
        if self.accepts(*login):
            return AuthResult(success=True, auth_data=login[0])
        assert await server.challenge_auth('{"status": "401"}') == giving_up
        return AuthResult(success=False, handled=False, message=f"535 5.7.8 Not {base64.b64encode(given)}")

    async def handle_MAIL(self, server, session, envelope, address, options):
        if address.startswith("stranger"):
            return "553 5.7.1 Not your address"
        envelope.mail_from = address
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody"):
            return "550 5.1.1 No such user"
        if address.startswith("later"):
            return "450 4.2.0 Greylisted"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.verdicts:
            return self.verdicts.pop(0)
        self.accounts.append(session.auth_data)
        self.envelopes.append(envelope)
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return self.receipt


async def mail_server(stack, tls="none", **options):
    box, context = Postbox(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    CA.issue_cert("127.0.0.1").configure_cert(context)
    server = await asyncio.get_running_loop().create_server(
        lambda: SMTP(
            box,
            hostname="mail.test",
            tls_context=context if tls == "starttls" else None,
            authenticator=box.authenticate,
            auth_require_tls=tls == "starttls",
            **options,
        ),
        "127.0.0.1",
        0,
        ssl=context if tls == "implicit" else None,
    )
    stack.push_async_callback(asyncio.sleep, 0.02)  # Its connections see that they were cut.
    stack.callback(server.close)
    box.relay = await stack.enter_async_context(relay_to(server.sockets[0].getsockname()[1]))
    return box


def manifest(port, send=None, **keys):
    place = {"kind": "smtp", "host": "127.0.0.1", "port": port, "tls": "none", "from": "shop@example.com"}
    return place | {"actions": [send or action("send", *FIELDS)]} | keys
