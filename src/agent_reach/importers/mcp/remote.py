"""A server that has an address."""

import re
from typing import Any
from urllib.parse import SplitResult, unquote, unquote_plus, urlsplit

from agent_reach.importers.mcp.config import REFERENCE, ClientConfig, Unusable, filled
from agent_reach.importers.mcp.draft import Draft
from agent_reach.importers.mcp.secrecy import is_plain_segment, is_plain_setting, reads_as_words

_SIGN_IN = (
    "If it asks each user to sign in, give it an `oauth2_user` credential: see docs/reference/mcp-sign-in.md."
)
# The gateway sets these for each message.
_OWN_HEADERS = ("accept", "content-type", "content-length", "connection", "mcp-protocol-version")
_BRIDGE_SWITCHES = ("--allow-http", "--debug", "--silent", "--enable-proxy")


def add_remote(draft: Draft, address: str, headers: dict[str, str], config: ClientConfig) -> None:
    url = _split(address, config)
    proofs: list[dict[str, Any]] = []
    user, _, host = url.netloc.rpartition("@")
    if user:
        pair = unquote(user if ":" in user else f"{user}:")
        proofs.append({"type": "basic", "credential": draft.credential("login", "the address's login", pair)})
    path, query = _path(draft, url.path, proofs), _query(draft, url.query, proofs)
    if sum(each["type"] == "path_key" for each in proofs) > 1:
        raise Unusable(
            "Its address's path holds several values that may be secrets, and `auth` can put only one there. "
            "If none is a secret, say so with --plain path."
        )
    if url.fragment:
        draft.notes.append("What follows # in its address is never sent, and was left out.")
    draft.keys["base_url"] = f"{url.scheme}://{host}{path}" + (f"?{query}" if query else "")
    for name, value in sorted(headers.items(), key=lambda pair: pair[0].lower() != "authorization"):
        if name.lower() in _OWN_HEADERS:
            draft.notes.append(f"The gateway sets the header {name} itself.")
        elif name.lower() != "authorization" and draft.may_show(name, value, is_plain_setting):
            draft.keys.setdefault("headers", {})[name] = value
        elif name.lower() == "authorization" and (token := re.fullmatch(r"(?i)bearer +(.+)", value)):
            credential = draft.credential("token", "the token after Bearer", token[1])
            proofs.append({"type": "bearer", "credential": credential})
        else:
            credential = draft.credential(name, f"the header {name}", value)
            proofs.append({"type": "api_key", "header": name, "credential": credential})
    if proofs:
        draft.keys["auth"] = proofs if proofs[1:] else proofs[0]
    else:
        draft.notes.append(f"It has no credential. {_SIGN_IN}")


def unbridged(draft: Draft, arguments: list[str], env: dict[str, str]) -> tuple[str, dict[str, str]]:
    """The address and headers among the arguments of `mcp-remote`, whose work the gateway does itself."""
    address, headers, unread, used = "", {}, [], set()

    def from_env(found: re.Match[str]) -> str:
        used.add(found[1])
        return env.get(found[1], found[0])

    rest = iter([REFERENCE.sub(from_env, each) for each in arguments])
    for argument in rest:
        option, equals, value = argument.partition("=")
        if not argument.startswith("-"):
            address = address or argument  # A second one is the port for its sign-in.
        elif option not in _BRIDGE_SWITCHES:
            value = value if equals else next(rest, "")
            if option == "--header":
                name, colon, text = value.partition(":")
                if not colon:
                    raise Unusable("A --header of mcp-remote has no colon. Write it as Name:value.")
                headers[name.strip()] = text.strip()
            elif option != "--transport":
                unread.append(option)
    draft.notes.append("The gateway connects to the server itself, without mcp-remote.")
    if unread := unread + [name for name in env if name not in used]:
        draft.notes.append(f"These settings of mcp-remote were left out: {', '.join(unread)}.")
    return address, headers


def _split(address: str, config: ClientConfig) -> SplitResult:
    # The host has to be known now. A variable anywhere else becomes a credential.
    start = re.match(r"(?:\w+://(?:[^/?@]*@)?)?([^/?]*)", address := address.strip())
    assert start is not None
    if "${" in start[1]:
        if (known := filled(address, config.environ, {})) is None:
            raise Unusable("Its address has a variable with no value. Set it, or write the address out.")
        address = known
    try:
        url = urlsplit(address)
    except ValueError:
        url = urlsplit("")
    if url.scheme not in ("http", "https") or not url.hostname:
        raise Unusable("Its address must start with http:// or https://, and name a host.")
    return url


def _path(draft: Draft, path: str, proofs: list[dict[str, Any]]) -> str:
    segments = path.split("/")
    pairs = enumerate(zip(["", *segments], segments, strict=False))
    secret = [
        at for at, pair in pairs if "${" in pair[1] or not ("path" in draft.plain or is_plain_segment(*pair))
    ]
    for at in secret:
        credential = draft.credential("path_key", "the key in the address's path", unquote(segments[at]))
        suffix = "".join(f"/{each}" for each in segments[at + 1 :])
        proofs.append(
            {"type": "path_key", "credential": credential} | ({"followed_by": suffix} if suffix else {})
        )
    return "/".join(segments[: secret[0]]) if secret else path


def _query(draft: Draft, query: str, proofs: list[dict[str, Any]]) -> str:
    kept = []
    for pair in filter(None, query.split("&")):
        name, _, value = map(unquote_plus, pair.partition("="))
        if not reads_as_words(name):
            raise Unusable("Its address's query holds what may be a secret with no name. Use a header.")
        if draft.may_show(name, value, is_plain_setting):
            kept.append(pair)
        else:
            # A key in base64 is often pasted with its plus signs as they are.
            text = unquote(pair.partition("=")[2])
            credential = draft.credential(name, f"{name} in the address's query", text)
            proofs.append({"type": "api_key", "query": name, "credential": credential})
    return "&".join(kept)
