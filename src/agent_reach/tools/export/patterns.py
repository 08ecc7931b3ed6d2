"""Which patterns a tool list may show. A provider that cannot compile one refuses the whole request."""

import re
from functools import lru_cache

# What JavaScript, Python, Go and Rust all read alike. So no lookaround, backreference, named group, flag,
# Unicode class or escape, possessive count, or `[` and set operator inside a class.
_ESCAPE = r"\\(?:[dDwWsSfnrtv]|x[0-9A-Fa-f]{2}|[!-/:;=?@\[-^`{-~])"
_CLASS = rf"\[(?:\^|(?!\^))(?:{_ESCAPE}|(?!&&|--|~~)[^\\\[\]])+\]"
_COUNT = r"(?:[*+?]|\{(?:1000|\d{1,3})(?:,(?:1000|\d{1,3})?)?\})\??(?![*+?{])"
_COMMON = re.compile(rf"{_ESCAPE}|\\[bB]|{_CLASS}|\((?:\?:|(?!\?))|{_COUNT}|[^\\\[(*+?{{]")


@lru_cache(maxsize=1024)
def is_portable(pattern: str) -> bool:
    if _COMMON.sub("", pattern):
        return False
    try:
        # Such as `[\w-.]`. Doubled bars are harmless, but Python warns of them.
        re.compile(pattern.replace("||", "|"))
    except (re.error, RecursionError):
        return False
    return True
