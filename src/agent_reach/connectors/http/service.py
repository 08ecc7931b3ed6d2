"""The manifest keys of any system that is reached over HTTP."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator
from yarl import URL

from agent_reach.connectors.http.auth import ApiKey, Basic, Bearer, OneOrSeveral, PathKey, listed
from agent_reach.connectors.http.request import HeaderText, PlainHeaderName
from agent_reach.connectors.http.signing import Signature, TemplateSignature
from agent_reach.connectors.http.sigv4 import NEEDS_EXTRA, AwsSigV4
from agent_reach.connectors.network import NetworkManifest
from agent_reach.manifest.models import HealthCheck
from agent_reach.net.policy import Endpoint


def usable_url(text: str, *, query: bool = False) -> str:
    text = text.strip()
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.raw_host or any(c in "{}" or c <= " " for c in text):
        raise ValueError("must be a full address, such as https://crm.example.com/api")
    if url.user is not None or url.password is not None:
        raise ValueError("must hold no user or password; use `auth` with `type: basic`")
    if query and url.fragment:
        raise ValueError("must hold no `#`")
    if not query and (url.query_string or url.fragment):
        raise ValueError("must hold no `?` or `#`; put a query in each action's request, and a key in `auth`")
    return text


BaseUrl = Annotated[str, AfterValidator(usable_url)]
Auth = Annotated[
    Bearer | Basic | ApiKey | PathKey | TemplateSignature | AwsSigV4, Field(discriminator="type")
]


class HttpHealthCheck(HealthCheck):
    path: Annotated[str, StringConstraints(pattern=r"^(/[!-~]*)?$")] = ""


class HttpService(NetworkManifest):
    base_url: BaseUrl
    headers: dict[PlainHeaderName, HeaderText] = {}
    auth: OneOrSeveral[Auth] | None = None
    health_check: HttpHealthCheck | None = None

    @model_validator(mode="after")
    def _tls_is_used(self) -> Self:
        if (self.egress.ca or self.egress.client_certificate) and any(not e.tls for e in self.endpoints()):
            raise ValueError(
                "egress's `ca` and `client_certificate` need a `base_url` that starts with https"
            )
        return self

    @model_validator(mode="after")
    def _one_signature(self) -> Self:
        if sum(isinstance(use, Signature) for use in listed(self.auth)) > 1:
            raise ValueError("`auth` has two signatures, and each would have to cover the other; keep one")
        return self

    def mistakes(self) -> Iterable[tuple[tuple[str | int, ...], str]]:
        yield from super().mistakes()
        if any(isinstance(use, AwsSigV4) for use in listed(self.auth)) and not find_spec("botocore"):
            yield ("auth",), NEEDS_EXTRA

    def endpoints(self) -> list[Endpoint]:
        return [Endpoint.of(URL(self.base_url))]

    def auth_entries(self) -> list[Auth]:
        """All that put a credential into each request."""
        return listed(self.auth)

    def kept_credentials(self) -> list[str]:
        return NetworkManifest.credential_names(self)

    def credential_names(self) -> list[str]:
        return super().credential_names() + [use.credential for use in self.auth_entries()]
