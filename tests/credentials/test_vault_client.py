import pytest
from pydantic import ValidationError

from agent_reach.credentials.vault_client import VaultAccess, VaultClient, VaultError
from agent_reach.net.addresses import OffLimits
from tests.support.services import free_port
from tests.support.vault import vault_server


@pytest.fixture(scope="module")
def vault():
    with vault_server(tls=True) as server:
        server.call("POST", "secret/data/客户 crm", {"data": {"key": "k-1"}})
        server.policy("reader", {"secret/data/*": ["read"]})
        yield server


async def test_an_approle_logs_in_once_and_again_when_its_token_is_revoked(vault):
    tokens = []
    access = VaultAccess(address=vault.url, ca=vault.ca, **vault.approle("reader", ["reader"]))
    client = VaultClient(access, OffLimits.none(), tokens.append)
    for _ in range(2):
        assert (await client.request("GET", "secret/data/客户 crm"))["data"]["data"] == {"key": "k-1"}
    assert len(tokens) == 1
    vault.call("POST", "auth/token/revoke", {"token": tokens[0]})
    assert await client.request("GET", "secret/data/客户 crm")
    assert len(tokens) == 2


async def test_an_error_says_whether_to_try_again(vault):
    good = {"address": vault.url, "ca": vault.ca, "token": vault.token}
    for change, words, transient in [
        ({}, "404 for secret/data/none", False),
        ({"token": "wrong-token"}, "403.*permission denied", False),
        ({"ca": None}, "not trusted", False),
        ({"address": f"http://127.0.0.1:{free_port()}"}, "did not answer", True),
    ]:
        with pytest.raises(VaultError, match=words) as caught:
            await VaultClient(VaultAccess(**good | change), OffLimits.none()).request(
                "GET", "secret/data/none"
            )
        assert caught.value.transient is transient


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"token": None}, "either a token"),
        ({"role_id": "r"}, "either a token"),
        ({"token": "a\nb"}, "one line"),
        ({"address": "http://169.254.169.254"}, "never calls"),
        ({"namespace": "a/../b"}, "single slashes"),
        ({"ca": "ca.pem"}, "PEM"),
    ],
)
def test_bad_access_is_refused(change, words):
    with pytest.raises(ValidationError, match=words):
        VaultAccess(**{"address": "https://vault.example", "token": "t"} | change)
