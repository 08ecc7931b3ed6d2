"""What is known of a value before any call is made: its type, its fields and its items."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from operator import and_, or_
from types import NoneType
from typing import Any, Literal

from agent_reach.schema.view import SchemaView, Shape

# A wider choice says too little to be worth following.
_MAX_CHOICES = 16
TYPE_NAMES: Mapping[type, str] = {
    int: "number",
    float: "number",
    str: "string",
    bool: "boolean",
    list: "array",
    dict: "object",
    NoneType: "null",
}
_ALL_TYPES = frozenset(TYPE_NAMES.values())


@dataclass(frozen=True, slots=True)
class Miss:
    """A field that is not known to be there."""

    # `never`: it cannot be there. `unlisted`: it may be, though its schema lists others.
    # `invited`: its schema allows others in so many words. `unoffered`: a caller could send it, but is told
    # that the action takes no params.
    how: Literal["never", "unlisted", "invited", "unoffered"]
    names: Collection[str] = ()
    fix: str = ""
    in_list: bool = False
    # Of the params, whose schema is the author's to complete.
    in_params: bool = False


class Known:
    """This base class knows nothing, and so allows everything."""

    def types(self) -> frozenset[str]:
        """Those that it may have, as JMESPath names them. What is absent is null."""
        return _ALL_TYPES

    def strings(self) -> frozenset[str] | None:
        """The only strings that it may be, or None for any."""
        return None

    def constants(self) -> frozenset[str]:
        """The same, if it is always one that the expression itself spells out. Else empty."""
        return frozenset()

    def declares(self, name: str) -> bool:
        return False

    def field(self, name: str) -> "Known | Miss":
        return ANYTHING

    def item(self) -> "Known | None":
        """None if it is not a list."""
        return ANYTHING

    def member(self) -> "Known":
        """Any one of an object's values."""
        return ANYTHING


ANYTHING = Known()


class Typed(Known):
    """Only its type is known."""

    def __init__(self, *names: str) -> None:
        self._names = frozenset(names)

    def types(self) -> frozenset[str]:
        return self._names


class Text(Typed):
    """A string that is written in the expression."""

    def __init__(self, text: str) -> None:
        super().__init__("string")
        self._text = text

    def strings(self) -> frozenset[str]:
        return frozenset([self._text])

    def constants(self) -> frozenset[str]:
        return self.strings()


@dataclass(frozen=True, eq=False)
class Record(Known):
    """An object with these fields. It has others only if `rest` does."""

    fields: Mapping[str, Known]
    rest: Known | None = None

    def declares(self, name: str) -> bool:
        return name in self.fields or (self.rest is not None and self.rest.declares(name))

    def field(self, name: str) -> Known | Miss:
        if name in self.fields:
            return self.fields[name]
        found = Miss("never") if self.rest is None else self.rest.field(name)
        return replace(found, names=[*found.names, *self.fields]) if isinstance(found, Miss) else found

    def item(self) -> None:
        return None


# Of any type, and with nothing in it to read.
EMPTY = Record({})


@dataclass(frozen=True, eq=False)
class ListOf(Known):
    each: Known

    def types(self) -> frozenset[str]:
        return frozenset({"array", "null"})

    def field(self, name: str) -> Miss:
        return Miss("never", in_list=True)

    def item(self) -> Known:
        return self.each


# What the gateway does with a value's undeclared fields:
#   params  refuses them at the top, and below it does as for `sent`
#   sent    passes them on, unless the schema forbids them
#   shown   drops them
#   kept    keeps them, as in the result that a probe or an undo reads
#   answer  keeps them, and the value may be an error, which the schema does not describe
Use = Literal["params", "sent", "shown", "kept", "answer"]


@dataclass(frozen=True, eq=False)
class Described(Known):
    shape: Shape
    use: Use
    # Where a missing field would be declared.
    fix: str
    # It is a required param, or a required part of one.
    present: bool = False

    def types(self) -> frozenset[str]:
        if self.use == "answer":
            return _ALL_TYPES
        return frozenset(TYPE_NAMES[each] for each in self.shape.types).union(
            () if self.present else ["null"]
        )

    def strings(self) -> frozenset[str] | None:
        return None if self.use == "answer" else self.shape.strings

    def declares(self, name: str) -> bool:
        return self.shape.declares(name)

    def field(self, name: str) -> Known | Miss:
        shape, use = self.shape, self.use
        if dict not in shape.types:
            return ANYTHING if use == "answer" else Miss("never", in_list=list in shape.types)
        inner = shape.field(name)
        if shape.declares(name):
            always = use == "params" or (self.present and shape.types == {dict})
            return self._inner(inner, always and name in shape.required)
        closed = shape.lists_properties and not shape.invites_others
        if use in ("params", "sent", "shown") and not inner.types:
            return Miss("never", shape.names, self.fix)
        if closed and (use == "shown" or (use == "params" and not shape.patterns)):
            return Miss("never", shape.names, self.fix)
        if use == "params" and not (shape.lists_properties or shape.invites_others or shape.patterns):
            if shape.fold(dict, lambda schema: schema.get("properties") == {}, or_, and_):
                return Miss("unoffered", shape.names, self.fix)
        elif shape.lists_properties:
            in_params = use in ("params", "sent")
            return Miss("unlisted" if closed else "invited", shape.names, self.fix, in_params=in_params)
        return self._inner(inner) if inner.types else ANYTHING

    def item(self) -> Known | None:
        shape = self.shape
        if list not in shape.types:
            return ANYTHING if self.use == "answer" else None
        return either(self._inner(shape.item(index)) for index in range(shape.prefix + 1))

    def member(self) -> Known:
        shape = self.shape
        is_map = dict in shape.types and not (shape.names or shape.patterns)
        return self._inner(shape.field("")) if is_map else ANYTHING

    def _inner(self, shape: Shape, present: bool = False) -> Known:
        return Described(shape, "sent" if self.use == "params" else self.use, self.fix, present)


def described(schema: dict[str, Any], use: Use, fix: str = "") -> Known:
    return Described(SchemaView(schema).shape(schema), use, fix)


@dataclass(frozen=True, eq=False)
class _Either(Known):
    choices: tuple[Known, ...]

    def types(self) -> frozenset[str]:
        return frozenset[str]().union(*(each.types() for each in self.choices))

    def strings(self) -> frozenset[str] | None:
        limited = [found for each in self.choices if (found := each.strings()) is not None]
        return frozenset[str]().union(*limited) if len(limited) == len(self.choices) else None

    def constants(self) -> frozenset[str]:
        found = [each.constants() for each in self.choices]
        return frozenset[str]().union(*found) if all(found) else frozenset()

    def declares(self, name: str) -> bool:
        return any(each.declares(name) for each in self.choices)

    def field(self, name: str) -> Known | Miss:
        found = [each.field(name) for each in self.choices]
        if there := [each for each in found if isinstance(each, Known)]:
            return either(there if len(there) == len(found) else [*there, EMPTY])
        misses = [each for each in found if isinstance(each, Miss)]
        mildest = max(misses, key=lambda miss: (miss.how == "invited", miss.how != "never", len(miss.names)))
        return replace(mildest, names=[name for miss in misses for name in miss.names])

    def item(self) -> Known | None:
        items = [item for each in self.choices if (item := each.item())]
        return either(items) if items else None


def either(choices: Iterable[Known]) -> Known:
    inner = (each.choices if isinstance(each, _Either) else (each,) for each in choices)
    flat = tuple(dict.fromkeys(choice for each in inner for choice in each))
    if not flat or len(flat) > _MAX_CHOICES or ANYTHING in flat:
        return ANYTHING
    return flat[0] if len(flat) == 1 else _Either(flat)


def known_of(example: Any) -> Known:
    """Of any value that has the same objects as this one."""
    if isinstance(example, dict):
        return Record({name: known_of(child) for name, child in example.items()})
    return ANYTHING
