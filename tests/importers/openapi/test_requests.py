"""Imported actions in a real gateway."""

from urllib.parse import unquote

import pytest

from tests.importers.openapi.documents import (
    NUMBER,
    TEXT,
    content,
    document,
    fields,
    parameter,
    ref,
    refused,
    sent,
    serve,
)
from tests.importers.openapi.survey import PROVIDERS
from tests.support.examples import problems

LIST = {"type": "array", "items": NUMBER}
RANGE = fields(min=NUMBER, max=NUMBER)
FORM = "application/x-www-form-urlencoded"


def swagger(method, *parameters, **operation):
    paths = {"/it": {method: {"operationId": "it", "parameters": parameters, **operation}}}
    return {"swagger": "2.0", "paths": paths}


async def test_schemas_that_refer_to_each_other_validate_and_export(shop):
    schemas = {"Dept": fields(name=TEXT, head=ref("Staff")), "Staff": fields(age=NUMBER, dept=ref("Dept"))}
    await serve(shop, document(schemas=schemas, requestBody=content(ref("Dept"))))
    value = {"name": "A", "head": {"dept": {"head": {"age": 3}}}}
    assert (await sent(shop, value)).json == value
    assert await refused(shop, {"head": {"dept": {"head": {"age": "old"}}}})
    for provider in PROVIDERS:
        _, listing = await shop.request("GET", f"/v1/tools?format={provider}")
        assert listing["tools"] and not listing["warnings"] and not problems(provider, listing["tools"])


async def test_a_nullable_enum_takes_null_in_and_out(shop):
    body = content(fields("tier", tier={"type": "string", "enum": ["gold", "basic"], "nullable": True}))
    await serve(shop, document(requestBody=body, responses={"200": body}))
    shop.upstream.on("/it", {"tier": None})
    reply = await shop.invoke("api.it", {"tier": None})
    assert (shop.upstream.received[0].json, reply.data, reply.warnings) == (
        {"tier": None},
        {"tier": None},
        [],
    )
    assert await refused(shop, {"tier": "tin"})


async def test_one_name_in_the_query_and_the_body_is_two_params(shop):
    await serve(shop, document(parameters=[parameter("id", "query")], requestBody=content(fields(id=NUMBER))))
    request = await sent(shop, {"id": "q", "body_id": 7})
    assert (request.query, request.json) == ({"id": "q"}, {"id": 7})


@pytest.mark.parametrize(
    ("path", "written", "value", "target"),
    [
        (
            "/it",
            parameter("range", "query", RANGE, style="deepObject"),
            {"min": 1, "max": 9},
            "/it?range[min]=1&range[max]=9",
        ),
        ("/it", parameter("a", "query", RANGE), {"min": 1}, "/it?min=1"),
        ("/it", parameter("a", "query", LIST), [1, 2], "/it?a=1&a=2"),
        ("/it", parameter("a", "query", LIST, explode=False), [1, 2], "/it?a=1,2"),
        ("/it", parameter("a", "query", LIST, style="pipeDelimited"), [1, 2], "/it?a=1|2"),
        ("/it", {"name": "a", "in": "query", **content(RANGE)}, {"min": 1}, '/it?a={"min":1}'),
        ("/it/{a}", parameter("a", "path", LIST, style="matrix"), [1, 2], "/it/;a=1,2"),
        ("/it/v{a}", parameter("a", "path", style="label"), "x", "/it/v.x"),
        ("/it/:a", parameter("a", "path"), "x", "/it/x"),
        ("/it/{a:[a-z]+}#again", parameter("a", "path"), "x", "/it/x"),
        ("it?v=2&a={a}", parameter("a", "path"), "x", "/it?v=2&a=x"),
        ("/it{?a}", parameter("a", "query"), "x", "/it?a=x"),
    ],
)
async def test_a_parameter_is_written_in_its_style(shop, path, written, value, target):
    await serve(shop, document("get", path, parameters=[written]))
    assert unquote((await sent(shop, {written["name"]: value})).request.raw_path) == target


async def test_headers_and_cookies(shop):
    written = [parameter("X-Ids", "header", LIST), parameter("Accept", "header", required=True)]
    written += [parameter("lang", "cookie"), parameter("page", "cookie", NUMBER)]
    await serve(shop, document("get", parameters=written))
    headers = (await sent(shop, {"X-Ids": [1, 2], "lang": "zh", "page": 0})).headers
    assert (headers["X-Ids"], headers["Cookie"]) == ("1,2", "lang=zh; page=0")
    assert "Cookie" not in (await sent(shop, {})).headers
    assert (await sent(shop, {"lang": "zh; admin=1"})).headers["Cookie"] == "lang=zh%3B%20admin%3D1"


async def test_swagger_lists_default_to_commas_and_form_data_is_a_form(shop):
    lists = [
        {"name": "a", "in": "query", **LIST},
        {"name": "b", "in": "formData", "collectionFormat": "multi", **LIST},
    ]
    await serve(shop, swagger("post", *lists))
    request = await sent(shop, {"a": [1, 2], "b": [3, 4]})
    assert (request.query, request.body, request.headers["Content-Type"]) == ({"a": "1,2"}, b"b=3&b=4", FORM)


async def test_a_file_is_a_part_with_its_name(shop):
    await serve(shop, swagger("post", {"name": "file", "in": "formData", "type": "file", "required": True}))
    body = (await sent(shop, {"file": "AAH/", "file_filename": "a.png"})).body
    assert b'name="file"; filename="a.png"' in body and b"\r\n\r\n\x00\x01\xff\r\n" in body


@pytest.mark.parametrize(
    ("media", "schema", "value", "body"),
    [
        ("application/json-patch+json", LIST, [1], b"[1]"),
        ("application/json", {"oneOf": [fields("a", a=NUMBER), TEXT]}, {"a": 1}, b'{"a":1}'),
        ("application/xml", RANGE, "<a/>", b"<a/>"),
        ("image/png", {"type": "string", "format": "binary"}, "AAH/", b"\x00\x01\xff"),
        (FORM, {"type": "object"}, {"a": 1}, b"a=1"),
    ],
)
async def test_any_other_body_is_one_param(shop, media, schema, value, body):
    await serve(shop, document("delete", requestBody=content(schema, media)))
    request = await sent(shop, {"body": value})
    assert (request.body, request.headers["Content-Type"]) == (body, media)


@pytest.mark.parametrize("media", ["application/json", FORM, "multipart/form-data"])
async def test_an_optional_body_is_sent_whole_or_not_at_all(shop, media):
    await serve(shop, document(requestBody=content(fields("a", a=TEXT, b=TEXT), media)))
    assert (await sent(shop, {})).body == b""
    assert b"yes" in (await sent(shop, {"a": "yes"})).body
    assert await refused(shop, {"b": "alone"})


async def test_read_only_fields_are_not_asked_for(shop):
    schemas = {"Base": fields("id", id=TEXT | {"readOnly": True}), "Own": fields("n", n=NUMBER)}
    schemas["Both"] = {"allOf": [ref("Base"), ref("Own"), {"required": ["id"]}]}
    body = content({"allOf": [ref("Both"), fields(inner=ref("Both"))]}, required=True)
    await serve(shop, document(schemas=schemas, requestBody=body))
    assert (await sent(shop, {"n": 1, "inner": {"n": 2}})).json == {"n": 1, "inner": {"n": 2}}
    assert await refused(shop, {"n": 1, "id": "x"})


async def test_children_that_extend_the_union_that_lists_them(shop):
    union = {"oneOf": [ref("Cat"), ref("Dog")], "discriminator": {"propertyName": "kind"}}
    schemas = {name: {"allOf": [ref("Pet"), fields(age=NUMBER)]} for name in ("Cat", "Dog")}
    schemas["Pet"] = fields("kind", kind=TEXT) | union
    await serve(shop, document(schemas=schemas, requestBody=content(ref("Pet"))))
    assert (await sent(shop, {"body": {"kind": "Dog", "age": 2}})).json == {"kind": "Dog", "age": 2}
    assert await refused(shop, {"body": {"kind": "Fish"}})


async def test_an_answer_that_strays_loses_only_its_write_only_fields(shop):
    user = fields(
        "id", "name", id=NUMBER, name=TEXT, boss=fields(id=NUMBER), password=TEXT | {"writeOnly": True}
    )
    await serve(shop, document("get", responses={"200": content(user)}))
    strayed = {"id": "u-1", "boss": {"id": None, "new": 1}, "password_age": 3}
    shop.upstream.on("/it", strayed | {"password": "hunter2"}, ["a list"])
    assert (await shop.invoke("api.it")).data == strayed
    assert (await shop.invoke("api.it")).data == ["a list"]


async def test_the_key_comes_from_the_credential_and_is_no_param(shop):
    key = {"type": "apiKey", "in": "header", "name": "X-Key"}
    root = {"security": [{"key": []}], "components": {"securitySchemes": {"key": key}}}
    await shop.credential("api", "not-a-secret")
    await serve(shop, document("get", root=root, parameters=[parameter("x-key", "header", required=True)]))
    assert (await sent(shop, {})).headers["X-Key"] == "not-a-secret"
    assert await refused(shop, {"x-key": "mine"})
