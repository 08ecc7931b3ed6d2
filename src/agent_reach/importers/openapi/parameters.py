"""An operation's path, query, header and cookie parameters, as params of an action."""

import re
from typing import Any

from agent_reach.connectors.http.request import PLACEHOLDER
from agent_reach.importers.openapi.document import (
    Document,
    Json,
    Operation,
    Unusable,
    is_set,
    listed,
    mapping,
)
from agent_reach.importers.openapi.inputs import Inputs, constant, source
from agent_reach.importers.openapi.keywords import annotations
from agent_reach.importers.openapi.schemas import Schemas

Declared = dict[tuple[str, str], Json]

_COLLECTIONS = {"csv": "comma", "ssv": "space", "tsv": "tab", "pipes": "pipe", "multi": "repeat"}
_DELIMITED = {"form": "comma", "spaceDelimited": "space", "pipeDelimited": "pipe"}
_GATEWAYS_HEADERS = {"accept", "accept-encoding", "authorization", "content-type", "host", "traceparent"}
_GATEWAYS_HEADERS |= {"connection", "content-length", "expect", "transfer-encoding", "upgrade"}
_SECRET = re.compile(r"(x-)?((access|auth|api)[-_]?token|token|api[-_]?key)", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_COOKIE_TEXT = r"^[!#-+\--:<-\[\]-~]*$"


def declared_parameters(document: Document, operation: Operation) -> Declared:
    """By place and name. The operation's own replace those of its path."""
    declared: Declared = {}
    for written in (
        *listed(operation.path_item.get("parameters")),
        *listed(operation.spec.get("parameters")),
    ):
        parameter = document.follow(written)
        place, name = str(parameter.get("in")).lower(), str(parameter.get("name", "")).strip()
        if place in ("path", "query", "header", "cookie", "body", "formdata") and (name or place == "body"):
            declared[place, name.lower() if place == "header" else name] = parameter | {"name": name}
        elif is_set(parameter.get("required")) or place == "querystring":
            raise Unusable(f"the parameter `{name}` is `in: {place}`, where nothing can be sent")
        elif parameter:
            operation.note(f"The parameter `{name}` is left out, because it has no name or no known place.")
    return declared


def schema_of(parameter: Json) -> Any:
    for media in mapping(parameter.get("content")).values():
        return mapping(media).get("schema")
    # In Swagger 2 the parameter is its own schema.
    return parameter.get("schema", parameter)


def style_of(document: Document, types: set[str], written: Json) -> str:
    """How a value is written in a query or a form. `written` is a parameter or an encoding."""
    if not types & {"array", "object"}:
        return "repeat"
    if document.is_swagger:
        return (
            _COLLECTIONS.get(str(written.get("collectionFormat")), "comma") if "array" in types else "repeat"
        )
    style = str(written.get("style", "form"))
    if style == "deepObject":
        return "deep" if "object" in types else "brackets"
    if is_set(written.get("explode", style == "form")):
        return "spread" if "object" in types else "repeat"
    return _DELIMITED.get(style, "comma")


def as_text(schema: Json, *, required: bool) -> Json:
    """For a value that travels as text, where null and an empty list are the same as nothing."""
    schema = dict(schema)
    if required and isinstance(schema.get("type"), list):
        types = [name for name in schema["type"] if name != "null"]
        schema["type"] = types[0] if len(types) == 1 else types
    if required and schema.get("type") == "array":
        schema["minItems"] = schema.get("minItems") or 1
    return schema


class Parameters:
    def __init__(self, document: Document, schemas: Schemas, operation: Operation, inputs: Inputs) -> None:
        self._document, self._schemas, self._operation, self._inputs = document, schemas, operation, inputs

    def add(self, declared: Declared) -> None:
        declared = dict(declared)
        self._inputs.request["path"] = self._path(declared)
        cookies = []
        for (place, key), parameter in declared.items():
            name = parameter["name"]
            if place == "query":
                self._query(parameter)
            elif place == "header":
                self._header(parameter)
            elif place == "cookie":
                param = self._add(parameter, place, pattern=_COOKIE_TEXT)
                cookies.append(f"[{constant(name)}, {source(param)}]")
            elif place == "path":
                self._operation.note(f"The path parameter `{name}` is left out, because the path lacks it.")
            if is_set(parameter.get("required")) and place != "path" and _SECRET.fullmatch(key):
                self._operation.note(f"`{name}` looks like a credential, which a model should never hold.")
        if cookies:
            pairs = f"[{', '.join(cookies)}][?@[1] != `null`].join('=', [@[0], to_string(@[1])])"
            self._inputs.request.setdefault("headers", {})["Cookie"] = f"join('; ', {pairs}) || `null`"

    def _path(self, declared: Declared) -> str:
        """Takes from `declared` what the path uses. Some documents put a query or a fragment in the path."""
        route, _, query = self._operation.path.strip().partition("#")[0].partition("?")
        route = re.sub(r"\{$", "", route) if query.endswith("}") else route
        route = re.sub(
            r"(?<=/):(\w+)", lambda m: f"{{{m[1]}}}" if ("path", m[1]) in declared else m[0], route
        )
        undeclared = [name for name in PLACEHOLDER.findall(route) if ("path", name) not in declared]
        unused = [name for place, name in declared if place == "path" and f"{{{name}" not in route]
        if len(undeclared) == len(unused) == 1 and undeclared[0].isidentifier():
            declared["path", undeclared[0]] = declared.pop(("path", unused[0])) | {"name": undeclared[0]}
        written: dict[str, str] = {}
        for name in dict.fromkeys(PLACEHOLDER.findall(route)):
            # As in {id:[0-9]+}, {proxy+} and {*rest}.
            bare = name if ("path", name) in declared else name.partition(":")[0].strip("+* ")
            parameter = declared.pop(("path", bare), {"name": bare, "type": "string"})
            written[name] = self._segment(parameter | {"required": True})
        route = PLACEHOLDER.sub(lambda found: written[found[1]], route)
        fixed = []
        for pair in filter(None, query.split("&")):
            name, _, value = pair.partition("=")
            if slot := PLACEHOLDER.fullmatch(value):
                parameter = declared.pop(("path", slot[1]), {"type": "string"}) | {"name": name}
                declared.setdefault(("query", name), parameter)
            elif "}" not in pair and (value or ("query", name) not in declared):
                declared.pop(("query", name), None)
                fixed.append(pair)
        return "/" + route.removeprefix("/") + ("?" + "&".join(fixed) if fixed else "")

    def _segment(self, parameter: Json) -> str:
        style = str(parameter.get("style"))
        prefix = {"label": ".", "matrix": f";{parameter['name']}="}.get(style, "")
        if prefix and is_set(parameter.get("explode")) and self._types(parameter) & {"array", "object"}:
            raise Unusable(f"the path parameter `{parameter['name']}` is an exploded {style} list or object")
        return f"{prefix}{{{self._add(self._joined(parameter), 'path')}}}"

    def _query(self, parameter: Json) -> None:
        if any("json" in media for media in mapping(parameter.get("content"))):
            style = "json"
        else:
            style = style_of(self._document, self._types(parameter), parameter)
        options = {} if style == "repeat" else {"style": style}
        self._inputs.send("query", parameter["name"], self._add(parameter, "query"), **options)

    def _header(self, parameter: Json) -> None:
        name = parameter["name"]
        if name.lower() == "accept":
            schema = mapping(schema_of(parameter))
            choices = [
                each for each in listed(schema.get("enum") or schema.get("default")) if isinstance(each, str)
            ]
            if choices:
                media = min(choices, key=lambda each: "json" not in each)
                self._inputs.request.setdefault("headers", {})[name] = constant(media)
        if name.lower() in _GATEWAYS_HEADERS:
            return
        if not _HEADER_NAME.fullmatch(name):
            self._operation.note(f"The header `{name}` is left out, because no header can have that name.")
            return
        if "content" in parameter and self._types(parameter) & {"array", "object"}:
            value = source(self._add(parameter, "header"))
            self._inputs.request.setdefault("headers", {})[name] = f"{value} && to_string({value})"
        else:
            self._inputs.send("headers", name, self._add(self._joined(parameter), "header"))

    def _joined(self, parameter: Json) -> Json:
        """A path or a header joins with commas. Any other form is left to the caller, as text."""
        types, separator = self._types(parameter), str(parameter.get("collectionFormat"))
        if "array" in types and separator in ("ssv", "tsv", "pipes"):
            form = f"Values with a {_COLLECTIONS[separator]} between them."
        elif types & {"array", "object"} and "content" in parameter:
            form = "JSON text."
        elif "object" in types and is_set(parameter.get("explode")):
            form = "Written as a=1,b=2."
        else:
            return parameter
        description = f"{form} {parameter.get('description') or ''}"
        return parameter | {"content": None, "schema": {"type": "string"}, "description": description}

    def _types(self, parameter: Json) -> set[str]:
        return self._schemas.types(schema_of(parameter))

    def _add(self, parameter: Json, place: str, **rules: Any) -> str:
        required = is_set(parameter.get("required"))
        schema = as_text(self._schemas.convert(schema_of(parameter)), required=required)
        if rules:
            schema = {"allOf": [schema, rules]} if schema.keys() & rules else schema | rules
        return self._inputs.add(parameter["name"], place, schema | annotations(parameter), required=required)
