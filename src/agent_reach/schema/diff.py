"""Comparing two schemas, place by place. An input may only widen, and an output may only narrow."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from types import NoneType
from typing import Any, NamedTuple

from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import json_type
from agent_reach.schema.defaults import required_defaults
from agent_reach.schema.faults import clip, listing
from agent_reach.schema.view import Schema, SchemaView, Shape

# Two large recursive schemas have more pairs of places than anyone would read about.
_MAX_PLACES = 20_000
_NAMES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    NoneType: "null",
}
# No schema declares this key.
_UNDECLARED = "\0"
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


class Difference(NamedTuple):
    kind: str
    breaking: bool
    message: str
    # Such as `lines[].sku`. Empty for the whole.
    place: str = ""
    # What `message` says, for those who word it themselves: which way, if its kind has several, and of what.
    how: str = ""
    facts: tuple[tuple[str, str], ...] = ()


def input_differences(old: Schema, new: Schema, aliases: dict[str, list[str]]) -> list[Difference]:
    """A param that was renamed is still there if its old name is an alias."""
    renamed = {alias: name for name, known in aliases.items() for alias in known}
    return _walk(old, new, lambda path, before, now: _in_input(path, before, now, renamed), renamed)


def output_differences(old: Schema, new: Schema) -> list[Difference]:
    return _walk(old, new, _in_output, {})


def _walk(
    old: Schema,
    new: Schema,
    compare: Callable[[str, Shape, Shape], Iterator[Difference]],
    renamed: dict[str, str],
) -> list[Difference]:
    found: dict[Difference, None] = {}
    seen: set[tuple[Shape, Shape]] = set()
    places = deque([("", SchemaView(old).shape(old), SchemaView(new).shape(new))])
    while places and len(seen) < _MAX_PLACES:
        path, before, now = places.popleft()
        if (before, now) in seen:
            continue
        seen.add((before, now))
        found |= dict.fromkeys(compare(path, before, now))
        shared = before.types & now.types
        if list in shared:
            slots = range(max(before.prefix, now.prefix) + 1)
            places += ((f"{path}[]", before.item(slot), now.item(slot)) for slot in slots)
        if dict not in shared:
            continue
        for name, field in before.fields.items():
            if (kept := name if path or name in now.names else renamed.get(name, name)) in now.names:
                places.append((_at(path, name), field, now.field(kept)))
        if before.invites_others and now.invites_others:
            places.append((_at(path, "*"), before.field(_UNDECLARED), now.field(_UNDECLARED)))
        # The branches of a union differ in what they require, which the union as a whole does not show.
        for name, tags in before.tags.items():
            branches = ((before.given(name, tag), now.given(name, tag)) for tag in sorted(tags))
            places += ((path, was, branch) for was, branch in branches if branch.types)
    return list(found)


def _in_input(path: str, before: Shape, now: Shape, renamed: dict[str, str]) -> Iterator[Difference]:
    subject = f"Input {path}" if path else "The input"
    if before.types - now.types:
        yield _retyped("input_narrowed", subject, path, before, now)
    for kept in sorted(before.types & now.types, key=_NAMES.__getitem__):
        for text, how, facts in narrowings(before, now, kept):
            yield Difference("input_narrowed", True, f"{subject} {text}.", path, how, tuple(facts.items()))
    if dict not in before.types & now.types:
        return

    def current(names: Collection[str]) -> list[str]:
        return [name if path or name in now.names else renamed.get(name, name) for name in names]

    had = dict.fromkeys(current(before.names))
    was_required = set(current(before.required.difference(required_defaults(before))))
    required = now.required.difference(required_defaults(now))
    for name in had:
        if name not in now.names:
            yield Difference("input_removed", True, f"Input {_at(path, name)} is removed.", _at(path, name))
    for name in now.names:
        if name in required and name not in was_required:
            yield Difference(
                "input_required", True, f"Input {_at(path, name)} is now required.", _at(path, name)
            )
        elif name not in had:
            yield Difference(
                "input_added", False, f"Input {_at(path, name)} is new, and optional.", _at(path, name)
            )
    if _invites(before) and not (now.invites_others or _takes_any_key(now, top=not path)):
        yield Difference("input_narrowed", True, f"{subject} no longer takes other keys.", path, "closed")


def _in_output(path: str, before: Shape, now: Shape) -> Iterator[Difference]:
    if now.types - before.types and (path or not now.says_nothing):
        subject = f"Output {path}" if path else "The output"
        yield _retyped("output_retyped", subject, path, before, now)
    if dict not in before.types & now.types:
        return
    for name in before.names:
        if name not in now.names:
            yield Difference("output_removed", True, f"Output {_at(path, name)} is removed.", _at(path, name))
        elif name in before.required and name not in now.required:
            yield Difference(
                "output_removed",
                True,
                f"Output {_at(path, name)} may now be missing.",
                _at(path, name),
                "optional",
            )
    for name in now.names:
        if name not in before.names:
            yield Difference("output_added", False, f"Output {_at(path, name)} is new.", _at(path, name))
    if before.invites_others and now.lists_properties and not now.invites_others:
        yield Difference("output_removed", True, f"Output {_at(path, '*')} is removed.", _at(path, "*"))


def _invites(shape: Shape) -> bool:
    return shape.invites_others or (not shape.lists_properties and bool(shape.field(_UNDECLARED).types))


def _takes_any_key(shape: Shape, top: bool) -> bool:
    """At the top, the gateway refuses an undeclared param even where JSON Schema would not."""
    return bool(shape.field(_UNDECLARED).types) and not (top and shape.lists_properties)


def _retyped(kind: str, subject: str, path: str, before: Shape, now: Shape) -> Difference:
    def words(shape: Shape) -> str:
        if shape.types >= _NAMES.keys():
            return "anything"
        named = shape.types - {int} if float in shape.types else shape.types
        return " or ".join(word for kind, word in _NAMES.items() if kind in named) or "nothing"

    was, has = words(before), words(now)
    message = f"{subject} was {was}, and is {has}."
    return Difference(kind, True, message, path, "type", (("was", was), ("now", has)))


def _at(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


@dataclass(frozen=True, slots=True)
class _Limits:
    low: Bound
    high: Bound
    rules: frozenset[tuple[str, str]]
    # As JSON. None allows any.
    values: frozenset[str] | None


def narrowings(old: Shape, new: Shape, of: type) -> Iterator[tuple[str, str, dict[str, str]]]:
    """How `new` refuses a value of this type that `old` allows: in words, as a code, and its facts."""
    if of not in _KEYWORDS:
        return
    before, now = (shape.fold(of, partial(_read, of), _both, _either) for shape in (old, new))
    if now.values is not None and before.values is None:
        yield f"now takes only {_listed(now.values)}", "only", {"values": _listed(now.values)}
    elif now.values is not None and before.values and (gone := before.values - now.values):
        yield f"no longer takes {_listed(gone)}", "without", {"values": _listed(gone)}
    low, high, _ = _KEYWORDS[of]
    for word, sign, was, bound in ((low, 1, before.low, now.low), (high, -1, before.high, now.high)):
        if bound > was:
            value = f"{sign * bound[0]:.15g}"
            text = f"has a tighter {word}: {value}{', exclusive' if bound[1] else ''}"
            yield text, "exclusive_bound" if bound[1] else "bound", {"keyword": word, "value": value}
    for word, rule in sorted(now.rules - before.rules):
        yield f"has a new {word}: {clip(rule, 80)}", "rule", {"keyword": word, "value": clip(rule, 80)}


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
        None if listed is None else frozenset(_text(each) for each in listed if json_type(each) in kinds),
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
