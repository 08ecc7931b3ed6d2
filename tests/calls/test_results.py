"""A model gets the declared part of a result, and a write that took effect is always a success."""

import gzip
import json

import pytest
from aiohttp import web

from tests.support.gateway import action
from tests.support.upstream import answer, cut_off

CUSTOMER = {"type": "object", "properties": {"name": {"type": "string"}, "level": {"type": "integer"}}}
ERRCODE = {"select": "{id: ticket.id}", "error_when": "errcode != `0`", "error_message": "errmsg"}
SECRET = "sk-live/4f9a+Qz81xW7"


def raw(body, content_type="application/json", **headers):
    return lambda _: web.Response(body=body, content_type=content_type, headers=headers)


def huge(compressed):
    def step(received):
        body = b'"' + b"x" * 2**24 + b'"'
        return (raw(gzip.compress(body), **{"Content-Encoding": "gzip"}) if compressed else raw(body))(
            received
        )

    return step


async def test_undeclared_fields_reach_no_reply_replay_or_poll(shop, upstream):
    await shop.register(action("add", output_schema=CUSTOMER))
    upstream.on("/add", {"name": "李雷", "level": 2, "salary": 9})

    first = await shop.invoke("add", idempotency_key="k", fields=["name"])
    again = await shop.invoke("add", idempotency_key="k")
    polled = await shop.task(first.task_id)

    assert first.data == polled["result"]["data"] == {"name": "李雷"}
    assert again.data == {"name": "李雷", "level": 2}


@pytest.mark.parametrize("rows", [5_000, 60_000])
@pytest.mark.parametrize("effect", ["read", "write"])
async def test_a_long_result_is_cut_to_size(shop, upstream, effect, rows):
    await shop.register(action("list", effect=effect))
    whole = {"total": rows, "rows": [{"n": n, "name": "客户"} for n in range(rows)]}
    upstream.on("/list", whole)

    for _ in range(2):
        reply = await shop.invoke("list", idempotency_key="k", wait=30)

        assert (reply.status, reply.truncated, len(reply.warnings)) == ("success", True, 1)
        assert (reply.data["total"], reply.data["rows"][:100]) == (rows, whole["rows"][:100])
        assert len(json.dumps(reply.data, ensure_ascii=False, separators=(",", ":")).encode()) <= 32 * 1024


UNUSABLE = {
    "wrong type": ({"name": "Ann", "level": "gold"}, {}, {"name": "Ann"}, "level"),
    "malformed": (raw(b'{"name": '), {}, None, "JSON"),
    "too deep": (raw(b"[" * 65 + b"]" * 65), {}, None, "64"),
    "cut off": (cut_off, {}, None, "cut off"),
    "over 16 MiB": (huge(compressed=False), {}, None, "16,777,216 bytes"),
    "over 16 MiB unpacked": (huge(compressed=True), {}, None, "16,777,216 bytes"),
    "cannot be mapped": ({"name": "Ann"}, {"response": {"select": "abs(name)"}}, None, "abs"),
}


@pytest.mark.parametrize(("step", "keys", "usable", "cause"), UNUSABLE.values(), ids=UNUSABLE)
async def test_an_unusable_result_fails_a_read_but_not_a_write(shop, upstream, step, keys, usable, cause):
    await shop.register(
        *[action(name, effect=name, output_schema=CUSTOMER, **keys) for name in ("read", "write")]
    )
    upstream.on("/read", step)
    upstream.on("/write", step)

    read, write = await shop.invoke("read", wait=30), await shop.invoke("write", wait=30)

    assert (read.status, read.error.code, read.data) == ("system_error", "invalid_result", None)
    assert (write.status, write.data, len(upstream.at("/write"))) == ("success", usable, 1)
    assert cause in read.error.message
    assert cause in write.warnings[0]
    assert (await shop.task(write.task_id))["result"] == write.to_dict()


async def test_a_write_answered_in_time_is_a_success_however_long_its_result_takes_to_map(shop, upstream):
    slow = "{count: length(rows[*].[to_string(@), to_string(@), to_string(@), to_string(@)])}"
    await shop.register(action("import", timeout=0.5, response={"select": slow}))
    upstream.on("/import", raw(json.dumps({"rows": [1] * 150_000}).encode()))

    assert (await shop.invoke("import", wait=60)).status == "success"


@pytest.mark.parametrize(
    ("step", "status", "data", "message"),
    [
        ({"errcode": 0, "ticket": {"id": "T-9", "queue": 4}}, "success", {"id": "T-9"}, None),
        ({"errcode": 40003, "errmsg": "用户不存在"}, "business_error", None, "用户不存在"),
        (raw(b"<html>Signed out</html>", "text/html"), "unknown", None, "may have taken effect"),
    ],
)
async def test_a_200_is_judged_by_the_response_rules(shop, upstream, step, status, data, message):
    await shop.register(action("open", response=ERRCODE))
    upstream.on("/open", step)

    reply = await shop.invoke("open")

    assert (reply.status, reply.data, len(upstream.received)) == (status, data, 1)
    assert message is None or message in reply.error.message


ECHOES = {
    "result": ({"seen": SECRET, SECRET: 1}, {}),
    "error": (answer({"message": f"Bad key {SECRET}"}, 500), {}),
    "error that is cut": (answer({"message": "x" * 955 + SECRET * 9}, 500), {}),
    "error in a 200": ({"errcode": 1, "key": SECRET}, {"response": ERRCODE}),
    "result that is cut": ({"text": SECRET * 99}, {"max_response_bytes": 64}),
    "failed mapping": ({"key": SECRET * 99}, {"response": {"select": "abs(key)"}}),
    "failed check": ({"level": SECRET}, {"output_schema": CUSTOMER}),
}


@pytest.mark.parametrize(("step", "keys"), ECHOES.values(), ids=ECHOES)
async def test_no_part_of_an_echoed_credential_leaves(shop, upstream, step, keys):
    await shop.credential("crm", SECRET)
    await shop.register(action("echo", **keys), auth={"type": "bearer", "credential": "crm"})
    upstream.on("/echo", step)

    reply = await shop.invoke("echo")
    seen = [reply, await shop.task(reply.task_id), await shop.trace(reply.trace_id), shop.gateway.log]

    assert upstream.received[0].headers["Authorization"] == f"Bearer {SECRET}"
    assert SECRET[:7] not in str(seen)


async def test_a_credential_of_another_connector_is_scrubbed_too(shop, upstream):
    await shop.credential("billing", SECRET, connectors=["billing"])
    await shop.register(action("settings", "GET"))
    upstream.on("/settings", {"billing_key": SECRET})

    assert SECRET not in str(await shop.invoke("settings"))
