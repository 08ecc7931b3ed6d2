"""The providers that a maintainer can point somewhere obey the gateway's address rules."""

from unittest.mock import AsyncMock

import pytest
from pydantic import TypeAdapter, ValidationError

from agent_reach.credentials.background import BackgroundTasks
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.providers import ProviderContext
from agent_reach.credentials.row import TokenSnapshot
from agent_reach.credentials.store import AnyProviderConfig
from agent_reach.net import route, session
from agent_reach.net.addresses import OffLimits

CLIENT = {"client_id": "id", "client_secret": "a-client-secret"}
VAULT = {"token": "a-vault-token"}
AWS = {"secret_id": "x", "region": "eu-west-1", "access_key_id": "id", "secret_access_key": "an-aws-key"}
PROVIDERS = {
    "oauth2_client_credentials": ("token_url", CLIENT),
    "oauth2_refresh_token": ("token_url", CLIENT | {"refresh_token": "a-refresh-token"}),
    "vault_kv": ("address", VAULT | {"path": "crm", "key": "token"}),
    "vault_dynamic": ("address", VAULT | {"path": "database/creds/crm"}),
    "vault_token": ("address", VAULT | {"policies": ["crm"]}),
    "aws_secrets_manager": ("endpoint_url", AWS),
}


def config(kind, url):
    key, rest = PROVIDERS[kind]
    return TypeAdapter(AnyProviderConfig).validate_python({"type": kind, key: url, **rest})


@pytest.mark.parametrize("kind", PROVIDERS)
def test_a_refused_address_is_not_a_valid_setting(kind):
    with pytest.raises(ValidationError, match="link-local"):
        config(kind, "http://169.254.0.1")


@pytest.mark.parametrize("kind", PROVIDERS)
async def test_each_request_is_put_to_the_check_and_a_refusal_is_final(kind, upstream, monkeypatch):
    for module in (session, route):
        monkeypatch.setattr(module, "refusal", lambda *_: "refused")
    record = AsyncMock(**{"snapshot.return_value": AsyncMock(TokenSnapshot, lapsed=False, lock=1, tokens={})})
    source = config(kind, upstream.url).open(
        ProviderContext(lambda _: None, BackgroundTasks(), record, OffLimits.none())
    )

    with pytest.raises(CredentialError, match=f"never calls.*{PROVIDERS[kind][0]}") as caught:
        await (source.issued(None, 0, print).__aenter__() if source.per_call else source.fetch(None))

    assert not caught.value.transient
    assert upstream.received == []
