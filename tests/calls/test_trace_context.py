import pytest

from agent_reach.protocol.ids import valid_tracestate
from tests.connectors import manuals
from tests.support.gateway import action
from tests.support.trace_context import CONTEXT, STATE, TRACE

PYTHON = """
from agent_reach import ActionResult, BaseConnector


class Relay(BaseConnector):
    name = "relay"
    version = "1.0.0"
    description = "Passes a call on."
    input_schema = {"type": "object"}

    async def execute(self, ctx, params):
        async with ctx.http.get("%s/relayed"):
            return ActionResult.success(data={})
"""


def context_of(received):
    parent = received.headers["traceparent"]
    return parent[3:35], parent[-2:], received.headers.get("tracestate")


async def test_the_callers_state_and_flags_reach_the_system(shop, upstream):
    await shop.register(action("get", "GET"), action("put"))
    run = manuals.action("run", steps=[{"id": "put", "action": "put"}])
    await manuals.register(shop, {"kind": "workflow", "actions": [run]})
    await shop.register_file("relay.py", PYTHON % upstream.url)
    for count, (name, mode) in enumerate(
        [("get", "sync"), ("put", "async"), ("run", "sync"), ("relay", "sync")], 1
    ):
        await shop.invoke(name, {"n": count}, mode=mode, headers=CONTEXT)
        await upstream.arrival(count)
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "get", "_meta": CONTEXT}}
    headers = {"Accept": "application/json, text/event-stream", "tracestate": "of=another"}
    await shop.request("POST", "/mcp", headers=headers, json=call)
    assert [context_of(each) for each in upstream.received] == [(TRACE, "00", STATE)] * 5


async def test_they_come_back_in_the_callback(shop, upstream):
    await shop.register(action("put"))
    await shop.invoke("put", mode="async", headers=CONTEXT, callback_url=f"{upstream.url}/done")
    await upstream.arrival(2)
    assert [context_of(each) for each in upstream.at("/done")] == [(TRACE, "00", STATE)]


async def test_a_state_with_no_parent_is_dropped(shop, upstream):
    await shop.register(action("get", "GET"))
    reply = await shop.invoke("get", headers={"tracestate": "a=1"})
    assert context_of(upstream.received[0]) == (reply.trace_id, "01", None)


@pytest.mark.parametrize(
    ("header", "kept"),
    [(" a=1 ,\t,b=2", "a=1,b=2"), ("a=1\r\nX: 1", None), ("a=é", None), (f"a=1,b={'x' * 600}", "a=1")],
    ids=range(4),
)
def test_only_a_state_that_can_be_sent_is_kept(header, kept):
    assert valid_tracestate(header) == kept
