"""An operation's body. An object's fields become params of their own, and any other body is one param."""

import re
from typing import Any

from agent_reach.importers.openapi.document import Document, Json, Operation, is_set, listed, mapping
from agent_reach.importers.openapi.inputs import Inputs, source
from agent_reach.importers.openapi.keywords import annotations, types_of
from agent_reach.importers.openapi.leftovers import account_for
from agent_reach.importers.openapi.parameters import FORM, Declared, as_text, style_of
from agent_reach.importers.openapi.schemas import IN_PLACE, UNIONS, Schemas, required_of
from agent_reach.protocol.files import PREFIX

_JSON, _MULTIPART = "application/json", "multipart/form-data"
_LINES = re.compile(r".*[/+-](jsonl|ndjson|jsonlines|json-seq)")
_TEXT = re.compile(r"text/|.*(xml|yaml|json|graphql|sql|jwt|csv)")
_BASE64 = {"type": "string", "pattern": "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"}
_FILE = f"A file's reference ({PREFIX}…), which a result has as `file`. Or the content, in base64."
# Rules about an object as a whole, which would go wrong among other params.
_OF_THE_WHOLE = {*UNIONS, *IN_PLACE, "enum", "const", "minProperties", "maxProperties"}
_OF_THE_WHOLE |= {"patternProperties", "propertyNames", "dependentRequired"}
_MAX_DEPENDENCIES = 400


def is_json(media: str) -> bool:
    return bool(re.fullmatch(r"\*/\*|application/\*|.*[/+]json", _essence(media)))


def _essence(media: str) -> str:
    return media.partition(";")[0].strip().lower()


def _preference(media: str) -> int:
    essence = _essence(media)
    liked = [essence == _JSON, is_json(media) and "*" not in media, essence == FORM, essence == _MULTIPART]
    return [*liked, is_json(media), True].index(True)


class Body:
    def __init__(self, document: Document, schemas: Schemas, operation: Operation, inputs: Inputs) -> None:
        self._document, self._schemas, self._operation, self._inputs = document, schemas, operation, inputs

    def add(self, declared: Declared) -> None:
        body = self._document.follow(self._operation.spec.get("requestBody"))
        account_for(self._document, "a body", body)
        body = body or self._swagger(declared)
        if not (content := mapping(body.get("content"))):
            return
        media = min(content, key=_preference)
        described = mapping(content[media])
        schema, encoding = described.get("schema"), mapping(described.get("encoding"))
        is_form = _essence(media) in (FORM, _MULTIPART)
        is_lines = bool(_LINES.fullmatch(_essence(media))) and (
            "itemSchema" in described or "array" in self._schemas.types(schema)
        )
        kind = "a form" if is_form else "a body of JSON lines" if is_lines else "a body's content"
        account_for(self._document, kind, described)
        if len(content) > 1:
            self._document.leave_out("the other types in which a body may be sent")
        if is_form:
            self._form(body, "form" if _essence(media) == FORM else "multipart", schema, encoding)
        elif is_lines:
            each = {"type": "array", "items": described.get("itemSchema", {})}
            param = self._whole(body, self._schemas.convert({"allOf": [each, schema]} if schema else each))
            self._inputs.request |= {"raw": {"from": source(param), "lines": True}, "content_type": media}
        elif is_json(media) and not self._is_file(schema):
            self._json(body, media, schema)
        else:
            self._raw(body, media, schema)

    def _swagger(self, declared: Declared) -> Json:
        """Swagger 2's parameters, as the body that OpenAPI 3 would have."""
        written = self._operation.spec.get("consumes") or self._document.root.get("consumes")
        consumes = [str(media) for media in listed(written)]
        if fields := {name: each for (place, name), each in declared.items() if place == "formdata"}:
            offered = set(map(_essence, consumes))
            multipart = any(map(self._is_file, fields.values())) or offered & {FORM, _MULTIPART} == {
                _MULTIPART
            }
            required = [name for name, each in fields.items() if is_set(each.get("required"))]
            described = {"schema": {"properties": fields, "required": required}, "encoding": fields}
            return {"required": True, "content": {_MULTIPART if multipart else FORM: described}}
        bodies = [each for (place, _), each in declared.items() if place == "body"]
        if len(bodies) > 1:
            # Not allowed, but some generators write each field of the body this way.
            self._operation.note("The document gives several bodies, which are sent as the fields of one.")
            fields = {each["name"]: mapping(each.get("schema")) | annotations(each) for each in bodies}
            required = [each["name"] for each in bodies if is_set(each.get("required"))]
            bodies = [{"required": True, "schema": {"properties": fields, "required": required}}]
        for body in bodies:
            return body | {
                "content": {media: {"schema": body.get("schema")} for media in consumes or [_JSON]}
            }
        return {}

    def _json(self, body: Json, media: str, schema: Any) -> None:
        if media.lower().replace(" ", "").removesuffix(";charset=utf-8") != _JSON and "*" not in media:
            self._inputs.request["content_type"] = media
        parts = self._schemas.parts(schema)
        fields, required = self._fields(parts)
        others = [part["additionalProperties"] for part in parts if "additionalProperties" in part]
        is_open = bool(others) and False not in others
        passes_on = self._inputs.default_place == "body" and all(each in (True, {}) for each in others)
        too_knotted = not is_set(body.get("required")) and len(fields) * len(required) > _MAX_DEPENDENCIES
        if not self._is_plain(parts) or too_knotted or (is_open and not passes_on) or not fields:
            self._inputs.request["json"] = source(self._whole(body, self._schemas.convert(schema)))
            return
        if is_open:
            self._inputs.rules["additionalProperties"] = True
        params = {}
        for name, field in fields.items():
            params[name] = self._inputs.add(name, "body", self._schemas.convert(field), required=False)
            self._inputs.send("json", name, params[name])
        self._require(body, params, required)

    def _form(self, body: Json, part: str, schema: Any, encoding: Json) -> None:
        parts = self._schemas.parts(schema)
        fields, required = self._fields(parts)
        if any(key in each for each in parts for key in UNIONS):
            self._operation.note("The form has several shapes. The fields of all are offered together.")
            every = self._schemas.properties(self._schemas.parts(schema, unions=True))
            fields = {name: {"anyOf": each} if each[1:] else each[0] for name, each in every.items()} | fields
        if not fields and any(each.get("additionalProperties") is False for each in parts):
            if is_set(body.get("required")):
                self._inputs.request[part] = {}
            return
        self._inputs.request[part] = {}
        if encoding.keys() - fields.keys() - self._schemas.marked(parts, "readOnly"):
            self._document.leave_out("`encoding` of a field that the form lacks")
        if not fields:
            param = self._whole(body, {"type": "object"} | self._schemas.convert(schema))
            self._inputs.send(part, param, param, style="spread")
        params = {
            name: self._field(part, name, field, mapping(encoding.get(name)), required=name in required)
            for name, field in fields.items()
        }
        self._require(body, params, required)

    def _field(self, part: str, name: str, field: Any, encoding: Json, *, required: bool) -> str:
        types = self._schemas.types(field)
        if not self._document.is_swagger:
            account_for(self._document, "an encoding", encoding)
        media = str(encoding.get("contentType") or "").partition(",")[0].strip()
        options: Json = {"content_type": media} if part == "multipart" and media and "*" not in media else {}
        items = [each["items"] for each in self._schemas.parts(field, unions=True) if "items" in each]
        if part == "multipart" and any(map(self._is_file, [field, *items])):
            return self._file(name, field, options, several=bool(items))
        is_nested = "object" in types or any("object" in self._schemas.types(item) for item in items)
        styled = self._document.is_swagger or bool(encoding.keys() & {"style", "explode", "allowReserved"})
        if not styled and (is_nested or (media and is_json(media))):
            options = {"content_type": _JSON} | options if part == "multipart" else {"style": "json"}
        elif types & {"array", "object"}:
            style = style_of(self._document, types, encoding)
            options = {} if style == "repeat" else {"style": style}
        if part == "form" and is_set(encoding.get("allowReserved")):
            options["reserved"] = True
        if types & {"array", "object"} and media and not (styled or is_json(media) or media == "text/plain"):
            self._document.leave_out(f"the type {media[:60]} of a form's list or object")
        schema = as_text(self._schemas.convert(field), required=required)
        param = self._inputs.add(name, "body", schema, required=False)
        self._inputs.send(part, name, param, **options)
        return param

    def _file(self, name: str, field: Any, options: Json, *, several: bool) -> str:
        def param(name: str, schema: Json, description: str) -> str:
            schema = {"type": "array", "items": schema, "minItems": 1} if several else schema
            return self._inputs.add(name, "body", schema | {"description": description}, required=False)

        content = param(name, _BASE64, _in_base64(mapping(field)))
        filename = param(
            f"{name}_filename", {"type": "string"}, "The file's name, with its extension. Default: its own."
        )
        self._inputs.send("multipart", name, content, base64=True, filename=source(filename), **options)
        return content

    def _raw(self, body: Json, media: str, schema: Any) -> None:
        structured = self._schemas.types(schema) & {"object", "array"}
        if _essence(media).startswith("multipart/"):
            self._operation.note(f"Its {media} body needs a boundary in `content_type`.")
        is_bytes = self._is_file(schema) and not (is_json(media) and "*" not in media)
        if (_TEXT.match(_essence(media)) and not is_bytes) or structured:
            names = ", ".join(self._fields(self._schemas.parts(schema))[0])
            text = f"The body, as {media} text." + (f" Its fields: {names[:500]}." if names else "")
            rules = {"type": "string"} if structured else {"type": "string"} | self._schemas.convert(schema)
            self._inputs.request["raw"] = source(self._whole(body, rules | {"description": text}))
        else:
            param = self._whole(body | {"description": _in_base64(body)}, _BASE64)
            self._inputs.request["raw"] = {"from": source(param), "base64": True}
        if "*" not in media:
            self._inputs.request["content_type"] = media

    def _whole(self, body: Json, schema: Json) -> str:
        described = annotations(body) | schema
        return self._inputs.add("body", "request", described, required=is_set(body.get("required")))

    def _require(self, body: Json, params: dict[str, str], required: list[str]) -> None:
        """A body that may be left out needs its required fields only once it has any field."""
        needed = [params[name] for name in required]
        if is_set(body.get("required")):
            self._inputs.required += needed
            return
        # Some systems want `{}` even where they call it optional, so it is sent unless it would be wrong.
        if needed or self._inputs.default_place == "query" or "multipart" in self._inputs.request:
            self._inputs.request["optional_body"] = True
        if needed:
            needs = {param: [other for other in needed if other != param] for param in params.values()}
            if needs := {param: others for param, others in needs.items() if others}:
                self._inputs.rules["dependentRequired"] = needs
            for param in needed:
                schema = self._inputs.properties[param]
                text = f"Required in the body. {schema.get('description', '')}".strip()
                self._inputs.properties[param] = schema | {"description": text}

    def _fields(self, parts: list[Json]) -> tuple[Json, list[str]]:
        """The fields that may be sent, and the names of those that must be."""
        hidden = self._schemas.marked(parts, "readOnly")
        required = [name for part in parts for name in required_of(part) if name not in hidden]
        fields = {
            name: {"allOf": each} if each[1:] else each[0]
            for name, each in self._schemas.properties(parts).items()
            if name not in hidden
        }
        return fields | {name: {} for name in required if name not in fields}, list(dict.fromkeys(required))

    def _is_plain(self, parts: list[Json]) -> bool:
        """It is an object, and its fields say all there is to say."""
        return all(
            _OF_THE_WHOLE.isdisjoint(part) and "object" in (types_of(part) or ["object"]) for part in parts
        )

    def _is_file(self, schema: Any) -> bool:
        return is_file(self._schemas, schema)


def is_file(schemas: Schemas, schema: Any) -> bool:
    return any(
        part.get("type") == "file"
        or "binary" in (part.get("format"), part.get("contentEncoding"))
        or ("contentMediaType" in part and "contentEncoding" not in part)
        for part in schemas.parts(schema, unions=True)
    )


def _in_base64(described: Json) -> str:
    return f"{_FILE} {annotations(described).get('description', '')}".strip()
