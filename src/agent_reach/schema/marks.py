"""The places in a value that its schema marks as sensitive. In doubt, a place counts as marked.

The mark is `x-sensitive`. A field that is plainly a secret has it too, unless it says `x-sensitive: false`.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from agent_reach.protocol import jsonio
from agent_reach.schema.budget import OverBudget, within_budget
from agent_reach.schema.keys import fold
from agent_reach.schema.references import BRANCHES, objects_in, with_refs
from agent_reach.schema.secret_names import MASKED, is_secret_name
from agent_reach.schema.view import Schema, SchemaView, item_schemas

MARK = "x-sensitive"
_IMPLIED = "implied"
_MAX_PLACES = 10_000
_MAY_APPLY = (*BRANCHES, "if", "then", "else", "dependencies", "dependentSchemas")
_UNRESOLVED: Schema = {MARK: True}


def has_marks(schema: Any) -> bool:
    return any(_is_marked(node) or _plain_secrets(node) for node in objects_in(schema))


def exempt_names(*schemas: Any) -> frozenset[str]:
    """Folded, of the fields that are named like secrets and say that they are none."""
    names = set()
    for schema in schemas:
        if any(node.get(MARK) is False for node in objects_in(schema)):
            marks = Marks(schema, {})
            names |= {name for name, field in marks.fields() if marks.place([field]).exempt}
    return frozenset(map(fold, names))


def hide_all(value: Any, found: list[Any]) -> Any:
    """Only an object's own keys are left."""
    found.append(value)
    return dict.fromkeys(value, MASKED) if isinstance(value, dict) else value and MASKED


class Marks:
    """One schema's marks. `spellings` has the other keys that a param may be sent under."""

    def __init__(self, schema: Schema, spellings: Mapping[str, Iterable[str]]) -> None:
        schema = with_refs(schema, str)
        for node in objects_in(schema):
            for secret in _plain_secrets(node):
                secret.setdefault(MARK, _IMPLIED)
        self.view = _CautiousView(schema)
        self.spellings = spellings
        self._places: dict[frozenset[int], _Place] = {}
        self._root = self.place([schema])

    @cached_property
    def names(self) -> list[str]:
        """Of the marked properties, at any depth."""
        return [name for name, schema in self.fields() if self.place([schema]).marked]

    def fields(self) -> Iterable[tuple[str, Any]]:
        lists = (node.get("properties") for node in objects_in(self.view.document))
        return (field for listed in lists if isinstance(listed, dict) for field in listed.items())

    def hide(self, value: Any, found: list[Any], *, unchecked: bool = False) -> Any:
        """A masked copy. What it lacks is added to `found`. `unchecked` is for params as they were sent."""
        try:
            return within_budget(value, self._root.hide, found, unchecked)
        except (RecursionError, OverBudget):
            # JSON inside strings inside JSON has no bound on its depth.
            return hide_all(value, found)

    def place(self, schemas: list[Any]) -> "_Place":
        key = frozenset(map(id, schemas))
        if (place := self._places.get(key)) is None:
            place = _Place(self, schemas)
            if len(self._places) < _MAX_PLACES:
                self._places[key] = place
        return place


class _Place:
    """Every subschema that may apply at one place, whichever branch of a union the value takes."""

    def __init__(self, marks: Marks, schemas: list[Any]) -> None:
        self._marks = marks
        self._parts = marks.view.included(schemas, _MAY_APPLY)
        self.exempt = any(part.get(MARK) is False for part in self._parts)
        self.marked = any(
            _is_marked(part) and not (self.exempt and part[MARK] == _IMPLIED) for part in self._parts
        )

    def hide(self, value: Any, found: list[Any], unchecked: bool) -> Any:
        if value is None or not self._leads_to_mark:
            return value
        if self.exempt and not self.marked and not (self._has_fields or self._has_items):
            return value
        if not self.marked:
            if isinstance(value, dict) and (self._has_fields or not self._has_items):
                return {key: self._hide_field(key, child, found, unchecked) for key, child in value.items()}
            if isinstance(value, list) and self._has_items:
                return [self._item(at).hide(child, found, unchecked) for at, child in enumerate(value)]
            if isinstance(value, str):
                with suppress(jsonio.JsonError):
                    if isinstance(decoded := jsonio.loads(value), dict | list):
                        return jsonio.text(self.hide(decoded, found, unchecked))
        found.append(value)
        return MASKED

    def _hide_field(self, key: str, value: Any, found: list[Any], unchecked: bool) -> Any:
        names = [key]
        if unchecked and key not in self._names:
            names += self._readings.get(fold(key), ())
            if len(names) == 1 and not self._takes_others:
                # It may be a marked field, misspelt.
                found.append(value)
                return MASKED
        view = self._marks.view
        schemas = [sub for part in self._parts for name in names for sub in view.property_schemas(part, name)]
        if key not in self._names:
            schemas += [part.get("unevaluatedProperties") for part in self._parts]
        return self._marks.place(schemas).hide(value, found, unchecked)

    def _item(self, index: int) -> "_Place":
        schemas = []
        for part in self._parts:
            leading, rest = item_schemas(part)
            schemas.append(leading[index] if index < len(leading) else rest)
            schemas += [part.get("contains"), part.get("unevaluatedItems")]
        return self._marks.place(schemas)

    @cached_property
    def _leads_to_mark(self) -> bool:
        seen: set[int] = set()
        pending: list[Any] = list(self._parts)
        while pending:
            for node in objects_in(pending.pop()):
                if _is_marked(node):
                    return True
                if (target := self._marks.view.target(node)) is not None and id(target) not in seen:
                    seen.add(id(target))
                    pending.append(target)
        return False

    @cached_property
    def _names(self) -> set[str]:
        return {name for part in self._parts for name in part.get("properties", ())}

    @cached_property
    def _readings(self) -> dict[str, list[str]]:
        readings: dict[str, list[str]] = {}
        for name in self._names:
            for spelling in (name, *self._marks.spellings.get(name, ())):
                readings.setdefault(fold(spelling), []).append(name)
        return readings

    @cached_property
    def _takes_others(self) -> bool:
        return self._uses("additionalProperties", "patternProperties", "unevaluatedProperties")

    @cached_property
    def _has_fields(self) -> bool:
        return bool(self._names) or self._takes_others

    @cached_property
    def _has_items(self) -> bool:
        return self._uses("items", "prefixItems", "contains", "unevaluatedItems")

    def _uses(self, *words: str) -> bool:
        return any(part.get(word, False) is not False for part in self._parts for word in words)


class _CautiousView(SchemaView):
    """What a reference may lead to is marked, unless it is known."""

    def target(self, schema: Schema) -> Any:
        ref = schema.get("$ref", schema.get("$dynamicRef"))
        if not isinstance(ref, str):
            return None
        # Where a dynamic anchor leads depends on the way by which it was reached.
        known = "$ref" in schema or ref[:2] in ("#", "#/")
        target = self.resolve(ref, schema) if known else True
        return _UNRESOLVED if target is True else target


def _plain_secrets(node: Schema) -> list[Schema]:
    """It, and those of its properties, that are plainly secrets."""
    found = [node] if node.get("format") == "password" or node.get("writeOnly") is True else []
    if isinstance(fields := node.get("properties"), dict):
        found += [field for name, field in fields.items() if isinstance(field, dict) and is_secret_name(name)]
    return [each for each in found if each.get("type") != "boolean" and each.get(MARK) is not False]


def _is_marked(node: Schema) -> bool:
    # A quoted "true" counts too. An object under this key is a property of that name.
    return bool(mark := node.get(MARK)) and not isinstance(mark, dict)
