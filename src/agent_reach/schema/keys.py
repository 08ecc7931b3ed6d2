"""Stand-ins for the property keys that some providers refuse, such as `$filter`, `ids[]` or `客户`."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any

from agent_reach.schema.budget import spend
from agent_reach.schema.references import objects_in

# The strictest provider's rule, so that one stand-in serves them all.
PORTABLE_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
# Comparing two names takes the cube of their length.
_LONGEST_COMPARED = 80
_SEPARATORS = re.compile(r"[\s_.-]+")


def fold(name: str) -> str:
    """The same text for `customer_id`, `customerId` and `CustomerID`."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name)).casefold() or name


def closest(word: str, names: Iterable[str], likeness: float) -> str | None:
    """The name that the word is most like, if any is. Raises `OverBudget`."""
    spend()
    folded = {fold(name): name for name in names if len(name) <= _LONGEST_COMPARED}

    def metered() -> Iterator[str]:
        for name in folded:
            spend()
            yield name

    found = get_close_matches(fold(word[:_LONGEST_COMPARED]), metered(), 1, likeness)
    return folded[found[0]] if found else None


def stand_ins(schema: dict[str, Any], reserved: Iterable[str]) -> dict[str, str]:
    """The stand-in of each such key, at any depth. None is a name that could mean anything else."""
    names, takes_others = _survey(schema)
    taken = names.union(reserved)
    awkward = sorted(name for name in names if not PORTABLE_KEY.fullmatch(name))
    if not awkward:
        return {}
    short = {name: "_".join(re.findall(r"[A-Za-z0-9]+", name)) for name in awkward}
    readings = Counter(reading for name in taken for reading in {fold(name), fold(short.get(name, name))})
    table = {}
    for name, key in short.items():
        plain = name.isascii() and PORTABLE_KEY.fullmatch(key) and readings[fold(key)] == 1
        if takes_others or not plain:
            digest = hashlib.sha256(name.encode()).hexdigest()[:6]
            key = f"{key.lstrip('0123456789_')[:48] or 'key'}_{digest}"
        while key in taken:
            key += "_"
        taken.add(key)
        table[name] = key
    return table


def _survey(schema: dict[str, Any]) -> tuple[set[str], bool]:
    """Every property name, and whether some object invites keys that it does not list."""
    names: set[str] = set()
    takes_others = False
    for node in objects_in(schema):
        for word in ("properties", "required"):
            if isinstance(listed := node.get(word), dict | list):
                names.update(name for name in listed if isinstance(name, str))
        others = node.get("additionalProperties", node.get("unevaluatedProperties", False))
        takes_others = takes_others or others is not False or "patternProperties" in node
    return names, takes_others
