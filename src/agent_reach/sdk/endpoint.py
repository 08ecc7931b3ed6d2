"""Where a client's gateway is, and how a request to it is signed."""

import os
from typing import Self
from urllib.parse import quote

import httpx

from agent_reach import __version__
from agent_reach.sdk.signers import PrivateKey, Signer, signed_headers, with_private_key, with_secret

CONNECT_TIMEOUT = 5.0


class Endpoint:
    def __init__(self, url: httpx.URL, app_id: str, sign: Signer, tenant: str) -> None:
        self._base = str(url).rstrip("/")
        self._app_id = app_id
        self._sign = sign
        self._tenant = quote(tenant, safe="")
        # For messages, so without a proxy's password.
        self.address = str(url.copy_with(userinfo=b""))

    @classmethod
    def configured(
        cls,
        url: str | None,
        app_id: str | None,
        app_secret: str | None,
        tenant: str,
        private_key: PrivateKey | None,
    ) -> Self:
        if not tenant:
            raise ValueError("default_tenant is empty. Name the tenant that the app belongs to.")
        return cls(
            _parse(_setting(url, "gateway_url", "AGENT_REACH_URL")),
            _setting(app_id, "app_id", "AGENT_REACH_APP_ID"),
            _signer(app_secret, private_key),
            tenant,
        )

    def request(self, method: str, target: str, body: bytes, patience: float) -> httpx.Request:
        """A request that can be sent once.

        `target` is already encoded. It is signed as the gateway sees it: without the path prefix
        that a proxy in between takes off.
        """
        headers = {
            "User-Agent": f"agent-reach-python/{__version__}",
            "X-Reach-Tenant": self._tenant,
            **signed_headers(self._app_id, self._sign, method, target, body),
        }
        if body:
            headers["Content-Type"] = "application/json"
        timeout = httpx.Timeout(patience, connect=CONNECT_TIMEOUT).as_dict()
        return httpx.Request(
            method, self._base + target, headers=headers, content=body, extensions={"timeout": timeout}
        )


def _signer(app_secret: str | None, private_key: PrivateKey | None) -> Signer:
    if app_secret is not None and private_key is not None:
        raise ValueError("Pass app_secret or private_key, but not both.")
    if app_secret is None and private_key is None:
        private_key = os.environ.get("AGENT_REACH_PRIVATE_KEY", "").strip() or None
    if private_key is not None:
        return with_private_key(private_key)
    return with_secret(_setting(app_secret, "app_secret", "AGENT_REACH_APP_SECRET"))


def _setting(given: str | None, name: str, variable: str) -> str:
    # An empty argument is a mistake, and must not turn into the identity of another app.
    value = (os.environ.get(variable, "") if given is None else given).strip()
    if not value:
        raise ValueError(f"{name} is missing. Pass {name}=..., or set {variable}.")
    return value


def _parse(text: str) -> httpx.URL:
    problem = ValueError("gateway_url must look like http://127.0.0.1:8080 or https://host/prefix.")
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL as error:
        raise problem from error
    if url.scheme not in ("http", "https") or not url.host or "?" in text or "#" in text:
        raise problem
    return url
