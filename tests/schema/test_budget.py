"""Each of these values took seconds, or for ever. It now gets its verdict, or a refusal."""

from decimal import Decimal

import pytest

from agent_reach.protocol.replies import Refusal
from agent_reach.schema.marks import MASKED, Marks
from agent_reach.schema.params import ParamRules
from agent_reach.schema.results import ResultRules
from tests.schema.schemas import INT, STR, obj

PASSWORD = "(?=.*[0-9]|.*!)(?=.*[A-Z]).{8,}"
# Each match of it against `SLOW` ends well within the time of one match.
DOUBLING, SLOW = "^(?=a)(?:(a|aa)+$|a)", "a" * 18 + "!"
KEYS = {f"{SLOW}{n}": 1 for n in range(3000)}


def accept(schema, value, **root):
    return ParamRules(obj(v=schema) | root, {}, ()).accept({"v": value})[0]["v"]


COSTLY = {
    "one long text": ({"pattern": PASSWORD}, "a" * 150_000),
    "under not": ({"not": {"pattern": PASSWORD}}, "a" * 150_000),
    "many short texts": ({"items": {"pattern": DOUBLING}}, [SLOW] * 3000),
    "patternProperties": ({"patternProperties": {DOUBLING: INT}}, KEYS),
    "propertyNames": ({"propertyNames": {"pattern": DOUBLING}}, KEYS),
    "a wide union": ({"items": {"anyOf": [{"maximum": -n} for n in range(1000)] + [INT]}}, [1] * 10_000),
}


@pytest.mark.parametrize(("schema", "value"), COSTLY.values(), ids=COSTLY)
def test_past_the_budget_params_are_refused_and_a_result_is_withheld(schema, value):
    with pytest.raises(Refusal, match="take too long to check") as refusal:
        accept(schema, value)
    assert refusal.value.reply.error.code == "invalid_params"
    data, [problem] = ResultRules(obj(v=schema)).conform({"v": value})
    assert data is None
    assert "takes too long to check" in problem


def test_each_call_has_a_budget_of_its_own():
    rules = ParamRules(obj(v={"items": {"pattern": DOUBLING}}), {}, ())
    with pytest.raises(Refusal):
        rules.accept({"v": [SLOW] * 3000})
    assert rules.accept({"v": [SLOW]}) == ({"v": [SLOW]}, [])


def test_what_cannot_be_told_from_a_marked_field_is_masked():
    marks = Marks(
        obj(v={"patternProperties": {DOUBLING: {"properties": {"pin": {"x-sensitive": True}}}}}), {}
    )
    assert marks.hide({"v": {key: {} for key in KEYS}}, []) == {"v": MASKED}


@pytest.mark.parametrize("number", [lambda n: Decimal(f"1.{n:030}1"), lambda n: n * (2**61 - 1)])
def test_unique_items_are_not_compared_in_pairs(number):
    items = [number(n) for n in range(5000)]
    assert accept({"uniqueItems": True}, items) == items
    with pytest.raises(Refusal, match="same item twice"):
        accept({"uniqueItems": True}, [*items[:1000], number(7)])


def test_a_long_enum_of_objects_is_not_searched_for_each_item():
    items = [{"a": 999}] * 5000
    assert accept({"items": {"enum": [{"a": n} for n in range(1000)]}}, items) == items


def test_nested_unevaluated_properties_are_checked_once_each():
    schema = obj(a=INT)
    for _ in range(28):
        schema = {"allOf": [schema], "unevaluatedProperties": False}
    assert accept(schema, {"a": 1}) == {"a": 1}


def test_definitions_that_are_shared_by_many_ways_are_read_once():
    def level(n):
        below = {"$ref": f"#/$defs/d{n + 1}"}
        return {"allOf": [{"anyOf": [below, obj(**{name: STR})]} for name in "ab"]}

    definitions = {f"d{n}": level(n) for n in range(40)} | {"d40": obj(["c"], c=INT | {"default": 1})}
    rules = ParamRules(obj(v={"$ref": "#/$defs/d0"}) | {"$defs": definitions}, {}, ())
    assert rules.accept({"v": {"c": 2}})[0] == {"v": {"c": 2}}
    assert rules.visible_schema["$defs"].keys() == definitions.keys()


def test_an_honest_large_result_is_checked_in_full():
    row = obj(["id"], id=INT | {"minimum": 0}, code={"pattern": r"^(?!x)\w+$"}, price={"multipleOf": 0.01})
    rows = [{"id": n, "code": f"c{n}", "price": 1.25} for n in range(20_000)]
    data, problems = ResultRules({"items": row}).conform([*rows, {"id": -1}])
    assert data == [*rows, {}]
    assert problems == ["`[20000].id` must be at least 0."]
