import asyncio
import ssl
import time

import aiohttp
import pytest
import trustme

from agent_reach.console.sessions import SESSIONS_PER_OPERATOR, ConsoleSessions, SignInLink
from agent_reach.identity.operators import Operators
from agent_reach.server.workers import Slot
from agent_reach.store.cipher import Cipher
from agent_reach.store.database import Database
from agent_reach.store.migrations import migrate
from agent_reach.store.revision import Revision
from tests.api.world import new_operator
from tests.console.visitor import Visitor, signed_in


async def test_a_link_works_once_on_any_worker_and_cookies_suit_tls(own_gateway, tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    gateway = own_gateway("--workers", "2", env={"AGENT_REACH_TLS_CERT": str(tmp_path / "both.pem")})
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True, ssl=trust)) as http:
        visitors = [Visitor(http, gateway.admin_url) for _ in range(6)]
        # A chat program's preview must not use it up.
        await visitors[0].request("GET", gateway.sign_in_url.removeprefix(gateway.admin_url))
        pages = await asyncio.gather(*(each.follow_link(gateway.sign_in_url) for each in visitors))
        assert sorted(page.status for page in pages) == [200, 401, 401, 401, 401, 401]
        assert sum("used or has expired" in page.problem for page in pages) == 5
        [winner] = [each for each in visitors if await each.is_signed_in()]
        assert all([await winner.is_signed_in() for _ in range(8)])
    # A TLS connection takes a few turns of the loop to close, and the loop ends with the test.
    await asyncio.to_thread(gateway.stop)
    for cookie in winner.set_cookies:
        assert cookie.startswith("__Host-")
        assert {"Secure", "HttpOnly", "Path=/", "SameSite=lax"} <= set(cookie.split("; "))
    assert gateway.sign_in_url.partition("code=")[2] not in gateway.log


async def test_links_expire_and_stay_used_and_sessions_are_bounded(database_env, tmp_path):
    database = Database(database_env.get("AGENT_REACH_DATABASE_URL") or tmp_path / "gateway.db")
    database.cipher = Cipher({"k": bytes(32)})
    try:
        await database.transact(migrate)
        operators, passes = Operators(database, Revision(database, Slot([0], 0))), ConsoleSessions(database)
        await operators.admit_first("a-first-token", replace=False)
        late, link = SignInLink(expires_at=time.time() - 1), SignInLink()
        await passes.offer(late)
        assert await passes.begin_with_link(late.code) is None
        await passes.offer(link)
        assert await passes.holder_of(link.code) is None
        first = await passes.begin_with_link(link.code)
        assert (await passes.holder_of(first)).name == "admin"
        await passes.offer(link)
        assert await passes.begin_with_link(link.code) is None

        later = await asyncio.gather(
            *(passes.begin_with_token("a-first-token") for _ in range(SESSIONS_PER_OPERATOR))
        )
        assert await passes.holder_of(first) is None
        assert await passes.holder_of(later[-1])
        await operators.admit_first("a-second-token", replace=True)
        assert await passes.holder_of(later[-1]) is None
    finally:
        await database.close()


@pytest.mark.parametrize("verbs", [["rotate"], ["disable"], ["disable", "enable"]], ids="-".join)
async def test_a_session_ends_with_its_token_or_operator(shop, verbs):
    operator = await new_operator(shop, "viewer")
    visitor = await signed_in(shop, operator["token"])
    for verb in verbs:
        await shop.admin("POST", f"operators/{operator['name']}/{verb}")
    assert not await visitor.is_signed_in()


async def test_signing_in_returns_to_the_page_and_signing_out_ends_the_session(shop):
    visitor = Visitor(shop.http, shop.gateway.admin_url)
    door = await visitor.open("apps", tenant=shop.name)
    before = dict(visitor.cookies)
    refused = await visitor.submit(door, None, token="art_mistyped")
    assert (refused.status, "art_mistyped" in refused.html) == (401, False)
    page = await visitor.submit(refused, None, token=f" {shop.gateway.admin_token}\n")
    assert page.path == f"/console/apps?tenant={shop.name}"
    session = dict(visitor.cookies)
    assert session != before
    assert "Secure" not in visitor.set_cookies[-1]

    [form] = [each for each in page.tree.forms if str(each.action).endswith("sign-out")]
    await visitor.request("POST", form.action, data=dict(form.form_values()))
    visitor.cookies = session
    assert not await visitor.is_signed_in()


@pytest.mark.parametrize("target", ["//example.com/console/", "https://example.com", "/console/\r\nX: y"])
async def test_only_the_consoles_own_pages_are_returned_to(shop, target):
    visitor = await signed_in(shop)
    for path in ("sign-in", "prefer"):
        seen = await visitor.request("GET", f"/console/{path}", params={"next": target}, follow=False)
        assert seen.location == "/console/"


async def test_a_form_works_only_from_its_own_session_and_site(shop):
    visitor, other = await signed_in(shop), await signed_in(shop)
    own, foreign = [dict((await each.open("apps")).form("create").form_values()) for each in (visitor, other)]
    app = {"tenant": shop.name, "name": "unwanted"}
    for fields, site in ((foreign, "same-origin"), (own | {"csrf": "好"}, "same-origin"), (own, "same-site")):
        seen = await visitor.request("POST", "/console/apps", {"Sec-Fetch-Site": site}, data=fields | app)
        assert seen.status == 403
    assert len(await shop.admin("GET", "apps", tenant=shop.name)) == 1
    stranger = Visitor(shop.http, shop.gateway.admin_url)
    assert (
        await stranger.request("POST", "/console/sign-in", data={"token": shop.gateway.admin_token})
    ).status == 403
    assert (await visitor.request("GET", "/admin/v1/whoami")).status == 401
