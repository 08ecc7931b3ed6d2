"""OAuth 2 refresh tokens, at an endpoint where each works once."""

import asyncio
import copy
import secrets
from contextlib import ExitStack
from urllib.parse import parse_qs

import psycopg
import pytest

from tests.credentials.calls import ECHOED, connect, refusal, sent
from tests.support.gateway import Gateway, new_tenant
from tests.support.upstream import Gate, answer, eventually, silence

DISK_FULL = """
CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
CREATE TRIGGER full_disk BEFORE UPDATE OF sealed ON credential EXECUTE FUNCTION full_disk()
"""


class Endpoint:
    def __init__(self, upstream):
        self._upstream, self.number = upstream, 0
        client = {"token_url": f"{upstream.url}/token", "client_id": "bot", "client_secret": "bots-secret"}
        self.provider = {"type": "oauth2_refresh_token", **client, "refresh_token": "refresh-0"}
        upstream.on("/token", self.exchange)

    def exchange(self, received):
        if parse_qs(received.body.decode())["refresh_token"] != [f"refresh-{self.number}"]:
            return answer({"error": "invalid_grant"}, 400)(received)
        self.number += 1
        return {"access_token": f"access-{self.number}", "refresh_token": f"refresh-{self.number}"}

    @property
    def offered(self):
        return [parse_qs(each.body.decode())["refresh_token"][0] for each in self._upstream.at("/token")]


@pytest.fixture
def endpoint(upstream):
    return Endpoint(upstream)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, postgres):
    """Two gateways on one database. The last test kills the first."""
    env = {
        "AGENT_REACH_DATABASE_URL": postgres.new_database(),
        "AGENT_REACH_MASTER_KEY": secrets.token_hex(32),
        "AGENT_REACH_ADMIN_TOKEN": f"art_{secrets.token_hex(24)}",
    }
    pair = [Gateway(tmp_path_factory.mktemp("node"), env=env) for _ in range(2)]
    with ExitStack() as stack:
        for node in pair:
            stack.callback(node.stop)
            node.start()
        yield pair


@pytest.fixture
async def pair(nodes, upstream, endpoint):
    """One tenant, as seen through each of two gateways."""
    async with new_tenant(nodes[0], upstream) as here:
        await connect(here, endpoint.provider | {"timeout": 2})
        there = copy.copy(here)
        there.gateway = nodes[1]

        async def serves():
            return (await there.request("GET", "/v1/tools"))[1].get("tools")

        await eventually(serves)
        yield here, there


async def test_nodes_share_one_exchanged_token_and_one_renewal(pair, upstream):
    upstream.on("/login", lambda _: {"token": f"exchanged-{len(upstream.at('/login'))}"})
    request = {"url": f"{upstream.url}/login", "json": {"key": "{secret}"}}
    provider = {"type": "token_endpoint", "request": request, "secret": "bots-secret", "token": "token"}
    await pair[0].credential("crm", provider)

    async def has_heard():
        return (await pair[1].admin("GET", "credentials/crm", tenant=pair[1].name))["type"] == provider[
            "type"
        ]

    await eventually(has_heard)
    upstream.on("/find", lambda r: answer(status=401 if r.headers["Authorization"][-1] == "1" else 200)(r))
    replies = await asyncio.gather(*(node.invoke("find", wait=30) for node in pair * 4))
    assert ({each.status for each in replies}, len(upstream.at("/login"))) == ({"success"}, 2)


async def test_tokens_rotate_stay_hidden_and_outlast_setting_the_same_file_again(
    each_shop, upstream, endpoint
):
    shop = each_shop
    await connect(shop, endpoint.provider)
    assert [(await shop.invoke("find", wait=30)).data for _ in range(2)] == [ECHOED] * 2
    upstream.on("/pay", answer(status=401), {"echo": "refresh-2 access-2 refresh-1"})
    assert (await shop.invoke("pay", wait=30)).data == {"echo": "[redacted] [redacted] [redacted]"}

    await shop.credential("crm", endpoint.provider, ["crm"])

    assert (await shop.invoke("find", wait=30)).ok
    assert endpoint.offered == ["refresh-0", "refresh-1", "refresh-2"]
    assert sent(upstream, "/find") == ["access-1", "access-1", "access-3"]
    assert not any(b"refresh-2" in file.read_bytes() for file in shop.gateway.home.glob("gateway.db*"))


async def test_the_next_token_is_kept_though_the_answer_is_of_no_use(shop, upstream, endpoint):
    await connect(shop, endpoint.provider)
    upstream.on("/token", lambda got: endpoint.exchange(got) | {"access_token": None}, endpoint.exchange)
    await refusal(shop)
    assert (await shop.invoke("pay", wait=30)).ok
    assert endpoint.offered == ["refresh-0", "refresh-1"]


async def test_an_answer_that_comes_after_the_timeout_still_gives_the_next_token(shop, upstream, endpoint):
    await connect(shop, endpoint.provider | {"timeout": 1})
    may_answer = asyncio.Event()

    async def late(received):
        tokens = endpoint.exchange(received)
        await may_answer.wait()
        return tokens

    upstream.on("/token", late, endpoint.exchange)
    await refusal(shop)
    may_answer.set()

    async def served():
        return (await shop.invoke("find", wait=30)).ok

    await eventually(served)
    assert sent(upstream, "/find") == ["access-1"]


async def test_a_public_client_keeps_its_token_when_no_other_comes(shop, upstream, endpoint):
    await connect(shop, endpoint.provider | {"client_secret": None})
    upstream.on("/token", {"access_token": "short-lived", "expires_in": 1e-6})
    assert [(await shop.invoke("find", wait=30)).ok for _ in range(2)] == [True, True]
    assert endpoint.offered == ["refresh-0"] * 2
    asked = upstream.at("/token")[0]
    assert b"client_id=bot" in asked.body and "Authorization" not in asked.headers


async def test_a_dead_grant_names_the_fix_and_the_fix_works(shop, endpoint):
    await connect(shop, endpoint.provider)
    endpoint.number = 7
    assert "authorize again" in (await refusal(shop)).message
    await shop.credential("crm", endpoint.provider | {"refresh_token": "refresh-7"})
    assert (await shop.invoke("pay", wait=30)).ok


async def test_a_token_is_not_used_until_the_next_is_saved_and_a_spent_one_is_never_resent(
    pair, upstream, endpoint
):
    here, there = pair
    with psycopg.connect(here.gateway.env["AGENT_REACH_DATABASE_URL"], autocommit=True) as database:
        database.execute(DISK_FULL)
        try:
            call = asyncio.create_task(here.invoke("pay", wait=60))
            await eventually(lambda: "not saved yet" in here.gateway.log)
            assert not upstream.at("/pay")
        finally:
            database.execute("DROP FUNCTION full_disk CASCADE")
    assert (await call).ok

    upstream.on("/find", answer(status=401), {"ok": True})
    assert (await there.invoke("find", wait=60)).ok
    assert endpoint.offered == ["refresh-0", "refresh-1"]
    assert sent(upstream, "/find") == ["access-1", "access-2"]


async def test_after_a_refresh_that_hangs_one_more_serves_both_processes(pair, upstream, endpoint):
    upstream.on("/token", silence, endpoint.exchange)
    replies = await asyncio.gather(*[pair[n % 2].invoke("find", wait=60) for n in range(30)])
    assert [reply.error or reply.data for reply in replies] == [ECHOED] * 30
    assert (endpoint.offered, set(sent(upstream, "/find"))) == (["refresh-0"] * 2, {"access-1"})


async def test_the_lock_of_a_process_that_died_in_a_refresh_lapses(pair, upstream, endpoint):
    here, there = pair
    upstream.on("/token", Gate(), endpoint.exchange)
    await here.invoke("pay", timeout=0.5)
    await upstream.arrival(path="/token")
    here.gateway.kill()

    replies = await asyncio.gather(*[there.invoke("find", wait=60) for _ in range(30)])

    assert [reply.error or reply.data for reply in replies] == [ECHOED] * 30
    assert (endpoint.offered, set(sent(upstream, "/find"))) == (["refresh-0"] * 2, {"access-1"})
