import asyncio
import json
import time

import pytest

from agent_reach.catalog.versions import Defaults, Version
from agent_reach.connectors.base import Failure, Pending, Success
from agent_reach.manifest.expressions import evaluate

METHODS = """
settle_after = 5
on_mismatch = "compensate"
timeout = 7

async def reconcile(self, ctx, params, data):
    return await self.execute(ctx, {**params, "data": data})

async def compensate(self, ctx, params):
    return ActionResult.success([params["ref"], ctx.idempotency_key])
"""


async def streamed(probe, code, **options):
    invocation, chunks = probe.invocation(code, **options), []
    invocation.emit = lambda chunk: chunks.append(json.loads(chunk))
    return await probe.call(invocation), chunks


async def follow(probe, key, code="", data=None, **params):
    """Calls the action that the manifest's key points to, with the params that the key maps."""
    invocation = probe.invocation(code, **params)
    pointer = getattr(invocation.action, key)
    action = Version("v", "shop", probe.manifest, Defaults(), "admin").actions[pointer.action]
    write = {"params": invocation.params, "data": data, "task": {"id": "the-write"}}
    invocation.action, invocation.params = action.spec, evaluate(pointer.params, write)
    return await probe.call(invocation)


async def test_chunks_arrive_in_order_awaited_or_not(probe, logs):
    code = """
    ctx.emit("订单")
    await ctx.emit({"n": 1})
    await asyncio.to_thread(ctx.emit, None)
    for n in range(5000):
        ctx.emit(n)
    return ok(1)"""
    assert await streamed(probe, code) == (Success(1), ["订单", {"n": 1}, None, *range(5000)])
    assert (await probe.run(code)).data == 1
    assert not logs


async def test_a_bad_chunk_is_dropped_and_the_write_goes_on(probe, logs):
    code = """
    for chunk in (object(), "x" * 2**20, eval("[" * 70 + "]" * 70), "good"):
        ctx.emit(chunk)
    return ok(1)"""
    outcome, chunks = await streamed(probe, code)
    assert (outcome.data, chunks) == (1, ["good"])
    assert sum("dropped a chunk" in entry["event"] for entry in logs) == 3


async def test_a_chunk_after_the_end_goes_nowhere(probe):
    _, chunks = await streamed(probe, "self.late = ctx.emit; return ok()")
    assert (await streamed(probe, "self.late(1); return ok()"))[1] == chunks == []


@pytest.mark.parametrize("chunk", ["1", "[1] * 100_000"])
async def test_a_flood_of_chunks_leaves_the_gateway_most_of_its_time(probe, open_connector, chunk):
    other = await open_connector()
    await asyncio.gather(probe.pid(), other.pid())
    invocation, arrived = probe.invocation(f"while True: ctx.emit({chunk})", timeout=1), asyncio.Event()
    invocation.emit = lambda _: arrived.set()
    spent = time.thread_time()
    flood = asyncio.create_task(probe.call(invocation))
    await arrived.wait()
    assert await other.pid()
    with pytest.raises(TimeoutError):
        await flood
    assert time.thread_time() - spent < 0.5
    assert await probe.pid()


async def test_a_call_can_be_left_pending(probe, logs):
    invocation = probe.invocation("return ActionResult.pending({'told': ctx.completion_url})")
    invocation.completion_url = lambda: "http://127.0.0.1/complete?token=t"
    assert await probe.call(invocation) == Pending({"told": "http://127.0.0.1/complete?token=t"})
    assert await probe.run("return ActionResult.pending(object())") == Pending(None)
    assert "was dropped" in logs[0]["event"]


async def test_the_methods_become_internal_actions(open_connector):
    probe = await open_connector(METHODS)
    assert [(a.name, a.internal, a.effect, a.timeout) for a in probe.manifest.actions] == [
        ("probe", False, None, 7),
        ("probe#reconcile", True, "read", 7),
        ("probe#compensate", True, "write", 7),
    ]
    rule = probe.manifest.actions[0].reconcile
    assert (rule.settle_after, rule.on_mismatch) == (5, "compensate")
    assert (await follow(probe, "compensate", ref="R-1")).data == ["R-1", "task-1"]


async def test_only_a_clear_verdict_settles_a_write(open_connector):
    probe = await open_connector(METHODS)
    rule = probe.manifest.actions[0].reconcile
    for returned, applied, result in [
        ("True", True, None),
        ("False", False, None),
        ("None", None, None),
        ("ok(False)", False, None),
        ("ok(True)", True, None),
        ("ok()", True, None),
        ("ok([ctx.idempotency_key, params['data']])", True, ["the-write", {"id": 9}]),
        ("ActionResult.pending(1)", None, None),
    ]:
        answer = {"data": (await follow(probe, "reconcile", f"return {returned}", {"id": 9})).data}
        assert evaluate(rule.applied, answer) is applied, returned
        assert evaluate(rule.result, answer) == result
    for returned in ("ActionResult.fail(404)", "1 / 0", "{'found': False}", "0"):
        assert isinstance(await follow(probe, "reconcile", f"return {returned}"), Failure)


async def test_the_keys_may_be_dicts_as_in_a_manifest(open_connector):
    probe = await open_connector("""
    async_timeout = 900
    reconcile = {"action": "ticket.find", "params": "{ref: params.ref}", "applied": "data.found"}
    compensate = {"action": "ticket.delete"}
    """)
    [main] = probe.manifest.actions
    assert (main.async_timeout, main.reconcile.action) == (900, "ticket.find")
    assert main.compensate.action == "ticket.delete"
