"""A PostgreSQL URL that lists several servers, as the gateway's database and in a `sql` connector."""

import json
import secrets

import psycopg
import pytest

from agent_reach.catalog.releases.origin_bindings import origins_of
from agent_reach.connectors.kinds import load_manifest
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.net.addresses import OffLimits
from agent_reach.net.policy import Egress, Endpoint
from agent_reach.net.route import Route, Unreachable
from tests.connectors.manuals import action, register
from tests.support.gateway import new_tenant
from tests.support.services import free_port, postgres_server


def manifest(url, **keys):
    actions = [action("add", statement="INSERT INTO orders VALUES (1)")]
    head = {"kind": "sql", "name": "it", "version": "1.0.0", "url": url, "tls": "none"}
    return head | {"auth": {"credential": "login"}, "actions": actions} | keys


def loaded(url, **keys):
    return load_manifest(json.dumps(manifest(url, **keys)), "it.json")


async def test_a_dead_server_and_a_standby_are_passed_over(postgres, own_gateway, upstream):
    with (
        postgres_server() as standby,
        psycopg.connect(postgres.new_database(True), autocommit=True) as primary,
    ):
        primary.execute("CREATE TABLE orders (id int)")
        with psycopg.connect(standby.url(), autocommit=True) as second:
            second.execute(f"CREATE DATABASE {primary.info.dbname}")
        standby.become_standby()
        servers = ",".join(f"127.0.0.1:{port}" for port in (free_port(), standby.port, postgres.port))
        place = f"{servers}/{primary.info.dbname}"
        env = {"AGENT_REACH_DATABASE_URL": f"postgresql://postgres:a,b@{place}"}
        gateway = own_gateway(env=env | {"AGENT_REACH_MASTER_KEY": secrets.token_hex(32)})
        async with new_tenant(gateway, upstream) as shop:
            await shop.credential("login", "postgres:unchecked")
            await register(shop, manifest(f"postgresql://{place}", gateway_server=True))
            assert (await shop.invoke("add")).data["changed"] == 1
        gateway.kill()
        assert primary.execute("SELECT count(*) FROM orders, task").fetchall() == [(1,)]


def test_a_credential_is_bound_to_every_server():
    origins = {"postgresql://a.test:5432", "postgresql://[2001:db8::1]:6000"}
    assert origins_of(loaded("postgres://a.test,[2001:db8::1]:6000/shop")) == origins


@pytest.mark.parametrize(
    ("url", "keys", "cause"),
    [
        ("postgresql://a.test,169.254.0.1/shop", {}, "link-local"),
        ("postgresql://a.test,/shop", {}, "must read postgresql://"),
        ("postgresql://a.test,me@b.test/shop", {}, "no user or password"),
        ("postgresql://me:pass,word@a.test/shop", {}, "no user or password"),
        ("postgresql://a.test,b.test/shop?target_session_attrs=any", {}, "the primary is used"),
        ("postgresql://a.test,b.test/shop", {"egress": {"backups": ["c.test"]}}, "lists the servers already"),
        ("mysql://a.test,b.test/shop", {}, "one MySQL server"),
    ],
)
def test_a_bad_list_is_refused(url, keys, cause):
    with pytest.raises(InvalidConnector, match=cause):
        loaded(url, **keys)


async def test_each_server_has_its_own_name_and_meets_the_address_rules():
    addresses = {"a.test": "192.0.2.1", "store.test": "192.0.2.2", "c.test": "192.0.2.3"}
    first, *others = (Endpoint("postgresql", name, 5432) for name in addresses)
    off_limits, asked = OffLimits.none(), []
    off_limits.stores = {("192.0.2.2", 5432)}

    async def lookup(name):
        return [addresses[name]]

    async def never_connects(*place):
        asked.append(place)
        raise ConnectionError

    route = Route(first, Egress(), off_limits, lookup, others=others)
    with pytest.raises(Unreachable):
        await route.dial_by_name(never_connects, {})
    await route.close()
    assert asked == [("a.test", "192.0.2.1", 5432), ("c.test", "192.0.2.3", 5432)]
