"""The gateway's own PostgreSQL and Redis are refused. These test the check alone: nothing connects."""

import json
import socket

import pytest

from agent_reach.connectors.kinds import load_manifest
from agent_reach.net import dns, route, session
from agent_reach.net.addresses import OffLimits, refusal
from agent_reach.net.policy import Egress, Endpoint
from agent_reach.server.stores import StoreAddresses, postgres_places, redis_places
from tests.net.calls import Resolver
from tests.support.gateway import new_tenant
from tests.support.upstream import eventually


@pytest.mark.parametrize(
    ("url", "environment", "places"),
    [
        ("postgresql://me:p%40ss@db.test/reach", {}, [("db.test", 5432)]),
        ("postgres://[2001:db8::1]:6000/reach", {"PGPORT": "1"}, [("2001:db8::1", 6000)]),
        ("postgresql:///reach", {}, [("127.0.0.1", 5432)]),
        ("postgresql:///reach?host=/run/postgresql&port=6000", {}, [("127.0.0.1", 6000)]),
        ("postgresql:///reach", {"PGHOST": "a,b", "PGPORT": "6000"}, [("a", 6000), ("b", 6000)]),
        ("postgresql:///reach?host=a:1&host=b:2", {}, [("a", 1), ("b", 2)]),
        ("postgresql:///reach?host=a,b&port=1,", {}, [("a", 1), ("b", 5432)]),
        ("postgresql://me:p,w@a:1,[2001:db8::1]:2,b/reach", {}, [("a", 1), ("2001:db8::1", 2), ("b", 5432)]),
        ("postgresql://a,b/reach?sslmode=require", {}, [("a", 5432), ("b", 5432)]),
        ("postgresql://me:p,w/x@a/reach", {}, [("a", 5432)]),
        ("postgresql://a:x,b/reach", {}, []),
        ("postgresql://db.test/reach?hostaddr=192.0.2.1", {}, [("192.0.2.1", 5432)]),
    ],
)
def test_every_server_of_a_database_url_is_found(url, environment, places):
    assert postgres_places(url, environment) == places


def test_the_server_of_a_redis_url_is_found():
    assert redis_places("rediss://:word@cache.test/0") == [("cache.test", 6379)]
    assert redis_places("redis://[::1]:7000") == [("::1", 7000)]
    assert redis_places("unix:///run/redis.sock") == redis_places("redis://cache.test:x") == []


@pytest.mark.parametrize(
    ("store", "host", "refused"),
    [
        *[("127.0.0.1", host, True) for host in ("127.0.0.2", "::1", "0.0.0.0", "192.0.2.5")],
        *[("192.0.2.9", host, True) for host in ("192.0.2.9", "::ffff:192.0.2.9", "64:ff9b::c000:209")],
        ("192.0.2.5", "127.0.0.1", True),
        ("192.0.2.9", "127.0.0.1", False),
        ("127.0.0.1", "192.0.2.9", False),
    ],
)
def test_a_store_is_refused_under_each_of_its_addresses(store, host, refused):
    def own(address):
        return str(address) == "192.0.2.5"

    assert bool(refusal(host, 5432, (), [(store, 5432)], own)) == refused
    assert refusal(host, 5433, (), [(store, 5432)], own) is None


async def test_routes_and_sessions_follow_a_stores_name(monkeypatch):
    async def opener(host, port):
        pytest.fail("a refused address was handed on")

    async def moved():
        await stores.refresh()
        return off_limits.stores == {("192.0.2.10", 5432)}

    monkeypatch.setattr(dns, "TTL", 0)
    resolver, facts = Resolver(db=["192.0.2.9"], alias=["192.0.2.9"]), {}
    off_limits = OffLimits.none()
    way = route.Route(Endpoint("postgresql", "alias.test", 5432), Egress(), off_limits, resolver)
    stores = StoreAddresses([("db.test", 5432), ("absent.test", 6379)], off_limits, resolver)
    await stores.refresh()

    with pytest.raises(route.Unreachable):
        await way.dial(opener, facts)
    assert "own PostgreSQL" in facts["error"]
    with pytest.raises(PermissionError, match="own PostgreSQL"):
        session.allowed_socket(off_limits, (socket.AF_INET, socket.SOCK_STREAM, 0, "", ("192.0.2.9", 5432)))

    resolver.names["db.test"] = ["192.0.2.10"]
    await eventually(moved)
    await stores.close()


def test_a_gateway_closes_its_database_as_it_starts(postgres_gateway, postgres):
    [line] = [line for line in postgres_gateway.log.splitlines() if "closed to connectors" in line]
    assert f"127.0.0.1:{postgres.port}" in line


@pytest.mark.parametrize("allowed", [False, True])
async def test_only_an_admin_s_word_lets_sql_reach_the_gateways_own_server(
    postgres_gateway, postgres, upstream, allowed
):
    one = {"name": "one", "description": "One.", "input_schema": {"type": "object"}, "effect": "read"}
    manifest = {"kind": "sql", "name": "db", "version": "1.0.0", "tls": "none", "gateway_server": allowed}
    manifest |= {"url": f"postgresql://127.0.0.1:{postgres.port}/postgres", "auth": {"credential": "login"}}
    text = json.dumps(manifest | {"actions": [one | {"statement": "SELECT 1 AS n"}]})
    async with new_tenant(postgres_gateway, upstream) as shop:
        await shop.credential("login", "postgres:a-password")
        await shop.register_file("db.json", text)

        assert (
            (await shop.invoke("one", wait=30)).ok == allowed == load_manifest(text, "db.json").touches_host
        )
