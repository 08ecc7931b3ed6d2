"""Exported tools meet each provider's rules, and a call written by one arrives as its action wants it."""

import copy
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_reach.catalog.versions import Defaults, Version
from agent_reach.connectors.http.manifest import HttpManifest
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal
from agent_reach.schema.compiling import compile_schema
from agent_reach.tools.export.listing import Exporter
from agent_reach.tools.export.plain import MAX_BYTES
from tests.support.examples import problems
from tests.support.gateway import action

INT, STR = {"type": "integer"}, {"type": "string"}
SPECS = Path(__file__).parents[3] / "shared/data/openapi"


def obj(properties, *required, **more):
    return {
        "type": "object",
        "properties": properties,
        **({"required": [*required]} if required else {}),
        **more,
    }


def actions_of(*schemas, **keys):
    specs = [action(f"a{n}", input_schema=schema, **keys) for n, schema in enumerate(schemas)]
    manifest = {
        "kind": "http",
        "name": "c",
        "version": "1.0.0",
        "base_url": "http://127.0.0.1",
        "actions": specs,
    }
    return Version("v", "t", HttpManifest.model_validate(manifest), Defaults(), "admin").offered


async def listed(actions, format):
    return json.loads(await Exporter().render(actions, format, ""))


async def shown(tool, format):
    """The schema that the model sees, once the provider has accepted it."""
    before = copy.deepcopy(tool.spec.input_schema)
    answer = await listed([tool], format)
    assert (problems(format, answer["tools"]), answer["warnings"]) == ([], [])
    assert tool.spec.input_schema == before
    [entry] = answer["tools"]
    entry = entry.get("function") or entry.get("functionDeclarations", [entry])[0]
    return entry.get("parameters") or entry.get("input_schema") or entry["parametersJsonSchema"]


async def test_only_the_keys_that_a_provider_refuses_are_replaced():
    [tool] = actions_of(obj({"$filter": STR, "ids[]": STR, "page-size": INT, "客户": STR}, "$filter"))
    assert list((await shown(tool, "openai"))["properties"]) == ["$filter", "ids[]", "page-size", "客户"]
    assert list((await shown(tool, "anthropic"))["properties"])[:3] == ["filter", "ids", "page-size"]
    schema = await shown(tool, "gemini")
    *plain, chinese = schema["properties"]
    assert (plain, schema["required"]) == (["filter", "ids", "page_size"], ["filter"])
    assert "客户" in schema["properties"][chinese]["description"]
    assert tool.params.accept({"filter": "a", chinese: "b"})[0] == {"$filter": "a", "客户": "b"}
    with pytest.raises(Refusal) as refused:
        tool.params.accept({"filter": "a", "$filter": "b"})
    assert "send it once" in refused.value.reply.error.message


@pytest.mark.parametrize(
    ("schema", "keys"),
    [
        (obj({"$top": INT, "top": INT}), {}),
        (obj({"$top": INT}, additionalProperties=True), {}),
        (obj({"$top": INT, "limit": INT}), {"aliases": {"limit": ["top"]}}),
        (obj({"$top": INT}), {"bind": {"top": "caller.user_id"}}),
    ],
)
async def test_a_stand_in_never_takes_a_name_that_means_something_else(schema, keys):
    [tool] = actions_of(schema, **keys)
    key = next(iter((await shown(tool, "anthropic"))["properties"]))
    assert tool.params.accept({key: 1})[0] == {"$top": 1}
    assert "$top" not in tool.params.accept({"top": 1})[0]


async def test_recursion_is_cut_in_the_export_but_not_in_the_call():
    node = obj({"$eq": INT, "$and": {"type": "array", "items": {"$ref": "#/$defs/Node"}}})
    [tool] = actions_of(obj({"where": {"$ref": "#/$defs/Node"}}, **{"$defs": {"Node": node}}))
    where = (await shown(tool, "gemini"))["properties"]["where"]
    assert where["properties"]["and"]["items"]["type"] == "object"
    sent = {"where": {"and": [{"and": [{"eq": "1"}]}]}}
    assert tool.params.accept(sent)[0] == {"where": {"$and": [{"$and": [{"$eq": 1}]}]}}


async def test_a_union_at_the_root_becomes_one_object_that_names_the_choices():
    card = obj({"@type": {"const": "card"}, "ref": STR}, "@type", "ref")
    bank = obj({"@type": {"const": "bank"}, "ref": INT, "bic": STR}, "@type")
    [tool] = actions_of(
        {"type": "object", "title": "Pay", "oneOf": [card, bank], "allOf": [obj({"sum": INT}, "sum")]}
    )
    schema = await shown(tool, "anthropic")
    assert (set(schema["properties"]), schema["required"]) == ({"sum", "type", "ref", "bic"}, ["sum", "type"])
    assert '(type="card", ref) | (type="bank", ref?, bic?)' in schema["description"]
    assert tool.params.accept({"type": "bank", "ref": "7", "sum": 1})[0] == {
        "@type": "bank",
        "ref": 7,
        "sum": 1,
    }


async def test_older_drafts_and_conditions_are_rewritten():
    pair = {"type": "array", "items": [STR, INT], "additionalItems": False}
    old = obj({"n": {"minimum": 0, "exclusiveMinimum": True}, "pair": pair})
    conditional = obj({"kind": STR}) | {"if": obj({"kind": {"const": "a"}}), "then": obj({"why": STR}, "why")}
    first, second = actions_of(old | {"$schema": "http://json-schema.org/draft-04/schema#"}, conditional)
    assert (await shown(first, "anthropic"))["properties"] == {
        "n": {"exclusiveMinimum": 0},
        "pair": {"type": "array", "prefixItems": [STR, INT], "maxItems": 2, "items": {}},
    }
    assert await shown(second, "anthropic") == obj({"kind": STR, "why": STR})


async def test_strict_mode_sends_an_optional_param_as_null_and_the_null_is_dropped():
    line = obj({"sku": STR, "size": {"type": "string", "enum": ["S", "M"]}}, "sku")
    [tool] = actions_of(obj({"lines": {"type": "array", "items": line}, "note": STR}, "lines"))
    assert (await listed([tool], "openai-responses"))["tools"][0]["strict"] is True
    sent = {"lines": [{"sku": "A", "size": None}], "note": None}
    assert compile_schema(await shown(tool, "openai")).is_valid(sent)
    assert tool.params.accept(sent)[0] == {"lines": [{"sku": "A"}]}


@pytest.mark.parametrize(
    "field", [{"type": ["string", "null"]}, {"type": "object"}, {"type": "string", "maxLength": 3}, {}]
)
async def test_strict_mode_is_off_where_it_would_change_the_meaning(field):
    [entry] = (await listed(actions_of(obj({"a": field})), "openai-responses"))["tools"]
    assert (entry["strict"], entry["parameters"]) == (False, obj({"a": field}))


def multiplying(make):
    definitions = {f"d{n}": make({"$ref": f"#/$defs/d{n + 1}"}) for n in range(30)}
    return obj({"top": {"$ref": "#/$defs/d0"}}, **{"$defs": definitions | {"d30": STR}})


async def test_definitions_that_multiply_are_cut_to_size():
    [tool] = actions_of(multiplying(lambda ref: obj(dict.fromkeys("abcdef", ref))))
    schema = await shown(tool, "anthropic")
    assert len(jsonio.dumps(schema)) <= MAX_BYTES
    assert list(schema["properties"]["top"]["properties"]) == list("abcdef")


async def test_a_tool_that_cannot_be_written_is_listed_without_params_and_spoils_nothing():
    tools = actions_of(multiplying(lambda ref: {"anyOf": [ref, ref | {"title": "x"}]}), obj({"a": STR}))
    answer = await listed(tools, "anthropic")
    assert problems("anthropic", answer["tools"]) == []
    assert [list(tool["input_schema"]["properties"]) for tool in answer["tools"]] == [[], ["a"]]
    assert ["a0 is listed without its params" in warning for warning in answer["warnings"]] == [True]


KEYS = st.sampled_from(
    ["id", "$id", "ids[]", "ids", "a-b", "a_b", "a.b", "客户", "订单", "1st", "x" * 70, "type"]
)
LEAVES = st.sampled_from(
    [
        (STR, "a"),
        (INT, 1),
        ({"type": "number", "minimum": 0}, 0.5),
        ({"type": "string", "enum": ["a", "b"]}, "b"),
        ({"type": "string", "pattern": r"^\p{L}+$"}, "é"),
        ({"type": ["string", "null"]}, None),
        ({"type": "array"}, [1]),
        ({"$ref": "#/$defs/tree"}, {"$kids": [{"$kids": []}]}),
        (True, 3),
    ]
)
TREE = {"tree": obj({"$kids": {"type": "array", "items": {"$ref": "#/$defs/tree"}}})}


@st.composite
def objects(draw, fields):
    """A schema, and a value that fits it."""
    drawn = draw(st.dictionaries(KEYS, fields, min_size=1, max_size=4))
    value = {key: pair[1] for key, pair in drawn.items()}
    parts = [obj({key: pair[0]}, *[key] * draw(st.booleans())) for key, pair in drawn.items()]
    whole = obj({key: pair[0] for key, pair in drawn.items()}, *draw(st.sets(st.sampled_from(list(drawn)))))
    other = obj({"other": INT}, "other")
    ways = [whole, whole | {"additionalProperties": False}, whole | {"additionalProperties": STR}]
    ways += [{"allOf": parts}, {"oneOf": [other, whole]}, {"anyOf": [{"allOf": parts}, other]}]
    return {"type": "object"} | draw(st.sampled_from(ways)), value


def arrays(fields):
    return fields.map(lambda pair: ({"type": "array", "items": pair[0]}, [pair[1]]))


def as_the_model_writes(value, keys):
    if isinstance(value, dict):
        return {keys.get(key, key): as_the_model_writes(child, keys) for key, child in value.items()}
    return [as_the_model_writes(child, keys) for child in value] if isinstance(value, list) else value


def keys_shown(node):
    """Read from the descriptions, as a model would."""
    if isinstance(node, dict):
        for key, child in node.items():
            text = child.get("description", "") if isinstance(child, dict) else ""
            if "Stands for `" in text:
                yield text.split("Stands for `")[1].split("`")[0], key
            yield from keys_shown(child)
    elif isinstance(node, list):
        for child in node:
            yield from keys_shown(child)


@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(objects(st.recursive(LEAVES, lambda fields: objects(fields) | arrays(fields), max_leaves=5)))
async def test_any_schema_is_accepted_and_a_call_written_by_it_arrives_unchanged(pair):
    schema, value = pair
    [tool] = actions_of(schema | {"$defs": TREE} if "tree" in str(schema) else schema)
    for format in ("openai-responses", "anthropic", "gemini"):
        exported = await shown(tool, format)
        sent = as_the_model_writes(value, dict(keys_shown(exported)))
        assert compile_schema(exported).is_valid(sent)
        assert tool.params.accept(sent)[0] == value


@pytest.mark.skipif(not SPECS.exists(), reason="needs the shared test data")
async def test_the_largest_request_bodies_of_a_real_api_export_at_a_bounded_size():
    spec = json.loads((SPECS / "discord.json").read_text().replace("#/components/schemas/", "#/$defs/"))
    definitions = spec["components"]["schemas"]
    names = [
        "MessageCreateRequest",
        "ApplicationCommandCreateRequest",
        "CreateMessageInteractionCallbackRequest",
    ]
    for tool in actions_of(*(definitions[name] | {"$defs": definitions} for name in names)):
        schema = await shown(tool, "gemini")
        assert len(jsonio.dumps(schema)) <= MAX_BYTES
        assert list(schema["properties"]) == list(tool.spec.input_schema["properties"])
