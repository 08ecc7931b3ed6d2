"""Stored and dynamic secrets from a real Vault, with a real PostgreSQL behind it."""

import asyncio
import json
import re
from pathlib import Path

import psycopg
import pytest
from pydantic import TypeAdapter
from ruamel.yaml import YAML

from agent_reach.credentials.store import AnyProviderConfig
from agent_reach.manifest.variables import fill_variables
from tests.connectors.manuals import action, health, register
from tests.credentials.calls import ECHOED, connect, refusal, sent, token_of
from tests.support.gateway import action as http_action
from tests.support.gateway import new_tenant
from tests.support.leaks import CARELESS, TALKER, assert_absent, echoes, kept
from tests.support.services import free_port
from tests.support.upstream import Gate, answer, eventually
from tests.support.vault import vault_server

PAGE = (Path(__file__).parents[2] / "docs/reference/credentials.md").read_text()
NARROW = {"type": "vault_token", "policies": {"read": ["crm-read"], "write": ["crm-write"]}}


def documented(kind, **values):
    [text] = re.findall(rf"```yaml\n(type: {kind}\n.*?)```", PAGE, re.S)
    variables = dict.fromkeys(re.findall(r"\$\{(\w+)", text), "unused")
    return YAML(typ="safe").load(fill_variables(text, "provider.yaml", variables)) | values


@pytest.fixture(scope="module")
def vault():
    with vault_server() as server:
        server.call(
            "PUT", "sys/policies/acl/gateway", {"policy": re.search(r"```hcl\n(.*?)```", PAGE, re.S)[1]}
        )
        server.policy("crm-read", {"secret/data/reports": ["read"]})
        server.policy("crm-write", {"secret/data/reports": ["create", "update"]})
        yield server


@pytest.fixture(scope="module")
def login(vault):
    return {"address": vault.url, **vault.approle("gateway", ["gateway", "crm-read", "crm-write"])}


@pytest.fixture(scope="module")
def database(vault, postgres):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE orders (item text, author text DEFAULT current_user)")
        vault.mount("database")
        plugin = {"plugin_name": "postgresql-database-plugin", "connection_url": f"{url}?sslmode=disable"}
        vault.call("POST", "database/config/shop", plugin | {"allowed_roles": "*"})
        for role, may in {"orders-read": "SELECT", "orders-write": "SELECT, INSERT"}.items():
            connection.execute(f'CREATE ROLE "{role}"; GRANT {may} ON orders TO "{role}"')
            create = f"""CREATE ROLE "{{{{name}}}}" LOGIN PASSWORD '{{{{password}}}}' IN ROLE "{role}" """
            vault.call("POST", f"database/roles/{role}", {"db_name": "shop", "creation_statements": create})
        yield connection


def exists(database, user):
    return bool(database.execute("SELECT 1 FROM pg_roles WHERE rolname = %s", [user]).fetchall())


def policies_of(vault, token):
    response = vault.ask("GET", "auth/token/lookup-self", token=token)
    return response.json()["data"]["policies"] if response.is_success else None


# The page's token exchanges are set with the command, in tests/test_docs.py.
@pytest.mark.parametrize("kind", re.findall(r"^type: (?!token_endpoint|oauth2_jwt)(\w+)", PAGE, re.M))
def test_the_documented_providers_are_valid(kind):
    assert TypeAdapter(AnyProviderConfig).validate_python(documented(kind)).type == kind


async def test_a_write_runs_under_a_database_user_that_is_gone_afterwards(shop, login, database):
    await shop.admin("PATCH", f"tenants/{shop.name}", {"require_dynamic_credentials": True})
    await shop.credential("orders", documented("vault_dynamic", **login))
    actions = [
        action("add", "item", statement="INSERT INTO orders (item) VALUES (:item)"),
        action("who", statement="SELECT current_user AS name", effect="read"),
    ]
    url = f"postgresql://127.0.0.1:{database.info.port}/{database.info.dbname}"
    manifest = {
        "kind": "sql",
        "url": url,
        "tls": "none",
        "auth": {"credential": "orders"},
        "actions": actions,
    }
    assert (await register(shop, manifest | {"health_check": {}}))["warnings"] == []

    writes = await asyncio.gather(*[shop.invoke("add", {"item": item}, wait=30) for item in "abc"])
    reader = (await shop.invoke("who", wait=30)).data["rows"][0]["name"]

    assert [reply.status for reply in writes] == ["success"] * 3
    writers = {author for (author,) in database.execute("SELECT author FROM orders")}
    assert len(writers) == 3 and all("orders-w" in each for each in writers) and "orders-r" in reader
    assert await health(shop) == "ok"
    # Well before the 30 s after which Vault would do it unasked.
    await eventually(lambda: not any(exists(database, user) for user in (*writers, reader)), within=20)


async def test_a_secret_lasts_while_its_call_runs_and_ends_after_a_crash(
    own_gateway, upstream, login, database
):
    gateway = own_gateway()
    async with new_tenant(gateway, upstream) as shop:
        await connect(shop, documented("vault_dynamic", **login, ttl=3))
        upstream.on("/pay", Gate())
        await shop.invoke("pay", wait=0)
        await upstream.arrival()
        user, _, password = sent(upstream, "/pay")[0].partition(":")
        await asyncio.sleep(3.5)
        assert exists(database, user)

        gateway.kill()

    await eventually(lambda: not exists(database, user))
    assert password not in gateway.log


async def test_each_attempt_gets_a_narrow_token_that_is_hidden_and_then_revoked(shop, upstream, vault, login):
    await connect(shop, documented("vault_token", **login))
    seen = []

    def system(received):
        seen.append(policies_of(vault, token_of(received)))
        return answer({"saw": token_of(received)}, 401 if len(seen) == 2 else 200)(received)

    for path in ("/find", "/pay"):
        upstream.on(path, system)

    assert [(await shop.invoke(name, wait=30)).data for name in ("find", "pay")] == [ECHOED] * 2
    assert seen == [["crm-read", "default"], *[["crm-write", "default"]] * 2]
    tokens = set(map(token_of, upstream.received))
    assert len(tokens) == 3
    await eventually(lambda: not any(policies_of(vault, token) for token in tokens), within=20)


async def test_a_call_that_times_out_has_its_token_revoked(shop, upstream, vault, login):
    await connect(shop, NARROW | login | {"ttl": 600})
    upstream.on("/pay", Gate())
    assert (await shop.invoke("pay", timeout=1.5, wait=30)).status == "unknown"
    await eventually(lambda: not policies_of(vault, sent(upstream, "/pay")[0]))


async def test_only_the_scopes_that_the_operator_gave_are_issued(shop, login):
    await connect(shop, NARROW | login, scopes=["read"])
    assert (await shop.invoke("find", wait=30)).ok
    assert "not issued in the scope write" in (await refusal(shop)).message


async def test_a_python_connector_cannot_show_its_token(shop, login):
    await shop.credential("crm", NARROW | login)
    await shop.register_file("careless.py", CARELESS)
    printed = shop.gateway.log.count("printed ")

    reply = await shop.invoke("careless", {"scope": "read"}, wait=30)

    assert reply.data == {"token": "[redacted]"}
    await eventually(lambda: shop.gateway.log.count("printed ") > printed)
    assert "hvs." not in shop.gateway.log + json.dumps(await shop.trace(reply.trace_id))


@pytest.mark.parametrize("kind", ["vault_dynamic", "vault_token"])
async def test_a_dynamic_secret_echoed_in_every_way_is_found_nowhere(shop, upstream, login, database, kind):
    await shop.credential("crm", documented(kind, **login))
    issued, statuses = [], (200, 400, 500)

    def echoed(lent):
        # A system that is given user:password may quote the password alone.
        issued.append(lent.rpartition(":")[2])
        return echoes(issued[-1])

    for status in statuses:
        upstream.on(
            f"/e{status}", lambda got, n=status: answer({"message": " ".join(echoed(token_of(got)))}, n)(got)
        )
    upstream.on("/talk", lambda received: echoed(received.json))
    auth = {"type": "bearer", "credential": "crm"}
    await shop.register(*[http_action(f"e{n}") for n in statuses], auth=auth)
    await shop.register_file("talker.py", TALKER)

    replies = [await shop.invoke(f"e{n}", callback_url=f"{upstream.url}/cb", wait=30) for n in statuses]
    await upstream.arrival(3, "/cb")
    body = {"action": "talker", "params": {"url": f"{upstream.url}/talk"}, "mode": "stream"}
    headers = {"Authorization": f"Bearer {shop.app['api_key']}"}
    async with shop.http.post(f"{shop.gateway.url}/v1/invoke", json=body, headers=headers) as response:
        lines = (await response.text()).splitlines()
    streamed = "".join(json.loads(line[6:]).get("delta", "") for line in lines if line.startswith("data: "))

    assert len(set(issued)) == 4
    assert streamed.count("[redacted]") == replies[0].data["message"].count("[redacted]") == 12
    told = json.dumps([streamed, [r.to_dict() for r in replies], [each.json for each in upstream.at("/cb")]])
    assert_absent(told + await kept(shop, *replies), *issued, login["secret_id"])


async def test_a_stored_secret_is_read_again_once_the_system_refuses_it(shop, upstream, vault, login):
    vault.call("POST", "secret/data/shop/crm", {"data": {"token": "stored-first"}})
    await connect(shop, documented("vault_kv", **login))
    assert (await shop.invoke("find", wait=30)).data == ECHOED
    vault.call("POST", "secret/data/shop/crm", {"data": {"token": "stored-second"}})
    upstream.on("/pay", answer(status=401), {"ok": True})

    assert (await shop.invoke("pay", wait=30)).ok
    assert sent(upstream, "/pay") == ["stored-first", "stored-second"]

    await shop.credential("crm", documented("vault_kv", **login, key="tokn"))
    assert "no text under the key tokn" in (await refusal(shop, "find")).message
    await shop.credential("crm", documented("vault_dynamic", **login, path="secret/data/shop/crm"))
    assert "no lease" in (await refusal(shop, "find")).message


@pytest.mark.parametrize("kind", ["vault_kv", "vault_dynamic", "vault_token"])
async def test_nothing_is_sent_while_vault_is_down(shop, kind):
    await connect(shop, documented(kind, address=f"http://127.0.0.1:{free_port()}"))
    assert (await refusal(shop)).retryable


async def test_a_static_credential_is_warned_of_and_refused_for_changes_under_the_rule(shop):
    [warning] = await connect(shop, "a-static-value")
    assert "crm is static, and is used for changes by pay." in warning

    await shop.admin("PATCH", f"tenants/{shop.name}", {"require_dynamic_credentials": True})

    assert "refuses such calls" in (await connect(shop, "a-static-value"))[0]
    assert "requires a dynamic one" in (await refusal(shop)).message
    assert (await shop.invoke("find")).ok
    await shop.register_file("careless.py", CARELESS)
    assert (await shop.invoke("careless", wait=30)).data == {"token": None}


async def test_a_token_that_expires_is_not_called_static(shop):
    client = {"client_id": "c", "client_secret": "a-client-secret", "token_url": f"{shop.upstream.url}/token"}
    oauth = {"type": "oauth2_client_credentials", **client}
    refreshed = {"type": "oauth2_refresh_token", "refresh_token": "a-refresh-token", **client}
    login = {"url": client["token_url"], "query": {"secret": "{secret}"}}
    vendors = {"type": "token_endpoint", "request": login, "secret": "a-vendor-secret", "token": "token"}
    for provider in (vendors, refreshed, oauth):
        assert await connect(shop, provider) == []

    await shop.admin("PATCH", f"tenants/{shop.name}", {"require_dynamic_credentials": True})

    [warning] = await connect(shop, oauth)
    assert "crm stays valid after a call" in warning and "refuses such calls" in warning
    assert "static" not in warning + (await refusal(shop)).message
