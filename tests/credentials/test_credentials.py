"""No credential reaches an agent, a trace, a log or a file, and tokens are fetched sparingly."""

import asyncio
import base64
import json
import uuid
from urllib.parse import parse_qs, quote

import pytest
from aiohttp import web

from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.leaks import CARELESS
from tests.support.upstream import Gate, answer, eventually, hang_up

BEARER = {"type": "bearer", "credential": "crm"}


@pytest.fixture
def secret():
    return f"{uuid.uuid4().hex}/+{uuid.uuid4().hex}"


@pytest.fixture
def oauth(shop, upstream, secret):
    """Puts a read and a write behind OAuth 2, with tokens numbered from 1."""

    async def set_up(expires_in=3600, **more):
        upstream.on(
            "/token", lambda _: {"access_token": f"issued-{fetched(upstream)}", "expires_in": expires_in}
        )
        client = {"token_url": f"{upstream.url}/token", "client_id": "bot", "client_secret": secret}
        await shop.credential("crm", {"type": "oauth2_client_credentials", **client, **more})
        await shop.register(action("find", "GET"), action("pay"), auth=BEARER)

    return set_up


def fetched(upstream):
    return len(upstream.at("/token"))


def tokens_at(upstream, path):
    return [each.headers["Authorization"].removeprefix("Bearer ") for each in upstream.at(path)]


async def everything_kept(shop, *replies):
    """The replies, and all that the gateway shows, logs or stores."""
    shown = [reply.to_dict() for reply in replies]
    shown += [await shop.trace(reply.trace_id) for reply in replies]
    shown += [await shop.task(reply.task_id) for reply in replies if reply.task_id]
    shown += [await shop.admin("GET", "credentials", tenant=shop.name)]
    files = b"".join(file.read_bytes() for file in shop.gateway.home.glob("gateway.db*"))
    return json.dumps(shown) + shop.gateway.log + files.decode("latin-1")


@pytest.mark.parametrize(
    "auth",
    [
        BEARER,
        {"type": "basic", "credential": "crm", "username": "bot"},
        {"type": "api_key", "credential": "crm", "header": "X-Api-Key"},
        {"type": "api_key", "credential": "crm", "query": "key"},
    ],
    ids=["bearer", "basic", "header", "query"],
)
async def test_an_echoed_credential_is_in_no_reply_trace_log_or_file(shop, upstream, secret, auth):
    def echo(received):
        seen = f"{received.request.raw_path} {dict(received.headers)}"
        body = {"message": seen, secret: quote(secret, safe="")}
        return web.json_response(body, status=int(received.path[1:]))

    statuses = ["200", "400", "500"]
    await shop.credential("crm", secret)
    await shop.register(*[action(f"echo{status}", path=f"/{status}") for status in statuses], auth=auth)
    for status in statuses:
        upstream.on(f"/{status}", echo)

    replies = [await shop.invoke(f"echo{status}") for status in statuses]

    assert [reply.status for reply in replies] == ["success", "business_error", "unknown"]
    assert all("[redacted]" in json.dumps(reply.to_dict()) for reply in replies)
    kept = await everything_kept(shop, *replies)
    assert secret[:32] not in kept
    assert base64.b64encode(f"bot:{secret}".encode()).decode()[8:40] not in kept


async def test_what_a_python_connector_returns_prints_logs_or_raises_is_scrubbed(shop, gateway, secret):
    await shop.credential("crm", secret)
    await shop.register_file("careless.py", CARELESS)

    returned = await shop.invoke("careless", wait=30)
    crashed = await shop.invoke("careless", {"crash": True}, wait=30)

    assert (returned.data, crashed.status) == ({"token": "[redacted]"}, "unknown")
    await eventually(lambda: all(f"{how} [redacted]" in gateway.log for how in ("printed", "crashed with")))
    assert secret[:32] not in await everything_kept(shop, returned, crashed)


async def test_a_credential_is_lent_only_to_its_connectors_and_scopes(shop, upstream, secret):
    await shop.credential("crm", secret, ["care*"], scopes=["read"])
    await shop.register_file("careless.py", CARELESS)
    registered = await shop.register(action("pay"), auth=BEARER)

    refused = await shop.invoke("pay")

    assert "not for connector crm" in registered["warnings"][0]
    assert (refused.status, refused.error.code) == ("system_error", "credential_unavailable")
    assert not upstream.received
    assert (await shop.invoke("careless", {"scope": "read"}, wait=30)).data == {"token": "[redacted]"}
    assert (await shop.invoke("careless", {"scope": "write"}, wait=30)).data == {"token": None}


async def test_a_replaced_credential_is_used_at_once_and_the_old_one_stays_hidden(
    each_shop, upstream, secret
):
    shop = each_shop
    await shop.credential("crm", secret)
    await shop.register(action("find", "GET"), auth=BEARER)
    upstream.on("/find", {"previous": secret})
    await shop.invoke("find")

    await shop.credential("crm", "a-new-value\r\n")
    assert (await shop.invoke("find")).data == {"previous": "[redacted]"}
    await shop.admin("DELETE", "credentials/crm", tenant=shop.name)
    assert (await shop.invoke("find")).error.code == "credential_unavailable"

    assert tokens_at(upstream, "/find") == [secret, "a-new-value"]


async def test_a_credential_deleted_during_a_call_is_still_scrubbed(shop, upstream, secret):
    await shop.credential("crm", secret)
    await shop.register(action("find", "GET"), auth=BEARER)
    upstream.on("/find", gate := Gate(answer({"echo": secret})))
    call = asyncio.create_task(shop.invoke("find", wait=30))
    await upstream.arrival()

    await shop.admin("DELETE", "credentials/crm", tenant=shop.name)
    gate.open()

    assert (await call).data == {"echo": "[redacted]"}


async def test_the_callers_own_authorization_never_travels_on(shop, upstream):
    await shop.register(action("find", "GET"))
    assert (await shop.invoke("find")).ok
    assert "Authorization" not in upstream.received[0].headers


async def test_many_calls_share_one_token_request_even_if_the_first_gives_up(shop, upstream, oauth):
    await oauth()
    upstream.on("/token", gate := Gate(answer({"access_token": "the-only-token"})))
    upstream.on("/find", {"echo": "the-only-token"})

    impatient = await shop.invoke("pay", timeout=0.2)
    calls = asyncio.gather(*[shop.invoke("find", wait=30) for _ in range(30)])
    await shop.new_app()  # A change elsewhere does not lose the request under way.
    gate.open()
    replies = [*await calls, await shop.invoke("find")]

    assert (impatient.status, impatient.error.code) == ("system_error", "timeout")
    assert [reply.data for reply in replies] == [{"echo": "[redacted]"}] * 31
    assert (fetched(upstream), tokens_at(upstream, "/find")) == (1, ["the-only-token"] * 31)
    assert not upstream.at("/pay")


async def test_an_expired_token_is_replaced_before_it_is_sent(shop, upstream, oauth):
    await oauth(expires_in="0.000001")
    assert [(await shop.invoke("find")).ok for _ in range(2)] == [True, True]
    assert tokens_at(upstream, "/find") == ["issued-1", "issued-2"]


async def test_writes_refused_with_401_share_one_new_token(shop, upstream, oauth):
    await oauth()
    upstream.on("/pay", *[gate := Gate(answer(status=401))] * 20, {"paid": True})
    calls = asyncio.gather(*[shop.invoke("pay", {"n": n}, wait=30) for n in range(20)])
    await upstream.arrival(20, "/pay")

    gate.open()

    assert all(reply.ok for reply in await calls)
    assert tokens_at(upstream, "/pay") == ["issued-1"] * 20 + ["issued-2"] * 20
    assert fetched(upstream) == 2


@pytest.mark.parametrize(("status", "tokens"), [(401, ["issued-1", "issued-2"]), (403, ["issued-1"])])
async def test_a_call_gets_at_most_one_new_token_and_only_for_401(shop, upstream, oauth, status, tokens):
    await oauth()
    upstream.on("/pay", answer(status=status))
    reply = await shop.invoke("pay")
    assert (reply.status, reply.error.code) == ("system_error", "upstream_auth")
    assert tokens_at(upstream, "/pay") == tokens


async def test_a_static_credential_is_not_tried_again_after_401(shop, upstream, secret):
    await shop.credential("crm", secret)
    await shop.register(action("find", "GET"), auth=BEARER)
    upstream.on("/find", answer(status=401))
    assert (await shop.invoke("find")).error.code == "upstream_auth"
    assert len(upstream.received) == 1


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_basic_raw", "client_secret_post"])
async def test_the_token_request_is_what_the_provider_file_says(shop, upstream, oauth, secret, method):
    await oauth(auth_method=method, scope="crm.read crm.write", params={"audience": "crm"})
    assert (await shop.invoke("find")).ok

    [asked] = upstream.at("/token")
    form = {name: value for name, [value] in parse_qs(asked.body.decode()).items()}
    common = {"grant_type": "client_credentials", "scope": "crm.read crm.write", "audience": "crm"}
    if method == "client_secret_post":
        assert form == common | {"client_id": "bot", "client_secret": secret}
    else:
        password = secret if method.endswith("raw") else quote(secret, safe="")
        assert form == common
        assert base64.b64decode(asked.headers["Authorization"][6:]).decode() == f"bot:{password}"


@pytest.mark.parametrize(
    ("failure", "retryable"), [(answer(status=503), True), (hang_up, True), (answer({"other": 1}), False)]
)
async def test_a_write_that_got_no_token_was_not_sent(shop, upstream, oauth, failure, retryable):
    await oauth()
    upstream.on("/token", failure)
    failed = await shop.invoke("pay", idempotency_key="k")
    assert (failed.status, failed.error.code) == ("system_error", "credential_unavailable")
    assert (failed.error.retryable, upstream.at("/pay")) == (retryable, [])

    upstream.on("/token", {"access_token": "at-last"})
    assert (await shop.invoke("pay", idempotency_key="k")).ok


async def test_a_client_secret_echoed_by_the_token_endpoint_is_scrubbed(shop, upstream, oauth, secret):
    await oauth()
    upstream.on("/token", answer({"error": f"invalid_client {secret}"}, 401))
    reply = await shop.invoke("pay")
    assert "invalid_client [redacted]" in reply.error.message
    assert secret[:32] not in await everything_kept(shop, reply)


@pytest.mark.parametrize(
    ("wrong", "says"),
    [
        ({"client_secret": 123456}, "client_secret: put it in quotes"),
        ({"token_url": "http://bot:hunter2@127.0.0.1/token"}, "token_url: take the user and password out"),
        ({"client_secert": "hunter2"}, "client_secert"),
    ],
)
async def test_a_mistake_in_a_provider_is_named_without_its_value(oauth, wrong, says):
    with pytest.raises(AdminRefused, match=says) as refused:
        await oauth(**wrong)
    assert "hunter2" not in str(refused.value)


async def test_credentials_and_apps_outlive_a_restart(own_gateway, database_env, upstream, secret):
    gateway = own_gateway(env=database_env)
    async with new_tenant(gateway, upstream) as shop:
        await shop.credential("crm", secret)
        await shop.register(action("find", "GET"), auth=BEARER)
        gateway.stop()
        gateway.start()
        assert (await shop.invoke("find")).ok
    assert tokens_at(upstream, "/find") == [secret]
