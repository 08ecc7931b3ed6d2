"""An edit keeps a credential's secret, and gives no way to it."""

import pytest
from pydantic import TypeAdapter

from agent_reach.credentials.editing import edited, settings_of
from agent_reach.credentials.store import AnyProviderConfig
from agent_reach.protocol.replies import Refusal
from tests.api.world import new_operator
from tests.support.gateway import action

SECRET, ELSEWHERE = "hunter22", "https://elsewhere.test/"
OAUTH = {"token_url": f"https://login.test/?key={SECRET}", "client_id": "reach", "client_secret": SECRET}
VAULT = {"address": "https://vault.test", "role_id": "reach", "secret_id": SECRET}
AWS = {"secret_id": "crm", "region": "eu-west-1", "access_key_id": "AKIA", "secret_access_key": SECRET}
CONFIGS = {
    kind: TypeAdapter(AnyProviderConfig).validate_python({"type": kind, **keys})
    for kind, keys in {
        "static": {"value": SECRET},
        "oauth2_client_credentials": OAUTH | {"params": {"pin": SECRET}},
        "oauth2_refresh_token": OAUTH | {"refresh_token": SECRET},
        "vault_kv": VAULT | {"path": "crm", "key": "token"},
        "vault_dynamic": VAULT | {"path": "db/creds/crm"},
        "vault_token": VAULT | {"policies": ["crm"]},
        "aws_secrets_manager": AWS | {"session_token": SECRET},
    }.items()
}


@pytest.mark.parametrize("kind", CONFIGS)
def test_no_secret_is_shown_and_what_is_shown_can_be_sent_back(kind):
    config, shown = CONFIGS[kind], settings_of(CONFIGS[kind])
    assert SECRET not in str(shown)
    assert edited(config, shown, by_admin=False, allow_new_origin=False) == config


@pytest.mark.parametrize(
    ("kind", "changes", "by_admin", "consent"),
    [
        ("oauth2_client_credentials", {"token_url": ELSEWHERE}, False, True),
        ("oauth2_client_credentials", {"token_url": ELSEWHERE}, True, False),
        ("oauth2_refresh_token", {"token_url": ELSEWHERE}, True, True),
        ("vault_kv", {"address": ELSEWHERE}, True, False),
        ("vault_kv", {"path": "payroll"}, False, True),
        ("vault_token", {"policies": ["root"]}, False, True),
        ("aws_secrets_manager", {"endpoint_url": ELSEWHERE}, False, True),
        ("aws_secrets_manager", {"access_key_id": None, "secret_access_key": None}, True, True),
        ("static", {"type": "env"}, True, True),
    ],
)
def test_a_secret_is_not_turned_to_another_use(kind, changes, by_admin, consent):
    with pytest.raises(Refusal):
        edited(CONFIGS[kind], changes, by_admin=by_admin, allow_new_origin=consent)


async def test_an_admins_credential_stays_theirs_and_keeps_its_spent_refresh_token(each_shop):
    shop = each_shop
    shop.upstream.on("/token", {"access_token": "access-1", "refresh_token": "refresh-2", "expires_in": 3600})
    provider = {
        "type": "oauth2_refresh_token",
        "token_url": f"{shop.upstream.url}/token",
        "client_id": "reach",
    }
    await shop.credential("crm", provider | {"refresh_token": "refresh-1"}, connectors=["crm"])
    await shop.register(action("find", "GET"), auth={"type": "bearer", "credential": "crm"})
    assert (await shop.invoke("find")).ok

    now = await shop.admin("PATCH", "credentials/crm", {"settings": {"timeout": "20"}}, tenant=shop.name)

    assert (now["settings"]["timeout"], now["connectors"], now["set_by_admin"]) == (20, ["crm"], True)
    assert (await shop.invoke("find")).ok
    assert b"refresh-2" in shop.upstream.at("/token")[1].body
    headers = {"Authorization": f"Bearer {(await new_operator(shop, 'maintainer'))['token']}"}
    url = f"{shop.gateway.admin_url}/admin/v1/credentials/crm?tenant={shop.name}"
    async with shop.http.patch(url, json={"connectors": ["*"]}, headers=headers) as refused:
        assert refused.status == 403
    async with shop.http.get(url, headers=headers) as shown:
        assert (await shown.json())["settings"] == {}
