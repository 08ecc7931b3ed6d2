"""The document's schemas as JSON Schema 2020-12 for params. Each that has a name is converted once."""

import re
from collections.abc import Iterator
from itertools import count, permutations
from typing import Any

from agent_reach.importers.openapi.document import Document, Json, Unusable, is_set, listed, mapping
from agent_reach.importers.openapi.folder import SUFFIXES
from agent_reach.importers.openapi.keywords import annotations, own_keywords, types_of, usable_pattern
from agent_reach.schema.compiling import compile_schema
from agent_reach.schema.references import without_keyword

UNIONS = ("oneOf", "anyOf")
IN_PLACE = ("not", "if", "then", "else")
BELOW = ("items", "additionalProperties", "unevaluatedProperties", "propertyNames", "contains")
DEFS = "#/$defs/"
# Stands in a converted schema until it is bundled, and says why that place takes any value.
LOOSE = "$comment"

# Keywords that only explain, or that act under another name. Any other that a conversion lacks is reported.
_ACCOUNTED_FOR = {
    *("title", "description", "example", "examples", "externalDocs", "deprecated", "xml", "$comment", "$id"),
    *("$anchor", "$schema", "$defs", "definitions", "$ref", "allOf", "readOnly", "writeOnly", "nullable"),
    *("discriminator", "required", "properties", "items", "contentMediaType", "contentEncoding"),
    *("name", "in", "collectionFormat", "allowEmptyValue", "style", "explode", "allowReserved"),
}
_BOUNDS = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
_MAX_DEPTH = 20
_MAX_PARTS = 200


class Schemas:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[int, str] = {}
        self._sources: Json = {}
        # Each source is kept with its result, so that its id is never another's.
        self._converted: dict[int, tuple[Any, Json]] = {}

    def convert(self, schema: Any) -> Json:
        """Its `$ref`s point into `$defs`, at what `definition` gives. The result is shared: copy to edit."""
        if id(schema) not in self._converted:
            self._converted[id(schema)] = schema, self._convert(schema, 0, schema, set())
        return self._converted[id(schema)][1]

    def definition(self, name: str) -> Json:
        return self.convert(self._sources[name])

    def parts(self, schema: Any, *, unions: bool = False) -> list[Json]:
        """The schemas that describe this one value: itself, and all through `$ref` and `allOf`."""
        found: dict[int, Json] = {}
        pending = [schema]
        while pending and len(found) < _MAX_PARTS:
            part = pending.pop()
            if isinstance(part, dict) and id(part) not in found:
                found[id(part)] = part
                inner = [self._referent(part), *self._bases(part)]
                if unions:
                    inner += [each for key in UNIONS for each in listed(part.get(key))]
                    inner += [part.get(key) for key in IN_PLACE]
                pending += reversed(inner)
        return list(found.values())

    def types(self, schema: Any) -> set[str]:
        return {name for part in self.parts(schema, unions=True) for name in types_of(part)} - {"null"}

    def properties(self, parts: list[Json]) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for part in parts:
            for name, schema in mapping(part.get("properties")).items():
                found.setdefault(name, []).append(schema)
        return found

    def marked(self, parts: list[Json], mark: str) -> set[str]:
        """The properties that are `readOnly`, or `writeOnly`."""
        return {
            name
            for name, schemas in self.properties(parts).items()
            if any(is_set(part.get(mark)) for schema in schemas for part in self.parts(schema))
        }

    def _referent(self, schema: Any) -> Any:
        reference = mapping(schema).get("$ref")
        try:
            return self._document.target(reference) if isinstance(reference, str) else None
        except Unusable:
            return None

    def _bases(self, schema: Json) -> Iterator[Any]:
        """Its `allOf`. A parent that lists its children comes without that list, which would be a loop."""
        for base in listed(schema.get("allOf")):
            parent = mapping(self._referent(base))
            if any(self._referent(child) is schema for key in UNIONS for child in listed(parent.get(key))):
                yield {key: value for key, value in parent.items() if key not in UNIONS}
            else:
                yield base

    def _convert(self, schema: Any, depth: int, owner: Any, hidden: set[str]) -> Json:
        """`owner` is the outermost schema of this same value, and `hidden` what it has as read-only."""
        if schema is False:
            return {"not": {}}
        if isinstance(schema, str):
            schema = {"type": schema}
        if not isinstance(schema, dict):
            return {}
        if depth > _MAX_DEPTH:
            return {LOOSE: "a schema is nested too deeply"}
        result: Json = {}
        if isinstance(schema.get("$ref"), str):
            result = self._reference(schema["$ref"], owner)
            if not self._document.is_modern:
                self._account_for(schema, {}, "beside a $ref, where it has no effect before OpenAPI 3.1")
                return result | annotations(schema)
        result |= own_keywords(schema, modern=self._document.is_modern)
        if "required" in schema or "properties" in schema or "allOf" in schema:
            hidden = hidden | self.marked(self.parts(schema), "readOnly")
        result |= self._members(schema, depth + 1, hidden)

        def beside(inner: Any) -> Json:
            return self._convert(inner, depth + 1, owner, hidden)

        result |= {key: beside(schema[key]) for key in IN_PLACE if isinstance(schema.get(key), dict)}
        for key in UNIONS:
            if branches := listed(schema.get(key)):
                result[key] = [beside(branch) | self._tag(schema, branch) for branch in branches]
        if "discriminator" not in schema and self._overlap(listed(schema.get("oneOf"))):
            result[LOOSE] = "a oneOf has shapes that cannot be told apart, and is read as anyOf"
        if isinstance(default := schema.get("default"), list | dict) and _fits(default, result):
            result["default"] = default
        self._account_for(schema, result, "of a schema")
        bases = [base for base in map(beside, self._bases(schema)) if base]
        # The usual way to describe a `$ref`: no need for a list.
        for base in [base for base in bases if base.keys() == {"description"}]:
            bases.remove(base)
            result = base | result
        if len(bases) == 1 and result.keys() <= {"description", "default"}:
            return bases[0] | result
        return result | {"allOf": bases} if bases else result

    def _account_for(self, schema: Json, result: Json, where: str) -> None:
        for key, value in schema.items():
            if key in result or key in _ACCOUNTED_FOR or key.startswith("x-") or _BOUNDS.get(key) in result:
                continue
            if value not in (None, False, "", [], {}) or (value == 0 and value is not False):
                self._document.leave_out(f"`{key[:60]}` {where}")
        if len(result.get("patternProperties", ())) < len(mapping(schema.get("patternProperties"))):
            self._document.leave_out(f"`patternProperties` {where}")

    def _members(self, schema: Json, depth: int, hidden: set[str]) -> Json:
        def below(inner: Any) -> Json:
            return self._convert(inner, depth, None, set())

        result: Json = {}
        properties = {k: v for k, v in mapping(schema.get("properties")).items() if k not in hidden}
        if properties:
            result["properties"] = {name: below(inner) for name, inner in properties.items()}
        if required := [name for name in required_of(schema) if name not in hidden]:
            result["required"] = required
        patterns = mapping(schema.get("patternProperties"))
        if usable := {rule: below(inner) for rule, inner in patterns.items() if usable_pattern(rule) == rule}:
            result["patternProperties"] = usable
        for key in BELOW:
            if isinstance(inner := schema.get(key), bool | dict):
                result[key] = inner if isinstance(inner, bool) else below(inner)
        leading = schema.get("prefixItems", schema.get("items"))
        if isinstance(leading, list) and leading:
            # A list of one under `items` is nearly always meant for every item.
            if len(leading) == 1 and "prefixItems" not in schema:
                result["items"] = below(leading[0])
            else:
                result["prefixItems"] = [below(inner) for inner in leading]
        if needs := mapping(schema.get("dependentRequired")):
            result["dependentRequired"] = {k: required_of({"required": v}) for k, v in needs.items()}
        return result

    def _reference(self, reference: str, owner: Any) -> Json:
        try:
            target = self._document.target(reference)
        except Unusable as problem:
            return {LOOSE: str(problem)}
        if owner is not None and any(part is owner for part in self.parts(target, unions=True)):
            return {LOOSE: f"the $ref {reference} leads back to itself"}
        if id(target) not in self._names:
            stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", _short(reference)).strip("_")[:80] or "Schema"
            spellings = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
            name = self._names[id(target)] = next(each for each in spellings if each not in self._sources)
            self._sources[name] = target
        return {"$ref": DEFS + self._names[id(target)]}

    def _overlap(self, branches: list[Any]) -> bool:
        """An object of one shape always has another too, so that to the letter it could never be sent."""
        needs = []
        for parts in map(self.parts, branches[:_MAX_PARTS]):
            fields = self.properties(parts)
            required = {name for part in parts for name in required_of(part)}
            closed = any(part.get("additionalProperties") is False for part in parts)
            rules = [rule for name in required for each in fields.get(name, []) for rule in self.parts(each)]
            if fields and not closed and not any(rule.keys() & {"enum", "const"} for rule in rules):
                needs.append(required)
        return any(one <= other for one, other in permutations(needs, 2))

    def _tag(self, union: Json, branch: Any) -> Json:
        """What a discriminator asks of a branch that does not say so itself."""
        discriminator = mapping(union.get("discriminator"))
        name, reference = discriminator.get("propertyName"), mapping(branch).get("$ref")
        if not (isinstance(name, str) and isinstance(reference, str) and len(branch) == 1):
            return {}
        own = self.properties(self.parts(branch)).get(name, [])
        fixed = any(
            "const" in part or len(listed(part.get("enum"))) == 1 for each in own for part in self.parts(each)
        )
        if fixed or not own:
            return {}
        short, target = _short(reference), self._referent(branch)
        table = mapping(discriminator.get("mapping"))
        tags = [tag for tag, to in table.items() if to == short or self._referent({"$ref": to}) is target]
        default = discriminator.get("defaultMapping")
        if default and (default == short or self._referent({"$ref": default}) is target):
            others = [tag for tag in table if tag not in tags]
            others += [
                _short(str(mapping(each).get("$ref")))
                for key in UNIONS
                for each in listed(union.get(key))
                if each is not branch
            ]
            return {"properties": {name: {"not": {"enum": others}}}} if others else {}
        return {"properties": {name: {"enum": tags or [short]}}, "required": [name]}


def _short(reference: str) -> str:
    last = reference.rstrip("#").rpartition("/")[2]
    return last.rpartition(".")[0] if last.endswith(SUFFIXES) else last


def _fits(default: Any, schema: Json) -> bool:
    """As far as can be told without the schemas that it names."""
    try:
        return bool(compile_schema(without_keyword(schema, "$ref")).is_valid(default))
    except ValueError:
        return False


def required_of(schema: Json) -> list[str]:
    """Also those that say `required: true` of themselves, as in old drafts."""
    names = [str(name) for name in listed(schema.get("required")) if type(name) in (str, int)]
    properties = mapping(schema.get("properties"))
    names += [name for name, inner in properties.items() if mapping(inner).get("required") is True]
    return list(dict.fromkeys(names))
