"""Renewed TLS files come into use with no restart."""

import asyncio
import itertools
import socket
import ssl
from contextlib import closing
from http.client import HTTPSConnection

import pytest
import trustme
from aiohttp import web
from yarl import URL

from agent_reach.server.tls import load_certificate
from agent_reach.server.tls_renewal import Renewer, SharedCertificate
from tests.support.gateway import action, new_tenant
from tests.support.services import free_port, frozen
from tests.support.upstream import eventually

CA = trustme.CA()
_NUMBERS = itertools.count()


def trust(authority=CA):
    return ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())


def chain_of(issued):
    return b"".join(each.bytes() for each in issued.cert_chain_pems)


def mount(folder, **files):
    """As a kubelet updates a Secret: a new folder, and one link that is swapped."""
    (new := folder / f"..{next(_NUMBERS)}").mkdir()
    for name, content in files.items():
        (new / name).write_bytes(content)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(new.name)
    (folder / "..next").replace(folder / "..data")


def name_served(url):
    with (
        socket.create_connection(("127.0.0.1", URL(url).port), timeout=30) as plain,
        trust().wrap_socket(plain, server_hostname="127.0.0.1") as secure,
    ):
        return dict(secure.getpeercert()["subjectAltName"])["DNS"]


@pytest.fixture
async def system(upstream):
    """Its authority is one that no machine trusts. It answers with the name in the client's certificate."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    CA.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED

    async def who(request):
        return web.json_response(dict(request.get_extra_info("peercert")["subjectAltName"]))

    runner, port = web.ServerRunner(web.Server(who), shutdown_timeout=0.01), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=context).start()
    yield f"https://127.0.0.1:{port}", authority
    await runner.cleanup()


async def test_workers_commands_and_connectors_follow_a_secret_that_is_swapped(
    own_gateway, upstream, system, tmp_path, monkeypatch
):
    url, authority = system

    def renew(name, roots, **options):
        issued = CA.issue_cert("127.0.0.1", name, **options)
        cert, key = chain_of(issued), issued.private_key_pem.bytes()
        mount(tmp_path, cert=cert, key=key, pair=cert + key, roots=roots.cert_pem.bytes())

    renew("old.test", CA, key_type=trustme.KeyType.RSA)
    files = {"AGENT_REACH_TLS_CERT": "cert", "AGENT_REACH_TLS_KEY": "key", "SSL_CERT_FILE": "roots"}
    gateway = own_gateway("--workers", "2", env={name: str(tmp_path / each) for name, each in files.items()})
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", trust())
    async with new_tenant(gateway, upstream) as shop:
        await shop.credential("me", {"type": "file", "path": str(tmp_path / "pair"), "cache": 0})
        egress = {"client_certificate": "me"}
        await shop.register(action("who", "GET"), base_url=url, egress=egress, breaker=False)
        assert "not trusted" in (await shop.invoke("who")).error.message

        with closing(HTTPSConnection("127.0.0.1", URL(gateway.url).port, context=trust())) as kept:
            kept.connect()
            renew("new.test", authority)
            await eventually(lambda: "serving the renewed" in gateway.log)
            kept.request("GET", "/healthz")
            assert kept.getresponse().status == 200
            assert ("DNS", "old.test") in kept.sock.getpeercert()["subjectAltName"]
        workers = [each["pid"] for each in await shop.admin("GET", "nodes")]
        assert len(workers) == 2
        for other in workers:
            with frozen(other):
                assert [name_served(each) for each in (gateway.url, gateway.admin_url)] == ["new.test"] * 2
        assert (await asyncio.to_thread(gateway.cli, "tenant", "list")).returncode == 0

        async def presents_the_new_one():
            return (await shop.invoke("who")).data == {"IP Address": "127.0.0.1", "DNS": "new.test"}

        await eventually(presents_the_new_one)


async def test_a_connector_keeps_its_client_certificate_while_the_file_is_spoilt(shop, system, tmp_path):
    (url, authority), file = system, tmp_path / "pair"
    old, new = (
        CA.issue_cert(name).private_key_and_cert_chain_pem.bytes() for name in ("old.test", "new.test")
    )
    await shop.credential("me", {"type": "file", "path": str(file), "cache": 0})
    egress = {"client_certificate": "me", "ca": authority.cert_pem.bytes().decode()}
    await shop.register(action("who", "GET"), base_url=url, egress=egress)
    cut = b"-----BEGIN CERTIFICATE"
    mismatched = new[: new.index(cut)] + old[old.index(cut) :]
    for content, name in ((old, "old"), (b"", "old"), (new[:-90], "old"), (mismatched, "old"), (new, "new")):
        file.write_bytes(content)
        assert (await shop.invoke("who")).data == {"DNS": f"{name}.test"}
    assert "the old pair stays" in shop.gateway.log
    file.unlink()
    assert (await shop.invoke("who")).error.code == "credential_unavailable"


def test_files_that_cannot_be_used_leave_the_old_certificate_and_are_reported_once(tmp_path, monkeypatch):
    old, new = CA.issue_cert("old.test"), CA.create_child_ca().issue_cert("new.test")
    files, key = (tmp_path / "cert", tmp_path / "key"), new.private_key_pem.bytes()
    mount(tmp_path, cert=chain_of(old), key=old.private_key_pem.bytes())
    shared, announced, causes = SharedCertificate(load_certificate(*files)), [], []
    monkeypatch.setattr("agent_reach.server.tls_renewal.log.error", lambda _, cause: causes.append(cause))
    renewer = Renewer(shared, *files, announced.append)
    der = ssl.PEM_cert_to_DER_cert(new.cert_chain_pems[0].bytes().decode())
    p256, sm2 = bytes.fromhex("2a8648ce3d030107"), bytes.fromhex("2a811ccf5501822d")
    for content, cause in (
        ({"cert": ssl.DER_cert_to_PEM_cert(der.replace(p256, sm2)).encode(), "key": key}, "RSA or ECDSA"),
        ({"cert": chain_of(new)[:-90], "key": key}, "cut short"),
        ({"cert": chain_of(old), "key": key}, "not that of the first certificate"),
        ({"cert": b"", "key": key}, "no readable certificate"),
        ({"cert": chain_of(new), "key": key[:90]}, "no readable private key"),
        ({"cert": chain_of(new)}, "cannot be read"),
    ):
        mount(tmp_path, **content)
        for _ in range(3):
            renewer.look()
        assert cause in causes.pop()
        assert (causes, announced, shared.renewals) == ([], [], 0)

    # The issuer's certificate is appended a moment later.
    for cert in (new.cert_chain_pems[0].bytes(), chain_of(new), chain_of(new), chain_of(new)):
        mount(tmp_path, cert=cert, key=key)
        renewer.look()
    assert (len(announced), shared.bundle(shared.renewals).startswith(chain_of(new))) == (1, True)
