"""Short runs of the crash test, and proof that it can fail. `make crash` is the full run."""

import pytest

from tests.crash.breakages import BREAKAGES
from tests.crash.faults import kill_and_restart
from tests.crash.harness import crash_test
from tests.crash.plan import MIX
from tests.support.gateway import action, new_tenant
from tests.support.upstream import answer, eventually, hang_up, silence

# Above a run's own patience, so that a failure gives its verdict.
pytestmark = pytest.mark.timeout(420)


def assert_kept_under_fire(result):
    assert (result.harm or result.unfinished) == [], "\n".join(result.timelines(broken_only=True))
    assert result.figures["calls and polls cut off"] > 0
    assert result.figures["calls that were unknown for a time"] > 0
    assert all(result.figures[f"{name}: success"] for name in MIX)


def test_every_promise_is_kept_by_workers_on_sqlite(tmp_path):
    assert_kept_under_fire(crash_test(tmp_path, ["worker-kill", "kill"], calls=120, seed=1, workers=2))


def test_every_promise_is_kept_on_three_nodes(tmp_path):
    # A lease that a fault orphans lapses during those that follow.
    faults = ["kill", "postgres-restart", "redis-restart", "freeze"]

    # With this seed the system refuses the last step of several workflows.
    result = crash_test(tmp_path, faults, calls=160, seed=0, nodes=3)

    assert_kept_under_fire(result)
    assert result.figures["calls and polls refused as unavailable"] > 0
    assert result.figures["steps undone"] > 0


def test_a_gateway_that_never_sends_a_write_fails(tmp_path):
    result = BREAKAGES["never-sends"].run(tmp_path, seed=1)

    assert result.harm == []
    assert result.figures["writes done"] == 0
    assert any("it did not end in success" in each for each in result.unfinished)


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

        await kill_and_restart(gateway)

        await eventually(lambda: (len(upstream.at("/find")), len(upstream.at("/cb"))) == (3, 2), within=10)


async def test_a_repeat_that_is_refused_after_a_kill_is_settled_by_its_probe(own_gateway, upstream):
    gateway = own_gateway()
    async with new_tenant(gateway, upstream) as shop:
        probe = {"action": "find", "applied": "data.ok", "settle_after": 1, "on_mismatch": "retry"}
        await shop.register(action("pay", idempotency_header="Key", reconcile=probe), action("find", "GET"))
        upstream.on("/pay", silence, answer({"message": "No"}, 422))
        upstream.on("/find", {"ok": False})
        task_id = (await shop.invoke("pay", mode="async")).task_id
        await upstream.arrival(path="/pay")

        await kill_and_restart(gateway)

        async def failed():
            return (task := await shop.task(task_id))["state"] == "FAILED" and task

        assert (await eventually(failed, within=30))["result"]["status"] == "business_error"
        assert len(upstream.at("/pay")) == 3
