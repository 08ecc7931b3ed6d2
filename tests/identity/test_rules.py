"""Addresses, public keys and the throttle, as pure decisions."""

import asyncio
import base64
from types import SimpleNamespace

import pytest

from agent_reach.identity import throttle
from agent_reach.identity.apps import App, Keys
from agent_reach.identity.authentication import Principal
from agent_reach.identity.networks import network_of, proxy_network
from agent_reach.identity.public_keys import public_key_of
from agent_reach.protocol.replies import rejected
from tests.support.keys import key_pair


def visit_from(address, *allowed):
    keys = (Keys("hash", "secret", "whsec"),)
    app = App("id", "shop", "agent", ["*"], allow_from=[*map(network_of, allowed)], keys=keys)
    return Principal(
        app, address, "hash", SimpleNamespace(revision=SimpleNamespace(behind=False), app_by_id=lambda _: app)
    )


@pytest.mark.parametrize("address", ["192.0.2.0", "192.0.2.127", "::ffff:192.0.2.9", "2001:DB8::1"])
def test_a_listed_address_is_let_in(address):
    assert visit_from(address, "192.0.2.0/25", "2001:db8::/64").refusal() is None


@pytest.mark.parametrize("address", ["192.0.2.128", "2001:db8:0:1::1", "::192.0.2.9", "unknown", ""])
def test_any_other_is_refused_unless_there_is_no_list(address):
    error = visit_from(address, "192.0.2.0/25", "2001:db8::/64").refusal().reply.error
    assert (error.code, "may not call from" in error.message) == ("forbidden", True)
    assert visit_from(address).refusal() is None


def test_a_network_has_one_spelling_and_a_slip_is_refused():
    given = [" 192.0.2.7/32", "::ffff:192.0.2.0/120", "2001:0DB8::/32"]
    assert [*map(network_of, given)] == ["192.0.2.7", "192.0.2.0/24", "2001:db8::/32"]
    for text, hint in {"192.0.2.7/24": "whole network", "crm.test": "not a name", "": "an address"}.items():
        with pytest.raises(ValueError, match=hint):
            network_of(text)
    with pytest.raises(ValueError, match="only your proxies"):
        proxy_network("0.0.0.0/0")


def test_only_a_sound_public_key_is_taken():
    private, public = key_pair()
    assert public_key_of(public_key_of(public)) == public_key_of("\ufeff" + public.replace("\n", "\r\n"))
    with pytest.raises(ValueError, match="this is a private key"):
        public_key_of(private)
    for raw in (bytes(32), b"\1" + bytes(31), b"short"):
        with pytest.raises(ValueError, match="must be an Ed25519"):
            public_key_of(base64.b64encode(raw).decode())


def test_failures_slow_only_their_own_source_and_are_forgiven():
    now = [0.0]
    slowing = throttle.Throttle(lambda: now[0])
    pauses = [slowing.pause_for(f"2001:db8::{n:x}") for n in range(100)]
    assert pauses == sorted(pauses)
    assert (pauses.count(0), pauses[-1]) == (throttle.FREE_FAILURES, throttle.MAX_PAUSE)
    assert slowing.pause_for("2001:db8:0:1::1") == slowing.pause_for("192.0.2.1") == 0
    now[0] = 20
    assert slowing.pause_for("2001:db8::1") == 0


async def test_only_so_many_refusals_are_held(monkeypatch):
    for name, value in {"FREE_FAILURES": 0, "MAX_HELD": 2, "STEP": 0.001}.items():
        monkeypatch.setattr(throttle, name, value)
    slowing, refusal = throttle.Throttle(), rejected("unauthenticated", "No.")
    replies = await asyncio.gather(*(slowing.slowed(refusal, "192.0.2.1") for _ in range(3)))
    assert [each.error.code for each in replies] == ["unauthenticated", "unauthenticated", "rate_limited"]
    assert await slowing.slowed(refusal, "192.0.2.1") is refusal
