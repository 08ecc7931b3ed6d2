"""Comparisons whose answer the types of their two sides have already decided.

JMESPath converts nothing, so `params.amount == '100'` is false for every number.
"""

from typing import Any

from agent_reach.manifest.known import ANYTHING, TYPE_NAMES, Known, ListOf, Text, Typed, either, known_of
from agent_reach.protocol.numbers import json_type

BOOLEAN = Typed("boolean", "null")
_NUMBER = Typed("number", "null")
_STRING = Typed("string", "null")
# What the functions give, where their arguments do not decide that.
RESULTS: dict[str, Known] = {
    **dict.fromkeys(("abs", "avg", "ceil", "floor", "length", "status", "sum", "to_number"), _NUMBER),
    **dict.fromkeys(("add", "multiply"), _NUMBER),
    **dict.fromkeys(("header", "join", "to_string", "type"), _STRING),
    **dict.fromkeys(("contains", "ends_with", "starts_with"), BOOLEAN),
}
_SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
_ORDERED = {"number", "string"}


def constant(value: Any) -> Known:
    if isinstance(value, str):
        return Text(value)
    if isinstance(value, list):
        return ListOf(either(map(constant, value)))
    return known_of(value) if isinstance(value, dict) else Typed(TYPE_NAMES[json_type(value)])


def futile_comparison(operator: str, left: Known, right: Known) -> str | None:
    """The cause and the fix, if no values of the two sides can be equal, or be ordered."""
    one, other, sign = left.types(), right.types(), _SIGNS[operator]
    if operator in ("eq", "ne"):
        return _never_equal(f"`{sign}`", one, other)
    if one & other & _ORDERED:
        return None
    sides = f"{_named(one)} with {_named(other)}"
    return f"`{sign}` compares {sides}, but orders only two numbers or two strings; {_fix(one, other)}"


def futile_search(subject: Known, sought: Known) -> str | None:
    """The same for `contains()` over a list."""
    items, wanted = (subject.item() or ANYTHING).types(), sought.types()
    # Unlike `==`, it takes 1 for true.
    if "string" in subject.types() or {"boolean", "number"} <= items | wanted:
        return None
    return _never_equal("contains()", items, wanted)


def futile_affix(function: str, subject: Known) -> str | None:
    """The same for `starts_with()` and `ends_with()`, which fail on all but a string."""
    if "string" in (types := subject.types()) or types <= {"null"}:
        return None
    each = f"test each item, as in length(LIST[?{function}(@, '…')]) > `0`"
    fix = each if "array" in types else "give it a string, or use to_string()"
    return f"{function}() takes a string, and is given {_named(types)}; {fix}"


def outside_enum(one: Known, other: Known) -> tuple[str, list[str]] | None:
    """A string that one side spells out and the other's enum lacks, with that enum."""
    for written, value in ((one, other), (other, one)):
        if (allowed := value.strings()) and not value.constants():
            for text in sorted(written.constants() - allowed):
                return text, sorted(allowed)
    return None


def _never_equal(what: str, one: frozenset[str], other: frozenset[str]) -> str | None:
    # A test for null does no harm where the value is always there.
    if one & other or one <= {"null"} or other <= {"null"}:
        return None
    return f"{what} compares {_named(one)} with {_named(other)}, which are never equal; {_fix(one, other)}"


def _named(types: frozenset[str]) -> str:
    names = sorted(types - {"null"})
    if types == ANYTHING.types():
        return "a value"
    return " or ".join(f"{'an' if name[0] in 'ao' else 'a'} {name}" for name in names) or "null"


def _fix(one: frozenset[str], other: frozenset[str]) -> str:
    if {"array"} in (one - {"null"}, other - {"null"}):
        return "compare the list's length() or one item, or use contains()"
    return (
        "write a number or boolean in backticks, as in `100`, and a string in quotes, as in '100', "
        "or convert one side with to_number() or to_string()"
    )
