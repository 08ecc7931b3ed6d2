"""Logging in to a mail server, with a password or with an OAuth access token."""

import base64
from typing import Literal, Self

from aiosmtplib import SMTP, SMTPAuthenticationError, SMTPException
from pydantic import model_validator

from agent_reach.connectors.base import Invocation
from agent_reach.connectors.login import Account, Login
from agent_reach.credentials.errors import CredentialError

# What RFC 4954 lets the AUTH command itself carry. A longer response waits for the server's prompt.
_MAX_INITIAL_RESPONSE = 490
_GO_ON, _LOGGED_IN = 334, 235


class MailLogin(Login):
    type: Literal["password", "oauth2"] = "password"
    scope: str | None = None

    @model_validator(mode="after")
    def _scope_needs_oauth(self) -> Self:
        if self.scope is not None and self.type != "oauth2":
            raise ValueError("`scope` is for a token; add `type: oauth2`, or remove it")
        return self

    async def account_for(self, invocation: Invocation, sender: str) -> Account:
        """With OAuth, its password is the token."""
        if self.type == "password":
            account = await self.account(invocation)
            sent = [f"\0{account.user}\0{account.password}", account.password]
        else:
            token = await invocation.get_credential(self.credential, self.scope)
            account = Account(self.username or sender, token)
            if not (account.user + token).isprintable():
                raise CredentialError(f"The credential {self.credential}, or `username`, is not one line")
            sent = [response for response, _ in _responses(account).values()]
        invocation.disguises += tuple(
            base64.b64encode(each.encode()).decode() for each in sent if len(each) > 3
        )
        return account

    async def log_in(self, client: SMTP, account: Account) -> None:
        if self.type == "password":
            await client.login(*account)
            return
        if client.is_ehlo_or_helo_needed:
            await client.ehlo()
        responses = _responses(account)
        mechanism = next((each for each in responses if each.lower() in client.server_auth_methods), None)
        if mechanism is None:
            raise SMTPException("it offers neither XOAUTH2 nor OAUTHBEARER")
        response, giving_up = (base64.b64encode(each.encode()) for each in responses[mechanism])
        if len(response) <= _MAX_INITIAL_RESPONSE:
            answer = await client.execute_command(b"AUTH", mechanism.encode(), response)
        elif (answer := await client.execute_command(b"AUTH", mechanism.encode())).code == _GO_ON:
            answer = await client.execute_command(response)
        if answer.code == _GO_ON:
            # A refusal comes as a challenge, and gets its status once that is answered.
            answer = await client.execute_command(giving_up)
        if answer.code != _LOGGED_IN:
            raise SMTPAuthenticationError(answer.code, answer.message)


def _responses(account: Account) -> dict[str, tuple[str, str]]:
    """By mechanism, the preferred one first: what logs in, and what answers a refusal."""
    bearer = f"\1auth=Bearer {account.password}\1\1"
    name = account.user.replace("=", "=3D").replace(",", "=2C")
    return {"XOAUTH2": (f"user={account.user}{bearer}", ""), "OAUTHBEARER": (f"n,a={name},{bearer}", "\1")}
