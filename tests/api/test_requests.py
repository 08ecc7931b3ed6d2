"""What a caller sends is repaired where that is safe, and otherwise refused in words that say why."""

import io
import urllib.error
import urllib.request

import pytest

from agent_reach import Reply
from tests.support.gateway import action

ORDER = action(
    "order",
    input_schema={
        "type": "object",
        "properties": {"customer_id": {"type": "string"}, "count": {"type": "integer"}},
        "required": ["customer_id"],
    },
    aliases={"customer_id": ["cid"]},
)

# A connection that is closed with its body unread may be reset before the answer is read.
KEEP_OPEN = {"Connection": "keep-alive"}


def nested(depth):
    """A body of this depth, counting its own object and that of the params."""
    return b'{"action":"any","params":{"a":' + b"[" * (depth - 2) + b"]" * (depth - 2) + b"}}"


@pytest.mark.parametrize(
    "params",
    [
        {"customerId": "C-1", "count": "3"},
        {"CustomerID": "C-1", "count": 3},
        {"cid": "C-1", "count": 3},
        '{"customer_id": "C-1", "count": 3}',
    ],
)
async def test_a_near_miss_is_repaired(shop, upstream, params):
    await shop.register(ORDER)

    assert (await shop.invoke("order", params)).ok
    assert upstream.received[0].json == {"customer_id": "C-1", "count": 3}


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"customerId": "C-1", "cid": "C-2"}, ["customer_id"]),
        ({"count": "three"}, ["customer_id", "count", "integer"]),
        ({"customer_id": "C-1", "cuont": 3}, ["cuont", "did you mean"]),
        ('{"customer_id": ', ["not valid JSON"]),
    ],
)
async def test_bad_params_are_refused_with_all_that_a_model_needs(shop, upstream, params, named):
    await shop.register(ORDER)

    status, reply = await shop.request("POST", "/v1/invoke", json={"action": "order", "params": params})

    assert (status, reply["error"]["code"], upstream.received) == (422, "invalid_params", [])
    assert [word for word in named if word not in reply["error"]["message"]] == []


async def test_a_bound_param_is_hidden_from_the_model_and_cannot_be_set_by_it(shop, upstream):
    schema = {"type": "object", "properties": {"title": {"type": "string"}, "opened_by": {"type": "string"}}}
    await shop.register(action("open", input_schema=schema, bind={"opened_by": "caller.user_id"}))

    _, tools = await shop.request("GET", "/v1/tools")
    for name in ("opened_by", "openedBy"):
        await shop.invoke("open", {"title": name, name: "boss"}, user_id="u-3")
    honest = await shop.invoke("open", {"title": "x"}, user_id="u-3")

    assert "opened_by" not in str(tools)
    assert honest.ok
    assert {each.json["opened_by"] for each in upstream.received} == {"u-3"}
    assert not any(b"boss" in each.body for each in upstream.received)


@pytest.mark.parametrize("user", [None, ""])
async def test_a_call_with_nothing_to_bind_is_refused(shop, upstream, user):
    await shop.register(action("open", bind={"opened_by": "caller.user_id"}))

    reply = await shop.invoke("open", user_id=user)

    assert (reply.status, upstream.received) == ("rejected", [])
    assert "user_id" in reply.error.message


BAD_BODIES = {
    "empty": (b"", 400, "not valid JSON"),
    "cut off": (b'{"action": "any"', 400, "not valid JSON"),
    "not UTF-8": (b'{"action": "\xff"}', 400, "not valid JSON"),
    "NaN": (b'{"action": "any", "params": {"a": NaN}}', 400, "not valid JSON"),
    "a list": (b"[]", 400, "object"),
    "no action": (b"{}", 400, "action"),
    "misspelt metadata": (b'{"action": "any", "metadata": {"idempotencyKey": "k"}}', 400, "idempotencyKey"),
    "NUL in a label": (b'{"action": "any", "metadata": {"user_id": "\\u0000"}}', 400, "user_id"),
    "65 deep": (nested(65), 400, "64"),
    "100,000 deep": (nested(100_000), 400, "64"),
    "over 1 MiB": (b'{"action": "any"}'.ljust(2**20 + 1), 413, "1 MiB"),
}


@pytest.mark.parametrize(("body", "code", "cause"), BAD_BODIES.values(), ids=BAD_BODIES)
async def test_a_bad_body_is_refused_with_its_cause(shop, upstream, body, code, cause):
    await shop.register(action("any"))

    status, wire = await shop.request("POST", "/v1/invoke", headers=KEEP_OPEN, data=io.BytesIO(body))

    reply = Reply.from_dict(wire)
    assert (status, reply.status, reply.to_dict(), upstream.received) == (code, "rejected", wire, [])
    assert cause in reply.error.message
    assert (await shop.invoke("any")).ok


async def test_lists_and_objects_are_counted_but_not_brackets_in_text(shop):
    many = await shop.invoke("none", {"rows": [[]] * 150_000})
    text = await shop.invoke("none", {"text": '\\"[{' * 100_000})
    assert (many.error.code, text.error.code) == ("too_large", "unknown_action")


async def test_a_body_of_undeclared_length_is_bounded_too(shop):
    body = io.BytesIO(b" " * (2**20 + 1))

    status, _ = await shop.request("POST", "/v1/invoke", headers=KEEP_OPEN, data=body, chunked=True)

    assert status == 413


def test_a_client_that_sends_all_before_it_reads_is_told_that_its_body_is_too_large(gateway):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    with pytest.raises(urllib.error.HTTPError, match="413") as refused:
        direct.open(f"{gateway.url}/v1/invoke", b" " * 2**23)
    refused.value.close()


GOOD_BODIES = {
    "64 deep": nested(64),
    "1 MiB": b'{"action": "any"}'.ljust(2**20),
    "byte order mark": b'\xef\xbb\xbf{"action": "any"}\r\n',
    "NUL and 2**70": b'{"action": "any", "params": {"a": "\\u0000", "b": 1180591620717411303424}}',
}


@pytest.mark.parametrize("body", GOOD_BODIES.values(), ids=GOOD_BODIES)
async def test_a_body_at_the_limits_is_run_and_recorded(each_shop, upstream, body):
    await each_shop.register(action("any"))
    upstream.on("/any", lambda received: {"got": received.json if received.body else None})

    _, reply = await each_shop.request("POST", "/v1/invoke", data=io.BytesIO(body))

    assert (reply["status"], reply["warnings"]) == ("success", [])
    assert (await each_shop.task(reply["task_id"]))["result"] == reply
    assert [call["result"] for call in await each_shop.trace(reply["trace_id"])] == [reply["data"]]
