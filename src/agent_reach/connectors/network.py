"""What the kinds that reach a system over the network share."""

import ssl
from typing import Self

from pydantic import Field, model_validator

from agent_reach.connectors.base import Failure, Invocation
from agent_reach.credentials.errors import CredentialError
from agent_reach.manifest.models import Manifest
from agent_reach.net.addresses import refusal
from agent_reach.net.policy import Egress, Endpoint
from agent_reach.net.route import Unreachable
from agent_reach.net.tls import UnusableCertificate, shared_context


class NetworkManifest(Manifest):
    egress: Egress = Field(default_factory=Egress)

    @model_validator(mode="after")
    def _allowed_addresses(self) -> Self:
        for host in (*(each.host for each in self.endpoints()), *map(str, self.egress.addresses)):
            if problem := refusal(host, 0, ()):
                raise ValueError(problem)
        return self

    def egress_to(self, endpoint: Endpoint) -> Egress:
        return self.egress

    def egress_for_tokens(self, credential: str) -> Egress | None:
        # A proxy's login is tied to the proxy alone, and could not be fetched through it anyway.
        is_tied = credential != self.egress.proxy_credential and credential in self.credential_names()
        return self.egress if is_tied else None

    def credential_names(self) -> list[str]:
        return [name for name in (self.egress.client_certificate, self.egress.proxy_credential) if name]


async def proxy_login(policy: Egress, invocation: Invocation) -> str | None:
    if (name := policy.proxy_credential) is None:
        return None
    if ":" not in (login := await invocation.get_credential(name, None)):
        raise CredentialError(f"Credential {name} is a proxy's login, and must read user:password.")
    return login


async def client_certificate(policy: Egress, invocation: Invocation) -> str | None:
    name = policy.client_certificate
    return await invocation.get_credential(name, None) if name else None


async def tls_context(policy: Egress, invocation: Invocation) -> ssl.SSLContext:
    """The same object for as long as the client certificate stays the same."""
    try:
        return await shared_context(policy.ca, await client_certificate(policy, invocation))
    except UnusableCertificate as error:
        raise CredentialError(f"Credential {policy.client_certificate} is unusable: {error}.") from None


def unreachable(error: Unreachable | ssl.SSLError) -> Failure:
    """For a connection that was never made."""
    if isinstance(error, Unreachable) and isinstance(error.__cause__, ssl.SSLError):
        error = error.__cause__
    if isinstance(error, ssl.SSLCertVerificationError):
        return Failure("not_done", "upstream_unreachable", "The system's TLS certificate is not trusted.")
    if isinstance(error, ssl.SSLError):
        return Failure("not_done", "upstream_unreachable", "The TLS handshake with the system failed.", True)
    return Failure("not_done", "upstream_unreachable", str(error), transient=error.step != "refused")


def disconnected(invocation: Invocation) -> Failure:
    """For a connection that broke."""
    if invocation.may_have_left:
        return Failure(
            "maybe_done", "upstream_disconnected", "The connection was lost before an answer.", True
        )
    return Failure("not_done", "upstream_unreachable", "The connection was lost before sending.", True)
