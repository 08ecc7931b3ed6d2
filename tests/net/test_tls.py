import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import trustme

from agent_reach.credentials.errors import CredentialError
from tests.net.calls import exchanging, proxying
from tests.net.wire import answer, serving
from tests.support.gateway import action
from tests.support.upstream import eventually

CA = trustme.CA()
TRUST = {"ca": CA.cert_pem.bytes().decode()}
MUTUAL = TRUST | {"client_certificate": "me"}


def server_context(name="127.0.0.1", verify=ssl.CERT_NONE):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    CA.issue_cert(name).configure_cert(context)
    CA.configure_trust(context)
    context.verify_mode = verify
    return context


def identity(name, ca=CA):
    return ca.issue_cert(name).private_key_and_cert_chain_pem.bytes().decode()


def clients(wire):
    certificates = [writer.get_extra_info("peercert") for writer in wire.writers]
    return [each["subjectAltName"][0][1] if each else None for each in certificates]


async def test_a_changed_client_certificate_takes_effect_without_a_restart(shop):
    async with serving(tls=server_context(verify=ssl.CERT_REQUIRED)) as wire:
        await shop.credential("me", identity("old.test"))
        await shop.register(action("look", "GET"), base_url=wire.url, egress=MUTUAL)
        assert [(await shop.invoke("look")).status for _ in range(2)] == ["success"] * 2
        await shop.credential("me", identity("new.test"))
        assert (await shop.invoke("look")).status == "success"
        assert clients(wire) == ["old.test", "new.test"]


@pytest.mark.parametrize(("name", "egress"), [("127.0.0.1", {}), ("other.test", TRUST)])
async def test_an_unknown_authority_or_a_wrong_name_is_not_trusted(name, egress):
    async with serving(tls=server_context(name)) as wire, exchanging(wire.url, egress=egress) as send:
        failure, _ = await send("POST")
    assert (failure.certainty, failure.transient, wire.received) == ("not_done", False, [])
    assert "not trusted" in failure.message


async def test_a_refused_client_certificate_is_certainly_not_done(blocking_tls_server):
    async with exchanging(blocking_tls_server, egress=MUTUAL) as send:
        failure, _ = await send("POST", b"pay", secret=identity("me.test", trustme.CA()))
    assert (failure.certainty, failure.code) == ("not_done", "upstream_auth")


@pytest.fixture
def blocking_tls_server():
    """asyncio's own server hangs up without sending the alert that says why."""
    context = server_context(verify=ssl.CERT_REQUIRED)

    def refuse():
        accepted, _ = listener.accept()
        with accepted.dup() as kept, suppress(OSError):
            with suppress(ssl.SSLError):
                context.wrap_socket(accepted, server_side=True).close()
            kept.settimeout(20)
            while kept.recv(65536):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        listener.settimeout(20)
        threads.submit(refuse)
        yield f"https://127.0.0.1:{listener.getsockname()[1]}"


async def test_a_credential_that_is_no_certificate_is_named(wire):
    async with exchanging(f"https://127.0.0.1:{wire.port}", egress=MUTUAL) as send:
        with pytest.raises(CredentialError, match="Credential me is unusable"):
            await send(secret="hello")


async def test_a_backup_and_a_proxy_keep_the_systems_name():
    async with serving(tls=server_context("crm.test")) as wire, proxying(wire.port) as proxy:
        for spare in (f"127.0.0.1:{wire.port}", proxy.url):
            async with exchanging("https://crm.test", egress=TRUST | {"backups": [spare]}) as send:
                assert (await send())[0].status == 200
        await eventually(lambda: wire.open == 0)
    assert [each.headers["Host"] for each in wire.received] == ["crm.test"] * 2
    assert proxy.asked == ["CONNECT crm.test:443"]


async def test_a_handshake_that_hangs_moves_on_to_the_backup(other):
    async with serving(tls=server_context()) as wire:
        egress = TRUST | {"backups": [f"127.0.0.1:{wire.port}"], "connect_timeout": 0.7}
        async with exchanging(f"https://127.0.0.1:{other.port}", egress=egress) as send:
            assert (await send("POST"))[0].status == 200


async def test_a_redirect_takes_no_client_certificate_along_and_never_leaves_tls(other):
    context = server_context(verify=ssl.CERT_OPTIONAL)
    async with (
        serving(tls=context) as home,
        serving(tls=context) as away,
        exchanging(home.url, egress=MUTUAL) as send,
    ):
        home.reply, away.reply = answer(status=302, Location=away.url), answer(status=302, Location=other.url)
        assert (await send(secret=identity("me.test")))[0].status == 302
        assert (clients(home), clients(away), other.connections) == (["me.test"], [None], 0)
