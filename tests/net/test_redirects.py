import pytest

from tests.net.calls import exchanging
from tests.net.wire import answer

STATUSES = [301, 302, 303, 307, 308]
AUTHS = [
    {"type": "bearer"},
    {"type": "api_key", "header": "X-Api-Key"},
    {"type": "api_key", "query": "key"},
    {"type": "hmac", "message": "{path}", "query": {"sign": "{signature}"}, "headers": {"X-At": "{nonce}"}},
]
BEARER = {"type": "bearer", "credential": "k"}


def redirecting(location, status=302):
    async def reply(request):
        path, _, query = request.target.partition("?")
        return (
            answer(status=status, Location=location.format(query=query)) if path == "/a" else answer(b"[1]")
        )

    return reply


@pytest.mark.parametrize("status", STATUSES)
async def test_a_read_follows_within_its_origin_with_its_credential(wire, status):
    wire.reply = redirecting("b%2Fc?x=%7E&{query}#top", status)
    async with exchanging(wire.url, auth={"type": "api_key", "query": "key", "credential": "k"}) as send:
        sent, facts = await send()
    assert (sent.body, facts["redirects"]) == (b"[1]", 1)
    assert wire.received[1].target == "/b%2Fc?x=%7E&key=s3cret"


@pytest.mark.parametrize("auth", AUTHS)
async def test_another_origin_gets_no_credential_and_none_of_the_manifests_headers(wire, other, auth):
    wire.reply = redirecting(f"http://me:word@127.0.0.1:{other.port}/file?x=%2F&{{query}}")
    async with exchanging(wire.url, auth=auth | {"credential": "k"}, headers={"X-Shop": "7"}) as send:
        assert (await send())[0].status == 200
    (request,) = other.received
    assert request.target == "/file?x=%2F"
    assert set(request.headers) == {"Host", "Accept", "Accept-Encoding", "User-Agent", "traceparent"}


async def test_another_origin_cannot_send_the_credential_back_home(wire, other):
    wire.reply, other.reply = redirecting(other.url), answer(status=302, Location=f"{wire.url}/private")
    async with exchanging(wire.url, auth=BEARER) as send:
        await send()
    assert ["Authorization" in each.headers for each in wire.received] == [True, False]


async def test_a_redirect_that_holds_the_credential_is_not_followed(wire, other):
    wire.reply = redirecting(f"{other.url}/login?next=%2Fa%3Fkey%3Ds3%252Bcret")
    async with exchanging(wire.url, auth=BEARER) as send:
        assert "credential in the address" in (await send(secret="s3+cret"))[0].message
    assert other.connections == 0


@pytest.mark.parametrize("effect", ["write", "idempotent"])
@pytest.mark.parametrize("method", ["POST", "GET"])
@pytest.mark.parametrize("status", STATUSES)
async def test_a_write_is_never_resent(wire, status, method, effect):
    wire.reply = redirecting("/b", status)
    async with exchanging(wire.url) as send:
        assert (await send(method, effect=effect))[0].status == status
    assert len(wire.received) == 1


async def test_a_reads_body_follows_only_within_its_origin(wire, other):
    async with exchanging(wire.url) as send:
        for location, status in (("/b", 307), ("/b", 303), (other.url, 307)):
            wire.reply = redirecting(location, status)
            await send("POST", b"query", effect="read")
    followed = [(each.method, each.body) for each in wire.received if each.target == "/b"]
    assert (followed, other.connections) == ([("POST", b"query"), ("GET", b"")], 0)


@pytest.mark.parametrize(
    ("location", "requests"),
    [("/a", 6), ("", 1), ("ftp://files.test/", 1), ("http://[", 1), ("http://crm.test:99999", 1)],
)
async def test_a_loop_or_an_unusable_address_ends_in_the_redirect(wire, location, requests):
    wire.reply = redirecting(location)
    async with exchanging(wire.url) as send:
        assert "not followed" in (await send())[0].failure([]).message
    assert len(wire.received) == requests
