"""Where a connector's system is, and a manifest's `egress`: how to get there."""

import re
import ssl
from typing import Annotated, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    IPvAnyAddress,
    PlainSerializer,
    model_validator,
)
from yarl import URL

from agent_reach.net.addresses import refusal

_STRAY = re.compile(r"[\s@?#]")


class Endpoint(NamedTuple):
    scheme: str
    host: str
    port: int
    # TLS begins with the first byte, as in HTTPS. False where a protocol switches to it later.
    tls: bool = False

    @classmethod
    def of(cls, url: URL) -> Self:
        """For an http or https address."""
        return cls(url.scheme, url.raw_host or "", url.port or 0, url.scheme == "https")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{authority(self.host, self.port)}"


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Hop(NamedTuple):
    host: str
    # None: the same as the system's.
    port: int | None
    is_proxy: bool


def hop_of(text: str) -> Hop:
    is_proxy = "://" in text
    if is_proxy and "@" in text:
        raise ValueError("must hold no login; put user:password in a credential, named by `proxy_credential`")
    bare_ipv6 = not is_proxy and text.count(":") > 1 and "[" not in text
    try:
        url = URL(text if is_proxy else f"//[{text}]" if bare_ipv6 else f"//{text}")
        host, port = url.raw_host, url.port
    except ValueError:
        host = None
    if not host or url.scheme not in ("", "http") or url.path not in ("", "/") or _STRAY.search(text):
        raise ValueError("must be a host, a host:port, or a proxy such as http://proxy:3128")
    if problem := refusal(host, port or 0, ()):
        raise ValueError(problem)
    return Hop(host, port, is_proxy)


def _usable_hop(text: str) -> str:
    hop_of(text)
    return text


def _usable_proxy(text: str) -> str:
    if not hop_of(text).is_proxy:
        raise ValueError("must be an address such as http://proxy:3128")
    return text


def _usable_ca(text: str) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, TypeError, ValueError):
        raise ValueError(
            "must be certificates in PEM; to read them from a file, write ${file:ca.pem}"
        ) from None
    return text


Proxy = Annotated[str, AfterValidator(_usable_proxy)]
Authorities = Annotated[str, AfterValidator(_usable_ca)]


class Egress(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    # Keep it under the server's, and any firewall's, or a call can meet a connection that they dropped.
    idle_timeout: float = Field(60.0, gt=0, le=86400)
    # Without it, a busy connection would never follow a change in DNS.
    max_age: float = Field(600.0, gt=0, le=86400)
    # For each lookup and each address. Only after it is the next one tried.
    connect_timeout: float = Field(5.0, gt=0, le=300)
    # Used in place of DNS.
    addresses: list[Annotated[IPvAnyAddress, PlainSerializer(str)]] = Field([], max_length=16)
    proxy: Proxy | None = None
    # The credential that holds `user:password`, for `proxy` and for the proxies among `backups`.
    proxy_credential: str | None = None
    backups: list[Annotated[str, AfterValidator(_usable_hop)]] = Field([], max_length=8)
    # Trusted in place of the system's authorities.
    ca: Authorities | None = None
    # The credential that holds a certificate and its key, in PEM.
    client_certificate: str | None = None

    @model_validator(mode="after")
    def _one_first_way(self) -> Self:
        if self.proxy and self.addresses:
            raise ValueError(
                "a proxy looks the system up itself; remove `addresses`, or move one to `backups`"
            )
        if self.proxy_credential and not self.uses_proxy:
            raise ValueError("`proxy_credential` is a proxy's login; add `proxy`, or remove it")
        return self

    @property
    def uses_proxy(self) -> bool:
        return bool(self.proxies)

    @property
    def proxies(self) -> list[str]:
        return [text for text in (self.proxy, *self.backups) if text and hop_of(text).is_proxy]
