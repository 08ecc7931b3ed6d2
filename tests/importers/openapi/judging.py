"""Whether a request agrees with the original document. Shares no code with the importer.

OpenAPI 3 is judged by openapi-core. It reads neither Swagger 2 nor a list or a nested object in `deepObject`,
so those are taken apart here and judged by jsonschema. `format` is a hint that the gateway does not enforce,
so neither judge does.
"""

import json
import re
from email.parser import BytesParser
from email.policy import HTTP
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote

import jsonschema
import yaml
from jsonschema_path import SchemaPath
from openapi_core import V30RequestValidator, V31RequestValidator, V32RequestValidator
from openapi_core.datatypes import RequestParameters
from werkzeug.datastructures import Headers, ImmutableMultiDict

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_MORE_MEDIA = {
    "application/json-patch+json": json.loads,
    "application/octet-stream": lambda body: body.decode("latin-1"),
}
_VALIDATORS = {"3.0": V30RequestValidator, "3.1": V31RequestValidator, "3.2": V32RequestValidator}
_SEPARATORS = {"csv": ",", "ssv": " ", "tsv": "\t", "pipes": "|"}


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {
        first: [(tag, rule) for tag, rule in rules if not tag.endswith(("timestamp", "bool", "value"))]
        for first, rules in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }


_Loader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^(true|false)$", re.I), "tfTF")


def read(file):
    text = file.read_text(encoding="utf-8-sig")
    return json.loads(text if file.suffix == ".json" else json.dumps(yaml.load(text, _Loader)))


def operations(document):
    return [
        (method, path) for path, item in document["paths"].items() for method in item if method in METHODS
    ]


def without_formats(node):
    if isinstance(node, dict):
        hint = isinstance(node.get("format"), str) and node["format"] != "binary"
        return {key: without_formats(value) for key, value in node.items() if not (hint and key == "format")}
    return [without_formats(item) for item in node] if isinstance(node, list) else node


def disagreements(document, method, path, received):
    """Empty if the request is one that the operation describes."""
    route = path.partition("#")[0].partition("?")[0]
    rule = re.sub(r"\\\{.*?\\\}", "([^/]+)", re.escape(route))
    match = re.fullmatch(rule, received.request.raw_path.partition("?")[0])
    if received.method != method.upper() or not match:
        return [f"{received.method} {received.request.raw_path} is another operation"]
    in_path = dict(zip(re.findall(r"\{(.*?)\}", route), map(unquote, match.groups()), strict=True))
    query = ImmutableMultiDict(parse_qsl(received.request.raw_path.partition("?")[2], keep_blank_values=True))
    judge = _swagger if "swagger" in document else _openapi
    return list(judge(document, method, path, received, in_path, query))


def _openapi(document, method, path, received, in_path, query):
    item = document["paths"][path]
    # Already routed, so the validator sees this one operation, under a path with nothing to match.
    operation = {key: value for key, value in item[method].items() if key not in ("servers", "security")}
    components = document.get("components", {})
    declared = [each for each in operation.get("parameters", []) if each.get("in") == "query"]
    if _is_deep(declared):
        operation["parameters"] = [each for each in operation["parameters"] if each not in declared]
        rules = {
            "properties": {each["name"]: each["schema"] for each in declared},
            "additionalProperties": False,
        }
        required = [each["name"] for each in declared if each.get("required")]
        yield from _bracketed(query, rules | {"required": required}, components)
    form = operation.get("requestBody", {}).get("content", {}).get(received.request.content_type, {})
    if _is_deep(form.get("encoding", {}).values()):
        del operation["requestBody"]
        yield from _bracketed(_form(received), form["schema"], components)
    alone = {"parameters": item.get("parameters", []), method: operation}
    spec = {
        "openapi": document["openapi"],
        "paths": {"/it": alone},
        "components": components,
    }
    # It looks a label or a matrix up under its name in a URI template.
    in_path = {form.format(k): v for k, v in in_path.items() for form in ("{}", ".{}", ".{}*", ";{}", ";{}*")}
    headers = Headers(list(received.headers.items()))
    cookies = ImmutableMultiDict(parse_qsl(headers.get("Cookie", "").replace("; ", ";"), separator=";"))
    request = SimpleNamespace(
        host_url="http://upstream",
        path="/it",
        method=method,
        body=received.body or None,
        content_type=headers.get("Content-Type", ""),
        parameters=RequestParameters(query=query, header=headers, cookie=cookies, path=in_path),
    )
    kind = _VALIDATORS[document["openapi"][:3]]
    try:
        for error in kind(SchemaPath.from_dict(spec), extra_media_type_deserializers=_MORE_MEDIA).iter_errors(
            request
        ):
            yield f"{error}: {error.__cause__}"
    except Exception as error:  # noqa: BLE001 - reported, and never counted as agreement
        yield f"the validator failed: {type(error).__name__}: {error}"


def _is_deep(described):
    return any(each.get("style") == "deepObject" for each in described)


def _bracketed(pairs, schema, components):
    """Judges `a[b][0]=1` as `{"a": {"b": [1]}}`."""
    tree = {}
    for name, text in pairs.items(multi=True):
        *steps, last = [name.partition("[")[0], *re.findall(r"\[(.*?)\]", name)]
        node = tree
        for step in steps:
            node = node.setdefault(step, {})
        if last in node:
            yield f"{name} is repeated"
        node[last or str(len(node))] = text
    validator = jsonschema.Draft4Validator(schema | {"components": components})
    yield from (error.message for error in validator.iter_errors(_typed(tree, schema, validator)))


def _typed(node, schema, validator):
    for branch in schema.get("anyOf", []):
        if validator.evolve(schema=branch).is_valid(value := _typed(node, branch, validator)):
            return value
    if isinstance(node, str):
        return node if schema.get("type") == "array" else _value([node], schema)
    if schema.get("type") == "array" and list(node) == [str(at) for at in range(len(node))]:
        return [_typed(item, schema.get("items", {}), validator) for item in node.values()]
    fields, others = schema.get("properties", {}), schema.get("additionalProperties")
    others = others if isinstance(others, dict) else {}
    return {name: _typed(item, fields.get(name, others), validator) for name, item in node.items()}


def _swagger(document, method, path, received, in_path, query):
    item = document["paths"][path]
    written = [*item.get("parameters", []), *item[method].get("parameters", [])]
    shared = document.get("parameters", {})
    resolved = [shared[each["$ref"].rpartition("/")[2]] if "$ref" in each else each for each in written]
    parameters = {(each["in"], each["name"]): each for each in resolved}
    places = {
        "path": ImmutableMultiDict(in_path),
        "query": query,
        "header": Headers(list(received.headers.items())),
        "formData": _form(received),
    }
    for place in ("query", "formData"):
        yield from (
            f"{place} {name} is not declared" for name in places[place] if (place, name) not in parameters
        )
    for (place, name), parameter in parameters.items():
        if place == "body":
            is_json = "json" in received.headers.get("Content-Type", "")
            values = [received.json if is_json else received.body.decode()] if received.body else []
            schema = parameter["schema"]
        else:
            texts = places[place].getlist(name)
            values = [_value(texts, parameter)] if texts else []
            schema = {k: v for k, v in parameter.items() if k != "required" and (k, v) != ("type", "file")}
        if parameter.get("required") and not values:
            yield f"{place} {name} is missing"
        validator = jsonschema.Draft4Validator(schema | {"definitions": document.get("definitions", {})})
        for value in values:
            yield from (f"{place} {name}: {error.message}" for error in validator.iter_errors(value))


def _form(received):
    media = received.headers.get("Content-Type", "")
    if media.startswith("multipart/"):
        message = BytesParser(policy=HTTP).parsebytes(
            f"Content-Type: {media}\r\n\r\n".encode() + received.body
        )
        return ImmutableMultiDict(
            (
                part.get_param("name", header="content-disposition"),
                part.get_payload(decode=True).decode(errors="replace"),
            )
            for part in message.iter_parts()
        )
    return ImmutableMultiDict(parse_qsl(received.body.decode(), True) if "urlencoded" in media else ())


def _value(texts, parameter):
    if parameter.get("type") == "array":
        separator = _SEPARATORS.get(parameter.get("collectionFormat", "csv"))
        items = _value(texts, {}).split(separator) if separator and len(texts) == 1 else texts
        if separator and len(texts) > 1:
            return "repeated, where it should be joined"
        return [_value([item], parameter.get("items", {})) for item in items]
    if len(texts) > 1:
        return texts
    try:
        return json.loads(texts[0]) if parameter.get("type") in ("integer", "number", "boolean") else texts[0]
    except ValueError:
        return texts[0]
