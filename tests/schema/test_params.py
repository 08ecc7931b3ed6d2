import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal
from agent_reach.schema.compiling import compile_schema
from agent_reach.schema.params import MAX_MESSAGE, ParamRules
from tests.schema.schemas import INT, NAMES, SCHEMAS, STR, VALUES, obj

TEXTS = {"type": "array", "items": STR}


def accept(schema, params, aliases=None, bound=()):
    before = copy.deepcopy((schema, params))
    try:
        return ParamRules(schema, aliases or {}, bound).accept(params)
    finally:
        assert (schema, params) == before


def refusal(*args, **kwargs):
    with pytest.raises(Refusal) as caught:
        accept(*args, **kwargs)
    error = caught.value.reply.error
    assert error.code == "invalid_params"
    assert error.details["problems"]
    assert len(error.message) <= MAX_MESSAGE
    return error.message


@pytest.mark.parametrize("key", ["customerId", "CustomerID", "customer-id", "Customer Id", "cid", "CID"])
def test_a_name_is_found_under_any_spelling(key):
    params, notes = accept(obj(customer_id=STR), {key: "7"}, {"customer_id": ["cid"]})
    assert params == {"customer_id": "7"}
    assert notes == [f"customer_id: renamed from {key}"]


@pytest.mark.parametrize(
    ("schema", "sent", "meant"),
    [
        (INT, "3", 3),
        (INT, "3.0", 3),
        (INT, 3.0, 3),
        (INT, "123456789012345678901234567890", 123456789012345678901234567890),
        ({"type": "number"}, "-2.5", -2.5),
        ({"type": "boolean"}, "True", True),
        (STR, 42, "42"),
        ({"enum": ["open", "已关闭"]}, "OPEN", "open"),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [INT, {"const": "auto"}]}, "5", 5),
        ({"allOf": [{"description": "x"}, {"type": ["integer", "null"]}]}, "5", 5),
        (obj(city=STR), '{"city": "Oslo"}', {"city": "Oslo"}),
        ({"type": "array", "items": obj(unit_price=INT)}, '[{"unitPrice": "3"}]', [{"unit_price": 3}]),
        ({"prefixItems": [STR], "items": INT}, [1, "2"], ["1", 2]),
        ({"additionalProperties": INT}, {"a": "1"}, {"a": 1}),
        (obj(note=STR), {"note": None}, {}),
        (TEXTS, "vip", ["vip"]),
        (TEXTS, "New York", ["New York"]),
        (TEXTS, 42, ["42"]),
        (TEXTS, "42", ["42"]),
        (TEXTS, "['a', 'b, c']", ["a", "b, c"]),
        ({"anyOf": [TEXTS, {"type": "null"}]}, "vip", ["vip"]),
        ({"type": "array", "items": INT}, "7", [7]),
        ({"type": "array", "items": {"enum": ["vip", "a,b"]}}, "VIP", ["vip"]),
        ({"type": "array", "items": {"enum": ["vip", "a,b"]}}, "a,b", ["a,b"]),
        ({"type": "array", "items": obj(qty=INT)}, {"qty": "2"}, [{"qty": 2}]),
        (STR, ["vip"], "vip"),
        (INT, ["3"], 3),
        ({"type": "boolean"}, " true", True),
        ({"enum": ["in_progress"]}, "In Progress ", "in_progress"),
        ({"enum": ["true", "false"]}, False, "false"),
        ({"enum": ["NULL"]}, "null", "NULL"),
        ({"type": ["integer", "null"]}, "null", None),
        (
            {"oneOf": [obj(kind={"const": "a"}, n=INT), obj(kind={"const": "b"}, n=STR)]},
            {"kind": "a", "n": "3"},
            {"kind": "a", "n": 3},
        ),
    ],
)
def test_a_value_with_one_reading_is_repaired(schema, sent, meant):
    params, notes = accept(obj(x=schema), {"x": sent})
    assert jsonio.dumps(params) == jsonio.dumps({"x": meant})
    assert notes


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        *[(INT, text) for text in ("007", "1,000", "3.5", "+3", "1e3", "٣", "true", "9" * 5000)],
        *[({"type": "number"}, text) for text in ("NaN", "Infinity", "1e999")],
        ({"type": "boolean"}, "yes"),
        ({"type": "boolean"}, 1),
        (STR, True),
        (STR, 1.5),
        ({"enum": ["mb", "MB"]}, "Mb"),
        ({"type": "object"}, json.dumps(json.dumps({"a": 1}))),
        ({"type": "array"}, "a,b"),
        *[(TEXTS, text) for text in ("a;b", "甲，乙", "a\nb", '["a"', "None", "{}")],
        ({"type": "array", "items": INT}, "vip"),
        ({"type": "array", "items": {"type": "object"}}, {"item": [{"a": 1}]}),
        ({"type": "array", "prefixItems": [STR, STR]}, "a"),
        ({"type": "array", "items": {"$ref": "#/properties/x"}}, "a"),
        (STR, ["a", "b"]),
        (STR, [None]),
        (INT, [""]),
        ({"enum": ["date"]}, "-date"),
        ({"enum": ["read", "write"]}, "None"),
        ({**STR, "minLength": 1}, ""),
        (False, 1),
    ],
)
def test_a_doubtful_value_is_refused(schema, sent):
    assert "`x`" in refusal(obj(x=schema), {"x": sent})


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        ({"type": ["string", "object"]}, '{"a": 1}'),
        ({"anyOf": [INT, STR]}, "3"),
        ({"type": ["string", "null"]}, None),
        (True, "3"),
        (STR, ""),
        (STR, "null"),
        ({"enum": ["", "a"]}, ""),
        ({"anyOf": [STR, TEXTS]}, "vip"),
        ({"anyOf": [obj(a=INT), obj(b=INT)]}, {"a": ""}),
        (obj(a=INT), {"other": 1}),
        ({**obj(status=STR), "additionalProperties": True}, {"Status": "x"}),
    ],
)
def test_what_is_allowed_is_left_alone(schema, sent):
    assert accept(obj(x=schema), {"x": sent}) == ({"x": sent}, [])


@pytest.mark.parametrize("blank", ["", " ", "undefined"])
@pytest.mark.parametrize(
    "schema", [{"enum": ["a"]}, {"enum": ["a", None]}, INT, {"type": "boolean"}, TEXTS, obj(a=INT)]
)
def test_a_blank_is_absent_only_where_the_param_is_optional(schema, blank):
    assert accept(obj(x=schema), {"x": blank}) == ({}, ["x: dropped an empty value"])
    assert accept(obj(x=schema), {"X": blank})[0] == {}
    assert "`x`" in refusal(obj(["x"], x=schema), {"x": blank})


def test_two_readings_of_a_name_are_refused():
    assert "ambiguous" in refusal(obj(user_id=STR, userId=STR), {"UserID": "1"})
    assert "different value" in refusal(obj(user_id=INT), {"user_id": 1, "userId": 2})
    assert "different value" in refusal(obj(user_id=True), {"UserId": 1, "userId": True})
    assert accept(obj(user_id=INT), {"userId": "1", "user_id": 1})[0] == {"user_id": 1}


def test_decoding_keeps_the_total_depth_within_the_limit():
    schema = obj(x={"type": "array"})
    jsonio.check_depth(accept(schema, {"x": "[" * 63 + "]" * 63})[0])
    refusal(schema, {"x": "[" * 64 + "]" * 64})
    refusal(schema, {"x": "[" * 100_000})
    deep = json.loads("[" * 62 + "]" * 62)
    refusal(obj(x={"type": "array", "items": obj(a=True)}), {"x": {"a": deep}})


BOUND = obj(["title", "opened_by"], title=STR, opened_by=STR)


@pytest.mark.parametrize(
    "schema",
    [
        BOUND,
        obj(title=STR),
        {**BOUND, "additionalProperties": True},
        {**BOUND, "additionalProperties": False},
        {"allOf": [BOUND]},
        {"$ref": "#/$defs/ticket", "$defs": {"ticket": BOUND}},
        obj(opened_by=STR, title={"$ref": "#/properties/opened_by"}),
    ],
)
@pytest.mark.parametrize("key", ["opened_by", "OpenedBy", "author"])
def test_a_bound_param_is_hidden_and_dropped(schema, key):
    params, notes = accept(schema, {"title": "t", key: "boss"}, {"opened_by": ["author"]}, ["opened_by"])
    assert (params, len(notes)) == ({"title": "t"}, 1)
    assert "opened_by" not in json.dumps(ParamRules(schema, {}, ["opened_by"]).visible_schema)
    assert "opened_by" not in refusal(schema, {"title": [], "opened": 1}, bound=["opened_by"])


def test_without_bound_params_the_schema_is_the_same_object():
    assert ParamRules(BOUND, {}, ()).visible_schema is BOUND


def test_one_message_names_every_problem():
    line = {**obj(qty={**INT, "minimum": 1}), "additionalProperties": False}
    schema = obj(
        ["customer_id"],
        customer_id={**STR, "description": "客户编号, such as C-1."},
        status={"enum": ["open", "closed"]},
        lines={"anyOf": [{"type": "array", "items": line}, {"type": "null"}]},
    )
    assert refusal(schema, {"custmer_id": "x", "status": "new", "lines": [{"qty": 0, "qtty": 1}]}).split(
        "\n"
    )[1:] == [
        '- `custmer_id` is not a known name (did you mean "customer_id"?). '
        'Valid names: "customer_id", "status", "lines".',
        "- `customer_id` is required (string): 客户编号, such as C-1.",
        '- `status` must be one of "open", "closed", not "new".',
        "- `lines[0].qty` must be at least 1.",
        '- `lines[0].qtty` is not a known name (did you mean "qty"?). Valid names: "qty".',
    ]


def test_a_union_names_each_way_out():
    message = refusal({**obj(a=STR, b=STR), "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, {})
    assert "Either `a` is required; or `b` is required" in message


def test_older_drafts_are_read_by_their_own_rules():
    schema = obj(x={"minimum": 0, "exclusiveMinimum": True}, y={"items": [INT], "additionalItems": False})
    message = refusal(
        {**schema, "$schema": "http://json-schema.org/draft-04/schema#"}, {"x": 0, "y": ["1", 2]}
    )
    assert "`x` must be more than 0" in message
    assert "`y[1]` is not allowed" in message


@pytest.mark.parametrize(
    "params",
    [{"x": [[]] * 300_000}, {f"key{n}": 1 for n in range(80_000)}, {"x": "y" * 2**20}, {"k" * 2**20: 1}],
    ids=["items", "names", "value", "name"],
)
def test_a_megabyte_of_wrong_input_gets_a_short_message(params):
    assert "`id` is required" in refusal(obj(["id"], id=INT, x={"type": "array", "items": INT}), params)


def test_recursive_and_doubling_schemas_do_not_blow_up():
    node = {"$ref": "#/$defs/node"}
    schema = {
        **obj(x=node),
        "$defs": {"node": {"anyOf": [obj(next=node, a=INT), obj(next=node, a=INT, b=INT)]}},
    }
    good, bad = {"A": "1"}, {"a": []}
    for _ in range(60):
        good, bad = {"next": good}, {"next": bad}
    assert '{"a":1}' in jsonio.text(accept(schema, {"x": good})[0])
    assert "none of its allowed forms" in refusal(schema, {"x": bad})

    steps = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    doubling = {**obj(x={"$ref": "#/$defs/d0"}), "$defs": {**steps, "d40": obj(a=INT)}}
    assert accept(doubling, {"x": {"a": "1"}})[0] == {"x": {"a": 1}}


@settings(derandomize=True, max_examples=400, deadline=None)
@given(SCHEMAS, st.dictionaries(NAMES, VALUES, max_size=3))
def test_params_are_valid_or_refused_and_only_change_with_a_note(schema, params):
    try:
        repaired, notes = accept(schema, params)
    except Refusal:
        refusal(schema, params)
    else:
        assert compile_schema(schema).is_valid(repaired)
        assert bool(notes) == (jsonio.canonical(repaired) != jsonio.canonical(params))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(SCHEMAS, st.lists(VALUES, min_size=6, max_size=6))
def test_a_value_that_the_schema_allows_is_never_changed(schema, values):
    # One spelling of each name, since a misspelt key is renamed even where other keys are allowed.
    text = json.dumps([obj(x=schema), values]).replace('"aB"', '"d"').replace('"C"', '"e"')
    whole, values = json.loads(text)
    for params in filter(compile_schema(whole).is_valid, ({"x": value} for value in values)):
        assert jsonio.dumps(accept(whole, params)[0]) == jsonio.dumps(params)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(SCHEMAS, st.sampled_from(["", "null", "1", "a", "A", 0, 1, 1.0, 1.5, True]), st.booleans())
def test_plain_params_get_the_answer_that_a_full_repair_gives(schema, value, bound):
    def answer(rules):
        try:
            return jsonio.dumps(rules.accept({"x": value}))
        except Refusal as refused:
            return refused.reply.error.message

    quick, full = (ParamRules(obj(x=schema), {}, ["x"] * bound) for _ in range(2))
    full._plain_fields = None
    assert answer(quick) == answer(full)
