"""Vendors' own token exchanges, logins that set a cookie, and `expired_when`."""

import asyncio
import json
from urllib.parse import parse_qs

import pytest
from aiohttp import web
from pydantic import ValidationError

from agent_reach.credentials.token_endpoint import TokenEndpointConfig
from agent_reach.credentials.tokens import FREE_TRIES, PAUSE, FutileTries
from tests.credentials.calls import ECHOED, connect, refusal, sent
from tests.support.gateway import AdminRefused, action
from tests.support.upstream import answer

SECRET = 'a "b"&c=d/+%41\\é{secret}'
EXPIRED = {"errcode": 42001, "errmsg": "access_token expired"}
AUTH = {"type": "api_key", "credential": "crm", "query": "access_token"}
AUTH["expired_when"] = "errcode == `42001` || errors[0].message == 'expired'"
BY_HEAD = {"type": "bearer", "credential": "crm", "expired_when": "header('X-Expired') == 'yes'"}
OK = {"errcode": 0}


def provider(url, **more):
    request = {"url": f"{url}/gettoken", "query": {"corpid": "ww1", "corpsecret": "{secret}"}}
    keys = {"request": request, "secret": SECRET, "token": "access_token", "expires_in": "expires_in"}
    return {"type": "token_endpoint"} | keys | more


async def wecom(shop, *actions, **keys):
    """Gives a function that counts the tokens issued."""

    def issued():
        return len(shop.upstream.at("/gettoken"))

    shop.upstream.on(
        "/gettoken", lambda _: OK | {"access_token": f"wecom-token-{issued()}", "expires_in": 7200}
    )
    await shop.credential("crm", provider(shop.upstream.url))
    await shop.register(*actions, **{"auth": AUTH} | keys)
    return issued


def half(headers):
    def step(received):
        head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 99\r\n{headers}\r\n"
        received.request.transport.write(head.encode() + json.dumps(EXPIRED).encode())
        received.request.transport.close()
        return web.Response()

    return step


async def test_a_write_is_sent_again_only_when_the_answer_proves_that_nothing_was_done(shop, upstream):
    issued = await wecom(
        shop, action("pay"), action("put", effect="idempotent"), action("find", "GET"), auth=[AUTH, BY_HEAD]
    )
    await shop.invoke("find")
    for number, (name, steps, status, sends, renewals) in enumerate(
        [
            ("pay", [EXPIRED], "success", 2, 1),
            ("pay", [answer(EXPIRED, 400)], "success", 2, 1),
            ("pay", [EXPIRED, EXPIRED], "system_error", 2, 2),
            ("pay", [{"errcode": 40003}], "success", 1, 0),
            ("pay", [answer(EXPIRED, 500)], "unknown", 1, 1),
            ("pay", [answer(EXPIRED, 207)], "partial", 1, 1),
            ("pay", [half("")], "unknown", 1, 0),
            ("pay", [half("X-Expired: yes\r\n")], "unknown", 1, 1),
            ("put", [answer(status=502), EXPIRED], "unknown", 2, 1),
            ("find", [answer(EXPIRED, 500)], "success", 2, 1),
        ]
    ):
        upstream.on(f"/{name}", *steps, OK)
        before = len(upstream.at(f"/{name}")), issued()
        reply = await shop.invoke(name, {"n": number}, wait=30)
        count = len(upstream.at(f"/{name}")) - before[0]
        assert (await shop.invoke("find")).status == "success"
        assert (reply.status, count, issued() - before[1]) == (status, sends, renewals), number
    assert upstream.at("/gettoken")[0].query == {"corpid": "ww1", "corpsecret": SECRET}


async def test_a_mutation_with_a_data_key_is_not_sent_again(shop, upstream):
    pay = {
        "name": "pay",
        "description": "Pays.",
        "document": "mutation { pay }",
        "input_schema": {"type": "object"},
    }
    await wecom(shop, pay, kind="graphql", base_url=f"{upstream.url}/q")
    errors, paid = {"errors": [{"message": "expired"}]}, {"data": {"pay": 1}}
    upstream.on("/q", errors, paid)
    assert ((await shop.invoke("pay", idempotency_key="1")).status, len(upstream.at("/q"))) == ("success", 2)
    upstream.on("/q", errors | {"data": None}, paid)
    assert ((await shop.invoke("pay", idempotency_key="2")).status, len(upstream.at("/q"))) == ("unknown", 3)


async def test_calls_share_a_renewal_and_a_system_that_takes_no_token_causes_few(shop, upstream):
    issued = await wecom(shop, action("find", "GET"), action("media", "GET", response={"file": True}))
    upstream.on("/find", lambda r: EXPIRED if r.query["access_token"] == "wecom-token-1" else dict(r.query))
    replies = await asyncio.gather(*(shop.invoke("find") for _ in range(8)))
    assert ([each.data for each in replies], issued()) == ([{"access_token": "[redacted]"}] * 8, 2)
    trace = str(await shop.trace(replies[0].trace_id))
    assert "wecom-token" not in trace + shop.gateway.log and "token_expired" in trace

    upstream.on("/media", EXPIRED, lambda _: web.Response(body=b"%PDF-1.7 a", content_type="application/pdf"))
    assert ((await shop.invoke("media")).data["size"], issued()) == (10, 3)

    upstream.on("/find", EXPIRED)
    assert {(await shop.invoke("find")).error.code for _ in range(5)} == {"upstream_auth"}
    assert issued() == 3 + FREE_TRIES


def test_futile_tries_go_on_at_a_slow_pace():
    tries, allowed = FutileTries(), []
    for now in range(30):
        if tries.allow(now):
            tries.add(now)
            allowed.append(now)
    assert allowed == [0, 1, 2, 2 + PAUSE, 2 + 2 * PAUSE]


async def test_the_secret_is_escaped_in_each_place_and_kept_out_of_errors(shop, upstream):
    path = "/auth/v3/tenant_access_token/internal"
    feishu = {"url": upstream.url + path, "json": {"app_id": "cli_1", "app_secret": "{secret}", "n": [1]}}
    upstream.on(path, {"code": 0, "tenant_access_token": "t-feishu-token", "expire": 7200})
    await connect(shop, provider("", request=feishu, token="tenant_access_token", expires_in="expire"))
    assert ((await shop.invoke("find")).data, sent(upstream, "/find")) == (ECHOED, ["t-feishu-token"])
    assert upstream.at(path)[0].json == {"app_id": "cli_1", "app_secret": SECRET, "n": [1]}

    request = {"url": upstream.url + "/t?k={secret}", "form": {"k": "{secret}"}, "headers": {"K": "{secret}"}}
    upstream.on("/t", lambda r: {"errcode": 40001, "errmsg": f"bad {r.body.decode()}", "other": "a-token"})
    await shop.credential("crm", provider("", request=request))
    for _ in range(FREE_TRIES + 2):
        message = (await refusal(shop, "find")).message
        assert "errcode: 40001, errmsg: bad k=[redacted])" in message and "a-token" not in message
    asked, *again = upstream.at("/t")
    assert [asked.query["k"], asked.headers["K"], *parse_qs(asked.body.decode())["k"]] == [SECRET] * 3
    assert len(again) == FREE_TRIES - 1

    shown = await shop.admin("GET", "credentials/crm", tenant=shop.name)
    assert shown["settings"] == {"token": "access_token", "expires_in": "expires_in", "timeout": 10}


async def test_a_login_sets_cookies_and_is_repeated_when_the_system_sends_us_to_it(shop, upstream):
    def login(_):
        response = web.Response(status=302, headers={"Location": "/home"})
        for name in ("theme", "sid", "route"):
            response.set_cookie(name, f"{name}-cookie-{len(upstream.at('/login'))}")
        return response

    upstream.on("/login", login)
    upstream.on("/find", answer(status=302, headers={"Location": "/login"}), {"sid": "sid-cookie-2"})
    request = {"url": f"{upstream.url}/login", "form": {"user": "bot", "password": "{secret}"}}
    await shop.credential("crm", provider("", request=request, token=None, cookies=["sid", "route"]))
    auth = {"type": "api_key", "credential": "crm", "header": "Cookie", "expired_when": "status() == `302`"}
    await shop.register(action("find", "GET"), auth=auth)
    assert (await shop.invoke("find")).data == {"sid": "[redacted]"}
    cookies = [each.headers["Cookie"] for each in upstream.at("/find")]
    assert cookies == [f"sid=sid-cookie-{n}; route=route-cookie-{n}" for n in (1, 2)]
    with pytest.raises(AdminRefused, match="expired_when"):
        await shop.register(action("find", "GET"), auth=auth | {"expired_when": "code == 1"}, version="2.0.0")


async def test_a_201_an_error_description_and_retry_after_are_used(shop, upstream):
    client = {"token_url": f"{upstream.url}/token", "client_id": "bot", "client_secret": "bots-own-secret"}
    await connect(shop, {"type": "oauth2_client_credentials", **client})
    said = {"error": "invalid_client", "error_description": "AADSTS7000222: bots-own-secret has expired"}
    busy = answer({"error": "slow_down"}, 429, {"Retry-After": "600"})
    upstream.on("/token", answer(said, 401), answer({"access_token": "made-with-201"}, 201), busy)
    assert "AADSTS7000222: [redacted] has expired" in (await refusal(shop)).message
    assert (await shop.invoke("find")).data == ECHOED
    upstream.on("/find", answer(status=401))
    await shop.invoke("find")
    assert 500 < (await refusal(shop)).retry_after <= 600
    assert len(upstream.at("/token")) == 3


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"request": {"url": "https://{secret}.example.com"}}, "not in its host"),
        ({"request": {"url": "http://169.254.0.1/{secret}"}}, "link-local"),
        ({"request": {"url": "https://a:{secret}@example.com"}}, "user and password"),
        ({"request": {"url": "/login/{secret}"}}, "full address"),
        ({"request": {"url": "https://example.com"}}, "where the secret goes"),
        ({"request": {"url": "https://example.com/{secret}", "json": {}, "form": {}}}, "not both"),
        (
            {"request": {"url": "https://example.com", "headers": {"K": "{secret}"}}, "secret": "a\nb"},
            "one line",
        ),
        ({"token": None}, "where the token is"),
        ({"token": "a b"}, "JMESPath"),
    ],
)
def test_a_mistake_is_named(change, problem):
    with pytest.raises(ValidationError, match=problem):
        TokenEndpointConfig(**provider("https://example.com", **change))


async def test_a_redirects_status_alone_does_not_send_a_write_again(shop, upstream):
    await wecom(shop, action("first"))
    for name, condition, to, expected in [
        ("bare", "status() == `302`", "/orders/1", ("unknown", 1)),
        ("exact", "status() == `302` && header('Location') == '/login'", "/login", ("success", 2)),
    ]:
        await shop.credential(name, provider(shop.upstream.url), [name])
        auth = {"type": "bearer", "credential": name, "expired_when": condition}
        await shop.register(action(name), name=name, auth=auth)
        upstream.on(f"/{name}", answer(status=302, headers={"Location": to}), OK)
        assert ((await shop.invoke(name)).status, len(upstream.at(f"/{name}"))) == expected
