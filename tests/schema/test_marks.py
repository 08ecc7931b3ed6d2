import pytest

from agent_reach.schema.marks import MARK, Marks
from agent_reach.schema.references import without_keyword

S, X = {"x-sensitive": True}, "[sensitive]"
TREE = {"properties": {"pin": S, "next": {"$ref": "#"}}}


@pytest.mark.parametrize(
    ("schema", "value", "shown"),
    [
        (S, {"a": 7}, X),
        (TREE, {"a": 1, "next": {"next": {"pin": 7}}}, {"a": 1, "next": {"next": {"pin": X}}}),
        (TREE, {"next": '{"pin":7}'}, {"next": '{"pin":"[sensitive]"}'}),
        (TREE, {"next": 7, "pin": None}, {"next": X, "pin": None}),
        ({"items": {"anyOf": [{"type": "null"}, S]}}, [7, None], [X, None]),
        ({"prefixItems": [{}, S]}, [1, 7, 2], [1, X, 2]),
        ({"properties": {"a": {}}, "additionalProperties": S}, {"a": 1, "b": 7}, {"a": 1, "b": X}),
        ({"patternProperties": {"^p": S}}, {"a": 1, "pin": 7}, {"a": 1, "pin": X}),
        ({"if": {}, "then": {"properties": {"pin": S}}}, {"pin": 7}, {"pin": X}),
        ({"properties": {"pin": {"$ref": "elsewhere"}}}, {"pin": 7}, {"pin": X}),
    ],
)
def test_a_mark_is_followed_wherever_it_stands(schema, value, shown):
    found = []
    assert Marks(schema, {}).hide(value, found) == shown
    assert found in ([7], [{"a": 7}])


def test_a_property_may_have_the_name_of_the_mark():
    assert without_keyword({"properties": {"x-sensitive": S}}, MARK) == {"properties": {"x-sensitive": {}}}
