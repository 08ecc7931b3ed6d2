"""Fields whose name says that they hold a secret, whether or not a schema declares them."""

import re
from collections.abc import Container
from contextlib import suppress
from typing import Any

from agent_reach.protocol import jsonio
from agent_reach.schema.keys import fold

MASKED = "[sensitive]"
# A bare `token` or `key` is as often a cursor, a currency or an id.
_ENDINGS = (
    *("password", "passwd", "pwd", "passphrase", "secret", "密码", "密碼", "口令", "密钥"),
    *(f"{kind}token" for kind in ("access", "refresh", "id", "auth", "session", "bearer", "api", "private")),
    *(f"{kind}key" for kind in ("api", "private", "secret", "secretaccess")),
)
_LAST_BYTES = b"|".join({re.escape(ending.encode()[-3:]) for ending in _ENDINGS})
# Every call is asked this. The search stops only at the end of a key, also one of JSON inside a string.
_CLUE = re.compile(rb'":(?i:(?<=(?:%b)":)|(?<=(?:%b)\\":))' % (_LAST_BYTES, _LAST_BYTES))


def is_secret_name(name: str) -> bool:
    return fold(name).endswith(_ENDINGS)


def may_name_secret(encoded: bytes) -> bool:
    """Of a value as JSON. If false, `hide_named` would find nothing."""
    return _CLUE.search(encoded) is not None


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
            if says_something and is_secret_name(key) and fold(key) not in exempt:
                found.append(child)
                shown[key] = MASKED
            else:
                shown[key] = _hidden(child, found, exempt)
        return shown
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(jsonio.JsonError):
            before, hidden = len(found), _hidden(jsonio.loads(value), found, exempt)
            return jsonio.text(hidden) if len(found) > before else value
    return value
