"""Several secrets on one request."""

import json
from decimal import Decimal

import pytest

from agent_reach.connectors.http import KIND
from agent_reach.credentials.errors import CredentialError
from agent_reach.manifest.errors import InvalidConnector
from tests.connectors.http_calls import call, invocation_of, manifest_of
from tests.net.wire import answer

GET = {"method": "GET", "path": "/a"}
HMAC = {"type": "hmac", "credential": "k", "message": "{query}", "headers": {"X-Sign": "{signature}"}}


def key(credential="k", **place):
    return {"type": "api_key", "credential": credential, **place}


async def test_each_secret_of_a_list_is_sent_hidden_and_kept_from_other_origins(shop, wire, other):
    secrets = {"one": "first-secret", "two": "second-secret", "three": "third-secret"}
    for name, value in secrets.items():
        await shop.credential(name, value)
    auth = [key("one", header="X-Api"), key("two", header="X-App"), key("three", query="key")]
    manifest = manifest_of(GET, url=wire.url, auth=auth)
    assert manifest.credential_names() == list(secrets)
    await shop.register_file("c.json", json.dumps(manifest.document()))
    wire.reply = answer(status=302, Location=f"{other.url}/b?key=third-secret")
    other.reply = answer(json.dumps(list(secrets.values())).encode())
    assert (await shop.invoke("a", {})).data == ["[redacted]"] * 3
    (home,), (away,) = wire.received, other.received
    assert (home.headers["X-Api"], home.headers["X-App"]) == ("first-secret", "second-secret")
    assert (home.target, away.target) == ("/a?key=third-secret", "/b")
    assert "secret" not in str(away.headers)
    wire.reply = answer(status=302, Location=f"{other.url}/second-secret")
    assert (await shop.invoke("a", {})).status == "system_error"
    assert len(other.received) == 1


def test_a_list_that_cannot_be_sent_is_refused():
    for auth, said in [
        ([key(header="X-Key"), key(header="x-key")], "two entries fill the header x-key"),
        ([{"type": "bearer", "credential": "k"}, key(header="authorization")], "fill the header"),
        ([key(query="k"), HMAC | {"query": {"k": "1"}}], "fill the query k"),
        ([{"type": "path_key", "credential": "k"}] * 2, "fill the path"),
        ([HMAC, HMAC | {"headers": {"X-Other": "{signature}"}}], "two signatures"),
        ([key(header="A"), key(haeder="B")], r"auth\[1\].haeder: unknown key; did you mean header"),
        ([], "auth: .*at least 1"),
    ]:
        with pytest.raises(InvalidConnector, match=said):
            manifest_of(GET, auth=auth)


async def test_a_key_in_the_body_replaces_the_callers_and_leaves_the_rest_as_it_was(wire):
    post, auth = {"method": "POST", "path": "/a"}, [key(field="token"), key(header="X-App")]
    params = {"token": "forged", "price": Decimal("0.1234567890123456789"), "name": "茶"}
    for request, given, sent in [
        (post, params, '{"token":"a&b","price":0.1234567890123456789,"name":"茶"}'),
        (post | {"form": {}}, params, "price=0.1234567890123456789&name=%E8%8C%B6&token=a%26b"),
        (post, {}, '{"token":"a&b"}'),
    ]:
        manifest = manifest_of(request, given, url=wire.url, auth=auth)
        await call(manifest, given, secret="a&b")
        assert (wire.received[-1].target, wire.received[-1].body.decode()) == ("/a", sent)
        shown = KIND.describe(manifest, invocation_of(manifest.actions[0], given))
        assert shown.headers["X-App"] == "[redacted]" and "forged" not in str(shown)
        assert ("redacted" in str(shown.body)) == bool(sent)
    with pytest.raises(CredentialError, match="the body must be a form"):
        await call(manifest_of(post | {"raw": "params.name"}, ["name"], url=wire.url, auth=auth), params)
    assert len(wire.received) == 3
    for request in (GET, GET | {"method": "DELETE"}, post | {"multipart": {}}):
        with pytest.raises(InvalidConnector, match="no form, JSON or XML"):
            manifest_of(request, auth=auth)


async def test_the_tasks_id_goes_wherever_its_param_is_put_and_no_caller_chooses_it(wire):
    keyed, post = {"idempotency_param": "uuid"}, {"method": "POST", "path": "/a"}
    for request, target, body in [
        (post, "/a", b'{"uuid":"task-1"}'),
        (post | {"query": {"id": "params.uuid"}}, "/a?id=task-1", b""),
        (post | {"json": {"head": {"id": "params.uuid"}}}, "/a", b'{"head":{"id":"task-1"}}'),
        ({"method": "PUT", "path": "/a/{uuid}"}, "/a/task-1", b""),
        (GET, "/a?uuid=task-1", b""),
    ]:
        for params in ({}, {"uuid": "forged"}):
            await call(manifest_of(request, url=wire.url, action=keyed), params)
            assert (wire.received[-1].target, wire.received[-1].body) == (target, body)
    for request, names in [(post, ["uuid"]), (post | {"omit": ["uuid"]}, [])]:
        with pytest.raises(InvalidConnector, match="the gateway fills uuid"):
            manifest_of(request, names, action=keyed)


async def test_a_key_in_the_body_follows_no_redirect_to_another_origin(wire, other):
    wire.reply = answer(status=307, Location=other.url)
    post, reads = {"method": "POST", "path": "/a"}, {"effect": "read"}
    await call(manifest_of(post, url=wire.url, action=reads, auth=key(field="token")), {"a": 1})
    assert (len(wire.received), other.connections) == (1, 0)
