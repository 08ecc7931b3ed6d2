import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.protocol.jsonio import dumps
from agent_reach.schema.compiling import compile_schema
from agent_reach.schema.results import ResultRules, cut_to_size, pick_fields
from tests.schema.schemas import INT, SCHEMAS, STR, VALUES, obj


def conform(schema, data):
    before = copy.deepcopy(data)
    result = ResultRules(schema).conform(data)
    assert data == before
    return result


@pytest.mark.parametrize(
    ("schema", "kept"),
    [
        (None, "a b pin"),
        ({"type": "object"}, "a b pin"),
        (obj(a=INT), "a"),
        ({**obj(a=INT), "additionalProperties": False}, "a"),
        ({**obj(a=INT), "additionalProperties": True}, "a b pin"),
        ({**obj(a=INT), "patternProperties": {"^b": STR}}, "a b"),
        ({"allOf": [obj(a=INT), obj(b=STR)]}, "a b"),
        ({"anyOf": [obj(a=INT), {"type": "null"}]}, "a"),
        ({"oneOf": [obj(b={"const": "x"}, a=INT), obj(b={"const": "y"}, pin=INT)]}, "a b"),
    ],
)
def test_only_declared_fields_are_kept(schema, kept):
    row = {"a": 1, "b": "x", "pin": 1234}
    declared = {key: row[key] for key in kept.split()}
    assert conform(schema, row) == (declared, [])
    nested = {"type": "array", "items": {"$ref": "#/$defs/row"}, "$defs": {"row": schema or True}}
    assert conform(nested, [row]) == ([declared], [])


def test_what_is_usable_is_kept_and_problems_quote_no_data():
    schema = obj(["id", "url"], id=STR, total=INT, tags={"items": STR}, by={"additionalProperties": INT})
    data = {"id": "T-9", "total": "private", "tags": ["a", 1, "b", 2], "by": {"private": "private", "x": 1}}
    assert conform(schema, data) == (
        {"id": "T-9", "tags": ["a", "b"], "by": {"x": 1}},
        [
            "`url` is missing.",
            "`total` must be integer.",
            "`tags[1]` must be string.",
            "`by.*` must be integer.",
        ],
    )
    assert conform(schema, "<html>") == (None, ["The result must be object."])


def test_a_huge_wrong_list_keeps_its_head_and_its_neighbours():
    schema = obj(rows={"items": obj(id=INT, n=INT)}, total=INT)
    data, problems = ResultRules(schema).conform({"rows": [{"id": 1, "n": "x"}] * 100_000, "total": 7})
    assert data["total"] == 7
    assert data["rows"] and all(row == {"id": 1} for row in data["rows"])
    assert problems == ["`rows[0].n` must be integer."]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(SCHEMAS, VALUES)
def test_a_result_is_valid_or_has_problems(schema, data):
    result, problems = conform(schema, data)
    assert problems or compile_schema(schema).is_valid(result)
    assert len(problems) <= 6


ORDER = {"id": 1, "@odata.count": 2, "lines": [{"sku": "A", "qty": 1}, {"qty": 2}], "notes": [], "to": None}


@pytest.mark.parametrize(
    ("fields", "picked"),
    [
        ([], ORDER),
        (["id", "@odata.count"], {"id": 1, "@odata.count": 2}),
        (["lines.sku"], {"lines": [{"sku": "A"}, {}]}),
        (["lines.sku", "lines"], {"lines": ORDER["lines"]}),
        (["notes.text", "to.city"], {"notes": [], "to": None}),
    ],
)
def test_fields_are_picked(fields, picked):
    assert pick_fields(ORDER, fields) == (picked, [])
    assert pick_fields([ORDER], fields) == ([picked], [])


def test_a_field_that_matches_nothing_is_named():
    data, [warning] = pick_fields(ORDER, ["id", "nmae", "id.x"])
    assert data == {"id": 1}
    assert '"nmae", "id.x". It has "id"' in warning
    assert pick_fields("text", ["id"])[0] == "text"


def test_small_fields_and_whole_leading_items_survive_a_cut():
    rows = [{"id": n, "name": "订单" * 20} for n in range(120_000)]
    data = {"page": {"rows": rows, "next": "abc"}, "log": "x" * 2**20, "total": 120_000}
    cut, truncated = cut_to_size(data, 4096)
    assert truncated
    assert 3800 < len(dumps(cut)) <= 4096
    assert (cut["total"], cut["page"]["next"], cut["log"][-2:]) == (120_000, "abc", "x…")
    assert cut["page"]["rows"] == rows[: len(cut["page"]["rows"])] != []


JSON = st.recursive(
    st.none() | st.integers() | st.just(10**80) | st.text() | st.text('"\x00订😀a', min_size=30),
    lambda v: st.lists(v) | st.dictionaries(st.text(), v),
    max_leaves=25,
)


def is_part(part, whole):
    if isinstance(part, dict):
        return all(is_part(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) <= len(whole) and all(map(is_part, part, whole))
    return part == whole or (part.endswith("…") and whole.startswith(part[:-1]))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(JSON, st.integers(64, 400))
def test_a_cut_fits_and_invents_nothing(data, limit):
    before = dumps(data)
    cut, truncated = cut_to_size(data, limit)
    assert len(dumps(cut)) <= limit
    assert truncated == (len(before) > limit)
    assert cut is None or is_part(cut, data)
    assert dumps(data) == before


@settings(derandomize=True, max_examples=150, deadline=None)
@given(SCHEMAS, VALUES)
def test_a_simple_schema_gives_what_it_would_under_a_budget(schema, value):
    quick, full = ResultRules(obj(x=schema)), ResultRules(obj(x=schema))
    full._is_simple = False
    data = {"x": value, "other": 1}
    assert (quick.conform(data), quick.misnamed(data)) == (full.conform(data), full.misnamed(data))
