"""The validator that can be stopped gives the verdicts of the native one."""

from decimal import Decimal
from random import Random

import pytest

from agent_reach.schema.compiling import compile_schema
from agent_reach.schema.references import Resolver
from agent_reach.schema.stepwise import StepwiseValidator

DRAFTS = [
    "http://json-schema.org/draft-04/schema#",
    "http://json-schema.org/draft-06/schema#",
    "http://json-schema.org/draft-07/schema#",
    "https://json-schema.org/draft/2019-09/schema",
    "https://json-schema.org/draft/2020-12/schema",
]
NAMES = ["a", "b", "ab", "x-1"]
NUMBERS = [0, 1, 1.0, 2, -3, 0.1, 0.3, 2.5, 10**30, Decimal("0.100000000000000000001")]
SCALARS = [None, True, False, "", "a", "ab", "é😀", "2024-02-30", "a@b.c", *NUMBERS]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]


def value(rng, depth=2):
    kind = rng.randrange(3) if depth else 0
    if kind == 1:
        return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == 2:
        return {name: value(rng, depth - 1) for name in rng.sample(NAMES, rng.randrange(4))}
    return rng.choice(SCALARS)


def schema(rng, draft, depth=3, ref="#/definitions/shared"):
    def sub():
        return schema(rng, draft, depth - 1, ref)

    def inner():
        return {"$ref": "#"} if rng.random() < 0.1 else sub()

    def several():
        return [sub() for _ in range(rng.randint(1, 3))]

    def names():
        return rng.sample(NAMES, rng.randint(1, 2))

    def each(words, make):
        return dict.fromkeys(words.split(), make)

    makers = {
        "type": lambda: rng.sample(TYPES, rng.randint(1, 4)),
        "enum": lambda: [value(rng, 1), rng.choice(SCALARS)],
        "const": lambda: value(rng, 1),
        "pattern": lambda: rng.choice(["^a", "b$", "^(?!a).", r"^\w+$"]),
        "format": lambda: rng.choice(["date", "email", "unheard-of"]),
        "multipleOf": lambda: rng.choice([2, 0.1, 0.5]),
        "uniqueItems": lambda: rng.random() < 0.8,
        "required": names,
        "dependentRequired": lambda: {"a": names()},
        **each("minimum maximum", lambda: rng.choice(NUMBERS)),
        **each("exclusiveMinimum exclusiveMaximum", lambda: rng.choice([True] if "04" in draft else NUMBERS)),
        **each("minLength maxLength minItems maxItems minProperties maxProperties", lambda: rng.randrange(3)),
        **each("minContains maxContains", lambda: rng.randrange(3)),
        **({"$ref": lambda: ref} if ref else {}),
    }
    branching = {
        **each("allOf anyOf oneOf prefixItems", several),
        **each("not if then else contains propertyNames", sub),
        **each("additionalProperties additionalItems", lambda: rng.random() < 0.7 and inner()),
        **each("unevaluatedProperties unevaluatedItems", lambda: rng.random() < 0.3 and sub()),
        "items": lambda: several() if "2020" not in draft and rng.random() < 0.4 else inner(),
        "properties": lambda: {name: inner() for name in names()},
        "patternProperties": lambda: {rng.choice(["^a", "^(?!x-)"]): sub()},
        "dependentSchemas": lambda: {"a": sub()},
        "dependencies": lambda: {"b": rng.choice([names, sub])()},
    }
    made = {word: makers[word]() for word in rng.sample(list(makers), rng.randrange(3))}
    chosen = rng.sample(list(branching), rng.randrange(5)) if depth else ()
    return made | {word: branching[word]() for word in chosen}


def agree(document, values):
    native, stepwise = compile_schema(document), StepwiseValidator(Resolver(document))
    verdicts = [native.is_valid(each) for each in values]
    for each, verdict in zip(values, verdicts, strict=True):
        assert stepwise.accepts(document, each) == verdict, (document, each)
    return verdicts


@pytest.mark.parametrize("draft", DRAFTS)
def test_generated_schemas_and_values(draft):
    rng, verdicts = Random(draft), []
    for _ in range(400):
        shared = {"shared": schema(rng, draft, 1, None)}
        document = {"$schema": draft, "definitions": shared, **schema(rng, draft, rng.randint(1, 2))}
        try:
            compile_schema(document)
        except ValueError:
            continue
        verdicts += agree(document, [value(rng) for _ in range(20)])
    assert min(verdicts.count(True), verdicts.count(False)) > 1000


@pytest.mark.parametrize(
    ("draft", "anchor", "ref"),
    [
        (DRAFTS[4], {"$dynamicAnchor": "node"}, {"$dynamicRef": "#node"}),
        (DRAFTS[3], {"$recursiveAnchor": True}, {"$recursiveRef": "#"}),
    ],
)
def test_a_dynamic_reference_leads_to_the_schema_that_extends(draft, anchor, ref):
    tree = {"$id": "urn:tree", **anchor, "properties": {"a": {"items": ref}}}
    strict = {"$schema": draft, "$id": "urn:strict", **anchor, "$ref": "urn:tree", "$defs": {"tree": tree}}
    assert agree(strict | {"unevaluatedProperties": False}, [{"a": [{}]}, {"a": [{"b": 1}]}]) == [True, False]


@pytest.mark.parametrize(
    ("draft", "anchor", "ref"),
    [
        (DRAFTS[4], {"$dynamicAnchor": "node"}, {"$dynamicRef": "#node"}),
        (DRAFTS[3], {"$recursiveAnchor": True}, {"$recursiveRef": "#"}),
    ],
)
def test_a_dynamic_reference_leads_to_the_extension_through_which_it_was_reached(draft, anchor, ref):
    parts = {
        "tree": {"$id": "urn:tree", **anchor, "properties": {"a": {"items": ref}}},
        "x": {"$id": "urn:x", **anchor, "$ref": "urn:tree", "required": ["x"]},
        "y": {"$id": "urn:y", **anchor, "$ref": "urn:tree", "required": ["y"]},
    }
    either = {"$schema": draft, "$defs": parts, "anyOf": [{"$ref": "urn:x"}, {"$ref": "urn:y"}]}
    values = [{"x": 1, "y": 1, "a": [child]} for child in ({"x": 1}, {"y": 1}, {})]
    assert agree(either, [*values, {"x": 1, "a": [{"y": 1}]}]) == [True, True, False, False]


def test_a_generic_list_takes_the_items_of_whichever_schema_uses_it():
    def of(name, **item):
        return {"$id": f"urn:{name}", "$defs": {"item": {"$dynamicAnchor": "item", **item}}}

    document = {
        "$defs": {"list": of("list") | {"items": {"$dynamicRef": "#item"}}},
        "properties": {name: of(name, type=name) | {"$ref": "urn:list"} for name in ("string", "number")},
    }
    values = [{"string": ["a"], "number": [1]}, {"string": [1]}, {"number": ["a"]}]
    assert agree(document, values) == [True, False, False]


def test_a_reference_to_a_metaschema_is_followed():
    assert agree({"$ref": DRAFTS[4]}, [{"type": "string"}, {"type": 1}]) == [True, False]
