"""What each model provider demands of tool definitions, written from their documentation.

It shares no code with the gateway, so the scripted model and the tests can judge the gateway by it.
"""

import re

from jsonschema import Draft202012Validator

MOST_TOOLS = {"openai": 128, "gemini": 512}
NAME = {"gemini": r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}"}
KEY = {"anthropic": r"[A-Za-z0-9_.-]{1,64}", "gemini": r"[A-Za-z_][A-Za-z0-9_]{0,63}"}
NOT_STRICT = {"allOf", "oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"}


def problems(provider, tools):
    """Why `openai`, `openai-responses`, `anthropic` or `gemini` would refuse this list. Empty if none."""
    if provider == "gemini":
        if any(set(tool) != {"functionDeclarations"} for tool in tools):
            return ["a tool holds only functionDeclarations"]
        tools = [function for tool in tools for function in tool["functionDeclarations"]]
    found = [f"too many tools: {len(tools)}"] if len(tools) > MOST_TOOLS.get(provider, len(tools)) else []
    names = set()
    for index, tool in enumerate(tools):
        found += [f"tools[{index}]: {problem}" for problem in _tool(provider, tool, names)]
    return found


def _tool(provider, tool, names):
    field = {"anthropic": "input_schema", "gemini": "parametersJsonSchema"}.get(provider, "parameters")
    known = {"name", "description", field}
    if provider.startswith("openai"):
        known |= {"type", "strict"}
        if tool.get("type") != "function":
            yield "type must be function"
        tool = tool.get("function", {}) if provider == "openai" else tool
    yield from (f"unknown field {key}" for key in tool.keys() - known)
    name = tool.get("name", "")
    if not re.fullmatch(NAME.get(provider, r"[A-Za-z0-9_-]{1,64}"), name):
        yield f"invalid name {name!r}"
    if name in names:
        yield f"{name} is defined twice"
    names.add(name)
    schema = tool.get(field)
    if not isinstance(schema, dict) or schema.get("type") != "object":
        yield f"{field} must be a schema of type object"
    elif error := next(Draft202012Validator(Draft202012Validator.META_SCHEMA).iter_errors(schema), None):
        yield f"not JSON Schema 2020-12: {error.message[:200]}"
    else:
        yield from _schema(provider, schema)
        # Responses takes a missing `strict` as true.
        if tool.get("strict", provider == "openai-responses"):
            yield from _strict(schema)


def _schema(provider, root):
    yield from (f"{word} at the root" for word in ("anyOf", "oneOf", "allOf", "enum", "not") if word in root)
    if provider.startswith("openai") and "properties" not in root:
        yield "the root has no properties"
    for node, _ in _walk(root):
        if "$ref" in node and provider in ("anthropic", "gemini"):
            yield "$ref is not accepted everywhere"
        elif "$ref" in node and node["$ref"] not in ["#", *(f"#/$defs/{n}" for n in root.get("$defs", ()))]:
            yield f"{node['$ref']} leads nowhere"
        if provider.startswith("openai") and "array" in node.get("type", ()) and "items" not in node:
            yield "an array has no items"
        for key in node.get("properties", ()):
            if provider in KEY and not re.fullmatch(KEY[provider], key):
                yield f"invalid property key {key!r}"
        if provider == "gemini" and set(node.get("required", ())) - set(node.get("properties", ())):
            yield "a required property is not defined"


def _strict(root):
    nodes = list(_walk(root))
    for node, depth in nodes:
        yield from (f"strict: {word} is not permitted" for word in NOT_STRICT & node.keys())
        if not node.keys() & {"type", "anyOf", "$ref"}:
            yield "strict: a schema has no type"
        if "object" in node.get("type", ()):
            if node.get("additionalProperties") is not False:
                yield "strict: additionalProperties must be false"
            if set(node.get("required", ())) != set(node.get("properties", ())):
                yield "strict: every property must be required"
        if depth > 10:
            yield "strict: nested more than 10 levels"
    if sum(len(node.get("properties", ())) for node, _ in nodes) > 5000:
        yield "strict: more than 5000 properties"
    if sum(len(node.get("enum", ())) for node, _ in nodes) > 1000:
        yield "strict: more than 1000 enum values"


def _walk(node, depth=0):
    if not isinstance(node, dict):
        return
    yield node, depth
    for word in ("properties", "patternProperties", "dependentSchemas", "$defs"):
        for child in node.get(word, {}).values():
            yield from _walk(child, depth + 1)
    for word in ("anyOf", "oneOf", "allOf", "prefixItems"):
        for child in node.get(word, ()):
            yield from _walk(child, depth)
    for word in ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"):
        yield from _walk(node.get(word), depth + (word in ("items", "additionalProperties")))
