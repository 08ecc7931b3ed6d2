"""Short runs of the crash test, and proof that its verdict can fail. `make crash` is the full run."""

import asyncio
import random
from dataclasses import replace

import pytest

from tests.cluster.nodes import cluster
from tests.crash.faults import KILL, cluster_faults, sigkill
from tests.crash.harness import SETTINGS, crash_test
from tests.crash.plan import Planned
from tests.crash.verdict import Story, broken_promises
from tests.support.gateway import action, new_tenant
from tests.support.redis import redis_server
from tests.support.services import postgres_server
from tests.support.upstream import eventually, hang_up, silence

CALL = Planned("r", "probed", "async", True, 30, True, ("done",), 0, 0)
KEPT = Story(CALL, 1, {"status": "accepted"}, {"t": "SUCCEEDED"}, 1, [("t", "SUCCEEDED")])


async def test_every_promise_is_kept_through_kills(own_gateway):
    nodes = [own_gateway(env=SETTINGS)]

    broken, figures = await crash_test(nodes, [KILL] * 3, calls=180, seed=1, patience=60)

    assert broken == []
    assert figures["requests at the system when a fault struck"] > 0
    assert figures["calls cut off, and repeated"] > 0
    assert figures["probed: SUCCEEDED"] > 0


def test_every_promise_is_kept_on_three_nodes(tmp_path):
    with postgres_server() as postgres, redis_server() as redis:
        faults = cluster_faults(postgres, redis)
        # A lease that a fault orphans lapses during those that follow.
        faults = [faults[name] for name in ("kill", "postgres-restart", "freeze", "redis-restart")]
        with cluster(tmp_path, 3, postgres, env=SETTINGS | redis.env) as nodes:
            # With this seed the system refuses the last step of several workflows.
            broken, figures = asyncio.run(crash_test(nodes, faults, calls=160, seed=4))

    assert broken == []
    assert figures["requests at the system when a fault struck"] > 0
    assert figures["calls refused as unavailable, and repeated"] > 0
    assert figures["workflow: SUCCEEDED"] > 0
    assert figures["steps undone"] > 0


async def test_a_restart_takes_up_an_interrupted_probe_and_callback_at_once(own_gateway, upstream):
    gateway = own_gateway()
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(
            action("pay", reconcile={"action": "find", "applied": "data.ok"}), action("find", "GET")
        )
        upstream.on("/pay", hang_up)
        upstream.on("/find", silence, {"ok": True})
        await shop.invoke("pay")
        await upstream.arrival(path="/find")
        upstream.on("/cb", silence, {})
        await shop.invoke("find", mode="async", callback_url=f"{upstream.url}/cb")
        await upstream.arrival(path="/cb")

        await sigkill([gateway], random.Random())

        await eventually(lambda: (len(upstream.at("/find")), len(upstream.at("/cb"))) == (3, 2), within=10)


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, []),
        ({"effects": 2}, ["the write happened 2 times"]),
        ({"effects": 0}, ["it was reported as done, but did not happen"]),
        ({"reply": {"status": "system_error"}}, ["it was reported as failed, but happened"]),
        ({"callbacks": [("t", "FAILED"), ("t", "SUCCEEDED")]}, ["it was reported as failed, but happened"]),
        (
            {"states": {"t": "FAILED"}, "callbacks": [("t", "FAILED")], "sent": 2},
            ["it was reported as failed, but happened"],
        ),
        (
            {"states": {"t": "UNKNOWN"}, "callbacks": [("t", "UNKNOWN")]},
            ["it is UNKNOWN though it has a probe"],
        ),
        ({"states": {"t": "PENDING"}}, ["its task is still PENDING"]),
        ({"states": {"t": None}}, ["its task was lost"]),
        ({"callbacks": [("t", "UNKNOWN")]}, ["no callback said SUCCEEDED"]),
        (
            {
                "effects": 0,
                "steps_in_place": ("a",),
                "states": {"t": "FAILED"},
                "callbacks": [("t", "FAILED")],
            },
            ["it left only a in place"],
        ),
        ({"reply": None, "states": {}}, ["it was never answered"]),
    ],
)
def test_the_verdict_names_each_broken_promise(change, verdict):
    assert list(broken_promises(replace(KEPT, **change))) == verdict
