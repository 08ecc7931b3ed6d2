"""How a request for a token leaves: by the credential's own `egress`, or else by a connector's."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import aiohttp
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from pydantic import BaseModel, model_validator
from yarl import URL

from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.providers import ProviderConfig, Secret
from agent_reach.manifest.models import Manifest
from agent_reach.net.addresses import OffLimits, Privacy
from agent_reach.net.client import Client, Response
from agent_reach.net.policy import Authorities, Egress, Endpoint, Proxy
from agent_reach.net.route import Unreachable
from agent_reach.net.sockets import ProxyLoginRefused
from agent_reach.net.tls import UnusableCertificate, shared_context


class OwnEgress(BaseModel):
    """A credential's `egress`. An empty one says to go directly."""

    model_config = ProviderConfig.model_config

    proxy: Proxy | None = None
    # `user:password`. Were it another credential's name, whoever set this one could send that anywhere.
    proxy_login: Secret | None = None
    ca: Authorities | None = None

    @model_validator(mode="after")
    def _login_is_usable(self) -> Self:
        if self.proxy_login and not (self.proxy and ":" in self.proxy_login):
            raise ValueError("proxy_login must read user:password, and needs a `proxy`")
        return self


class Borrower(NamedTuple):
    """The connector for which a token is asked, and what lends it its proxy's login and its certificate."""

    manifest: Manifest
    # The one that asks.
    credential: str
    lend: Callable[[str, str | None], Awaitable[str]]


# A renewal runs in a task of its own, which inherits this from the call that began it.
borrower: ContextVar[Borrower | None] = ContextVar("borrower", default=None)


@contextmanager
def on_behalf_of(connector: Borrower | None) -> Iterator[None]:
    before = borrower.set(connector)
    try:
        yield
    finally:
        borrower.reset(before)


class NoAnswer(Exception):
    """The message is a cause that holds no address. `refused`: the gateway never calls that one."""

    def __init__(self, cause: str, *, refused: bool = False) -> None:
        super().__init__(cause)
        self.refused = refused


@dataclass(slots=True)
class _Sender:
    deadline: float
    may_have_left: bool = False
    facts: dict[str, Any] = field(default_factory=dict)

    def leaving(self) -> None:
        self.may_have_left = True


@asynccontextmanager
async def requested(
    off_limits: OffLimits,
    own: OwnEgress | None,
    method: str,
    url: URL,
    headers: Mapping[str, str],
    body: bytes | None,
    *,
    deadline: float,
    privacy: Privacy | None = None,
) -> AsyncIterator[Response]:
    """Sends it once, to an address no more private than `privacy`. Raises `NoAnswer` and `CredentialError`.

    The caller bounds the wait. `deadline` only leaves time for a second address.
    """
    there = Endpoint.of(url)
    home, policy, login, tls = await _way(there, own)
    client, fields = Client(home, policy, off_limits), CIMultiDict({"User-Agent": "agent-reach"})
    fields.update(headers)
    try:
        origin, target = str(url.origin()), url.raw_path_qs
        yield await client.send(
            _Sender(deadline), method, origin, target, fields, body, tls, True, privacy, login
        )
    except Unreachable as error:
        cause = error.__cause__
        if isinstance(cause, ProxyLoginRefused):
            raise NoAnswer("the proxy wants a login that it accepts") from None
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise NoAnswer("its certificate is not trusted; name its authority in `egress.ca`") from None
        said = type(cause).__name__ if cause else "its name could not be resolved"
        raise NoAnswer(said, refused=error.step == "refused") from None
    except TimeoutError:
        raise
    except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
        raise NoAnswer(type(error).__name__) from None
    finally:
        await client.close()


async def _way(
    there: Endpoint, own: OwnEgress | None
) -> tuple[Endpoint, Egress, str | None, ssl.SSLContext | None]:
    """The system whose pinned addresses and backups the policy names, the policy, the login and TLS."""
    connector = borrower.get()
    policy = connector.manifest.egress_for_tokens(connector.credential) if connector and own is None else None
    if connector is None or policy is None:
        own = own or OwnEgress()
        tls = await shared_context(own.ca) if there.tls else None
        return there, Egress(proxy=own.proxy), own.proxy_login, tls
    home = next(iter(connector.manifest.endpoints()), there)

    async def lent(name: str | None) -> str | None:
        return await connector.lend(name, None) if name else None

    tls = None
    if there.tls and there == home:
        try:
            tls = await shared_context(policy.ca, await lent(policy.client_certificate))
        except UnusableCertificate as error:
            raise CredentialError(f"{policy.client_certificate} is unusable: {error}") from None
    elif there.tls:
        # A system under a private authority often has its tokens from a public provider.
        tls = await shared_context(policy.ca, and_machines=True)
    return home, policy, await lent(policy.proxy_credential), tls
