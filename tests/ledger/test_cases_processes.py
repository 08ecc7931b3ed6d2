"""A process that is killed, frozen or misled by its clock does no write twice, and blames no system."""

import asyncio
import json

import psutil
import pytest

from tests.ledger.cases import FIND, Books, insist, probe, reaches
from tests.server.nodes import caught_up, cluster, through
from tests.support.clock import SteppingClock
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.services import frozen
from tests.support.upstream import Gate, answer, eventually, hang_up
from tests.workflows.flows import flow, step

SCRIPT = """
echo $$ >> started
for _ in $(seq 600); do [ -e go ] && break; sleep 0.1; done
echo paid >> effects
"""
PLUG_IN = """
import asyncio
from pathlib import Path

from agent_reach.kinds import Kind, Manifest


class Stuck:
    def __init__(self, manifest, host):
        pass

    async def call(self, invocation):
        Path(__file__).with_name("called").touch()
        await asyncio.Event().wait()

    async def check(self, invocation):
        return None

    async def close(self):
        pass


KIND = Kind(Manifest, Stuck)
"""
PAY = {"name": "pay", "description": "Pays.", "input_schema": {"type": "object"}}


async def register(shop, kind, pay, **keys):
    manifest = {"kind": kind, "name": "till", "version": "1.0.0", "actions": [PAY | pay], **keys}
    await shop.register_file("till.json", json.dumps(manifest))


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_program_that_outlives_its_gateway_is_not_run_again(own_gateway, upstream, tmp_path):
    gateway, started, effects = own_gateway(), tmp_path / "started", tmp_path / "effects"
    upstream.on("/find", lambda _: {"found": effects.exists()})
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(FIND)
        pay = {"run": ["/bin/sh", "-c", SCRIPT], "timeout": 60, "reconcile": probe()}
        await register(shop, "command", pay, cwd=str(tmp_path))
        try:
            await insist(shop, "R", 0)
            await eventually(started.exists)
            gateway.kill()
            gateway.start()
            await insist(shop, "R", 6)
        finally:
            (tmp_path / "go").touch()

        assert (await insist(shop, "R", 30))[-1].ok
        await eventually(lambda: all(has_ended(int(pid)) for pid in started.read_text().split()))
        assert effects.read_text() == "paid\n"


async def test_a_gateway_starts_without_the_plug_in_of_an_unfinished_write(own_gateway, upstream, tmp_path):
    (tmp_path / "reach_stuck.py").write_text(PLUG_IN)
    (about := tmp_path / "reach_stuck-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: reach-stuck\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[agent_reach.connector_kinds]\nstuck = reach_stuck:KIND\n")
    gateway = own_gateway(env={"PYTHONPATH": str(tmp_path)})
    async with new_tenant(gateway, upstream) as shop:
        await register(shop, "stuck", {})
        await shop.register(action("mail"))
        reply = await shop.invoke("pay", wait=0)
        await eventually((tmp_path / "called").exists)
        gateway.kill()

        gateway.env = {}
        gateway.start()

        await reaches(shop, reply.task_id, "UNKNOWN")
        assert (await shop.invoke("mail", wait=30)).ok


async def test_a_step_of_the_wall_clock_does_not_end_a_write(own_gateway, upstream, tmp_path):
    clock, books = SteppingClock(tmp_path), Books(upstream)
    async with new_tenant(own_gateway(env=clock.env), upstream) as shop:
        await shop.register(FIND, action("pay", reconcile=probe(settle_after=60)))
        upstream.on("/pay", gate := Gate(books.pay))
        replies = await insist(shop, "R", 0)
        await upstream.arrival(path="/pay")
        # Several, as a renewal of the lease may happen to come before the first look at it.
        for steps in range(1, 6):
            clock.step(120 * steps)
            replies += await insist(shop, "R", 1)
        gate.open()

        assert (await insist(shop, "R", 30))[-1].ok
        assert books.paid == ["R"]
        assert {each.status for each in replies} == {"accepted"}


async def test_not_there_settles_nothing_while_the_sender_is_frozen(tmp_path, postgres, upstream):
    """No test can freeze a process just before its `send`, so the system holds the requests in its stead."""
    books = Books(upstream)
    with cluster(tmp_path, 2, postgres) as nodes:
        async with new_tenant(nodes[0], upstream) as shop:
            await shop.register(FIND, action("pay", timeout=2, reconcile=probe()), breaker=False)
            await caught_up(shop, nodes)
            other = through(shop, nodes[1])
            thaw = Gate(lambda asked: (books.pay if asked.json["ref"] == "late" else hang_up)(asked))
            upstream.on("/pay", thaw, thaw, books.pay)
            late, lost = [
                await shop.invoke("pay", {"ref": ref}, idempotency_key=ref, wait=0)
                for ref in ("late", "lost")
            ]
            await upstream.arrival(2, "/pay")

            with frozen(nodes[0].process.pid):
                await reaches(other, late.task_id, "UNKNOWN", "FAILED")
                replies = await insist(other, "late", 5)
                assert ({each.status for each in replies}, books.paid) == ({"unknown"}, [])
                [alert] = await eventually(lambda: other.admin("GET", "alerts", tenant=shop.name))
                names = [each["id"] for each in await other.admin("GET", "nodes")]
                assert alert["kind"] == "unknown_write" and any(name in alert["message"] for name in names)
                with pytest.raises(AdminRefused) as refused:
                    await other.admin("POST", f"tasks/{lost.task_id}/resolve", {"applied": False})
                assert refused.value.code == "conflict"
                thaw.open()
                await eventually(lambda: books.paid)

            for ref in ("late", "lost"):
                assert (await insist(other, ref, 45))[-1].ok
            assert books.paid == ["late", "lost"]


async def test_a_node_does_not_blame_the_system_for_its_own_freeze(tmp_path, postgres, upstream):
    with cluster(tmp_path, 3, postgres) as nodes:
        async with new_tenant(nodes[0], upstream) as shop:
            await shop.register(action("look", "GET", timeout=3), action("a"), action("b"), async_timeout=15)
            await flow(shop, step("a", params="params"), step("b", params="params"))
            await caught_up(shop, nodes)
            upstream.on("/look", gate := Gate())
            reads = asyncio.gather(*[shop.invoke("look", {"n": n}, wait=30) for n in range(8)])
            await upstream.arrival(8)
            with frozen(nodes[0].process.pid):
                gate.open()
                await asyncio.sleep(3.5)
            await reads

            crm = await shop.admin("GET", "connectors/crm", tenant=shop.name)
            assert crm["breaker"]["state"] == "closed"
            runs = [await shop.invoke("flow", {"n": n}, mode="async") for n in range(30)]
            assert [(await shop.task(run.task_id, wait=60))["state"] for run in runs] == ["SUCCEEDED"] * 30


async def test_a_node_whose_breaker_is_open_leaves_the_queue_to_the_others(tmp_path, postgres, upstream):
    books = Books(upstream)
    with cluster(tmp_path, 2, postgres, env={"AGENT_REACH_DRAIN_TIMEOUT": "1"}) as nodes:
        async with new_tenant(nodes[0], upstream) as shop:
            await shop.register(FIND, action("pay"), breaker={"failures": 1, "cooldown": 600})
            await caught_up(shop, nodes)
            upstream.on("/find", answer({}, 503))
            await shop.invoke("find")
            assert (await shop.invoke("find")).error.details == {"reason": "breaker_open"}

            queued = [await shop.invoke("pay", {"ref": n}, mode="async") for n in range(20)]

            for reply in queued:
                await reaches(shop, reply.task_id, "SUCCEEDED", within=15)
            assert sorted(books.paid) == list(range(20))
