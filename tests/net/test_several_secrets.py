"""Several secrets on one request."""

import json

import pytest

from agent_reach.manifest.errors import InvalidConnector
from tests.connectors.http_calls import manifest_of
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
