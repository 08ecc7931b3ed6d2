"""DNS, pinned addresses, backups and proxies."""

import asyncio

import pytest

from agent_reach.net import dns, route
from agent_reach.net.addresses import OffLimits
from tests.net.calls import Resolver, exchanging, proxying
from tests.net.wire import answer, hanging, serving, unopened
from tests.support.upstream import eventually

CLOSING = answer(Connection="close")


def backup(wire):
    return {"backups": [f"127.0.0.1:{wire.port}"]}


async def test_a_name_is_looked_up_once_for_many_connections(wire):
    resolver, wire.reply = Resolver(crm=["127.0.0.1"]), CLOSING
    async with exchanging(f"http://crm.test:{wire.port}", resolver) as send:
        await asyncio.gather(send(), send(), send())
        await send()
    assert (resolver.asked, wire.connections) == (1, 4)


@pytest.mark.parametrize("trouble", ["fails", "hangs"])
async def test_old_addresses_serve_while_the_resolver_is_in_trouble(wire, monkeypatch, trouble):
    monkeypatch.setattr(dns, "TTL", 0)
    resolver, wire.reply = Resolver(crm=["127.0.0.1"]), CLOSING
    async with exchanging(f"http://crm.test:{wire.port}", resolver, egress={"connect_timeout": 99}) as send:
        await send()
        resolver.names.clear() if trouble == "fails" else resolver.answering.clear()
        assert [(await send())[0].status for _ in range(2)] == [200, 200]
    assert resolver.asked == 2


async def test_a_busy_connector_follows_a_change_in_dns(wire, monkeypatch):
    monkeypatch.setattr(dns, "TTL", 0.02)
    resolver, url = Resolver(crm=["127.0.0.1"]), f"http://crm.test:{wire.port}"
    async with (
        serving(unopened("127.0.0.2", wire.port)) as moved,
        exchanging(url, resolver, egress={"max_age": 0.1}) as send,
    ):
        await send()
        resolver.names["crm.test"] = ["127.0.0.2"]
        async with asyncio.timeout(20):
            while not moved.received:
                assert (await send())[0].status == 200


async def test_pinned_addresses_replace_dns_and_a_dead_one_is_passed_over(wire):
    resolver, pinned = Resolver(), {"addresses": ["127.0.0.2", "127.0.0.1"]}
    with unopened("127.0.0.2", wire.port):
        async with exchanging(f"http://crm.test:{wire.port}", resolver, egress=pinned) as send:
            _, facts = await send("POST")
    assert (resolver.asked, facts["address"], len(wire.received)) == (0, f"127.0.0.1:{wire.port}", 1)


@pytest.mark.parametrize("trouble", ["resolver fails", "resolver hangs", "address refuses", "address hangs"])
async def test_the_very_first_write_goes_on_through_the_backup(wire, trouble):
    resolver = Resolver() if trouble == "resolver fails" else Resolver(crm=["127.0.0.1"])
    if trouble == "resolver hangs":
        resolver.answering.clear()
    with hanging() as slow, unopened() as shut:
        port = slow if trouble == "address hangs" else shut.getsockname()[1]
        async with exchanging(f"http://crm.test:{port}", resolver, egress=backup(wire)) as send:
            # Shorter than `connect_timeout`.
            sent, facts = await send("POST", b"pay", timeout=1.5)
    assert (sent.status, facts["backup"], facts["address"]) == (200, 1, f"127.0.0.1:{wire.port}")
    assert [(each.headers["Host"], each.body) for each in wire.received] == [(f"crm.test:{port}", b"pay")]


async def test_after_repeated_failures_the_first_way_is_no_longer_tried():
    tried = []

    async def opener(host, port):
        tried.append(port)
        if port == 1:
            raise ConnectionRefusedError

    way = route.Route(
        route.Endpoint("x", "127.0.0.1", 1), route.Egress(backups=["127.0.0.1:2"]), OffLimits.none()
    )
    for _ in range(5):
        await way.dial(opener, {})
    await way.close()
    assert tried == [1, 2, 1, 2, 1, 2, 2, 2]


@pytest.mark.parametrize("reply", [answer(), CLOSING])
async def test_traffic_comes_back_when_the_first_recovers(wire, monkeypatch, reply):
    monkeypatch.setattr(route, "PROBE_INTERVAL", 0.02)
    first, wire.reply = unopened(), reply
    async with exchanging(f"http://127.0.0.1:{first.getsockname()[1]}", egress=backup(wire)) as send:
        assert [(await send("POST"))[1]["backup"] for _ in range(5)] == [1] * 5
        async with serving(first) as recovered:

            async def is_back():
                sent, facts = await send("POST")
                assert sent.status == 200
                return "backup" not in facts

            await eventually(is_back)
            assert await is_back()
    assert len(recovered.received) == 2


async def test_a_write_that_was_sent_never_moves_to_the_backup(wire, other):
    wire.reply, wire.hang_up = b"", True
    async with exchanging(wire.url, egress=backup(other)) as send:
        assert (await send("PUT"))[0].certainty == "maybe_done"
    assert (len(wire.received), other.connections) == (1, 0)


@pytest.mark.parametrize("as_backup", [False, True])
async def test_plain_http_through_a_proxy(wire, as_backup):
    async with proxying(wire.port) as proxy:
        egress = {"backups": [proxy.url]} if as_backup else {"proxy": proxy.url}
        async with exchanging("http://crm.test", egress=egress) as send:
            assert [(await send())[1]["reused"] for _ in range(2)] == [False, True]
    assert [(each.target, each.headers["Host"]) for each in wire.received] == [
        ("http://crm.test/a", "crm.test")
    ] * 2


async def test_a_proxy_that_refuses_a_tunnel_has_sent_nothing(wire):
    wire.reply = answer(status=403)
    async with exchanging("https://crm.test", egress={"proxy": wire.url}) as send:
        assert (await send("POST"))[0].certainty == "not_done"


async def test_with_no_way_left_nothing_was_sent_and_the_facts_are_whole():
    async with exchanging("http://crm.test", egress={"backups": ["spare.test"]}) as send:
        failure, facts = await send("POST")
    assert (failure.certainty, failure.transient) == ("not_done", True)
    assert "could not be resolved" in failure.message
    assert facts.keys() == {"address", "reused", "dns_ms", "connect_ms", "response_ms"}
