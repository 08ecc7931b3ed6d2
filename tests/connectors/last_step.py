"""Freezing a connector on either side of the step in which its write leaves."""

import asyncio
import inspect
import json
import threading
import time
from contextlib import asynccontextmanager, suppress

import pytest
import uvloop

from agent_reach.connectors.base import CHECK, Host, Invocation, Success
from agent_reach.connectors.kinds import kind_named, load_manifest
from agent_reach.net.addresses import OffLimits
from agent_reach.protocol.requests import Caller
from tests.support.upstream import eventually


@asynccontextmanager
async def opened(document, params, *, secret="", node_lock=None, invocation_class=Invocation):
    """A connector, and an invocation of its first action. No timer cancels the call."""

    async def get_credential(name, scope):
        return secret

    def invocation_of(action):
        caller, parent = Caller("shop", "app-1", "bot"), f"00-{'a' * 32}-{'b' * 16}-01"
        deadline = time.monotonic() + 30
        return invocation_class(action, params, caller, "a" * 32, parent, "task-1", deadline, get_credential)

    kind, host = kind_named(document["kind"]), Host("shop", node_lock=node_lock, off_limits=OffLimits.none())
    manifest = load_manifest(json.dumps({"name": "it", "version": "1.0.0"} | document), "it.json")
    if kind.discover and (found := await kind.discover(manifest, host, invocation_of(CHECK))):
        manifest = load_manifest(json.dumps(found.document), "it.json")
    connector = kind.open(manifest, host)
    try:
        yield connector, invocation_of(manifest.actions[0])
    finally:
        await connector.close()


async def assert_checked_in_last_step(document, params, count, secret=""):
    """`count` says how many writes the system has. The connector gets a loop of its own, which is frozen."""
    arrived = threading.Event()

    class FrozenBefore(Invocation):
        def leaving(self):
            if self.action is not CHECK:
                self.deadline = time.monotonic()
            super().leaving()

    class FrozenAfter(Invocation):
        def leaving(self):
            super().leaving()
            if self.action is not CHECK:
                with suppress(RuntimeError):  # SQLite's thread has no loop, and needs none.
                    asyncio.get_running_loop().call_soon(arrived.wait)

    async def late():
        async with opened(document, params, secret=secret, invocation_class=FrozenBefore) as (it, invocation):
            with pytest.raises(TimeoutError):
                await it.call(invocation)
            assert (invocation.may_have_left, invocation.lingering) == (False, ())

    async def in_time():
        async with opened(document, params, secret=secret, invocation_class=FrozenAfter) as (it, invocation):
            assert isinstance(outcome := await it.call(invocation), Success), outcome
            assert invocation.may_have_left

    async def counted():
        return await found if inspect.isawaitable(found := count()) else found

    await asyncio.to_thread(uvloop.run, late())
    assert await counted() == 0
    sending = asyncio.create_task(asyncio.to_thread(uvloop.run, in_time()))
    try:
        await eventually(counted)
    finally:
        arrived.set()
        await sending
    assert await counted() == 1
