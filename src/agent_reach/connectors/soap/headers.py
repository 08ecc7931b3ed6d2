"""What goes into an envelope's header: the manifest's own elements, and a WS-Security username token."""

import base64
import hashlib
import secrets
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from lxml import etree
from pydantic import AfterValidator

from agent_reach.connectors.base import Invocation
from agent_reach.connectors.xml.writing import Unwritable, check_template, elements, trusted, xml_text
from agent_reach.credentials.errors import CredentialError
from agent_reach.manifest.expressions import (
    check_expression,
    evaluate,
    field_path,
    fields_below,
    root_fields,
)
from agent_reach.manifest.models import Name, Part

_WSS = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss"
SECURITY = f"{_WSS}-wssecurity-secext-1.0.xsd"
_TOKEN_LIFE = 300


def _sources(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield template
    elif isinstance(template, dict | list):
        for child in template.values() if isinstance(template, dict) else template:
            yield from _sources(child)


def _credential(source: str) -> list[str] | None:
    """The credential's name, and `user` or `password` if the source takes only that half."""
    path = field_path(source)
    return path[1:] if path and path[0] == "credentials" else None


def _usable(template: dict[str, Any]) -> dict[str, Any]:
    for source in _sources(template):
        check_expression(source, ["params", "credentials"])
        path = _credential(source)
        if "credentials" in root_fields(source) and not (path and path[1:] in ([], ["user"], ["password"])):
            raise ValueError("write a credential alone: credentials.NAME, or with .user or .password added")
    check_template(template)
    return template


Headers = Annotated[dict[str, Any], AfterValidator(_usable)]


def credentials_in(template: Any) -> list[str]:
    return [path[0] for source in _sources(template) if (path := _credential(source))]


def params_in(template: Any) -> set[str]:
    return {name for source in _sources(template) for name in fields_below(source, "params") or ()}


async def header_elements(template: dict[str, Any], invocation: Invocation) -> list[etree._Element]:
    """Raises `ValueError` for params that cannot be sent."""
    lent = {name: await _lend(invocation, name, None) for name in dict.fromkeys(credentials_in(template))}

    def secret(name: str, *half: str) -> str:
        return _login(invocation, name, lent[name])[half == ("password",)] if half else lent[name]

    return filled_elements(template, invocation.params, secret)


def filled_elements(
    template: dict[str, Any], params: dict[str, Any], secret: Callable[..., str]
) -> list[etree._Element]:
    def filled(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: filled(child) for key, child in node.items()}
        if isinstance(node, list):
            return [filled(item) for item in node]
        if not isinstance(node, str):
            return node
        return secret(*path) if (path := _credential(node)) else evaluate(node, {"params": params})

    return elements(filled(trusted(template)))


class UsernameToken(Part):
    credential: Name
    scope: str | None = None
    digest: bool = False

    async def element(self, invocation: Invocation, envelope_namespace: str) -> etree._Element:
        secret = await _lend(invocation, self.credential, self.scope)
        user, password = _login(invocation, self.credential, secret)
        now, nonce = time.time(), secrets.token_bytes(16)
        created, expires = (
            time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(t)) for t in (now, now + _TOKEN_LIFE)
        )
        if self.digest:
            password = base64.b64encode(hashlib.sha1(nonce + (created + password).encode()).digest()).decode()
            invocation.disguises += (password,)
        texts = user, password, base64.b64encode(nonce).decode(), created, expires
        return self.written(envelope_namespace, *texts)

    def written(
        self, envelope_namespace: str, user: str, password: str, nonce: str, created: str, expires: str
    ) -> etree._Element:
        form = "PasswordDigest" if self.digest else "PasswordText"
        security = {
            "@xmlns:wsse": SECURITY,
            "@xmlns:wsu": f"{_WSS}-wssecurity-utility-1.0.xsd",
            "@xmlns:env": envelope_namespace,
            "@env:mustUnderstand": "1",
            "wsu:Timestamp": {"wsu:Created": created, "wsu:Expires": expires},
            "wsse:UsernameToken": {
                "wsse:Username": user,
                "wsse:Password": {"@Type": f"{_WSS}-username-token-profile-1.0#{form}", "#text": password},
                "wsse:Nonce": {
                    "@EncodingType": f"{_WSS}-soap-message-security-1.0#Base64Binary",
                    "#text": nonce,
                },
                "wsu:Created": created,
            },
        }
        return elements(trusted({"wsse:Security": security}))[0]


async def _lend(invocation: Invocation, name: str, scope: str | None) -> str:
    try:
        return xml_text(await invocation.get_credential(name, scope), name)
    except Unwritable:
        raise CredentialError(f"The credential {name} holds a control character; set it again") from None


def _login(invocation: Invocation, name: str, secret: str) -> tuple[str, str]:
    user, colon, password = secret.partition(":")
    if not colon:
        raise CredentialError(f"The credential {name} must read user:password")
    # Hiding a very short word would garble ordinary results.
    invocation.disguises += (password,) if len(password) >= 6 else ()
    return user, password
