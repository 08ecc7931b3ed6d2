"""Faults that other gateways had. Lost replies and repeats under a new key are in test_ledger.py."""

import asyncio

import pytest

from tests.support.gateway import action
from tests.support.upstream import Gate, answer

LINES = action(
    "lines",
    "GET",
    "/orders/{id}/lines",
    input_schema={"type": "object", "properties": {"id": {"type": "string"}}},
)


@pytest.mark.parametrize(("value", "segment"), [("A/7", "A%2F7"), ("x?y=1", "x%3Fy%3D1"), ("50%", "50%25")])
async def test_a_path_param_is_one_segment(shop, upstream, value, segment):
    await shop.register(LINES)

    await shop.invoke("lines", {"id": value})

    assert [each.request.raw_path for each in upstream.received] == [f"/orders/{segment}/lines"]


@pytest.mark.parametrize("value", ["..", ".", ""])
async def test_a_path_param_cannot_name_another_path(shop, upstream, value):
    await shop.register(LINES)

    assert ((await shop.invoke("lines", {"id": value})).error.code, upstream.received) == (
        "invalid_params",
        [],
    )


async def test_json_in_a_string_is_decoded_only_where_a_string_is_not_allowed(shop, upstream):
    properties = {"address": {"type": "object"}, "note": {"type": ["object", "string"]}}
    await shop.register(action("ship", input_schema={"type": "object", "properties": properties}))
    text = '{"city":"Oslo"}'

    reply = await shop.invoke("ship", {"address": text, "note": text})
    [call] = await shop.trace(reply.trace_id)

    assert upstream.received[0].json == {"address": {"city": "Oslo"}, "note": text}
    assert ["address" in repair for repair in call["repairs"]] == [True]


async def test_the_callers_headers_stay_at_the_gateway(shop, upstream):
    await shop.credential("crm", "the-connectors-own")
    await shop.register(action("find", "GET"), auth={"type": "bearer", "credential": "crm"})

    await shop.invoke("find", headers={"Cookie": "session=1"})

    [received] = upstream.received
    assert received.headers.getall("Authorization") == ["Bearer the-connectors-own"]
    assert "Cookie" not in received.headers
    assert shop.app["api_key"] not in str(received.headers)


async def test_an_error_is_not_held_to_the_output_schema(shop, upstream):
    await shop.register(action("find", "GET", output_schema={"type": "object", "required": ["name"]}))
    upstream.on("/find", answer({"message": "No such customer"}, 404))

    reply = await shop.invoke("find")

    assert (reply.status, reply.warnings) == ("business_error", [])
    assert reply.error.message == "The system answered 404: No such customer"


async def test_slow_calls_hold_no_database_connection(each_shop, upstream):
    await each_shop.register(action("slow"), action("quick"))
    upstream.on("/slow", gate := Gate())
    slow = [asyncio.create_task(each_shop.invoke("slow", {"n": n}, wait=30)) for n in range(20)]
    await upstream.arrival(20)

    quick = await each_shop.invoke("quick")

    assert quick.ok
    assert not any(call.done() for call in slow)
    gate.open()
    assert all(reply.ok for reply in await asyncio.gather(*slow))


async def test_no_library_default_cuts_a_slow_write_short(shop, upstream):
    await shop.register(action("pay", timeout=12))
    upstream.on("/pay", lambda _: asyncio.sleep(7, {"id": "P-1"}))

    reply = await shop.invoke("pay", wait=12)

    assert (reply.status, reply.data, len(upstream.received)) == ("success", {"id": "P-1"}, 1)
