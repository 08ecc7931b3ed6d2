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
from agent_reach.importers.openapi.leftovers import account_for
from agent_reach.importers.openapi.schemas import UNIONS, Schemas, required_of

Declared = dict[tuple[str, str], Json]

_COLLECTIONS = {"csv": "comma", "ssv": "space", "tsv": "tab", "pipes": "pipe", "multi": "repeat"}
_DELIMITED = {"form": "comma", "spaceDelimited": "space", "pipeDelimited": "pipe"}
_GATEWAYS_HEADERS = {"accept", "accept-encoding", "authorization", "content-type", "host", "traceparent"}
_GATEWAYS_HEADERS |= {"connection", "content-length", "expect", "transfer-encoding", "upgrade"}
_SECRET = re.compile(r"(x-)?((access|auth|api)[-_]?token|token|api[-_]?key)", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_PLACES = ("path", "query", "querystring", "header", "cookie", "body", "formdata")
_STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": (*_DELIMITED, "deepObject"),
    "header": ("simple",),
    "cookie": ("form", "cookie"),
}
_IDEMPOTENCY_KEY = re.compile(r"(x-)?idempotency[-_]?key")
# How vendors say that a path's parameter holds slashes.
_SEVERAL = ("allowReserved", "x-multi-segment", "x-ms-skip-url-encoding")
_GREEDY = re.compile(r"[+*].+|[^:]+([+*]|:path|:\.[+*])")
FORM = "application/x-www-form-urlencoded"


def declared_parameters(document: Document, operation: Operation) -> Declared:
    """By place and name. The operation's own replace those of its path."""
    declared: Declared = {}
    for written in (
        *listed(operation.path_item.get("parameters")),
        *listed(operation.spec.get("parameters")),
    ):
        parameter = document.follow(written)
        place, name = str(parameter.get("in")).lower(), str(parameter.get("name", "")).strip()
        if place in _PLACES and (name or place in ("body", "querystring")):
            declared[place, name.lower() if place == "header" else name] = parameter | {"name": name}
        elif is_set(parameter.get("required")):
            raise Unusable(f"the parameter `{name}` is `in: {place}`, where nothing can be sent")
        elif parameter:
            operation.note(f"The parameter `{name}` is left out, because it has no name or no known place.")
    return declared


def take_idempotency_header(declared: Declared) -> Json:
    """The gateway fills it: a key that a model makes up is another on each try."""
    keys = [key for key in declared if key[0] == "header" and _IDEMPOTENCY_KEY.fullmatch(key[1])]
    return declared.pop(keys[0]) if keys else {}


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
    if style not in (*_DELIMITED, "deepObject", "cookie"):
        document.leave_out(f"the style {style[:60]} in a query or a form")
    if style == "deepObject":
        return "deep" if "object" in types else "brackets"
    if is_set(written.get("explode", style in ("form", "cookie"))):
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
        for (place, key), parameter in declared.items():
            name = parameter["name"]
            if place == "query":
                self._named("query", place, parameter)
            elif place == "querystring":
                self._querystring(parameter)
            elif place == "header":
                self._header(parameter)
            elif place == "cookie":
                self._named("cookies", place, parameter)
            elif place == "path":
                self._operation.note(f"The path parameter `{name}` is left out, because the path lacks it.")
            if is_set(parameter.get("required")) and place != "path" and _SECRET.fullmatch(key):
                self._operation.note(f"`{name}` looks like a credential, which a model should never hold.")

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
            several = bool(_GREEDY.fullmatch(name)) or any(is_set(parameter.get(key)) for key in _SEVERAL)
            parameter = parameter | {"name": bare.removesuffix("+")} if several else parameter
            written[name] = self._segment(parameter | {"required": True}, several)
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

    def _segment(self, parameter: Json, several: bool) -> str:
        param, style = self._add(parameter, "path"), self._joining(parameter)
        written = str(parameter.get("style"))
        prefix = {"label": ".", "matrix": f";{parameter['name']}="}.get(written, "")
        if prefix and is_set(parameter.get("explode")) and self._types(parameter) & {"array", "object"}:
            prefix, style = "", written
        if several and style == "comma" and not self._types(parameter) & {"array", "object"}:
            return f"{prefix}{{{param}+}}"
        if several:
            self._document.leave_out("slashes in a path's list or object, which are escaped")
        if style != "comma":
            self._inputs.request.setdefault("path_styles", {})[param] = style
        return f"{prefix}{{{param}}}"

    def _named(self, part: str, place: str, parameter: Json) -> None:
        """In the query, or a cookie."""
        if self._is_json(parameter):
            style = "json"
        else:
            style = style_of(self._document, self._types(parameter), parameter)
        options: Json = {} if style == "repeat" else {"style": style}
        if is_set(parameter.get("allowReserved")) or (place == "cookie" == parameter.get("style")):
            options["reserved"] = True
        self._inputs.send(part, parameter["name"], self._add(parameter, place), **options)

    def _querystring(self, parameter: Json) -> None:
        parameter = parameter | {"name": parameter["name"] or "query"}
        media, described = next(iter(mapping(parameter.get("content")).items()), (FORM, parameter))
        if not media.startswith(FORM):
            style = {"style": "json"} if self._is_json(parameter) else {}
            self._inputs.request["querystring"] = {"from": source(self._add(parameter, "query")), **style}
            return
        account_for(self._document, "a parameter", parameter)
        account_for(self._document, "a form", {} if described is parameter else mapping(described))
        schema, encodings = mapping(described).get("schema"), mapping(mapping(described).get("encoding"))
        parts = self._schemas.parts(schema)
        fields = self._schemas.properties(parts)
        is_open = any(part.get("additionalProperties", False) is not False for part in parts)
        if not fields or is_open or any(part.keys() & {*UNIONS} for part in parts):
            if encodings:
                self._document.leave_out("`encoding` of a querystring whose fields are not fixed")
            whole = {key: parameter[key] for key in parameter.keys() & {"name", "required", "description"}}
            param = self._add(whole | {"schema": schema or {"type": "object"}}, "query")
            self._inputs.send("query", param, param, style="spread")
            return
        required = {name for part in parts for name in required_of(part)}
        for name, each in fields.items():
            encoding = mapping(encodings.get(name))
            account_for(self._document, "an encoding", encoding)
            field: Json = {"schema": {"allOf": each}}
            styling = {key: encoding[key] for key in encoding.keys() & {"style", "explode", "allowReserved"}}
            is_json = "json" in str(encoding.get("contentType")) or "object" in self._types(field)
            field = {"content": {"application/json": field}} if is_json and not styling else field | styling
            needed = name in required and is_set(parameter.get("required"))
            self._named("query", "query", field | {"name": name, "required": needed})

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
            # OpenAPI itself says to ignore these three.
            if name.lower() not in ("accept", "authorization", "content-type"):
                self._document.leave_out(f"the header {name}, which the gateway sets")
            return
        if not _HEADER_NAME.fullmatch(name):
            self._operation.note(f"The header `{name}` is left out, because no header can have that name.")
            return
        style = self._joining(parameter)
        options = {} if style == "comma" else {"style": style}
        self._inputs.send("headers", name, self._add(parameter, "header"), **options)

    def _joining(self, parameter: Json) -> str:
        """Its style in a path or a header."""
        if self._is_json(parameter):
            return "json"
        types, separator = self._types(parameter), str(parameter.get("collectionFormat"))
        if "array" in types and separator in ("ssv", "tsv", "pipes"):
            return _COLLECTIONS[separator]
        return "spread" if "object" in types and is_set(parameter.get("explode")) else "comma"

    def _is_json(self, parameter: Json) -> bool:
        return "json" in next(iter(mapping(parameter.get("content"))), "")

    def _types(self, parameter: Json) -> set[str]:
        """A type other than JSON, such as XML, is written by the caller."""
        is_text = bool(parameter.get("content")) and not self._is_json(parameter)
        return {"string"} if is_text else self._schemas.types(schema_of(parameter))

    def _add(self, parameter: Json, place: str) -> str:
        self._account_for(parameter, place)
        required, written = is_set(parameter.get("required")), schema_of(parameter)
        notes = annotations(parameter)
        if (self._schemas.types(written) - self._types(parameter)) & {"array", "object"}:
            media = next(iter(mapping(parameter["content"])))
            written, notes = (
                {"type": "string"},
                {"description": f"As {media} text. {notes.get('description', '')}".strip()},
            )
        schema = as_text(self._schemas.convert(written), required=required)
        return self._inputs.add(parameter["name"], place, schema | notes, required=required)

    def _account_for(self, parameter: Json, place: str) -> None:
        # One that is its own schema, as in Swagger 2, is accounted for as that.
        if schema_of(parameter) is not parameter:
            account_for(self._document, "a parameter", parameter)
        for described in mapping(parameter.get("content")).values():
            account_for(self._document, "a parameter's content", mapping(described))
        if "style" in parameter and place != "query" and parameter["style"] not in _STYLES[place]:
            self._document.leave_out(f"the style {str(parameter['style'])[:60]} in a {place}")
