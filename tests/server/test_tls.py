"""TLS on both ports, and the gateway behind nginx as docs/reference/tls.md sets it up."""

import json
import re
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest
import trustme

from agent_reach import SyncClient
from agent_reach.server.settings import CannotStart
from agent_reach.server.tls import load_certificate
from tests.support.gateway import action, new_tenant
from tests.support.services import free_port, program
from tests.support.upstream import eventually

CA = trustme.CA()
PAGE = (Path(__file__).parents[2] / "docs/reference/tls.md").read_text()


def issue(folder, name):
    issued, cert, key = CA.issue_cert(name), folder / "cert.pem", folder / "key.pem"
    issued.cert_chain_pems[0].write_to_path(cert)
    issued.private_key_pem.write_to_path(key)
    CA.cert_pem.write_to_path(folder / "ca.pem")
    return cert, key


def test_both_ports_speak_only_tls_and_the_cli_finds_them(own_gateway, tmp_path, monkeypatch):
    cert, key = issue(tmp_path, "localhost")
    env = {"AGENT_REACH_TLS_CERT": str(cert), "AGENT_REACH_TLS_KEY": str(key)}
    gateway = own_gateway(env=env)
    # The certificate does not name 127.0.0.1, and the CLI is not told of its authority.
    assert gateway.cli("tenant", "create", "shop").returncode == 0
    app = json.loads(gateway.cli("app", "create", "agent", "--tenant", "shop", "--json").stdout)

    remote = {"AGENT_REACH_ADMIN_URL": gateway.admin_url.replace("127.0.0.1", "localhost")}
    assert "SSL_CERT_FILE" in gateway.cli("app", "list", env=remote).stderr
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "localhost")
    assert app["app_id"] in gateway.cli("app", "list", env=remote).stdout
    url = gateway.url.replace("127.0.0.1", "localhost")
    with SyncClient(url, app["app_id"], app["app_secret"], "shop") as client:
        assert client.generate_tool_definitions() == []
    for secure in (gateway.url, gateway.admin_url):
        with pytest.raises(httpx.TransportError):
            httpx.get(secure.replace("https:", "http:") + "/healthz", trust_env=False)


def test_a_wrong_certificate_or_key_is_named(tmp_path):
    cert, key = issue(tmp_path, "localhost")
    for files, cause in {
        (None, key): "is set without",
        (cert, None): "no readable private key",
        (key, key): "no readable certificate",
        (tmp_path / "ca.pem", key): "not that of the first certificate",
        (tmp_path / "absent.pem", key): "cannot be read",
    }.items():
        with pytest.raises(CannotStart, match=cause):
            load_certificate(*files)


async def address_seen(shop, url, **options):
    headers = {"Authorization": f"Bearer {shop.app['api_key']}", "X-Forwarded-For": "192.0.2.66"}
    async with shop.http.post(
        f"{url}/v1/invoke", json={"action": "look"}, headers=headers, **options
    ) as sent:
        reply = await sent.json()
    assert reply["status"] == "success"

    async def calls():
        return (await shop.request("GET", f"/v1/traces/{reply['trace_id']}"))[1].get("calls")

    await eventually(calls)
    return (await shop.trace(reply["trace_id"]))[0]["address"]


async def test_no_proxy_is_believed_by_default(shop):
    await shop.register(action("look", "GET"))
    assert await address_seen(shop, shop.gateway.url) == "127.0.0.1"


async def test_behind_nginx_the_client_is_seen_and_cannot_choose_its_address(own_gateway, upstream, tmp_path):
    nginx, port = program("nginx", "/usr/sbin"), free_port()
    gateway = own_gateway(env={"AGENT_REACH_TRUSTED_PROXIES": "127.0.0.2"})
    issue(tmp_path, "127.0.0.1")
    server = re.search(r"```nginx\n(.*?)```", PAGE, re.S)[1].replace("http://127.0.0.1:8080", gateway.url)
    server = server.replace("listen 443", f"listen 127.0.0.1:{port}").replace(
        "/etc/agent-reach", str(tmp_path)
    )
    folders = "".join(f"{n}_temp_path {n};" for n in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}"
        f"http {{ access_log off; proxy_bind 127.0.0.2; {folders} {server} }}"
    )
    trust, url = ssl.create_default_context(cafile=tmp_path / "ca.pem"), f"https://127.0.0.1:{port}"
    with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
        try:
            await eventually((tmp_path / "nginx.pid").exists)
            async with new_tenant(gateway, upstream) as shop:
                await shop.register(action("look", "GET"))
                assert await address_seen(shop, url, ssl=trust) == "127.0.0.1"
                assert await address_seen(shop, gateway.url) == "127.0.0.1"
                headers = {"Authorization": f"Bearer {shop.app['api_key']}"}
                async with shop.http.get(f"{url}/v1/tools?format=openapi", headers=headers, ssl=trust) as got:
                    assert (await got.json())["servers"] == [{"url": url}]
        finally:
            proxy.terminate()
