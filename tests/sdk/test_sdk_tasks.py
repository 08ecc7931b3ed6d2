"""The clients and Python connectors against a real gateway's background tasks."""

import asyncio
import re
from pathlib import Path

import pytest

from agent_reach import Client, RequestRefused, SyncClient, verify_callback
from tests.support.gateway import action, new_tenant
from tests.support.upstream import Gate, answer, eventually, hang_up

PAGE = (Path(__file__).parents[2] / "docs/reference/python-connectors.md").read_text()
EXPORT = re.search(r"# export.py\n(.*?)```", PAGE, re.S)[1]
TICKET = """
from agent_reach import ActionResult, BaseConnector

class Ticket(BaseConnector):
    name = "ticket"
    version = "1.0.0"
    description = "Opens a ticket."
    input_schema = {"type": "object"}
    settle_after = 0
    KEYS

    async def execute(self, ctx, params):
        ctx.emit("开始\\u2028")
        async with ctx.http.post("URL/open", json={"key": ctx.idempotency_key, **params}) as response:
            await ctx.emit({"status": response.status})
            if not response.ok:
                return ActionResult.fail(response.status)
            return ActionResult.success(await response.json())

    async def reconcile(self, ctx, params, data):
        async with ctx.http.post("URL/find", json=[ctx.idempotency_key, params, data]) as response:
            return ActionResult.success(await response.json())

    async def compensate(self, ctx, params, data):
        async with ctx.http.post("URL/undo", json=[params, data]):
            return ActionResult.success()
"""


def client(shop, kind=Client):
    return kind(shop.gateway.url, shop.app["app_id"], shop.app["app_secret"], shop.name)


async def register_ticket(shop, keys=""):
    await shop.register_file("ticket.py", TICKET.replace("URL", shop.upstream.url).replace("KEYS", keys))


async def reaches(reach, task_id, state):
    async def check():
        task = await reach.get_task(task_id)
        return task if task.state == state else None

    return await eventually(check)


async def test_a_submitted_call_ends_in_wait_and_in_a_callback(shop, upstream):
    await shop.register(action("slow"))
    upstream.on("/slow", gate := Gate(answer({"id": 7})))
    reach = client(shop)
    accepted = await reach.submit("slow", callback_url=f"{upstream.url}/hook")
    assert accepted.status == (await reach.wait(accepted, timeout=0.1)).status == "accepted"
    gate.open()
    assert (await reach.wait(accepted)).data == {"id": 7}
    assert (await asyncio.to_thread(client(shop, SyncClient).wait, accepted.task_id)).data == {"id": 7}
    await upstream.arrival(path="/hook")
    hook = upstream.at("/hook")[0]
    task = verify_callback(hook.body, hook.headers, shop.app["webhook_secret"])
    assert (task.task_id, task.state, task.result.data) == (accepted.task_id, "SUCCEEDED", {"id": 7})


async def test_cancelling_a_write_that_was_sent_ends_unknown(shop, upstream):
    await shop.register(action("slow"))
    upstream.on("/slow", Gate())
    reach = client(shop)
    accepted = await reach.invoke("slow", wait=0.05)
    await upstream.arrival()
    assert (await reach.cancel(accepted.task_id)).task_id == accepted.task_id
    assert (await reach.wait(accepted)).status == "unknown"
    with pytest.raises(RequestRefused, match="not_found"):
        await reach.cancel("0" * 32)


async def test_chunks_reach_both_clients_while_the_call_runs(shop, upstream):
    await register_ticket(shop)
    upstream.on("/open", gate := Gate(answer({"id": 7})))
    stream = client(shop).stream("ticket", {"n": 1})
    assert await anext(stream) == "开始\u2028"
    gate.open()
    assert ([chunk async for chunk in stream], stream.reply.data) == ([{"status": 200}], {"id": 7})
    twin = client(shop, SyncClient).stream("ticket", {"n": 2})
    assert (await asyncio.to_thread(list, twin), twin.reply.ok) == (["开始\u2028", {"status": 200}], True)


async def test_no_app_sees_or_calls_the_methods(shop):
    await register_ticket(shop)
    reach = client(shop)
    assert [tool["function"]["name"] for tool in await reach.generate_tool_definitions()] == ["ticket"]
    stream = reach.stream("ticket#compensate")
    assert ([chunk async for chunk in stream], stream.reply.error.code) == ([], "unknown_action")
    assert (await reach.invoke("ticket#reconcile")).error.code == "unknown_action"


async def test_the_reconcile_method_settles_a_lost_reply(shop, upstream):
    await register_ticket(shop)
    upstream.on("/open", hang_up)
    upstream.on("/find", {"id": 7})
    reach, params = client(shop), {"ref": "R-1", "lines": [{"note": None}]}
    reply = await reach.invoke("ticket", params)
    assert reply.status == "unknown"
    assert (await reaches(reach, reply.task_id, "SUCCEEDED")).result.data == {"id": 7}
    [write] = upstream.at("/open")
    assert upstream.at("/find")[0].json == [write.json["key"], params, None]


async def test_the_compensate_method_undoes_a_refused_write_that_took_effect(shop, upstream):
    await register_ticket(shop, 'on_mismatch = "compensate"')
    upstream.on("/open", answer(status=400))
    upstream.on("/find", {"id": 7})
    reply = await client(shop).invoke("ticket", {"ref": "R-1"})
    assert reply.status == "business_error"
    await shop.admin("POST", f"tasks/{reply.task_id}/reconcile")
    await upstream.arrival(path="/undo")
    assert [undo.json for undo in upstream.at("/undo")] == [[{"ref": "R-1"}, {"id": 7}]]


async def test_a_class_may_be_deferred_as_in_a_manifest(shop, upstream):
    await register_ticket(shop, 'deferred = {"param": "notify"}')
    upstream.on("/find", answer(status=500))
    reach = client(shop)
    accepted = await reach.submit("ticket")
    await reaches(reach, accepted.task_id, "WAITING")
    async with shop.http.post(upstream.at("/open")[0].json["notify"], json={"data": 7}):
        assert (await reach.wait(accepted)).data == 7


async def test_the_export_in_the_docs_waits_for_its_notice_through_a_restart(own_gateway, upstream):
    gateway = own_gateway()
    async with new_tenant(gateway, upstream) as shop:
        await shop.register_file("export.py", EXPORT.replace("http://127.0.0.1:9000", upstream.url))
        reach = client(shop)
        accepted = await reach.submit("report.export", {"week": 12})
        assert (await reaches(reach, accepted.task_id, "WAITING")).result.data is None
        waiting = asyncio.create_task(reach.wait(accepted))
        await asyncio.to_thread(gateway.kill)
        await asyncio.to_thread(gateway.start)
        notice = {"status": "success", "data": {"url": "report-12"}}
        async with shop.http.post(upstream.received[0].json["notify"], json=notice) as response:
            assert response.ok
        assert (await waiting).data == {"url": "report-12"}
