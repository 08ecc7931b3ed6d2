"""What a schema asks of a value besides its type, in a form that can be compared."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from agent_reach.protocol import jsonio
from agent_reach.schema.faults import clip, listing
from agent_reach.schema.view import Schema, Shape

_NUMBERS = ("minimum", "maximum", ("multipleOf", "not"))
# For each type: the keywords of its lower and upper bound, and those that are only ever equal or not.
_KEYWORDS: dict[type, tuple[str, str, tuple[str, ...]]] = {
    int: _NUMBERS,
    float: _NUMBERS,
    str: ("minLength", "maxLength", ("pattern", "format", "not")),
    list: ("minItems", "maxItems", ("uniqueItems", "contains", "not")),
    dict: ("minProperties", "maxProperties", ("dependentRequired", "propertyNames", "not")),
    bool: ("", "", ("not",)),
}
# A number, and whether the number itself is ruled out. Upper bounds are negated, so greater is tighter.
Bound = tuple[float, bool]
_NONE: Bound = (-math.inf, False)


@dataclass(frozen=True, slots=True)
class _Limits:
    low: Bound
    high: Bound
    rules: frozenset[tuple[str, str]]
    # As JSON. None allows any.
    values: frozenset[str] | None


def narrowings(old: Shape, new: Shape, of: type) -> Iterator[str]:
    """How `new` refuses a value of this type that `old` allows."""
    if of not in _KEYWORDS:
        return
    before, now = (shape.fold(of, partial(_read, of), _both, _either) for shape in (old, new))
    if now.values is not None and before.values is None:
        yield f"now takes only {_listed(now.values)}"
    elif now.values is not None and before.values and (gone := before.values - now.values):
        yield f"no longer takes {_listed(gone)}"
    low, high, _ = _KEYWORDS[of]
    for word, sign, was, bound in ((low, 1, before.low, now.low), (high, -1, before.high, now.high)):
        if bound > was:
            yield f"has a tighter {word}: {sign * bound[0]:.15g}{', exclusive' if bound[1] else ''}"
    for word, rule in sorted(now.rules - before.rules):
        yield f"has a new {word}: {clip(rule, 80)}"


def _listed(values: frozenset[str]) -> str:
    return listing([jsonio.loads(each) for each in sorted(values)])


def _read(of: type, schema: Schema) -> _Limits:
    low, high, others = _KEYWORDS[of]
    listed = [schema["const"]] if "const" in schema else schema.get("enum")
    kinds = (int, float) if of in (int, float) else (of,)
    return _Limits(
        max(_bound(schema, low, 1), _NONE if low == "minimum" else (0, False)),
        _bound(schema, high, -1),
        frozenset((word, _text(schema[word])) for word in others if schema.get(word)),
        None if listed is None else frozenset(_text(each) for each in listed if type(each) in kinds),
    )


def _bound(schema: Schema, word: str, sign: int) -> Bound:
    # Draft 4 has a flag beside the bound, where later drafts have a bound of its own.
    exclusive = schema.get(f"exclusive{word.title()}")
    plain = (sign * schema[word], exclusive is True) if word in schema else _NONE
    return plain if exclusive is None or isinstance(exclusive, bool) else max(plain, (sign * exclusive, True))


def _text(value: Any) -> str:
    return jsonio.canonical(int(value) if isinstance(value, float) and value.is_integer() else value).decode()


def _both(a: _Limits, b: _Limits) -> _Limits:
    values = b.values if a.values is None else a.values if b.values is None else a.values & b.values
    return _Limits(max(a.low, b.low), max(a.high, b.high), a.rules | b.rules, values)


def _either(a: _Limits, b: _Limits) -> _Limits:
    values = None if a.values is None or b.values is None else a.values | b.values
    return _Limits(min(a.low, b.low), min(a.high, b.high), a.rules & b.rules, values)
