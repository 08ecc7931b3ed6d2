"""Patterns in which `*` matches any text, dots too, and nothing else is special."""

import fnmatch
import re
from collections.abc import Iterable


def any_of(globs: Iterable[str]) -> re.Pattern[str]:
    """Use with `match`. With no globs, nothing matches."""
    literal = (re.sub(r"[?\[]", r"[\g<0>]", glob) for glob in globs)
    return re.compile("|".join(map(fnmatch.translate, literal)) or "(?!)")
