"""Fields whose name says that they hold a secret, whether or not a schema declares them."""

import re
from collections.abc import Container
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, unquote_plus

from agent_reach.protocol import jsonio
from agent_reach.schema.keys import fold

MASKED = "[sensitive]"
# A bare `token` or `key` is as often a cursor, a currency or an id.
_ENDINGS = (
    *("password", "passwd", "pwd", "passphrase", "secret", "密码", "密碼", "口令", "密钥"),
    *(f"{kind}token" for kind in ("access", "refresh", "id", "auth", "session", "bearer", "api", "private")),
    *(f"{kind}key" for kind in ("api", "private", "secret", "secretaccess")),
)
_OTHER_NAMES = re.compile(r"(?:password(?:s|[0-9]|confirm|confirmation|hash)|^(?:set|session|auth)?cookie)\Z")
# Under `authorization` there is as often a payment's code, or who approved.
_SCHEME = (
    r"(?i:bearer|basic|digest|negotiate|ntlm|token|oauth|dpop|jwt|api-?key|ssws|hawk|sharedkey|signature"
    r"|[\w-]{0,16}(?:hmac|oauthtoken)[\w-]{0,16}) +"
)
_CREDENTIALS = re.compile(rf"\s*{_SCHEME}(\S.*)", re.DOTALL)

_LAST_BYTES = b"|".join(sorted({re.escape(ending.encode()[-3:]) for ending in (*_ENDINGS, "cookie")}))
# Too many ordinary names share the last three of these.
_LAST_EIGHT = rb"asswords|assword\d|ssword.\d|.confirm|irmation|wordhash|ord.hash|rization"


def _after_name(then: bytes) -> bytes:
    return rb"(?i:(?<=(?:%b)%b)|(?<=[smnh\d]%b)(?<=(?:%b)%b))" % (_LAST_BYTES, then, then, _LAST_EIGHT, then)


# Every call is asked these. One stops only at the end of a key, also one of JSON inside a string.
_CLUE = re.compile(rb'":(?:%b|(?<=\\":)%b)' % (_after_name(b'":'), _after_name(rb'\\":')))
# The other stops at the end of a name in a URL or a form, which may be `user[password]`.
_PAIR_CLUE = re.compile(rb"=(?:%b|(?<=\]=)|(?<=%%5[dD]=))" % _after_name(b"="))
_PAIR_NAME = re.compile(rb"[\w.%\[\]\x80-\xff-]*")
_PAIR_VALUE = re.compile(rb'(?!=)[^&#\s"<>]+')
_LONGEST_NAME = 64
_SAYS_NOTHING = ("true", "false", "0", "1", MASKED)

# A name and its value in an error's text: as JSON, or as `name: value` or `name=value`.
_NAMED = re.compile(r'\b([\w-]{1,64})(?=\\?"\s?:\s?\\?"([^"\\]{1,4096})|(?:: |=)([^\s,&;"\\]{1,4096}))')
_QUOTED_HEADER = re.compile(
    rf"""(?i:authorization)\\?["']?\s?[:=]\s?\\?["']?{_SCHEME}([^\s"'\\]{{1,4096}})"""
)


def is_secret_name(name: str) -> bool:
    return (folded := fold(name)).endswith(_ENDINGS) or _OTHER_NAMES.search(folded) is not None


def may_name_secret(encoded: bytes) -> bool:
    """Of a value as JSON. If false, `hide_named` would find nothing."""
    return _CLUE.search(encoded) is not None or (61 in encoded and _PAIR_CLUE.search(encoded) is not None)


def named_in_error(message: str, details: Any, exempt: Container[str]) -> list[Any]:
    """The plain secrets that an error holds or quotes."""
    found: list[Any] = []
    hide_named([message, details], found, exempt)
    said = f"{message}\n{jsonio.text(details)}"
    for key, quoted, bare in _NAMED.findall(said):
        found += [quoted or bare] if is_secret_name(key) and fold(key) not in exempt else ()
    return found + ([] if "authorization" in exempt else _QUOTED_HEADER.findall(said))


def hide_named(value: Any, found: list[Any], exempt: Container[str]) -> Any:
    """A masked copy. What it lacks is added to `found`. `exempt` has folded names."""
    if not may_name_secret(jsonio.dumps(value)):
        return value
    try:
        return _hidden(value, found, exempt)
    except RecursionError:
        # JSON inside strings inside JSON has no bound on its depth.
        return MASKED


def _hidden(value: Any, found: list[Any], exempt: Container[str]) -> Any:
    if isinstance(value, list):
        return [_hidden(child, found, exempt) for child in value]
    if isinstance(value, dict):
        shown = {}
        for key, child in value.items():
            # `has_password: true` gives nothing away.
            says_something = child not in (None, "", MASKED) and not isinstance(child, bool)
            name = fold(key)
            if name in exempt:
                is_text = isinstance(child, str) and not _may_be_json(child)
                shown[key] = child if is_text else _hidden(child, found, exempt)
            elif says_something and is_secret_name(key):
                found.append(child)
                shown[key] = MASKED
            elif name.endswith("authorization") and (credentials := _credentials(child)):
                found += credentials
                shown[key] = MASKED
            else:
                shown[key] = _hidden(child, found, exempt)
        return shown
    if isinstance(value, str) and _may_be_json(value):
        with suppress(jsonio.JsonError):
            before, hidden = len(found), _hidden(jsonio.loads(value), found, exempt)
            return jsonio.text(hidden) if len(found) > before else value
    return _without_pairs(value, found, exempt) if isinstance(value, str) and "=" in value else value


def _may_be_json(text: str) -> bool:
    return text.lstrip()[:1] in ("{", "[")


def _credentials(header: Any) -> list[str]:
    """What follows the scheme, in a header's value or in each of them."""
    values = header if isinstance(header, list) else [header]
    return [match[1] for each in values if isinstance(each, str) and (match := _CREDENTIALS.match(each))]


def _without_pairs(text: str, found: list[Any], exempt: Container[str]) -> str:
    """Masks the value of each `password=…` in a URL or a form."""
    raw, kept, end = text.encode(errors="surrogatepass"), [], 0
    for clue in _PAIR_CLUE.finditer(raw):
        if (at := clue.start()) < end:
            continue
        backwards = _PAIR_NAME.match(raw[max(at - _LONGEST_NAME, 0) : at][::-1])
        assert backwards
        name = unquote(backwards[0][::-1]).rstrip("]").rpartition("[")[2]
        if is_secret_name(name) and fold(name) not in exempt and (value := _PAIR_VALUE.match(raw, at + 1)):
            secret = value[0].decode(errors="surrogatepass")
            if secret not in _SAYS_NOTHING:
                found += (secret, unquote_plus(secret))
                kept.append(raw[end : at + 1])
                end = value.end()
    return MASKED.encode().join([*kept, raw[end:]]).decode(errors="surrogatepass") if kept else text
