"""Finds out how the users of an MCP server sign in, and registers the gateway as a client there.

It is done as the credential is set, and stored with it. So all nodes use one client, and a server cannot
later name another place for its users' tokens.
"""

import asyncio
import re
import time
from functools import partial
from typing import Any

from pydantic import ValidationError
from yarl import URL

from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.personal import UserOAuthConfig
from agent_reach.credentials.way_out import NoAnswer, OwnEgress, requested
from agent_reach.net.addresses import OffLimits, Privacy, privacy_of, redirect_refusal
from agent_reach.net.bodies import BodyTooLarge, read_body
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal

Document = dict[str, Any]

_TIME_LIMIT = 25.0
_MAX_BYTES = 256 * 1024
_PARAM = re.compile(r'([A-Za-z_]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,"]+))')
_PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
_JSON = {"Content-Type": "application/json"}
_BY_HAND = "give `authorize_url`, `token_url` and `client_id` yourself"
# A public client has no secret that could expire, and PKCE protects its codes.
_METHODS = ("none", "client_secret_basic", "client_secret_post")
_CLIENT = ("client_id", "client_secret", "auth_method", "registered_for", "client_expires_at")


class Undiscovered(Refusal):
    def __init__(self, cause: str) -> None:
        message = f"The server's sign-in could not be set up: {cause}."
        super().__init__("invalid_request", message, field="resource")


async def completed(
    config: UserOAuthConfig, before: object, redirect_uri: str, off_limits: OffLimits
) -> UserOAuthConfig:
    """`before` is the provider that it replaces, whose client it keeps if it can. Raises `Refusal`."""
    if config.token_url is not None:
        return config.model_copy(update={"params": {"resource": str(config.resource)} | config.params})
    web = _Web(off_limits, URL(str(config.resource)), config.egress)
    try:
        async with asyncio.timeout(_TIME_LIMIT):
            found, server = await _discovered(web, config)
            if config.client_id is None:
                found |= _client_of(before, found, redirect_uri) or await _registered(
                    web, server, found["scope"], redirect_uri
                )
    except TimeoutError:
        raise Undiscovered(f"it took more than {_TIME_LIMIT:g} s") from None
    try:
        return UserOAuthConfig.model_validate(config.model_dump(mode="json") | found)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        raise Undiscovered(f"what it gives for {''.join(map(str, fault['loc'][:1]))} is unusable") from None


def challenge_in(header: str) -> dict[str, str]:
    return {name.lower(): quoted or plain for name, quoted, plain in _PARAM.findall(header)}


def covers(named: Any, resource: URL) -> bool:
    """Else a server could have its users' tokens issued for another one, and use them there."""
    url = _url(named)
    if url is None or (url.scheme, url.host, url.port) != (resource.scheme, resource.host, resource.port):
        return False
    return f"{resource.path.rstrip('/')}/".startswith(f"{url.path.rstrip('/')}/")


def address_refusal(named: Any, resource: URL, privacy: Privacy) -> str | None:
    """Why an address that the server gave is not used. A name is checked again by what it resolves to."""
    if (url := _url(named)) is None:
        return f"it names {_quoted(named)}, which is no http address"
    if url.scheme not in ("https", resource.scheme):
        return f"it names {_quoted(url)}, which is not https"
    if redirect_refusal(url.host or "", privacy):
        return f"it names {_quoted(url)}, which is more private than the server; if that is meant, {_BY_HAND}"
    return None


class _Web:
    def __init__(self, off_limits: OffLimits, resource: URL, egress: OwnEgress | None) -> None:
        self.resource = resource
        self._request = partial(requested, off_limits, egress, deadline=time.monotonic() + _TIME_LIMIT)
        # Of the server's own address, once that has been called.
        self.privacy = Privacy.THIS_MACHINE

    async def challenge(self) -> dict[str, str] | None:
        """What its 401 says, if it answers so."""
        accept = {"Accept": "application/json, text/event-stream"}
        try:
            for method, headers, body in (
                ("POST", accept | _JSON, jsonio.dumps(_PING)),
                ("GET", accept, None),
            ):
                async with self._request(method, self.resource, headers, body) as answer:
                    self.privacy = min(self.privacy, answer.privacy)
                    if answer.status == 401:
                        return challenge_in(", ".join(answer.headers.getall("WWW-Authenticate", [])))
        except (NoAnswer, CredentialError) as error:
            raise _unreachable(self.resource, error) from None
        return None

    def checked(self, named: Any) -> str:
        if problem := address_refusal(named, self.resource, self.privacy):
            raise Undiscovered(problem)
        return str(named)

    async def ask(self, named: Any, body: Document | None = None) -> tuple[int, Document]:
        url = URL(self.checked(named))
        method, headers = "POST" if body else "GET", {"Accept": "application/json"} | (_JSON if body else {})
        sent = jsonio.dumps(body) if body else None
        try:
            async with self._request(method, url, headers, sent, privacy=self.privacy) as answer:
                document = jsonio.loads(await read_body(answer, _MAX_BYTES))
        except (NoAnswer, CredentialError) as error:
            raise _unreachable(url, error) from None
        except (BodyTooLarge, jsonio.JsonError):
            document = None
        return answer.status, document if isinstance(document, dict) else {}

    async def first_of(self, addresses: list[str]) -> Document | None:
        for address in dict.fromkeys(addresses):
            status, document = await self.ask(address)
            if status == 200 and document:
                return document
            if status >= 500 or status == 429:
                raise Undiscovered(f"{_quoted(address)} answered {status}; try again")
        return None


async def _discovered(web: _Web, config: UserOAuthConfig) -> tuple[Document, Document]:
    """The credential's keys, and the authorization server's metadata."""
    resource, challenge = web.resource, await web.challenge()
    known = f"{resource.origin()}/.well-known/oauth-protected-resource"
    named = (challenge or {}).get("resource_metadata")
    about = await web.first_of([named] if named else [known + resource.raw_path.rstrip("/"), known])
    if about is None and (named or challenge is None):
        raise Undiscovered(f"it publishes no protected-resource metadata; check `resource`, or {_BY_HAND}")
    if about and not covers(about.get("resource"), resource):
        raise Undiscovered(f"its metadata is for {_quoted(about.get('resource'))}, which is another resource")
    # In revision 2025-03-26 a server is its own issuer.
    issuers = _texts(about, "authorization_servers") if about else [str(resource.origin())]
    wanted = [each for each in issuers if not config.issuer or _same(each, config.issuer)]
    if not wanted:
        raise Undiscovered(f"it names {'another' if issuers else 'no'} authorization server; check `issuer`")
    server = await _server(web, wanted[0], has_defaults=about is None)
    scopes = (challenge or {}).get("scope", "").split() or _texts(about or {}, "scopes_supported")
    if scopes and "offline_access" in _texts(server, "scopes_supported"):
        scopes.append("offline_access")
    revoke_url = server.get("revocation_endpoint")
    found = {
        "authorize_url": web.checked(server.get("authorization_endpoint")),
        "token_url": web.checked(server.get("token_endpoint")),
        "revoke_url": web.checked(revoke_url) if revoke_url else None,
        "issuer": server["issuer"],
        "sends_issuer": server.get("authorization_response_iss_parameter_supported") is True,
        "scope": config.scope or " ".join(dict.fromkeys(scopes)) or None,
        "params": {"resource": about["resource"] if about else str(resource)} | config.params,
        "privacy": web.privacy,
    }
    methods = _texts(server, "token_endpoint_auth_methods_supported")
    if "auth_method" not in config.model_fields_set and "client_secret_basic" not in methods and methods:
        found["auth_method"] = "client_secret_post"
    return found, server


async def _server(web: _Web, issuer: str, *, has_defaults: bool) -> Document:
    url = URL(web.checked(issuer))
    origin, path = url.origin(), url.raw_path.rstrip("/")
    server = await web.first_of(
        [
            f"{origin}/.well-known/oauth-authorization-server{path}",
            f"{origin}/.well-known/openid-configuration{path}",
            f"{origin}{path}/.well-known/openid-configuration",
        ]
    )
    if server is None and has_defaults:
        names = {"authorization": "authorize", "token": "token", "registration": "register"}
        return {"issuer": issuer} | {f"{key}_endpoint": f"{origin}/{name}" for key, name in names.items()}
    if server is None:
        raise Undiscovered(f"{_quoted(issuer)} publishes no metadata; {_BY_HAND}")
    said = server.get("issuer")
    if not (_same(said, issuer) or (has_defaults and covers(issuer, _url(said) or URL()))):
        raise Undiscovered(f"the metadata of {_quoted(issuer)} is that of {_quoted(said)}")
    if "S256" not in _texts(server, "code_challenge_methods_supported"):
        raise Undiscovered(f"{_quoted(issuer)} does not say that it checks PKCE; if it does, {_BY_HAND}")
    return server


def _client_of(before: object, found: Document, redirect_uri: str) -> Document | None:
    """Another client would have every user connect again."""
    if not isinstance(before, UserOAuthConfig) or before.registered_for != redirect_uri:
        return None
    same = (before.issuer, URL(str(before.token_url))) == (found["issuer"], URL(found["token_url"]))
    wider = set((found["scope"] or "").split()) - set((before.scope or "").split())
    expired = before.client_expires_at is not None and before.client_expires_at < time.time()
    return {name: getattr(before, name) for name in _CLIENT} if same and not (wider or expired) else None


async def _registered(web: _Web, server: Document, scope: str | None, redirect_uri: str) -> Document:
    fix = f"register a client there whose redirect address is {redirect_uri}, and give its `client_id`"
    if not server.get("registration_endpoint"):
        raise Undiscovered(f"{_quoted(server['issuer'])} lets no client register itself; {fix}")
    offered = _texts(server, "token_endpoint_auth_methods_supported")
    method = next((each for each in _METHODS if each in offered), "client_secret_basic")
    is_local = privacy_of(URL(redirect_uri).host or "") is Privacy.THIS_MACHINE
    client = {
        "client_name": "Agent-Reach",
        "application_type": "native" if is_local and redirect_uri.startswith("http:") else "web",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    }
    status, answer = await web.ask(
        server["registration_endpoint"], client | ({"scope": scope} if scope else {})
    )
    if status not in (200, 201) or not answer.get("client_id"):
        said = _quoted(answer.get("error_description") or answer.get("error") or "no client_id")
        raise Undiscovered(f"registering a client was answered with {status} ({said}); {fix}")
    method, expires = answer.get("token_endpoint_auth_method", method), answer.get("client_secret_expires_at")
    secret = None if method == "none" else answer.get("client_secret") or None
    return {
        "client_id": answer["client_id"],
        "client_secret": secret,
        "auth_method": method if secret else "client_secret_basic",
        "registered_for": redirect_uri,
        "client_expires_at": expires if secret and expires else None,
    }


def _url(named: Any) -> URL | None:
    try:
        url = URL(named) if isinstance(named, str) else URL()
        return url if url.scheme in ("http", "https") and url.host and url.port and not url.user else None
    except ValueError:
        return None


def _same(issuer: Any, other: str) -> bool:
    """Some servers write an issuer that has no path with a slash, and others without."""
    return isinstance(issuer, str) and issuer.removesuffix("/") == other.removesuffix("/")


def _texts(document: Document, key: str) -> list[str]:
    listed = document.get(key)
    return [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []


def _quoted(value: object) -> str:
    return ascii(str(value)[:200])


def _unreachable(url: URL, error: NoAnswer | CredentialError) -> Undiscovered:
    if isinstance(error, NoAnswer) and error.refused:
        return Undiscovered(
            f"the gateway does not call {url.origin()}, given the address that it resolves to"
        )
    return Undiscovered(f"{url.origin()} did not answer ({error})")
