"""An output schema that names an answer's fields and demands nothing.

Real APIs stray from their documents. A read whose answer breaks its schema fails, and a field that the schema
does not allow is dropped, so types, choices and `required` are left out and other fields are let through.
"""

import re
from contextlib import suppress
from typing import Any

from agent_reach.importers.openapi.bodies import is_json
from agent_reach.importers.openapi.document import Document, Json, Operation, Unusable, listed, mapping
from agent_reach.importers.openapi.schemas import Schemas

_MAX_LEVELS = 3
_MAX_NAMES = 60
_MEDIA = re.compile(r"[\w.+*-]+/[\w.+*-]+( *;[ -~]*)?", re.ASCII).fullmatch
_PLAIN = re.compile(r"(application/json|application/\*|\*/\*)( *; *charset=[\w-]+)?", re.IGNORECASE).fullmatch


def accepted_types(document: Document, operation: Operation) -> str:
    """For `Accept`. Empty where the gateway's own, which asks for plain JSON, will do."""
    responses = document.responses(operation)
    if not responses:
        with suppress(Unusable):
            responses = [document.follow(mapping(operation.spec.get("responses")).get("default"))]
    offered = [media for each in responses for media in mapping(each.get("content"))]
    offered += listed(operation.spec.get("produces", document.root.get("produces")))
    types = list(dict.fromkeys(each.strip() for each in map(str, offered) if _MEDIA(each.strip())))
    if any(_PLAIN(each) for each in types):
        return ""
    in_json = [each for each in types if is_json(each)]
    if in_json[1:]:
        document.leave_out("an answer's JSON types after the first")
    return in_json[0] if in_json else ", ".join(types[:10])


def output_schema(document: Document, schemas: Schemas, operation: Operation) -> Json:
    """Empty if the document names no fields."""
    found = []
    for status, written in mapping(operation.spec.get("responses")).items():
        if not status.startswith("2"):
            continue
        try:
            response = document.follow(written)
        except Unusable:
            return {}
        content = mapping(response.get("content"))
        found.append(response.get("schema"))
        found += [mapping(each).get("schema") for kind, each in content.items() if is_json(kind)]
    return _outline(schemas, found, _MAX_LEVELS, _MAX_NAMES)


def _outline(schemas: Schemas, alternatives: list[Any], levels: int, room: int) -> Json:
    parts = schemas.parts({"anyOf": alternatives}, unions=True)
    properties = schemas.properties(parts)
    if not properties:
        items = [part["items"] for part in parts if "items" in part]
        inner = _outline(schemas, items, levels - 1, room) if items and levels else {}
        return {"items": inner} if inner else {}
    secret = schemas.marked(parts, "writeOnly")
    names = [name for name in properties if name not in secret]
    if not secret and (len(names) > room and levels < _MAX_LEVELS - 1):
        return {}
    nested = [name for name in names if levels > 1 and _has_fields(schemas, properties[name])]
    share = (room - len(names)) // max(len(nested), 1)
    fields: Json = {name: {} for name in names}
    for name in nested:
        inner = _outline(schemas, properties[name], 1, share)
        fields[name] = inner
    if not secret:
        return {"properties": fields, "additionalProperties": True}
    others = f"^(?!({'|'.join(sorted(map(_literal, secret)))})$)"
    return {"properties": fields or {"_": {}}, "patternProperties": {others: {}}}


def _has_fields(schemas: Schemas, alternatives: list[Any]) -> bool:
    return bool(schemas.types({"anyOf": alternatives}) & {"object", "array"})


def _literal(name: str) -> str:
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", name)
