"""What the upstream receives for an action's `request`."""

import base64
import email
import email.policy
import json
from urllib.parse import parse_qsl, unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.connectors.base import Success
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.manifest.errors import InvalidConnector
from tests.connectors.http_calls import (
    TRACEPARENT,
    call,
    invocation_of,
    manifest_of,
    run,
    stored_and_revived,
)
from tests.net.wire import answer, serving

GET = {"method": "GET", "path": "/x"}
POST = {"method": "POST", "path": "/x"}
LINES = {"method": "GET", "path": "/orders/{id}/lines"}


@pytest.fixture
async def wire():
    async with serving() as wire:
        yield wire


@pytest.fixture
def sent(wire):
    async def sent(request, params=None, *, names=None, secret="s3cret", base="", **top):
        manifest = manifest_of(request, names or params or (), url=wire.url + base, **top)
        assert await call(manifest, params, secret=secret) == Success({})
        stored_and_revived(manifest)
        return wire.received[-1]

    return sent


@pytest.mark.parametrize(
    ("value", "segment"),
    [
        ("A/7", "A%2F7"),
        ("x?y=1", "x%3Fy%3D1"),
        ("50%", "50%25"),
        ("%2E%2E", "%252E%252E"),
        ("a#b c", "a%23b%20c"),
        ("单", "%E5%8D%95"),
        ("v1..2", "v1..2"),
        (0, "0"),
        (7.0, "7"),
        (False, "false"),
        (["a,b", 2], "a%2Cb,2"),
    ],
)
async def test_a_path_value_is_one_encoded_segment(sent, value, segment):
    assert (await sent(LINES, {"id": value})).target == f"/orders/{segment}/lines"


@pytest.mark.parametrize("value", ["..", ".", "", None, [], [".."], "../admin", "a/../b", "..\\x"])
def test_a_path_value_that_would_change_the_route_is_unsendable(value):
    [problem] = manifest_of(LINES, ["id"]).actions[0].unsendable({} if value is None else {"id": value})
    assert problem.startswith("`id` is part of the URL's path")


@settings(derandomize=True, deadline=None)
@given(st.text(), st.text(min_size=1), st.text())
def test_any_text_stays_one_value_in_a_path_and_a_query(value, name, text):
    action = manifest_of(LINES, ["id"]).actions[0]
    params = {f"{name}!": text, "id": value}
    assert parse_qsl(action.plan.query(params), keep_blank_values=True) == [(f"{name}!", text)]
    if not action.unsendable(params):
        assert list(map(unquote, action.plan.path(params).split("/"))) == ["", "orders", value, "lines"]


@pytest.mark.parametrize(
    ("base", "path", "target"),
    [("/api/", "/x", "/api/x"), ("/api", "/x/", "/api/x/"), ("/hook/", "", "/hook/"), ("", "", "/")],
)
async def test_the_path_is_added_to_the_base_url(sent, base, path, target):
    assert (await sent({"method": "get", "path": path}, base=base)).target == target


@pytest.mark.parametrize("method", ["GET", "DELETE"])
async def test_unmapped_params_go_in_the_query(sent, method):
    got = await sent(
        {**LINES, "method": method}, {"id": 1, "q": "a&b +", "t": [1, 2], "on": True, "no": None}
    )
    assert (got.target, got.body) == ("/orders/1/lines?q=a%26b%20%2B&t=1&t=2&on=true", b"")
    assert got.headers["traceparent"] == TRACEPARENT


async def test_unmapped_and_bound_params_go_in_a_json_body(sent):
    params = {"id": 1, "note": None, "big": 2**70, "by": "u-3"}
    got = await sent(
        {**LINES, "method": "PUT"}, params, names=["id", "note"], action={"bind": {"by": "caller.user_id"}}
    )
    assert json.loads(got.body) == {"note": None, "big": 2**70, "by": "u-3"}
    assert got.headers["Content-Type"] == "application/json"


async def test_a_post_has_a_body_only_if_a_param_could_go_in_it(sent):
    got = await sent(POST)
    assert (got.body, got.headers.get("Content-Type")) == (b"", None)
    assert (await sent(POST, names=["optional"])).body == b"{}"
    assert (await sent({**POST, "json": {}})).body == b"{}"


@pytest.mark.parametrize(
    ("style", "value", "query"),
    [
        ("repeat", {"min": 1, "max": 9}, "r[min]=1&r[max]=9"),
        ("repeat", [{"a": 1}, {"a": 2}], "r[0][a]=1&r[1][a]=2"),
        ("deep", {"min": 1, "in": [5, 6]}, "r[min]=1&r[in][0]=5&r[in][1]=6"),
        ("brackets", [1, 2], "r[]=1&r[]=2"),
        ("comma", [1, 2], "r=1,2"),
        ("comma", {"a": 1}, "r=a,1"),
        ("space", [1, 2], "r=1 2"),
        ("tab", [1, 2], "r=1\t2"),
        ("pipe", [1, 2], "r=1|2"),
        ("spread", {"min": 1, "r": 2}, "min=1&r=2"),
        ("json", {"a": [1]}, 'r={"a":[1]}'),
    ],
)
async def test_query_styles(sent, style, value, query):
    got = await sent({**GET, "query": {"r": {"from": "params.v", "style": style}}}, {"v": value})
    assert unquote(got.target) == f"/x?{query}"


async def test_one_name_can_be_in_both_the_query_and_the_body(sent):
    got = await sent({**POST, "query": {"id": "params.query_id", "v": 2}}, {"query_id": 1, "id": 9})
    assert (got.target, got.body) == ("/x?id=1&v=2", b'{"id":9}')


async def test_a_caller_cannot_fill_a_name_that_the_manifest_fills(sent):
    auth = {"type": "api_key", "credential": "k", "query": "key"}
    request = {"method": "GET", "path": "/x?v=1", "query": {"owner": "params.me", "gone": "params.no"}}
    params = {"me": "u", "v": 2, "owner": "boss", "gone": 1, "key": "mine"}
    got = await sent(request, params, names=["me", "no"], auth=auth, secret="a+b")
    assert got.target == "/x?v=1&owner=u&key=a%2Bb"
    got = await sent({**POST, "json": {"owner": "params.me"}}, {"me": "u", "owner": "boss"}, names=["me"])
    assert got.body == b'{"owner":"u"}'
    spread = {**GET, "query": {"f": {"from": "params.f", "style": "spread"}}}
    action = manifest_of(spread, ["f"], action={"bind": {"owner": "caller.user_id"}}).actions[0]
    assert action.unsendable({"f": {"owner": "boss"}, "owner": "u"}) == [
        "`f` cannot have a key named `owner`."
    ]


async def test_a_json_template_nests_keeps_nulls_and_leaves_out_what_is_absent(sent):
    template = {
        "t": {"subject": "params.title", "due": "params.due", "via": "'agent'", "open": True},
        "address": {"city": "params.city"},
        "to": ["params.to", "params.city"],
        "n": "length(params.title)",
    }
    params = {"title": "着火", "due": None, "to": "a", "rest": 1, "why": "x"}
    got = await sent({**POST, "json": template, "omit": ["why"]}, params, names=[*params, "city"])
    assert json.loads(got.body) == {
        "t": {"subject": "着火", "due": None, "via": "agent", "open": True},
        "to": ["a"],
        "n": 2,
        "rest": 1,
    }


async def test_a_body_that_is_not_an_object(sent):
    request = {**POST, "json": "params.ops", "content_type": "application/json-patch+json"}
    got = await sent(request, {"ops": [1]})
    assert (got.body, got.headers["Content-Type"]) == (b"[1]", "application/json-patch+json")
    assert (await sent({**POST, "json": {"data": "params"}}, {"a": 1})).body == b'{"data":{"a":1}}'
    assert (await sent({**POST, "raw": "params.csv"}, {"csv": "a,b\n"})).body == b"a,b\n"
    got = await sent({**POST, "raw": {"from": "params.b", "base64": True}}, {"b": "AP8="})
    assert (got.body, got.headers["Content-Type"]) == (b"\x00\xff", "application/octet-stream")


async def test_a_form(sent):
    got = await sent({**POST, "form": {"To": "params.to"}}, {"to": "+47 1", "meta": {"k": "单&"}})
    assert parse_qsl(got.body.decode()) == [("To", "+47 1"), ("meta[k]", "单&")]
    assert got.headers["Content-Type"] == "application/x-www-form-urlencoded"


async def test_multipart_fields_and_files(sent):
    parts = {
        "file": {"from": "params.files[].data", "filename": "params.files[].name", "base64": True},
        "meta": {"from": "params.meta", "content_type": "application/json"},
    }
    files = [{"name": '报表 "1".pdf', "data": "AP8="}, {"name": "b.txt", "data": "aGk="}]
    params = {"files": files, "meta": {"a": 1}, "title": "标题"}
    got = await sent({**POST, "multipart": parts}, params, headers={"Content-Type": "application/json"})
    head = f"Content-Type: {got.headers['Content-Type']}\r\n\r\n".encode()
    message = email.message_from_bytes(head + got.body, policy=email.policy.HTTP)
    assert [
        (part.get_filename(), part.get_content_type(), part.get_payload(decode=True))
        for part in message.iter_parts()
    ] == [
        (None, "text/plain", "标题".encode()),
        ('报表 "1".pdf', "application/pdf", b"\x00\xff"),
        ("b.txt", "text/plain", b"hi"),
        (None, "application/json", b'{"a":1}'),
    ]


@pytest.mark.parametrize(
    ("mapping", "value", "cause"),
    [
        ({"headers": {"X-A": "params.v"}}, "a\r\nX-Admin: 1", "line break"),
        ({"multipart": {"f": {"from": "'x'", "filename": "params.v"}}}, "a\nb", "line break"),
        ({"multipart": {}}, {"a\nb": 1}, "line break"),
        ({"multipart": {"f": {"from": "params.v", "base64": True}}}, "not base64!", "base64"),
        ({"query": {"n": "length(params.v)"}}, 5, "cannot use"),
    ],
)
def test_values_that_http_cannot_carry_are_unsendable(mapping, value, cause):
    [problem] = manifest_of({**POST, **mapping}, ["v"]).actions[0].unsendable({"v": value})
    assert cause in problem


async def test_headers(sent):
    got = await sent(
        {**POST, "headers": {"x-region": "params.region", "X-None": "params.none"}},
        {"region": "eu"},
        names=["region", "none"],
        headers={"X-Region": "us", "accept": "text/csv"},
        action={"idempotency_header": "Idempotency-Key"},
    )
    assert (got.headers.getall("X-Region"), got.headers.getall("Accept")) == (["eu"], ["text/csv"])
    assert (got.headers["Idempotency-Key"], got.headers.get("X-None"), got.body) == ("task-1", None, b"")


@pytest.mark.parametrize(
    ("auth", "secret", "header", "text"),
    [
        ({"type": "bearer"}, "t", "Authorization", "Bearer t"),
        ({"type": "basic"}, "u:p:q", "Authorization", "Basic dTpwOnE="),
        ({"type": "basic", "username": "u"}, "p:q", "Authorization", "Basic dTpwOnE="),
        ({"type": "api_key", "header": "X-Api-Key"}, "k", "X-Api-Key", "k"),
        ({"type": "api_key", "header": "Authorization", "prefix": "Token "}, "k", "Authorization", "Token k"),
    ],
)
async def test_auth(sent, auth, secret, header, text):
    assert (await sent(GET, auth={**auth, "credential": "c"}, secret=secret)).headers.getall(header) == [text]


@pytest.mark.parametrize(
    ("kind", "secret"), [("bearer", CredentialError("none")), ("bearer", "a\nb"), ("basic", "no-colon")]
)
async def test_an_unusable_credential_sends_nothing(wire, kind, secret):
    manifest = manifest_of(POST, url=wire.url, auth={"type": kind, "credential": "c"})
    invocation = invocation_of(manifest.actions[0], secret=secret)
    with pytest.raises(CredentialError):
        await run(manifest, invocation)
    assert (invocation.may_have_left, wire.connections, manifest.credential_names()) == (False, 0, ["c"])


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize(
    ("auth", "secret", "echo"),
    [
        ({"type": "basic", "username": "u"}, "abcd", base64.b64encode(b"u:abcd").decode()),
        ({"type": "basic"}, "u:hunter22", "hunter22"),
        ({"type": "basic"}, "key-as-user:", "key-as-user"),
    ],
)
async def test_an_encoded_credential_that_is_echoed_is_hidden(wire, auth, secret, echo, status):
    wire.reply = answer(json.dumps({"saw": [f"it is {echo}"]}), status)
    manifest = manifest_of(GET, url=wire.url, auth={**auth, "credential": "c"})
    invocation = invocation_of(manifest.actions[0], secret=secret)
    outcome = await run(manifest, invocation)
    assert "it is [redacted]" in Scrubber(invocation.disguises).clean(repr(outcome))


def test_the_implied_effect():
    def effect(method, **action):
        return manifest_of({"method": method, "path": "/"}, action=action).actions[0].implied_effect()

    assert list(map(effect, ["GET", "HEAD", "POST", "PUT", "DELETE"])) == ["read"] * 2 + ["write"] * 3
    assert effect("POST", idempotency_header="K") == "idempotent"


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        ({"path": "/o/{order}"}, "the path's {order} is not a param (it has a, b)"),
        ({"path": "/o/{a"}, "braces only"),
        ({"path": "o"}, "starts with /"),
        ({"path": "/../o"}, "no `.` or `..`"),
        ({"path": "/o?q={a}"}, "map it under `query`"),
        ({"query": {"q": "params.c"}}, "c is not a param"),
        ({"query": {"q": "a"}}, "start from params"),
        ({"query": {"q": 1.10}}, "constant text"),
        ({"query": {"q": {"from": "params.a", "stile": "comma"}}}, "did you mean style?"),
        ({"json": {"x": ["hello"]}}, "start from params"),
        ({"json": "params.a"}, "b would never be sent"),
        ({"json": {"b": "params.a"}}, "b would never be sent"),
        ({"json": {}, "form": {}}, "one body"),
        ({"jsn": {}}, "did you mean json?"),
        ({"headers": {"Content-Length": "params.a"}}, "sets Content-Length itself"),
        ({"headers": {"Authorization": "params.a"}}, "use `auth`"),
    ],
)
def test_a_request_that_cannot_work_is_refused_at_registration(mapping, cause):
    with pytest.raises(InvalidConnector) as refusal:
        manifest_of({**POST, **mapping}, ["a", "b"])
    assert cause in str(refusal.value)
