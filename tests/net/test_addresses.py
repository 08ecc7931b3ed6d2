"""The address rules, on the check alone: nothing here connects."""

import socket
from types import SimpleNamespace

import pytest

from agent_reach.manifest.errors import InvalidConnector
from agent_reach.net import route, session
from agent_reach.net.addresses import OffLimits, Privacy, privacy_of, redirect_refusal, refusal
from agent_reach.net.client import Response
from agent_reach.net.policy import Egress, Endpoint
from agent_reach.net.private_files import PrivateFiles
from tests.connectors.http_calls import manifest_of
from tests.net.calls import Resolver

REFUSED = [
    *("169.254.169.254", "169.254.0.1", "fe80::1", "fe80::1%eth0", "::ffff:169.254.169.254"),
    *("64:ff9b::a9fe:a9fe", "fd00:ec2::254", "100.100.100.200"),
]


@pytest.mark.parametrize("host", REFUSED)
def test_link_local_and_metadata_addresses_are_refused(host):
    assert "link-local" in refusal(host, 80, ())


@pytest.mark.parametrize("host", ["127.0.0.1", "10.0.0.5", "::1", "169.253.0.1", "crm.test"])
def test_other_addresses_pass(host):
    assert refusal(host, 80, {8081}) is None


@pytest.mark.parametrize("host", ["127.0.0.1", "127.9.9.9", "0.0.0.0", "::", "::ffff:127.0.0.1", "10.0.0.5"])
def test_the_admin_port_is_refused_on_this_machine_only(host):
    def own(address):
        return str(address) == "10.0.0.5"

    assert "admin port" in refusal(host, 8081, {8081}, own=own)
    assert refusal("10.0.0.6", 8081, {8081}, own=own) is None


@pytest.mark.parametrize("address", [("169.254.169.254", 80), ("127.0.0.1", 8081)])
def test_a_session_is_given_no_socket_for_a_refused_address(address):
    with pytest.raises(PermissionError, match="never calls"):
        session.allowed_socket(
            OffLimits([8081], (), PrivateFiles()), (socket.AF_INET, socket.SOCK_STREAM, 0, "", address)
        )


async def test_every_session_makes_its_sockets_through_that_check(wire, monkeypatch):
    checked = []
    monkeypatch.setattr(session, "refusal", lambda host, port, *_: checked.append((host, port)))
    async with session.new_session(OffLimits.none()) as http, http.get(wire.url):
        assert checked == [("127.0.0.1", wire.port)]


@pytest.mark.parametrize(("address", "port"), [("169.254.169.254", 80), ("127.0.0.1", 8081)])
async def test_a_route_checks_what_a_name_resolves_to(address, port):
    async def opener(host, port):
        pytest.fail("a refused address was handed on")

    way = route.Route(
        Endpoint("http", "crm.test", port),
        Egress(),
        OffLimits([8081], (), PrivateFiles()),
        Resolver(crm=[address]),
    )
    with pytest.raises(route.Unreachable) as caught:
        await way.dial(opener, {})
    assert caught.value.step == "refused"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"url": "http://169.254.169.254"}, "link-local"),
        ({"egress": {"addresses": ["fe80::1"]}}, "link-local"),
        ({"egress": {"backups": ["169.254.1.1:80"]}}, "link-local"),
        ({"egress": {"backups": ["https://crm.test"]}}, "must be a host"),
        ({"egress": {"backups": ["a b"]}}, "must be a host"),
        ({"egress": {"proxy": "http://user:word@proxy.test"}}, "must hold no login"),
        ({"egress": {"proxy": "proxy.test:3128"}}, "such as http://proxy"),
        ({"egress": {"proxy": "http://proxy.test", "addresses": ["10.0.0.1"]}}, "remove `addresses`"),
        ({"egress": {"ca": "ca.pem"}}, "PEM"),
        ({"egress": {"client_certificate": "me"}}, "https"),
    ],
)
def test_unusable_egress_is_refused_at_registration(keys, said):
    with pytest.raises(InvalidConnector, match=said):
        manifest_of({"method": "GET", "path": "/"}, **keys)


BY_PRIVACY = [
    ["93.184.216.34", "2606:4700::1", "crm.test"],
    ["10.0.0.6", "172.16.0.1", "192.168.1.1", "100.64.0.1", "fd12::1", "::ffff:10.0.0.6", "64:ff9b::a00:6"],
    ["127.0.0.1", "::1", "0.0.0.0", "::ffff:127.0.0.1", "LocalHost.", "a.localhost", "10.0.0.5"],
]


def test_a_redirect_may_lead_outwards_and_never_inwards():
    def own(address):
        return str(address) == "10.0.0.5"

    ranked = [(rank, host) for rank, hosts in enumerate(BY_PRIVACY) for host in hosts]
    for rank, origin in ranked:
        refused = {host for _, host in ranked if redirect_refusal(host, privacy_of(origin, own), own)}
        assert refused == {host for other, host in ranked if other > rank}, origin


@pytest.mark.parametrize(
    ("host", "address", "is_proxy", "refused"),
    [
        ("crm.test", "10.0.0.6", False, True),
        ("crm.test", "93.184.216.34", False, False),
        ("crm.test", "10.0.0.6", True, False),
        ("10.0.0.7", "10.0.0.6", True, True),
    ],
)
def test_a_redirects_route_judges_the_resolved_address_and_not_a_proxys(host, address, is_proxy, refused):
    way = route.Route(Endpoint("http", host, 80), Egress(), OffLimits.none(), redirected_from=Privacy.PUBLIC)
    assert bool(way.refusal(address, 80, is_proxy=is_proxy)) == refused


@pytest.mark.parametrize(
    ("address", "proxied", "privacy"),
    [
        ("93.184.216.34:443", False, Privacy.PUBLIC),
        ("[fd12::1]:443", False, Privacy.PRIVATE),
        ("127.0.0.1:3128", True, Privacy.PUBLIC),
    ],
)
def test_an_answer_is_as_private_as_the_address_that_gave_it(address, proxied, privacy):
    link, head = route.ConnectionInfo(address, 0, 0, 0, proxied), SimpleNamespace(code=302, headers={})
    assert Response("GET", "https://crm.test/", link, head, None, None, False).privacy == privacy
