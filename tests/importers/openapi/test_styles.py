"""Imported actions send what the document says: by OpenAPI's table of style examples, and by openapi-core."""

from itertools import product

from tests.importers.openapi.documents import (
    NUMBER,
    TEXT,
    content,
    fields,
    imported,
    parameter,
    serve,
)
from tests.importers.openapi.judging import disagreements

FORM = "application/x-www-form-urlencoded"
RGB = fields(R=NUMBER, G=NUMBER, B=NUMBER)
COLORS = [
    (TEXT, "blue"),
    ({"type": "array", "items": TEXT}, ["blue", "black", "brown"]),
    (RGB, {"R": 100, "G": 200, "B": 150}),
]
_JOINED = ("blue", "blue,black,brown", "R,100,G,200,B,150")
_NAMED = tuple(f"color={each}" for each in _JOINED)
_COOKIES = ("color=blue", "color=blue; color=black; color=brown", "R=100; G=200; B=150")
TABLE = {
    ("path", "matrix", False): tuple(f";{each}" for each in _NAMED),
    ("path", "matrix", True): (";color=blue", ";color=blue;color=black;color=brown", ";R=100;G=200;B=150"),
    ("path", "label", False): tuple(f".{each}" for each in _JOINED),
    ("path", "label", True): (".blue", ".blue.black.brown", ".R=100.G=200.B=150"),
    **{(place, "simple", False): _JOINED for place in ("path", "header")},
    **{(place, "simple", True): (*_JOINED[:2], "R=100,G=200,B=150") for place in ("path", "header")},
    **{(place, "form", False): _NAMED for place in ("query", "form", "cookie")},
    **{("cookie", style, True): _COOKIES for style in ("form", "cookie")},
    ("cookie", "cookie", False): _NAMED,
}
for _place in ("query", "form"):
    TABLE[_place, "form", True] = tuple(each.replace("; ", "&") for each in _COOKIES)
    TABLE[_place, "spaceDelimited", False] = (None, *(each.replace(",", "%20") for each in _NAMED[1:]))
    TABLE[_place, "pipeDelimited", False] = (None, *(each.replace(",", "%7C") for each in _NAMED[1:]))
    TABLE[_place, "deepObject", True] = (None, None, "color%5BR%5D=100&color%5BG%5D=200&color%5BB%5D=150")


def target(received):
    return received.request.raw_path


def modern(paths, **root):
    return {"openapi": "3.2.0", "paths": paths, **root}


async def call(shop, name, params):
    reply = await shop.invoke(f"api.{name}", params)
    return shop.upstream.received[-1] if reply.status == "success" else reply.error.code


async def test_every_style_in_every_place(shop):
    paths, cases = {}, []
    for (place, style, explode), column in product(TABLE, range(3)):
        if (expected := TABLE[place, style, explode][column]) is None:
            continue
        (schema, value), name = COLORS[column], f"op{len(cases)}"
        how = {"style": style, "explode": explode}
        if place == "form":
            form = {"schema": fields("color", color=schema), "encoding": {"color": how}}
            operation = {"requestBody": {"required": True, "content": {FORM: form}}}
        else:
            operation = {"parameters": [parameter("color", place, schema, required=True, **how)]}
        path = f"/{name}/{{color}}" if place == "path" else f"/{name}"
        paths[path] = {"post": {"operationId": name, **operation}}
        cases.append((name, path, place, style, explode, value, expected))
    await serve(shop, written := modern(paths))
    assert imported(written).warnings == []
    for name, path, place, style, explode, value, expected in cases:
        received = await call(shop, name, {"color": value})
        seen = {
            "path": target(received).rpartition("/")[2],
            "query": target(received).partition("?")[2],
            "form": received.body.decode(),
            "header": received.headers.get("color"),
            "cookie": received.headers.get("Cookie"),
        }
        assert seen[place] == expected, (place, style, explode)
        # openapi-core reads neither this style, nor an object that has lost its name.
        if style != "cookie" and (style, explode, type(value)) != ("form", True, dict):
            assert disagreements(written, "post", path, received) == [], (place, style, explode)


async def test_content_reserved_characters_and_several_segments(shop):
    def get(name, *parameters):
        return {"get": {"operationId": name, "parameters": parameters}}

    def in_json(name, place):
        return {"name": name, "in": place, **content(RGB)}

    await serve(
        shop,
        modern(
            {
                "/files/{key+}": get("file", parameter("key", "path")),
                "/raw/{key}/v": get("raw", parameter("key", "path", allowReserved=True)),
                "/j/{p}": get("json", in_json("p", "path"), in_json("h", "header"), in_json("c", "cookie")),
                "/q": get(
                    "reserved",
                    parameter("a", "query", allowReserved=True),
                    parameter("b", "query"),
                    parameter("c", "cookie", style="cookie"),
                ),
                "/l/{a}": get("label", parameter("a", "path", COLORS[1][0], style="label", explode=True)),
            }
        ),
    )
    assert target(await call(shop, "file", {"key": "a b/c?d.txt"})) == "/files/a%20b/c%3Fd.txt"
    assert target(await call(shop, "raw", {"key": "a/%2e%2e"})) == "/raw/a/%252e%252e/v"
    for key in ("..", "a/../b", "a/.", "./a", "a\\..\\b", "/a", "a//b", ""):
        assert await call(shop, "file", {"key": key}) == "invalid_params", key
    assert await call(shop, "label", {"a": ["", "/x"]}) == "invalid_params"

    received = await call(shop, "json", {name: {"R": 1} for name in "phc"})
    assert (target(received), received.headers["h"]) == ("/j/%7B%22R%22%3A1%7D", '{"R":1}')
    assert received.headers["Cookie"] == "c=%7B%22R%22%3A1%7D"

    received = await call(shop, "reserved", {"a": "x/y:z?%41 %&b=#+;", "b": "x/y", "c": "a/b=="})
    assert target(received) == "/q?a=x/y:z?%41%20%25%26b=%23%2B%3B&b=x%2Fy"
    assert received.headers["Cookie"] == "c=a/b=="
    assert await call(shop, "reserved", {"c": "a; admin=1"}) == "invalid_params"


async def test_what_version_3_2_adds(shop):
    def whole_query(schema, media):
        return [{"name": "q", "in": "querystring", "required": True, **content(schema, media)}]

    shared = {"content": {"application/json": {"$ref": "#/components/mediaTypes/Color"}}}
    lines = {"content": {"application/jsonl": {"itemSchema": RGB}}}
    color = {"schema": {"$ref": "https://example.com/api/openapi#/components/schemas/Color"}}
    paths = {
        "/it": {
            "query": {"operationId": "find", "requestBody": shared},
            "get": {"operationId": "form", "parameters": whole_query(fields("a", a=COLORS[1][0]), FORM)},
            "delete": {"operationId": "json", "parameters": whole_query(RGB, "application/json")},
            "post": {"operationId": "lines", "requestBody": lines},
            "additionalOperations": {"COPY": {"operationId": "copy"}},
        }
    }
    components = {"schemas": {"Color": RGB}, "mediaTypes": {"Color": color}}
    written = modern(paths, components=components) | {"$self": "https://example.com/api/openapi"}
    await serve(shop, written)
    assert (imported(written).warnings, imported(written).flagged) == ([], [])
    received = await call(shop, "find", {"R": 1})
    assert (received.method, received.json) == ("QUERY", {"R": 1})
    assert await call(shop, "find", {"R": "red"}) == "invalid_params"
    assert (await call(shop, "copy", {})).method == "COPY"
    assert target(await call(shop, "form", {"a": ["x y", "z"]})) == "/it?a=x%20y&a=z"
    assert target(await call(shop, "json", {"q": {"R": 1}})) == "/it?%7B%22R%22%3A1%7D"
    assert (await call(shop, "lines", {"body": [{"R": 1}, {"G": 2}]})).body == b'{"R":1}\n{"G":2}\n'
    listing = (await shop.request("GET", "/v1/tools?format=reach"))[1]["tools"]
    effects = {each["action"]: each.get("effect") for each in listing}
    assert (effects["api.find"], effects["api.copy"]) == ("read", "write")


async def test_accept_defaults_and_the_idempotency_key(shop):
    vendor = "application/vnd.shop.v2+json"
    tags = {"type": "array", "items": TEXT, "default": ["a", "b"]}
    parameters = [
        parameter("Idempotency-Key", "header", required=True),
        parameter("X-Version", "header", TEXT | {"default": "2"}, required=True),
        parameter("tag", "query", tags, required=True),
    ]
    operation = {"operationId": "it", "parameters": parameters, "responses": {"201": content(RGB, vendor)}}
    await serve(shop, modern({"/it": {"post": operation}}))
    reply = await shop.invoke("api.it", {})
    [received] = shop.upstream.received
    assert (received.headers["Accept"], received.headers["X-Version"]) == (vendor, "2")
    assert (target(received), received.headers["Idempotency-Key"]) == ("/it?tag=a&tag=b", reply.task_id)
    tool = (await shop.request("GET", "/v1/tools?format=reach"))[1]["tools"][0]
    assert (tool["effect"], list(tool["input_schema"]["properties"])) == ("write", ["X-Version", "tag"])


async def test_several_keys_at_once_beside_a_cookie_of_the_callers(shop):
    schemes = {
        "App": {"type": "apiKey", "in": "header", "name": "X-App"},
        "sid": {"type": "apiKey", "in": "cookie", "name": "sid"},
        "csrf": {"type": "apiKey", "in": "cookie", "name": "csrf"},
        "digest": {"type": "http", "scheme": "digest"},
    }
    parameters = [parameter("sid", "cookie"), parameter("more", "cookie", {"type": "object"})]
    written = modern(
        {"/it": {"get": {"operationId": "it", "parameters": parameters}}},
        security=[{"digest": []}, {"App": [], "sid": [], "csrf": []}],
        components={"securitySchemes": schemes},
    )
    for name in ("app", "sid", "csrf"):
        await shop.credential(f"api-{name}", f"not-a-secret-{name}")
    await serve(shop, written)
    headers = (await call(shop, "it", {"more": {"lang": "zh", "sid": "mine"}})).headers
    assert headers["X-App"] == "not-a-secret-app"
    assert headers["Cookie"] == "lang=zh; sid=not-a-secret-sid; csrf=not-a-secret-csrf"
