"""Putting right what models get slightly wrong, wherever there is only one way to read it."""

import re
from collections.abc import Collection, Iterable
from types import NoneType
from typing import Any

from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import json_type
from agent_reach.schema.faults import Path, clip, listing, path_text
from agent_reach.schema.keys import fold
from agent_reach.schema.view import Shape

MAX_NOTES = 32

_WHOLE = re.compile(r"-?[0-9]+\.0+")
_JSON_START = re.compile(r"\s*(?:[-0-9\[{]|null)")
_LARGEST_EXACT_FLOAT = 2**53
_UNREAD: Any = object()


class Spellings:
    """The names that a misspelt key could stand for. It keeps an index for each shape."""

    def __init__(
        self, aliases: dict[str, list[str]], bound: Collection[str], stand_ins: dict[str, str]
    ) -> None:
        self.originals = {key: name for name, key in stand_ins.items()}
        self.bound = frozenset(bound)
        self._aliases = [(alias, name) for name, others in aliases.items() for alias in others]
        self._exact = _index(self._aliases)
        self._folded: dict[tuple[Shape, bool], dict[str, list[str]]] = {}
        self._cases: dict[Shape, dict[str, list[str]]] = {}

    def names(self, key: str, shape: Shape, top: bool) -> list[str]:
        if top and (key in self.bound or key in self._exact):
            return [key] if key in self.bound else self._exact[key]
        if (shape, top) not in self._folded:
            pairs = [(name, name) for name in (*shape.names, *(sorted(self.bound) if top else ()))]
            pairs += self._aliases if top else []
            self._folded[shape, top] = _index((fold(spelling), name) for spelling, name in pairs)
        return self._folded[shape, top].get(fold(key), [])

    def is_alias(self, key: str) -> bool:
        return key in self._exact

    def choices(self, text: str, shape: Shape) -> list[str]:
        """The enum's values that differ from the text only in case."""
        if shape not in self._cases:
            self._cases[shape] = _index((value.casefold(), value) for value in shape.strings or ())
        return self._cases[shape].get(text.casefold(), [])


def _index(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for key, name in pairs:
        if name not in index.setdefault(key, []):
            index[key].append(name)
    return index


class Repair:
    """One pass over one call's params. A part that needs no repair is returned as the same object."""

    __slots__ = ("_count", "_notes", "_spellings", "conflicts")

    def __init__(self, spellings: Spellings) -> None:
        self._spellings = spellings
        self._notes: list[str] = []
        self._count = 0
        # What has two readings, and so must be refused.
        self.conflicts: list[tuple[Path, str]] = []

    def notes(self) -> list[str]:
        more = self._count - MAX_NOTES
        return [*self._notes, f"and {more} more repairs"] if more > 0 else self._notes

    def _note(self, path: Path, what: str) -> None:
        self._count += 1
        if self._count <= MAX_NOTES:
            self._notes.append(f"{path_text(path)}: {what}")

    def object(self, value: dict[str, Any], whole: Shape, path: Path) -> dict[str, Any]:
        before = self._count
        if self._spellings.originals:
            # First, because a tag that picks a union's branch may be among them.
            value = self._restored(value, whole, path)
        shape = whole.narrow(value) if whole.tags else whole
        fields = shape.fields
        bound = () if path else self._spellings.bound
        result: dict[str, Any] = {}
        strays = []
        for key, child in value.items():
            field = fields.get(key)
            if field is None or key in bound:
                strays.append(key)
            elif child is None and NoneType not in field.types and key not in shape.required:
                self._note((*path, key), "dropped null")
            else:
                result[key] = self._value(child, field, path, key)
        for key in strays:
            name = self._name(key, value, shape, whole, path)
            if name in bound:
                self._note((key,), "dropped, because the gateway sets it")
            elif name == key:
                result[key] = self._value(value[key], shape.field(key), path, key)
            elif name is not None:
                self._rename(key, name, value[key], result, shape, path)
        return value if self._count == before and not self.conflicts else result

    def _restored(self, value: dict[str, Any], shape: Shape, path: Path) -> dict[str, Any]:
        """With the real key in place of each stand-in that an exported schema gave the model."""
        result: dict[str, Any] = {}
        for key, child in value.items():
            name = self._spellings.originals.get(key, key)
            if name == key or name not in shape.names:
                result[key] = child
                continue
            self._note((*path, name), f"renamed from {key}")
            if name not in value:
                result[name] = child
            elif jsonio.canonical(value[name]) != jsonio.canonical(child):
                self._sent_twice((*path, name), key)
        return result

    def _sent_twice(self, path: Path, key: str) -> None:
        if len(self.conflicts) < MAX_NOTES:
            rule = f"was also sent as {listing([key])} with a different value; send it once"
            self.conflicts.append((path, rule))

    def _name(self, key: str, value: dict[str, Any], shape: Shape, whole: Shape, path: Path) -> str | None:
        """The name that a key stands for, which may be itself. None if it could be several."""
        top = not path
        if key in whole.names or not (top or shape.names):
            return key
        names = self._spellings.names(key, shape, top)
        bound = self._spellings.bound if top else frozenset()
        if names and bound.issuperset(names):
            return names[0]
        invited = shape.invites_others or (shape.patterns and shape.declares(key))
        if invited and bound.isdisjoint(names) and not (top and self._spellings.is_alias(key)):
            # The key is good as it stands, unless the call is incomplete without the other reading.
            names = [name for name in names if name in shape.required and name not in value]
        if len(names) > 1:
            visible = listing([name for name in names if name not in bound])
            self.conflicts.append(((*path, key), f"is ambiguous; use an exact name: {visible}"))
            return None
        return names[0] if names else key

    def _rename(
        self, key: str, name: str, child: Any, result: dict[str, Any], shape: Shape, path: Path
    ) -> None:
        field = shape.field(name)
        nullable = NoneType in field.types
        if child is None and not nullable:
            self._note((*path, key), "dropped null")
            return
        self._note((*path, name), f"renamed from {clip(key, 64)}")
        child = self._value(child, field, path, name)
        if name not in result or (result[name] is None and not nullable):
            result[name] = child
        elif jsonio.canonical(result[name]) != jsonio.canonical(child):
            self._sent_twice((*path, name), key)

    def _value(self, value: Any, shape: Shape, parent: Path, step: str | int) -> Any:
        kind = type(value)
        if kind is str:
            if shape.strings is None or value in shape.strings:
                return value
            return self._string(value, shape, (*parent, step))
        if kind in shape.types:
            if kind is dict:
                return self.object(value, shape, (*parent, step))
            return self._array(value, shape, (*parent, step)) if kind is list else value
        if kind is int and str in shape.types and shape.allows_string(str(value)):
            self._note((*parent, step), "read an integer as a string")
            return str(value)
        if kind is float and int in shape.types and value.is_integer() and abs(value) < _LARGEST_EXACT_FLOAT:
            self._note((*parent, step), "read a whole number as an integer")
            return int(value)
        return value

    def _array(self, value: list[Any], shape: Shape, path: Path) -> list[Any]:
        before = self._count
        prefix, rest = shape.prefix, shape.item(shape.prefix)
        result = [
            self._value(child, shape.item(index) if index < prefix else rest, path, index)
            for index, child in enumerate(value)
        ]
        return value if self._count == before else result

    def _string(self, text: str, shape: Shape, path: Path) -> Any:
        """A string that is not allowed as it stands."""
        choices = self._spellings.choices(text, shape) if shape.strings else ()
        decoded = _decode(text, shape, len(path))
        if decoded is _UNREAD and len(choices) == 1:
            self._note(path, "corrected the case")
            return choices[0]
        if decoded is _UNREAD or choices:
            return text
        if isinstance(decoded, dict | list):
            self._note(path, "decoded JSON from a string")
            return self._value(decoded, shape, path[:-1], path[-1])
        self._note(path, f"read a string as {_NOUNS[json_type(decoded)]}")
        return decoded


_NOUNS = {int: "an integer", float: "a number", bool: "a boolean", NoneType: "null"}


def _decode(text: str, shape: Shape, depth: int) -> Any:
    """The value that the text spells in JSON, if its type is allowed at this place."""
    if bool in shape.types and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not _JSON_START.match(text):
        return _UNREAD
    if float not in shape.types and _WHOLE.fullmatch(text):
        text = text.partition(".")[0]
    try:
        value = jsonio.loads(text)
        if isinstance(value, dict | list) and depth + text.count("{") + text.count("[") > jsonio.MAX_DEPTH:
            placed = value
            for _ in range(depth):
                placed = [placed]
            jsonio.check_depth(placed)
    except jsonio.JsonError:
        return _UNREAD
    return value if json_type(value) in shape.types and not isinstance(value, str) else _UNREAD
