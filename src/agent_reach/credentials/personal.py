"""The credentials of which each user has their own. The configuration says how one is obtained."""

import hashlib
from typing import Any, Literal, Self

from pydantic import model_validator

from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.oauth import TokenEndpoint
from agent_reach.credentials.providers import Provider, ProviderConfig, ProviderContext, ProviderUrl, Text
from agent_reach.net.addresses import Privacy
from agent_reach.protocol import jsonio

# Only until the credential is set. What is stored has them all.
_DISCOVERED: Any = None
_SET_BY_THE_GATEWAY = frozenset(
    (
        "response_type",
        "client_id",
        "redirect_uri",
        "scope",
        "state",
        "code_challenge",
        "code_challenge_method",
    )
)


class PersonalConfig(ProviderConfig):
    # By an app's name, the page to which the browser of a user for whom it vouches goes back.
    # With none, the user carries a code to the app.
    return_urls: dict[Text, ProviderUrl] = {}

    @property
    def terms(self) -> str:
        """Stands for every place to which a grant is sent. A grant serves only the terms it was made on."""
        return self.type

    def open(self, context: ProviderContext) -> Provider:
        return _Nobodys()


class UserSecretConfig(PersonalConfig):
    type: Literal["user_secret"]
    # What the user is asked for.
    label: Text

    def secrets(self) -> list[str]:
        return []


class UserOAuthConfig(TokenEndpoint, PersonalConfig):
    """Its `params` go to `authorize_url`."""

    type: Literal["oauth2_user"]
    # An MCP server's address. With it, what is left out is discovered.
    resource: ProviderUrl | None = None
    authorize_url: ProviderUrl = _DISCOVERED
    token_url: ProviderUrl = _DISCOVERED
    client_id: Text = _DISCOVERED
    revoke_url: ProviderUrl | None = None
    # The `iss` that must come back with a code. Without it, any must be at `authorize_url`'s origin.
    issuer: Text | None = None
    # If not, a code may also come back with no `iss`.
    sends_issuer: bool = True
    # Discovery fills in these: how private the resource is, which its addresses may not exceed, and of a
    # client that it registered, the redirect address and the end of its secret.
    privacy: Privacy | None = None
    registered_for: str | None = None
    client_expires_at: float | None = None

    @model_validator(mode="after")
    def _is_whole_or_discoverable(self) -> Self:
        missing = [
            name for name in ("authorize_url", "token_url", "client_id") if getattr(self, name) is None
        ]
        if missing and (self.resource is None or self.authorize_url or self.token_url):
            raise ValueError(f"give {missing[0]}, or only an MCP server's address as `resource`")
        if self.client_secret and self.client_id is None:
            raise ValueError("give the client_id that client_secret belongs to")
        return self

    def _privacy(self) -> Privacy | None:
        return self.privacy

    @model_validator(mode="after")
    def _leaves_the_protocol_alone(self) -> Self:
        if taken := _SET_BY_THE_GATEWAY & self.params.keys():
            raise ValueError(f"take {min(taken)} out of `params`; the gateway sets it")
        return self

    @property
    def terms(self) -> str:
        named = [str(self.token_url), self.client_id, str(self.revoke_url)]
        named += [str(self.resource)] if self.resource else []
        if self.egress and (self.egress.proxy or self.egress.ca):
            named += [str(self.egress.proxy), str(self.egress.ca)]
        return hashlib.sha256(jsonio.dumps(named)).hexdigest()

    @property
    def endpoint(self) -> TokenEndpoint:
        """RFC 8707 has `resource` repeated to the token endpoint. A refresh keeps the scope given."""
        resource = {name: value for name, value in self.params.items() if name == "resource"}
        return self.model_copy(update={"params": resource, "scope": None})


class _Nobodys(Provider):
    """What is lent where no user's account was chosen at admission."""

    async def fetch(self, scope: str | None) -> str:
        raise CredentialError(
            "each user has their own, and none is lent to a health check, to discovery, or to a connector "
            "that would keep it for other users' calls; use a shared credential there, or in a Python "
            "connector list this one in `personal_credentials`"
        )
