"""A form for an action's input schema, and the params that it gives. Validation is the gateway's."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any, Literal

from agent_reach.console.forms import Form
from agent_reach.protocol import jsonio
from agent_reach.schema.faults import Path, path_text
from agent_reach.schema.references import Resolver
from agent_reach.schema.view import types_of

MAX_FIELDS = 200
# An object below this many others is one JSON box, which also ends a schema that holds itself.
_MAX_DEPTH = 4
_BLANK: Any = object()

# `object` and `list` hold other fields.
Control = Literal["text", "number", "choice", "json", "object", "list"]


@dataclass(slots=True)
class FormField:
    # In the form.
    name: str
    # Its key, or a list item's number from 1.
    label: str
    control: Control
    required: bool
    description: str
    type: str
    # Each as JSON, and as it is shown.
    choices: list[tuple[str, str]]
    fields: list["FormField"] = field(default_factory=list)


class SchemaForm:
    """`typed` is the form as it was sent. A list keeps its items, and gains one if `more` names it."""

    def __init__(self, schema: dict[str, Any], bound: Container[str], typed: Form) -> None:
        self._root, self._typed, self._room = Resolver(schema), typed, MAX_FIELDS
        # The names that were sent, and those of the objects and lists around them.
        self._sent = {".".join(name.split(".", at)[:at]) for name in typed for at in range(2, _MAX_DEPTH + 3)}
        # The field behind each path in the params, once they are read.
        self.places: dict[str, FormField] = {}
        self.fields = self._properties(self._resolved(schema), "param", 0, bound)

    def params(self) -> dict[str, Any]:
        """What is blank is left out. Raises `InputError`."""
        return self._object(self.fields, ())

    def _object(self, fields: list[FormField], path: Path) -> dict[str, Any]:
        values = {each.label: self._value(each, (*path, each.label)) for each in fields}
        if path and all(value is _BLANK for value in values.values()):
            return {}
        # What must be there may still be empty.
        empty: dict[str, Any] = {
            f.label: {} if f.control == "object" else [] for f in fields if f.required and f.fields
        }
        return empty | {key: value for key, value in values.items() if value is not _BLANK}

    def _value(self, field: FormField, path: Path) -> Any:
        self.places[path_text(path)] = field
        if field.control == "object":
            return self._object(field.fields, path) or _BLANK
        if field.control == "list":
            items: list[Any] = []
            for each in field.fields:
                if (item := self._value(each, (*path, len(items)))) is not _BLANK:
                    items.append(item)
            return items or _BLANK
        text = self._typed[field.name]
        if field.control == "text":
            return text or _BLANK
        if not text.strip():
            return _BLANK
        if field.control == "json":
            return self._typed.json(field.name)
        try:
            return jsonio.loads(text)
        except jsonio.JsonError:
            return text

    def _properties(
        self, schema: dict[str, Any], name: str, depth: int, left_out: Container[str] = ()
    ) -> list[FormField]:
        """Required ones first."""
        required = schema.get("required", ())
        keys = [key for key in schema.get("properties", {}) if key not in left_out]
        keys = sorted(keys, key=lambda key: key not in required)[:MAX_FIELDS]
        self._room -= len(keys)
        return [
            self._field(schema["properties"][key], f"{name}.{_escaped(key)}", key, key in required, depth + 1)
            for key in keys
        ]

    def _field(self, part: Any, name: str, label: str, required: bool, depth: int) -> FormField:
        schema = self._unless_null(self._resolved(part))
        kinds = [each for each in types_of(schema) if each != "null"]
        values = schema.get("enum") or ([True, False] if kinds == ["boolean"] else [])
        choices = [
            (jsonio.text(each), each if isinstance(each, str) else jsonio.text(each)) for each in values
        ]
        made = FormField(
            name, label, "json", required, schema.get("description", ""), " | ".join(kinds), choices
        )
        # A field that was sent as a box stays one, whatever has been added to a list before it.
        opens = depth <= _MAX_DEPTH and name not in self._typed and not _is_union(schema)
        room = MAX_FIELDS if name in self._sent else self._room
        if choices:
            made.control = "choice"
        elif kinds == ["string"]:
            made.control = "text"
        elif kinds in (["integer"], ["number"]):
            made.control = "number"
        elif opens and kinds == ["object"] and 0 < len(schema.get("properties", ())) <= room:
            made.control, made.fields = "object", self._properties(schema, name, depth)
        elif opens and kinds == ["array"] and room > 0 and _has_one_kind_of_item(schema):
            made.control, made.fields = "list", self._items(schema["items"], name, depth)
        return made

    def _items(self, schema: Any, name: str, depth: int) -> list[FormField]:
        count = 1
        while f"{name}.{count}" in self._sent:
            count += 1
        count += self._typed["more"] == name
        self._room -= count
        return [self._field(schema, f"{name}.{at}", str(at + 1), False, depth + 1) for at in range(count)]

    def _unless_null(self, part: dict[str, Any]) -> dict[str, Any]:
        """Schemas made from Python types write an optional param as a choice between its type and null."""
        branches = [self._resolved(each) for each in part.get("anyOf") or part.get("oneOf") or ()]
        others = [each for each in branches if each.get("type") != "null"]
        own = {key: value for key, value in part.items() if key not in ("anyOf", "oneOf")}
        return others[0] | own if len(others) == 1 else part

    def _resolved(self, part: Any) -> dict[str, Any]:
        """With one `$ref` followed."""
        if not isinstance(part, dict):
            return {}
        return target | part if isinstance(target := self._root.target(part), dict) else part


def _escaped(key: str) -> str:
    return key.replace("~", "~0").replace(".", "~1")


def _is_union(schema: dict[str, Any]) -> bool:
    """Its branches may have fields of their own."""
    return not schema.keys().isdisjoint(("anyOf", "oneOf", "allOf"))


def _has_one_kind_of_item(schema: dict[str, Any]) -> bool:
    return isinstance(items := schema.get("items"), dict) and bool(items) and "prefixItems" not in schema
