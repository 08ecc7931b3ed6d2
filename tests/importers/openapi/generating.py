"""Valid params for an action, made by hypothesis-jsonschema from its input schema."""

import random
import warnings

import jsonschema
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import HypothesisException
from hypothesis_jsonschema import from_schema

_TEXT = st.text("abXY09 /?#&=+%,;.-_é中", min_size=1, max_size=8).filter(
    lambda text: text.strip(" .") == text and "/." not in text
)
_HEADER_TEXT = st.text("abXY09/?#&=+%;-_", min_size=1, max_size=8)


def valid_params(action, count, key):
    """Up to `count` different sets. `key` seeds them."""
    schema, found = action["input_schema"], []
    validator = jsonschema.Draft202012Validator(schema)
    for attempt in range(count + 3):
        if len(found) == count:
            break
        part = _part(schema, schema.get("$defs", {}), random.Random(f"{key}/{attempt}"), 0)
        for value in action["request"].get("headers", {}).values():
            value = value["from"] if isinstance(value, dict) else value
            header = part["properties"].get(value.removeprefix("params.").strip('"'), {})
            if header.get("format") == "text":
                header["format"] = "header"
        found += [params for params in _draw(part, f"{key}/{attempt}") if validator.is_valid(params)][-1:]
    return list({repr(params): params for params in found}.values())


def _draw(schema, key):
    drawn = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:

            @seed(key)
            @settings(
                max_examples=2,
                database=None,
                deadline=None,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            @given(from_schema(schema, custom_formats={"text": _TEXT, "header": _HEADER_TEXT}))
            def collect(params):
                drawn.append(params)

            collect()
        except HypothesisException:
            pass
    return drawn


def _part(schema, defs, chance, depth):
    """A narrower schema with no `$ref`: one branch of each union, and a few of the optional properties.

    The generator takes no recursion, and minutes for a schema of hundreds of properties.
    """
    schema = _merged(schema, defs, chance)
    part = {
        k: v for k, v in schema.items() if k not in ("$defs", "description", "dependentRequired", "default")
    }
    if "properties" in schema:
        optional = sorted(set(schema["properties"]) - set(schema.get("required", [])))
        names = {*schema.get("required", []), *chance.sample(optional, min(len(optional), max(0, 4 - depth)))}
        names |= {other for name in names for other in schema.get("dependentRequired", {}).get(name, [])}
        part["required"] = sorted(names)
        part["properties"] = {
            name: _part(schema["properties"].get(name, {}), defs, chance, depth + 1) for name in sorted(names)
        }
        part["additionalProperties"] = False
    elif isinstance(schema.get("additionalProperties"), dict):
        part["additionalProperties"] = _part(schema["additionalProperties"], defs, chance, depth + 1)
    if "properties" not in schema and schema.get("type") == "object":
        part |= {"maxProperties": 2, "propertyNames": {"enum": ["k1", "k2"]}}
    if isinstance(schema.get("items"), dict):
        part["items"] = _part(schema["items"], defs, chance, depth + 1) if depth < 8 else False
        part["minItems"] = schema.get("minItems") or int(depth < 8 and schema.get("maxItems") != 0)
        part["maxItems"] = min(schema.get("maxItems", 99), part["minItems"] + 1)
    if part.keys() <= {"format"}:
        part["type"] = "string"
    is_free_text = "string" in part.get("type", ()) and not part.keys() & {"enum", "const", "pattern"}
    if is_free_text and part.get("minLength", 0) <= 1 and part.get("format") not in ("date", "date-time"):
        part["format"] = "text"
    return part


def _merged(schema, defs, chance):
    whole = {key: value for key, value in schema.items() if key not in ("$ref", "allOf", "anyOf", "oneOf")}
    inner = [*schema.get("allOf", []), *(chance.choice(schema[k]) for k in ("anyOf", "oneOf") if k in schema)]
    if "$ref" in schema:
        inner.append(defs[schema["$ref"].rpartition("/")[2]])
    for other in (_merged(each, defs, chance) for each in inner):
        mine, theirs = whole.get("properties", {}), other.get("properties", {})
        both = {name: {"allOf": [mine[name], theirs[name]]} for name in mine.keys() & theirs.keys()}
        required = [*whole.get("required", []), *other.get("required", [])]
        whole |= other | ({"properties": mine | theirs | both} if mine or theirs else {})
        whole |= {"required": sorted(set(required))} if required else {}
    return whole
