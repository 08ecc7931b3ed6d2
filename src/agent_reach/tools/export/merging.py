"""Joining plain schemas into one. Where no single schema says the same, the result allows more."""

from typing import Any

from agent_reach.protocol import jsonio
from agent_reach.schema.view import Schema, types_of

_ITEMS = ("prefixItems", "items")


def described(schema: Schema, note: str) -> Schema:
    return schema | {"description": f"{schema.get('description', '')} {note}".strip()}


def all_of(first: Schema, second: Schema) -> Schema:
    """For a value that must fit both. On most keywords the first has its way."""
    merged = first | {word: value for word, value in second.items() if word not in first}
    for word in ("properties", "patternProperties"):
        if word in first and word in second:
            ours, theirs = first[word], second[word]
            merged[word] = {name: all_of(ours.get(name, {}), theirs.get(name, {})) for name in ours | theirs}
    if "required" in merged:
        merged["required"] = list(dict.fromkeys([*first.get("required", ()), *second.get("required", ())]))
    if shared := [name for name in types_of(first) if name in _with_integer(types_of(second))]:
        if "number" in types_of(first) and "integer" in types_of(second):
            shared = list(dict.fromkeys([*shared, "integer"]))
        merged["type"] = shared[0] if len(shared) == 1 else shared
    if "enum" in first and "enum" in second:
        merged["enum"] = [value for value in first["enum"] if value in second["enum"]] or first["enum"]
    if "prefixItems" not in merged and "items" in first and "items" in second:
        merged["items"] = all_of(first["items"], second["items"])
    elif first.keys() & _ITEMS:
        # `items` counts from the end of its own `prefixItems`, so the two cannot be mixed.
        merged = {word: value for word, value in merged.items() if word in first or word not in _ITEMS}
    return merged


def _with_integer(types: list[str]) -> list[str]:
    return [*types, "integer"] if "number" in types else types


def any_of(branches: list[Schema]) -> Schema:
    distinct = list({jsonio.canonical(branch): branch for branch in branches}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct} if distinct else {}


def one_object(schema: Schema) -> Schema:
    """An object with the properties of all its alternatives, which only its description now tells apart."""
    own = {word: value for word, value in schema.items() if word != "anyOf"}
    objects = [b for b in schema.get("anyOf", ()) if "object" in (types_of(b) or ["object"])]
    if not (branches := [one_object(branch) for branch in objects]):
        return own
    variants: dict[str, list[Schema]] = {}
    for branch in branches:
        for name, field in branch.get("properties", {}).items():
            variants.setdefault(name, []).append(field)
    needs = [branch.get("required", []) for branch in branches]
    common = [name for name in needs[0] if all(name in need for need in needs)]
    union: dict[str, Any] = {"properties": {name: any_of(fields) for name, fields in variants.items()}}
    if common:
        union["required"] = common
    if any(branch.get("additionalProperties", False) is not False for branch in branches):
        union["additionalProperties"] = True
    merged = all_of(own, union)
    ways = dict.fromkeys(map(_way, branches))
    if len(ways) > 1:
        return described(merged, f"Send one of these sets (? is optional): {' | '.join(ways)}"[:2000])
    return merged


def _way(branch: Schema) -> str:
    words = []
    for name, field in branch.get("properties", {}).items():
        values = [field["const"]] if "const" in field else field.get("enum", ())
        mark = "" if name in branch.get("required", ()) else "?"
        words.append(name + mark + (f"={jsonio.text(values[0])}" if len(values) == 1 else ""))
    words += [name for name in branch.get("required", ()) if name not in branch.get("properties", ())]
    return f"({', '.join(words)})"
