"""Every reader of a schema follows a `$ref` to where the validator does."""

import pytest

from agent_reach.connectors.xml.shapes import Shape
from agent_reach.console.forms import Form
from agent_reach.console.schema_form import SchemaForm
from agent_reach.protocol.replies import Refusal
from agent_reach.schema.compiling import declared_properties
from agent_reach.schema.marks import MASKED, Marks
from agent_reach.schema.params import ParamRules
from agent_reach.schema.references import Resolver
from agent_reach.schema.results import ResultRules
from agent_reach.tools.export.plain import plain_schema

ORDER = {
    "type": "object",
    "properties": {"count": {"type": "integer"}, "pin": {"type": "string", "x-sensitive": True}},
}
DRAFT7 = "http://json-schema.org/draft-07/schema#"
WAYS = {
    "pointer": {"$ref": "#/$defs/order", "$defs": {"order": ORDER}},
    "escapes": {"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": ORDER}},
    "index": {"$ref": "#/$defs/all/anyOf/0", "$defs": {"all": {"anyOf": [ORDER]}}},
    "anchor": {"$ref": "#order", "$defs": {"deep": {"items": {"$anchor": "order", **ORDER}}}},
    "old anchor": {"$schema": DRAFT7, "$ref": "#order", "definitions": {"o": {"$id": "#order", **ORDER}}},
    "own id": {"$id": "urn:shop:a", "$ref": "urn:shop:a#/$defs/order", "$defs": {"order": ORDER}},
    "inner id": {
        "$id": "https://shop.invalid/root.json",
        "$ref": "order.json",
        "$defs": {"order": {"$id": "order.json", **ORDER}},
    },
}


@pytest.mark.parametrize("schema", WAYS.values(), ids=WAYS)
def test_all_readers_find_the_definition(schema):
    assert declared_properties(schema) == {"count", "pin"}
    assert [field.label for field in SchemaForm(schema, (), Form()).fields] == ["count", "pin"]
    assert Shape([(schema, Resolver(schema))]).field("count").types == {"integer"}
    assert plain_schema(schema, {})["properties"]["count"] == {"type": "integer"}
    assert Marks(schema, {}).hide({"count": 1, "pin": "1234"}, []) == {"count": 1, "pin": MASKED}
    assert ResultRules(schema).conform({"count": 1, "other": 2}) == ({"count": 1}, [])
    rules = ParamRules(schema, {}, ["pin"])
    assert declared_properties(rules.visible_schema) == {"count"}
    assert rules.accept({"count": "3"})[0] == {"count": 3}
    with pytest.raises(Refusal, match="`count` must be integer"):
        rules.accept({"count": "many"})


def test_a_pointer_starts_from_the_id_around_it():
    inner = {"$id": "urn:shop:inner", "$ref": "#/$defs/it", "$defs": {"it": ORDER}}
    schema = {"allOf": [inner], "$defs": {"it": {"properties": {"decoy": {}}}}}
    assert declared_properties(schema) == {"count", "pin"}
    assert Marks(schema, {}).hide({"pin": "1234"}, []) == {"pin": MASKED}


@pytest.mark.parametrize("ref", ["https://shop.invalid/a.json", "#/$defs/none", "#/allOf/x", "#none", "//["])
@pytest.mark.parametrize("beside", [{}, {"properties": 5, "$id": 7}, {"items": [{"$id": "a"}], "$schema": 1}])
def test_what_leads_nowhere_allows_everything(ref, beside):
    assert Resolver({"allOf": [], **beside}).resolve(ref) is True


def test_a_dynamic_anchor_counts_as_marked():
    schema = {"properties": {"a": {"$dynamicRef": "#it"}}, "$defs": {"it": {"$dynamicAnchor": "it"}}}
    assert Marks(schema, {}).hide({"a": "text"}, []) == {"a": MASKED}


@pytest.mark.parametrize("ref", ["order.json", "https://shop.invalid/order.json", "order.json#"])
def test_undeclared_fields_are_dropped_from_rows_whose_ref_goes_by_id(ref):
    properties = {"first": {"$id": "order.json", **ORDER}, "rows": {"items": {"$ref": ref}}}
    rules = ResultRules({"$id": "https://shop.invalid/page.json", "properties": properties})
    assert rules.conform({"rows": [{"count": 1, "salary": 2}]}) == ({"rows": [{"count": 1}]}, [])
