"""Requests to Vault or OpenBao, under a token or an AppRole."""

import asyncio
import math
import time
from typing import Annotated, Any, Self
from urllib.parse import quote

import aiohttp
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator
from yarl import URL

from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.providers import Learn, ProviderUrl, Secret, Text
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.net.addresses import OffLimits
from agent_reach.net.bodies import BodyTooLarge, read_body
from agent_reach.net.policy import Egress, Endpoint
from agent_reach.net.session import new_session, was_refused
from agent_reach.net.tls import shared_context
from agent_reach.protocol import jsonio
from agent_reach.protocol.garbled import legible

TIMEOUT = 10
_MAX_REDIRECTS = 3


def _plain_path(text: str) -> str:
    parts = text.strip("/").split("/")
    if not text.isprintable() or {"", ".", ".."} & set(parts):
        raise ValueError("must be names joined by single slashes, such as team/crm")
    return "/".join(parts)


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line")
    return text


def _usable_ca(text: str) -> str:
    try:
        Egress(ca=text)
    except ValueError:
        raise ValueError("must be certificates in PEM") from None
    return text


VaultPath = Annotated[Text, StringConstraints(max_length=512), AfterValidator(_plain_path)]


class VaultAccess(BaseModel):
    """Where Vault is, and how to log in. Nothing is taken from the host."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)

    address: ProviderUrl
    # Where a standby may send a request on to. The login goes along, so nowhere else.
    other_addresses: list[ProviderUrl] = Field([], max_length=16)
    token: Annotated[Secret, AfterValidator(_one_line)] | None = None
    role_id: Text | None = None
    secret_id: Secret | None = None
    approle_mount: VaultPath = "approle"
    namespace: VaultPath | None = None
    # Trusted in place of the system's authorities.
    ca: Annotated[str, AfterValidator(_usable_ca)] | None = None

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        given = (self.token is not None, self.role_id is not None, self.secret_id is not None)
        if given not in ((True, False, False), (False, True, True)):
            raise ValueError("give either a token, or an AppRole's role_id and secret_id")
        return self

    def secrets(self) -> list[str]:
        return [secret for secret in (self.token, self.secret_id) if secret]

    def redirected(self, asked: URL, location: str) -> ProviderUrl:
        """The listed address of the server that `location` names. Raises `VaultError` if there is none."""
        try:
            there = Endpoint.of(asked.join(URL(location)))
        except ValueError:
            raise VaultError("Vault redirected to something that is no address", 307) from None
        for listed in (self.address, *self.other_addresses):
            if Endpoint.of(URL(str(listed))) == there:
                return listed
        message = (
            f"Vault redirected to {there.origin[:200]!a}; if that is its own, add it to `other_addresses`"
        )
        raise VaultError(message, 307)


class VaultError(CredentialError):
    """`status` is None if Vault did not answer."""

    def __init__(self, message: str, status: int | None = None, *, transient: bool = False) -> None:
        super().__init__(message, transient=transient)
        self.status = status


class VaultClient:
    """It keeps no connection between requests, so there is nothing to close."""

    def __init__(
        self, access: VaultAccess, off_limits: OffLimits, learn: Learn = lambda secret: None
    ) -> None:
        self._access, self._off_limits, self._learn = access, off_limits, learn
        self._token = access.token or ""
        self._renew_at = self._ends_at = -math.inf
        self._logging_in = asyncio.Lock()

    async def request(
        self, method: str, path: str, body: dict[str, Any] | None = None, *, lasting: float = 0
    ) -> dict[str, Any]:
        """Vault's answer. `path` is what follows /v1/, unescaped. Raises `VaultError`.

        What Vault issues dies with the token that asked for it, which should last `lasting` seconds more.
        """
        if self._access.token:
            return await self.send(method, path, body, self._token)
        before = self._token
        token = await self._login(lasting)
        try:
            return await self.send(method, path, body, token)
        except VaultError as error:
            if error.status != 403 or token != before:
                raise
        # The token may have been revoked since it was issued.
        if self._token == token:
            self._renew_at = -math.inf
        return await self.send(method, path, body, await self._login(lasting))

    async def _login(self, lasting: float) -> str:
        async with self._logging_in:
            now, access = time.monotonic(), self._access
            if now >= self._renew_at or now + lasting >= self._ends_at:
                login = {"role_id": access.role_id, "secret_id": access.secret_id}
                answer = await self.send("POST", f"auth/{access.approle_mount}/login", login, None)
                match answer.get("auth"):
                    case {"client_token": str(token), "lease_duration": int(life)} if token.isprintable():
                        self._learn(token)
                        self._token, lifetime = token, life or math.inf
                        self._renew_at, self._ends_at = now + lifetime / 2, now + lifetime
                    case _:
                        raise VaultError("Vault's login gave no token; check the address", 200)
            return self._token

    async def send(
        self, method: str, path: str, body: dict[str, Any] | None, token: str | None
    ) -> dict[str, Any]:
        """Like `request`, under the given token."""
        access, address = self._access, self._access.address
        named = {"X-Vault-Request": "true", "X-Vault-Token": token, "X-Vault-Namespace": access.namespace}
        headers = {name: value for name, value in named.items() if value}
        tls = await shared_context(access.ca) if access.ca else True
        try:
            async with asyncio.timeout(TIMEOUT), new_session(self._off_limits) as session:
                for _ in range(1 + _MAX_REDIRECTS):
                    url = URL(f"{str(address).rstrip('/')}/v1/{quote(path)}", encoded=True)
                    async with session.request(method, url, json=body, headers=headers, ssl=tls) as response:
                        raw = await read_body(response, 1024 * 1024)
                    if response.status not in (307, 308):
                        break
                    address = access.redirected(url, response.headers.get("Location", ""))
        except aiohttp.ClientConnectorCertificateError:
            raise VaultError("Vault's certificate is not trusted; give its authority's", None) from None
        except (aiohttp.ClientError, TimeoutError, BodyTooLarge) as error:
            if was_refused(error):
                raise VaultError("the gateway never calls that address; correct `address`", None) from None
            raise VaultError(f"Vault did not answer ({type(error).__name__})", None, transient=True) from None
        try:
            answer = jsonio.loads(raw or b"{}")
        except jsonio.JsonError:
            answer = None
        status = response.status
        if status in (200, 204) and isinstance(answer, dict):
            return answer
        errors = answer.get("errors") if isinstance(answer, dict) else ["not JSON; check the address"]
        said = " ".join(" ".join(map(str, errors)).split()) if isinstance(errors, list) else ""
        cause = Scrubber([*access.secrets(), self._token, token or ""]).clean(legible(said))[:200]
        # 412: a replica has not caught up yet.
        transient = status >= 500 or status in (412, 429)
        message = f"Vault answered {status} for {path}" + (f" ({cause})" if cause else "")
        raise VaultError(message, status, transient=transient)
