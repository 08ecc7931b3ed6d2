"""The manifest keys of any system that is reached over HTTP."""

from typing import Annotated

from pydantic import AfterValidator, StringConstraints
from yarl import URL

from agent_reach.connectors.http.auth import Auth
from agent_reach.connectors.http.request import HeaderText, PlainHeaderName
from agent_reach.connectors.manifest import HealthCheck
from agent_reach.connectors.network import NetworkManifest
from agent_reach.egress.policy import Endpoint


def _usable_url(text: str) -> str:
    text = text.strip()
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.raw_host or any(c in "{}" or c <= " " for c in text):
        raise ValueError("must be a full address, such as https://crm.example.com/api")
    if url.user is not None or url.password is not None:
        raise ValueError("must hold no user or password; use `auth` with `type: basic`")
    if url.query_string or url.fragment:
        raise ValueError("must hold no `?` or `#`; put a query in each action's request, and a key in `auth`")
    return text


BaseUrl = Annotated[str, AfterValidator(_usable_url)]


class HttpHealthCheck(HealthCheck):
    path: Annotated[str, StringConstraints(pattern=r"^(/[!-~]*)?$")] = ""


class HttpService(NetworkManifest):
    base_url: BaseUrl
    headers: dict[PlainHeaderName, HeaderText] = {}
    auth: Auth | None = None
    health_check: HttpHealthCheck | None = None

    def endpoints(self) -> list[Endpoint]:
        return [Endpoint.of(URL(self.base_url))]

    def credential_names(self) -> list[str]:
        return super().credential_names() + ([self.auth.credential] if self.auth else [])
