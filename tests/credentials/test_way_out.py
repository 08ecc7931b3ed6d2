"""Requests for tokens take their connector's way, through a real proxy that wants a login."""

import json
import ssl

import pytest
import trustme
from yarl import URL

from agent_reach.catalog.releases.origin_bindings import _origins_for
from agent_reach.connectors.http.manifest import HttpManifest
from agent_reach.credentials.personal import UserOAuthConfig
from agent_reach.credentials.vault_client import VaultAccess, VaultClient, VaultError
from agent_reach.net.addresses import OffLimits
from tests.api.world import new_operator, send
from tests.net import wire
from tests.support.browser import browser
from tests.support.connections import AUTH, customers
from tests.support.gateway import AdminRefused, action
from tests.support.proxy import LOGIN, proxy_server
from tests.support.upstream import answer, upstream_server

CA = trustme.CA()
CLIENT = {"client_id": "bot", "client_secret": "bots-own-secret"}
TOKEN = {"access_token": "the-access-token"}


@pytest.fixture
def proxy(tmp_path):
    with proxy_server(tmp_path) as server:
        yield server


@pytest.fixture
async def egress(shop, proxy):
    await shop.credential("proxy", LOGIN)
    return {"proxy": proxy.url, "proxy_credential": "proxy"}


async def test_each_type_asks_through_the_proxy_unless_it_has_its_own_egress(shop, upstream, proxy, egress):
    url = f"{upstream.url}/token"
    upstream.on("/token", TOKEN)
    client = {"type": "oauth2_client_credentials", "token_url": url, **CLIENT}
    request = {"url": url, "json": {"key": "{secret}"}}
    await shop.register(action("find", "GET"), auth=AUTH, egress=egress)
    for provider, proxied in [
        (client, True),
        (client | {"type": "oauth2_refresh_token", "refresh_token": "the-refresh-token"}, True),
        ({"type": "token_endpoint", "request": request, "secret": "s3cret", "token": "access_token"}, True),
        (client | {"egress": {}}, False),
    ]:
        await shop.credential("crm", provider)
        before = len(proxy.asked())
        assert (await shop.invoke("find")).status == "success"
        assert proxy.asked()[before:] == [f"POST {url}"] * proxied + [f"GET {upstream.url}/find"]
    assert len(upstream.at("/token")) == 4
    assert not any("Proxy-Authorization" in each.headers for each in upstream.received)


async def test_a_tunnel_takes_the_login_and_the_token_endpoint_the_authority(shop, proxy, egress):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    CA.issue_cert("127.0.0.1").configure_cert(tls)
    async with wire.serving(tls=tls) as system, wire.serving(tls=tls) as tokens:
        tokens.reply = wire.answer(json.dumps(TOKEN).encode())
        await shop.credential("crm", {"type": "oauth2_client_credentials", "token_url": tokens.url, **CLIENT})
        egress |= {"ca": CA.cert_pem.bytes().decode()}
        await shop.register(action("pay"), base_url=system.url, auth=AUTH, egress=egress)

        await shop.credential("proxy", "gateway:a-wrong-password")
        refused = await shop.invoke("pay")
        assert refused.status == "system_error" and "proxy wants a login" in refused.error.message
        assert tokens.received == system.received == []

        await shop.credential("proxy", LOGIN)
        assert (await shop.invoke("pay")).status == "success"
        assert proxy.asked()[-2:] == [f"CONNECT {URL(each.url).authority}" for each in (tokens, system)]
        assert "proxy-authorization" not in str(tokens.received + system.received).lower()


async def test_a_write_that_the_proxy_turns_away_is_certainly_not_done(shop, upstream, proxy):
    with pytest.raises(AdminRefused, match="proxy_credential"):
        await shop.register(action("pay"), egress={"proxy": proxy.url.replace("//", f"//{LOGIN}@")})
    await shop.register(action("pay"), egress={"proxy": proxy.url})
    reply = await shop.invoke("pay")
    assert (reply.status, reply.error.code, upstream.received) == ("system_error", "upstream_unreachable", [])
    assert "proxy_credential" in reply.error.message


async def test_a_users_code_and_its_revocation_take_the_connectors_way(shop, upstream, proxy, egress):
    def authorize(received):
        back = URL(received.query["redirect_uri"]).with_query(code="the-code", state=received.query["state"])
        return answer(status=302, headers={"Location": str(back)})(received)

    upstream.on("/authorize", authorize)
    upstream.on("/token", TOKEN)
    urls = {f"{name}_url": f"{upstream.url}/{name}" for name in ("authorize", "token", "revoke")}
    ann, _ = await customers(shop, provider={"type": "oauth2_user", **urls, **CLIENT}, egress=egress)
    link = await ann.link()
    async with browser() as theirs:
        page = await theirs.press(await theirs.open(link), "Connect")
    assert (await ann.confirm(link, page.tree.get_element_by_id("code").text))[0] == 200
    [user] = await shop.admin("GET", "users", tenant=shop.name)
    await shop.admin("POST", f"users/{user['key']}/disconnect", tenant=shop.name)
    assert proxy.asked() == [f"POST {urls['token_url']}", f"POST {urls['revoke_url']}"]


async def test_sign_in_is_discovered_through_the_credentials_own_proxy(shop, upstream, proxy):
    upstream.on("/mcp", answer(status=401))
    for name in ("oauth-protected-resource/mcp", "oauth-protected-resource", "oauth-authorization-server"):
        upstream.on(f"/.well-known/{name}", answer(status=404))
    upstream.on("/.well-known/openid-configuration", answer(status=404))
    upstream.on("/register", answer({"client_id": "new"}, 201))
    own = {"proxy": proxy.url, "proxy_login": LOGIN}
    await shop.credential("crm", {"type": "oauth2_user", "resource": f"{upstream.url}/mcp", "egress": own})
    assert proxy.asked() == [f"{each.method} {upstream.url}{each.path}" for each in upstream.received]
    assert proxy.asked()[-1].endswith("/register")


def test_grants_do_not_follow_a_credential_to_another_proxy():
    urls = dict.fromkeys(("authorize_url", "token_url"), "https://login.example.com")
    ways = (None, {}, {"proxy": "http://proxy.example.com:3128"})
    unset, direct, proxied = (UserOAuthConfig(type="oauth2_user", **urls, **CLIENT, egress=e) for e in ways)
    assert unset.terms == direct.terms != proxied.terms


def test_a_proxys_login_is_bound_to_the_proxy_and_to_the_system_only_if_it_goes_there():
    egress = {"proxy": "http://proxy.example.com:3128", "proxy_credential": "crm"}
    keys = {"kind": "http", "name": "crm", "version": "1.0.0", "base_url": "https://crm.example.com"}
    keys |= {"egress": egress, "actions": [action("pay")]}
    assert _origins_for("crm", HttpManifest(**keys)) == {"proxy http://proxy.example.com:3128"}
    assert "https://crm.example.com:443" in _origins_for("crm", HttpManifest(**keys, auth=AUTH))


async def test_a_standbys_redirect_is_followed_only_to_a_listed_address(upstream):
    async with upstream_server() as active:
        upstream.on("/v1/kv", answer(status=307, headers={"Location": f"{active.url}/v1/kv"}))

        def ask(**more):
            access = VaultAccess(address=upstream.url, token="a-vault-token", **more)
            return VaultClient(access, OffLimits.none()).request("POST", "kv", {"a": 1})

        with pytest.raises(VaultError, match="other_addresses"):
            await ask()
        assert active.received == []
        assert await ask(other_addresses=[active.url]) == {"ok": True}
        assert [(r.headers["X-Vault-Token"], r.json) for r in active.received] == [
            ("a-vault-token", {"a": 1})
        ]

        active.on("/v1/kv", answer(status=307, headers={"Location": f"{upstream.url}/v1/kv"}))
        with pytest.raises(VaultError, match="307"):
            await ask(other_addresses=[active.url])


async def test_a_token_takes_only_a_way_that_its_credential_is_tied_to(shop, upstream, proxy, egress):
    upstream.on("/token", TOKEN, {"access_token": LOGIN})
    client = {"type": "oauth2_client_credentials", "token_url": f"{upstream.url}/token", **CLIENT}
    await shop.credential("crm", client, ["*"])
    await shop.register(action("find", "GET"), auth=AUTH)
    assert (await shop.invoke("find")).ok
    manifest = {"kind": "http", "name": "aaa", "version": "1.0.0", "base_url": upstream.url}
    manifest["actions"], token = [action("other", "GET")], (await new_operator(shop, "maintainer"))["token"]
    for keys in ({"auth": AUTH, "egress": egress}, {"egress": egress | {"proxy_credential": "crm"}}):
        file = {"tenant": shop.name, "filename": "a.json", "text": json.dumps(manifest | keys)}
        for route in ("connectors", "drafts"):
            refused = await send(shop, token, "POST", f"{shop.gateway.admin_url}/admin/v1/{route}", json=file)
            assert refused.status == 403 and "is tied to" in str(refused)

    # It is tied to the proxy alone, and not to this connector's addresses or authority.
    await shop.credential("proxy", client, ["*"])
    await shop.register(action("other", "GET", timeout=3), name="aaa", egress=egress)
    assert (await shop.invoke("other")).ok
    assert proxy.asked() == [f"GET {upstream.url}/other"]


async def test_no_maintainer_sends_a_stored_secret_elsewhere(shop, upstream):
    url, token = f"{upstream.url}/token", (await new_operator(shop, "maintainer"))["token"]

    async def ask(method, **body):
        address = f"{shop.gateway.admin_url}/admin/v1/credentials"
        if method == "POST":
            body |= {"tenant": shop.name, "name": "crm"}
        else:
            address += f"/crm?tenant={shop.name}"
        return (await send(shop, token, method, address, json=body)).status

    own = {"egress": {"proxy": upstream.url}}
    first = {"type": "oauth2_refresh_token", "token_url": url, "refresh_token": "the-spent-token", **CLIENT}
    for provider, status in [
        (first, 200),
        (first | own, 403),
        (first | own | {"refresh_token": "a-new-token"}, 200),
        (first | own | {"refresh_token": "a-new-token", "timeout": 5}, 200),
    ]:
        assert await ask("POST", provider=provider, connectors=["crm"]) == status

    request = {"url": url, "json": {"key": "{secret}"}}
    exchange = {"type": "token_endpoint", "request": request, "secret": "s3cret", "token": "access_token"}
    assert await ask("POST", provider=exchange, connectors=["crm"]) == 200
    for settings, status in [
        ({"request": request}, 400),
        (own, 400),
        ({"token": "a"}, 403),
        ({"timeout": 5}, 200),
    ]:
        assert await ask("PATCH", settings=settings) == status
