"""From a document's text to a manifest's text."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.manifest.documents import read_document
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.schema.compiling import compile_schema
from tests.importers.openapi.documents import (
    NUMBER,
    TEXT,
    content,
    document,
    fields,
    imported,
    manifest_of,
    parameter,
    ref,
)


def with_field(schema, **options):
    return document(requestBody=content(fields(a=schema)), **options)


@pytest.mark.parametrize(
    ("path", "id", "summary", "writes"),
    [
        ("/auth.revoke", "auth_revoke", "", True),
        ("/users/{id}/delete", "getUsersDelete", "", True),
        ("/x", "sendTestMailUsingGET", "", True),
        ("/x", "clearHistory", "", True),
        ("/x", "", "Sends a reminder", True),
        ("/api?action=delete", "", "", True),
        ("/x", "", "删除记录", True),
        ("/x", "", "获取发送记录", False),
        ("/deleted-items", "listDeletedItems", "", False),
        ("/x/send-status", "getSendStatus", "Get the status", False),
        ("/orders/{id}/refund", "", "Get an order's refund", False),
        ("/senders", "", "", False),
    ],
)
def test_a_get_that_looks_like_a_write_is_one_and_is_flagged(path, id, summary, writes):
    result = imported(document("get", path, operationId=id, summary=summary))
    [action] = manifest_of(result).actions
    assert (action.effect == "write", bool(result.flagged), "# CHECK" in result.manifest) == (writes,) * 3


def test_an_operation_that_cannot_be_imported_spoils_no_other():
    paths = {
        "/good": {"get": {}, "trace": {}},
        "/split": {"$ref": "other.yaml#/split"},
        "/lost": {"get": {"parameters": [{"$ref": "#/nowhere"}]}},
        "/a/../b": {"get": {}},
    }
    result = imported({"openapi": "3.1.0", "paths": paths})
    assert [action.name for action in manifest_of(result).actions] == ["api.get_good"]
    reasons = {each["operation"]: each["reason"] for each in result.skipped}
    assert list(reasons) == ["TRACE /good", "* /split", "GET /lost", "GET /a/../b"]
    assert "another file" in reasons["* /split"] and "#/nowhere" in reasons["GET /lost"]


async def test_a_remote_schema_is_not_fetched(upstream):
    result = imported(with_field({"$ref": f"{upstream.url}/a.json"}))
    assert manifest_of(result).actions[0].input_schema["properties"] == {"a": {}}
    assert "another file" in result.flagged[0]["reason"] and not upstream.received


def test_names_are_distinct_and_do_not_depend_on_what_is_included():
    ids = {"/a/{id}": "same", "/b": "same", "/c": "mail/send it__now", "/d": "查询", "/b/": None}
    written = {
        "swagger": 2.0,
        "paths": {p: {"put": {"operationId": id, "tags": [p[1]]}} for p, id in ids.items()},
    }

    def names(*include):
        return [action.name for action in manifest_of(imported(written, include=include)).actions]

    assert names() == ["api.put_a_by_id", "api.put_b", "api.mail.send_it_now", "api.查询", "api.put_b_2"]
    assert names("PUT /b/", "mail.*", "d") == ["api.mail.send_it_now", "api.查询", "api.put_b_2"]
    with pytest.raises(InvalidConnector, match="matches no operation"):
        names("nothing")


@pytest.mark.parametrize(
    ("version", "schema", "good", "bad"),
    [
        ("3.0.0", {"type": "integer", "minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ("3.1.0", {"type": ["integer", "null"], "exclusiveMinimum": 1}, None, 1),
        ("3.0.0", ref("N") | {"maximum": 1}, 2, "x"),
        ("3.1.0", ref("N") | {"maximum": 1}, 1, 2),
        ("3.0.0", {"type": "Long", "enum": ["1", "2"], "maximum": "1"}, 1, 2),
        ("3.0.0", {"type": "string", "enum": [1, 2], "pattern": "(unclosed"}, "1", "3"),
        ("3.0.0", {"type": "string", "pattern": "/^a+$/"}, "aa", "b"),
        ("3.0.0", {"properties": {"b": TEXT | {"required": True}}}, {"b": ""}, {}),
        ("3.1.0", {"prefixItems": [TEXT], "items": False}, ["a"], ["a", "b"]),
        ("3.0.0", {"oneOf": [fields("b", b=TEXT), fields("b", "c", b=TEXT, c=TEXT)]}, {"b": "", "c": ""}, {}),
        ("3.0.0", {"oneOf": [fields("b", b=TEXT), fields("c", c=TEXT)]}, {"b": ""}, {"b": "", "c": ""}),
        ("3.1.0", ref("Loop"), 1, "x"),
    ],
)
def test_each_dialect_and_common_slips(version, schema, good, bad):
    schemas = {"N": NUMBER, "Loop": {"allOf": [ref("Loop"), NUMBER]}}
    [action] = manifest_of(imported(with_field(schema, version=version, schemas=schemas))).actions
    is_valid = compile_schema(action.input_schema).is_valid
    assert is_valid({"a": good}) and not is_valid({"a": bad})


@pytest.mark.parametrize(("count", "cut"), [(60, False), (5000, True)])
def test_references_that_double_at_each_level_stay_small(count, cut):
    schemas = {f"S{n}": fields(left=ref(f"S{n + 1}"), right=ref(f"S{n + 1}")) for n in range(count)}
    written = with_field(
        ref("S0"), schemas=schemas | {f"S{count}": TEXT}, responses={"200": content(ref("S0"))}
    )
    result = imported(written)
    assert len(result.manifest) < 200_000 and bool(result.flagged) == cut
    assert not compile_schema(manifest_of(result).actions[0].input_schema).is_valid({"a": {"left": 1}})


def test_yaml_as_it_is_found():
    text = """\ufeffopenapi: 3.0.0
info: {title: A, title: "B\x92"}
paths:
  /it:
    get:
      parameters:
        - &day {name: day, in: query, example: !!timestamp 2026-01-02,
                schema: {enum: [no, 2026-01-02], maximum: .inf}}
        - {<<: *day, name: until}
      responses: {200: {content: {application/json: {schema: {properties: {1: {}}}}}}}
"""
    for padding in ("", "#" * 40_000):
        manifest = manifest_of(imported(text + padding))
        [action] = manifest.actions
        assert manifest.description == "B" and list(action.output_schema["properties"]) == ["1"]
        assert action.input_schema["properties"] == {
            n: {"enum": ["no", "2026-01-02"]} for n in ("day", "until")
        }


def test_a_large_file_is_read_like_a_small_one():
    text = "a: &a {no: no, n: 010, s: '1', t: !!str 2}\nb: {<<: *a}\nc: \"\\ud83d\\ude00\"\n"
    for each in (text, text.rpartition("c:")[0]):
        assert read_document(each + "#" * 40_000, "m.yaml") == read_document(each, "m.yaml")
    with pytest.raises(InvalidConnector, match=r"m\.yaml:4: the key a is already"):
        read_document(text + "a: 1\n" + "#" * 40_000, "m.yaml")


@pytest.mark.parametrize(
    "text", ["", "[]", "kind: http", "openapi: 3.0.0", "{", "<html>", "a: " + "[" * 99_999]
)
def test_what_is_no_document_is_refused(text):
    with pytest.raises(InvalidConnector, match=r"^api\.yaml"):
        imported(text)


TRICKY = [
    "${HOME}",
    "$${A}",
    "${file:x}",
    "1e3",
    "0o7",
    "null",
    "~",
    "<<",
    "- a",
    "a: b",
    " #",
    "\u2028",
    "😀",
]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.sampled_from(TRICKY) | st.text("a1.:,{}[]'\"\\\n\t*&!|>%@`é", max_size=4), max_size=3).map(
        "".join
    )
)
def test_a_documents_text_stays_text(text):
    written = document(
        parameters=[parameter(f"q{text}q", "query")],
        requestBody=content(fields(**{text or "a": {"const": text}})),
    )
    [action] = manifest_of(imported(written)).actions
    assert action.input_schema["properties"][text or "a"] == {"const": text}
    assert list(action.request.query) == [f"q{text}q"]


def _places(node, path=()):
    yield path
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from _places(node[key], (*path, key))


_THING = fields("id", id=NUMBER | {"enum": [1], "default": 1}, more={"type": "array", "items": ref("Thing")})
_UNION = {
    "oneOf": [ref("Thing")],
    "allOf": [{}],
    "discriminator": {"propertyName": "id", "mapping": {"a": "Thing"}},
}
_FULL = document(
    path="/it/{id}",
    root={
        "servers": [{"url": "https://{a}/v1", "variables": {"a": {"default": "b"}}}],
        "components": {
            "schemas": {"Thing": _THING},
            "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "K"}},
        },
    },
    tags=["a"],
    summary="A",
    security=[{"key": []}],
    parameters=[parameter("id", "path", style="label"), parameter("q", "query", _UNION, style="form")],
    requestBody={
        "content": {"multipart/form-data": {"schema": _THING, "encoding": {"id": {"contentType": "a/b"}}}}
    },
    responses={"200": content(ref("Thing"))},
)


@pytest.mark.parametrize("junk", [None, True, 7, "a b:\n", [], [[{}], None], {"$ref": "#"}, {"a": None}])
def test_junk_anywhere_is_imported_or_refused_with_a_reason(junk):
    for *parents, last in list(_places(_FULL))[1:]:
        node = written = json.loads(json.dumps(_FULL))
        for step in parents:
            node = node[step]
        node[last] = junk
        try:
            assert imported(written).actions == 1
        except InvalidConnector as refusal:
            assert str(refusal).startswith("api.yaml")
