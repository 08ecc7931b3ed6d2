"""Secrets from the gateway's environment and files, which only an admin may point at."""

import os

import pytest

from agent_reach.credentials.aws_identity import AwsIdentityConfig
from agent_reach.credentials.background import BackgroundTasks
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.providers import ProviderContext
from agent_reach.net.addresses import OffLimits
from tests.credentials.calls import ECHOED, connect, refusal, sent
from tests.support.aws import ISOLATED, KEYS
from tests.support.gateway import AdminRefused, new_tenant

AWS = {"type": "aws_secrets_manager", "secret_id": "crm", "region": "eu-west-1"}


async def test_a_variable_is_read_from_the_gateways_environment(own_gateway, upstream):
    async with new_tenant(own_gateway(env={"CRM_TOKEN": "from-the-environment\n"}), upstream) as shop:
        await connect(shop, {"type": "env", "variable": "CRM_TOKEN"})
        assert (await shop.invoke("find")).data == ECHOED
        await shop.credential("crm", {"type": "env", "variable": "CRM_TOKN"})
        assert "has no CRM_TOKN" in (await refusal(shop)).message
    assert sent(upstream, "/find") == ["from-the-environment"]


async def test_a_file_is_read_again_when_it_is_rotated(shop, upstream, tmp_path):
    file = tmp_path / "令牌"
    await connect(shop, {"type": "file", "path": str(file), "cache": 0})
    for value in ("first-value", "second-value"):
        file.write_text(f"\ufeff{value}\r\n")
        assert (await shop.invoke("find")).data == ECHOED
    assert sent(upstream, "/find") == ["first-value", "second-value"]


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda path: None, "No such file"),
        (os.mkfifo, "not a plain file"),
        (lambda path: path.write_text("\n"), "empty"),
        (lambda path: path.write_text("key", "utf-16"), "not UTF-8"),
        (lambda path: path.write_text("x" * 70_000), "larger than"),
    ],
)
async def test_an_unusable_file_is_explained_and_nothing_is_sent(shop, tmp_path, make, says):
    make(tmp_path / "key")
    await connect(shop, {"type": "file", "path": str(tmp_path / "key")})
    message = (await refusal(shop)).message
    assert says in message and str(tmp_path) not in message


async def test_the_gateways_aws_identity_is_lent_as_a_signature_takes_it(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (ISOLATED | {"AWS_ACCESS_KEY_ID": "", "BOTO_CONFIG": os.devnull}).items():
        monkeypatch.setenv(name, value)
    context = ProviderContext(lambda _: None, BackgroundTasks(), None, OffLimits.none())
    provider = AwsIdentityConfig(type="aws_identity").open(context)
    with pytest.raises(CredentialError, match="no AWS identity"):
        await provider.fetch(None)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ASIA1")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "token")
    assert await provider.fetch(None) == f"ASIA1:{ISOLATED['AWS_SECRET_ACCESS_KEY']}:token"


async def test_a_relative_path_is_refused(shop):
    with pytest.raises(AdminRefused, match="absolute path"):
        await shop.credential("crm", {"type": "file", "path": "key.txt"})


async def test_a_maintainer_sets_nothing_that_uses_the_host(shop, tmp_path):
    grant = {"name": shop.name, "role": "maintainer", "tenants": [shop.name]}
    headers = {"Authorization": f"Bearer {(await shop.admin('POST', 'operators', grant))['token']}"}
    aws = AWS | {"endpoint_url": shop.upstream.url}
    providers = {
        "env": {"type": "env", "variable": "CRM_TOKEN"},
        "file": {"type": "file", "path": str(tmp_path / "key")},
        "ambient": aws,
        "role": {"type": "aws_identity"},
        "own-keys": aws | KEYS,
    }
    statuses = []
    for name, provider in providers.items():
        body = {"tenant": shop.name, "name": name, "connectors": ["*"], "provider": provider}
        url = f"{shop.gateway.admin_url}/admin/v1/credentials"
        async with shop.http.post(url, json=body, headers=headers) as response:
            statuses.append(response.status)

    assert statuses == [403, 403, 403, 403, 200]
    assert [each["name"] for each in await shop.admin("GET", "credentials", tenant=shop.name)] == ["own-keys"]
