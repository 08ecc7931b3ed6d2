"""A rule's expressions, whose comparisons never give a quiet no.

JMESPath finds null equal to null, and 42 unequal to '42'. Either could let a call past a rule.
"""

import operator
import re
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

from agent_reach.manifest.expressions import CHAINS, ExpressionError, evaluate_tree, tree_of
from agent_reach.manifest.steps import steps
from agent_reach.protocol.numbers import as_decimal, is_number

Node = dict[str, Any]

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?")
_ORDERS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}


class Unordered(Exception):
    """Something such as a param that was left out is neither more nor less than a limit."""


class _Missing(Exception):
    pass


def strictly(source: str, facts: dict[str, Any]) -> Any:
    """Raises `ExpressionError` and `Unordered`."""
    try:
        return evaluate_tree(_strict_tree(source), source, facts)
    except _Missing as missing:
        cause = f"it compares a field of `{missing}` that has no value"
        if str(missing) == "caller" and not facts["caller"].get("user"):
            cause += ", and this call has no proven user"
        raise ExpressionError(cause) from None


@lru_cache(maxsize=4096)
def _strict_tree(source: str) -> Node:
    return _strict(tree_of(source), None)[0]


def _strict(node: Node, within: str | None) -> tuple[Node, str | None]:
    """The node, and where its value comes from. `within` says that of its input, and is None at the top."""
    kind = node["type"]
    if kind in ("literal", "current", "identity", "field"):
        return node, "params" if kind == "literal" else within or node.get("value")
    children, sources = [], []
    for child in node["children"]:
        if isinstance(child, dict):
            # `&name` reads the items of another argument, which may be anybody's.
            child, source = _strict(child, "lookup" if kind == "expref" and within != "params" else within)
            sources.append(source)
            within = source if kind in CHAINS else within
        children.append(child)
    source = next((each for each in sources if each != "params"), "params") if sources else within
    node = node | {"children": children}
    if kind == "comparator" or (kind, node.get("value")) == ("function_expression", "contains"):
        # Asking whether it is null is no mistake.
        if not any(each["type"] == "literal" and each["value"] is None for each in children):
            children = [
                each if whose == "params" else _native(each, partial(_present, whose), [each])
                for each, whose in zip(children, sources, strict=True)
            ]
        name = node["value"]
        node = _native(node, _TESTS.get(name) or partial(_ordered, _ORDERS[name]), children)
    return node, source


def _native(node: Node, function: Callable[..., Any], children: list[Node]) -> Node:
    return node | {"type": "native", "value": function, "children": children}


def _present(whose: str | None, value: Any) -> Any:
    if value is None or (value == "" and whose == "caller"):
        raise _Missing(whose or "lookup")
    return value


def _number(value: Any) -> Decimal | None:
    if isinstance(value, str):
        return Decimal(value) if _NUMBER.fullmatch(value) else None
    return as_decimal(value) if is_number(value) else None


def _same(one: Any, other: Any) -> bool:
    """A number or a boolean equals the text that spells it. Two texts are equal only letter for letter."""
    steps.get().take(4)
    if isinstance(one, str) and isinstance(other, str):
        return steps.get().read(one) == other if len(one) == len(other) else False
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return len(one) == len(other) and all(key in other and _same(one[key], other[key]) for key in one)
    for flag, rest in ((one, other), (other, one)):
        if isinstance(flag, bool):
            return rest is flag or rest == str(flag).lower()
    if (number := _number(one)) is not None:
        return number == _number(other)
    return one is None and other is None


def _ordered(compare: Callable[[Any, Any], bool], one: Any, other: Any) -> bool:
    if one is None or other is None:
        raise Unordered
    if None not in (numbers := (_number(one), _number(other))):
        return compare(*numbers)
    # Such as dates. As text, '9e9' or ' 900' would be less than a limit that is a number.
    if isinstance(one, str) and isinstance(other, str) and numbers == (None, None):
        return compare(steps.get().read(one), other)
    raise TypeError


def _contains(whole: Any, sought: Any) -> bool:
    if isinstance(whole, list):
        return any(_same(each, sought) for each in whole)
    if isinstance(whole, str) and isinstance(sought, str):
        return sought in steps.get().read(whole)
    raise TypeError


_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": _same,
    "ne": lambda one, other: not _same(one, other),
    "contains": _contains,
}
