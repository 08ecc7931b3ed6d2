"""A user and a password from a credential, for protocols that log in once for each connection."""

from typing import NamedTuple

from agent_reach.connectors.base import Invocation
from agent_reach.credentials.errors import CredentialError
from agent_reach.manifest.models import Name, Part

# Hiding a shorter word would garble ordinary results.
SHORTEST_HIDDEN = 6


class Account(NamedTuple):
    user: str
    password: str


class Login(Part):
    credential: Name
    # With it, the credential is the password alone.
    username: str | None = None

    async def account(self, invocation: Invocation) -> Account:
        secret = await invocation.get_credential(self.credential, None)
        user, colon, password = (self.username, ":", secret) if self.username else secret.partition(":")
        if not user or not colon or "\0" in user + password:
            raise CredentialError(
                f"The credential {self.credential} must read user:password, unless `auth` has a username"
            )
        if len(password) >= SHORTEST_HIDDEN:
            invocation.disguises += (password,)
        return Account(user, password)
