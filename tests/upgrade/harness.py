"""Upgrades busy nodes of the release. The upgrade is a fault of the crash test, whose verdict judges it."""

import asyncio
import random
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

import pytest

from agent_reach.server import launch
from tests.crash.agents import body_of
from tests.crash.faults import Fault
from tests.crash.harness import PATIENCE, SETTINGS, prepared_run
from tests.crash.plan import MIX, STALL, plan
from tests.server.nodes import cluster, through
from tests.support.gateway import AdminRefused, new_tenant
from tests.support.services import frozen, postgres_server
from tests.support.upstream import upstream_server
from tests.upgrade.parked import CONCURRENCY, Parked
from tests.upgrade.release import database_of, old_code, refusal_to_start

# A script of the release outlives its gateway, so the release itself can do such a write twice.
_ACTIONS = [name for name in MIX if name != "command"]
# What a faulty migration might do, and the words of the verdict that must catch it.
BREAKAGES = {
    "UPDATE task SET key = NULL, blocks_until = NULL WHERE action = 'write'": "write: its key did not replay",
    "UPDATE task SET state = 'PENDING', deadline = NULL WHERE state = 'UNKNOWN'": (
        "unanswered: it was done twice"
    ),
    "DELETE FROM task WHERE action = 'held'": "held: it was lost",
}


def upgrade_test(folder, *, calls, seed, nodes, rolling=False, breakages=(), patience=PATIENCE):
    """One node is on SQLite. With `rolling`, a new node first tries to start beside the old ones."""
    with ExitStack() as stack:
        # Nodes start under the load, which is slow on a machine that is busy already.
        stack.enter_context(mock.patch.object(launch, "START_LIMIT", 180))
        # A connector may not call the server that the gateway's own database is on.
        orders = stack.enter_context(postgres_server())
        postgres = stack.enter_context(postgres_server()) if nodes > 1 else None
        env = SETTINGS | old_code() | {"AGENT_REACH_TASK_CONCURRENCY": str(CONCURRENCY)}
        started = stack.enter_context(cluster(folder, nodes, postgres, env=env))

        async def run():
            async with (
                upstream_server() as upstream,
                new_tenant(started[0], upstream) as shop,
                prepared_run(
                    started, orders, plan(calls, seed, _ACTIONS), random.Random(seed), STALL
                ) as load,
            ):
                parked = Parked(shop)
                await parked.begin(started)
                upgrade = _Upgrade(started, shop, parked, breakages)
                faults = [Fault("upgrade", upgrade.strike, 2)]
                if rolling:
                    faults = [Fault("rolling", upgrade.roll, 2), *faults, Fault("none", _nothing)]
                result = await load.result(faults, patience)
                broken = await _replayed(load.shop, result.stories) + await parked.finish(patience)
                return replace(result, harm=result.harm + broken, figures=result.figures | upgrade.figures)

        return asyncio.run(run())


class _Upgrade:
    def __init__(self, nodes, shop, parked, breakages):
        self._nodes, self._shop, self._parked, self._breakages = nodes, shop, parked, breakages
        self._old = nodes[0].env
        self._new = {name: value for name, value in self._old.items() if name not in old_code()}
        del self._new["AGENT_REACH_TASK_CONCURRENCY"]
        self.figures = {}

    async def strike(self, _target):
        # The crash test is about to thaw the nodes that it had paused.
        await asyncio.sleep(0)
        await (self._alone if len(self._nodes) == 1 else self._together)(*self._nodes)
        if self.figures.get("tasks at the upgrade: EXECUTING"):
            await self._shop.admin("POST", "nodes/release-0.1/retire")

    async def roll(self, _target):
        """As in a rolling update, a new node starts beside the busy ones."""
        await _refused(self._nodes[0].home, self._new, "an earlier release is still")

    async def _alone(self, node):
        if not self._breakages:
            # Frozen, so that the stop finds the calls where they are now.
            with frozen(node.process.pid):
                await _refused(node.home, self._new, "stop that gateway")
        await asyncio.to_thread(node.stop)
        await self._start_new(node)
        if not self._breakages:
            await _refused(node.home, self._old, "from a newer release")

    async def _together(self, *nodes):
        """The last node misses the stop, is given up for dead, and comes back."""
        *others, straggler = nodes
        assert straggler.process.poll() is None, straggler.log
        with frozen(straggler.process.pid):
            await asyncio.gather(*[asyncio.to_thread(node.stop) for node in others])
            advice = await _refused(others[0].home, self._new, "stop every node")
            with database_of(straggler) as database:
                database.execute(advice.split("`")[1])
            await self._start_new(*others)
        await self._check_fence(through(self._shop, straggler))
        await asyncio.to_thread(straggler.kill)
        straggler.env = self._new
        await asyncio.gather(
            asyncio.to_thread(straggler.start),
            _refused(straggler.home.with_name("other"), self._old, "from a newer release"),
        )

    async def _start_new(self, *nodes):
        with database_of(nodes[0]) as database:
            assert database.execute("SELECT version_num FROM alembic_version").fetchall() == [("0001",)]
            states = Counter(state for (state,) in database.execute("SELECT state FROM task").fetchall())
            for statement in self._breakages:
                database.execute(statement)
        self.figures = {f"tasks at the upgrade: {state}": count for state, count in sorted(states.items())}
        self._parked.release_queue()
        for node in nodes:
            node.env = self._new
        await asyncio.gather(*[asyncio.to_thread(node.start) for node in nodes])

    async def _check_fence(self, old):
        for metadata in ({}, {"mode": "async"}, {"idempotency_key": "late"}):
            reply = await old.invoke("write", {"ref": "late"}, **metadata)
            assert (reply.status, reply.error.code) == ("rejected", "unavailable")
        assert not any(b"late" in each.body for each in old.upstream.at("/write"))
        with pytest.raises(AdminRefused, match="503"):
            await old.new_app("*")
        assert "the database has been upgraded" in old.gateway.log


async def _nothing(_target):
    pass


async def _refused(home, settings, words):
    message = await asyncio.to_thread(refusal_to_start, home, settings)
    assert words in message.lower(), message
    return message


async def _replayed(shop, stories):
    broken = []
    for story in stories:
        if story.call.keyed and story.call.action != "read" and story.ending == "success":
            changes = len(story.changes)
            _, reply = await shop.request("POST", "/v1/invoke", json=body_of(story.call, shop))
            same = story.states.get(reply["task_id"]) == "SUCCEEDED" and len(story.changes) == changes
            if reply["status"] != "success" or not same:
                broken.append(f"{story.call.ref} ({story.call.action}): its key did not replay")
    return broken
