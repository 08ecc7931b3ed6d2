"""A model's tool calls, run through a real gateway by both clients."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from agent_reach import Client, SyncClient
from tests.support.gateway import action
from tests.support.services import free_port
from tests.support.upstream import Gate, hang_up


@pytest.fixture(params=[Client, SyncClient])
async def run(request, shop):
    await shop.register(action("pay"), action("look", "GET"))

    async def run(answer, url=shop.gateway.url, **options):
        reach = request.param(url, shop.app["app_id"], shop.app["app_secret"], shop.name, max_retries=0)
        if isinstance(reach, Client):
            async with reach:
                return await reach.run_tool_calls(answer, **options)
        with reach:
            return await asyncio.to_thread(reach.run_tool_calls, answer, **options)

    return run


def chat(name, arguments="{}", id="c1"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def use(name, input, id="c1"):
    return {"type": "tool_use", "id": id, "name": name, "input": input}


def told(messages):
    return [json.loads(message["content"]) for message in messages]


async def test_each_provider_is_answered_in_its_own_shape(run, upstream):
    upstream.on("/look", lambda received: received.query)
    result = {"status": "success", "data": {"q": "茶"}}
    text = '{"status":"success","data":{"q":"茶"}}'

    call = chat("look", '{"q": "茶"}')
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    for answer in ({"choices": [{"message": message}] * 2}, message, [call], call):
        assert await run(answer) == [{"role": "tool", "tool_call_id": "c1", "content": text}]

    call = {"type": "function_call", "id": "fc", "call_id": "c1", "name": "look", "arguments": '{"q": "茶"}'}
    output = [{"type": "reasoning"}, {"type": "mcp_call", "name": "pay", "arguments": "{}"}, call]
    for answer in ({"output": output}, output):
        assert await run(answer) == [{"type": "function_call_output", "call_id": "c1", "output": text}]

    content = [{"type": "server_tool_use", "name": "pay", "input": {}}, use("look", {"q": "茶"})]
    block = {"type": "tool_result", "tool_use_id": "c1", "content": text, "is_error": False}
    for answer in ({"type": "message", "role": "assistant", "content": content}, content):
        assert await run(answer) == [{"role": "user", "content": [block]}]

    call = {"name": "look", "args": {"q": "茶"}}
    content = {"role": "model", "parts": [{"text": "Looking"}, {"functionCall": call}]}
    part = {"functionResponse": {"name": "look", "response": {"output": result}}}
    whole = SimpleNamespace(candidates=[{"content": content}], parts=content["parts"])
    for answer in (whole, {"candidates": [{"content": content}]}, content, [{"function_call": call}], [call]):
        assert await run(answer) == [{"role": "user", "parts": [part]}]
    [message] = await run([{"id": "g1", "name": "gone"}])
    assert message["parts"][0]["functionResponse"]["id"] == "g1"
    assert list(message["parts"][0]["functionResponse"]["response"]) == ["error"]

    for answer in (None, [], {"role": "assistant", "content": "Hello"}, {"candidates": []}):
        assert await run(answer) == []
    assert upstream.at("/pay") == []


async def test_a_models_mistakes_are_results_and_spoil_no_other_call(run, upstream):
    mistakes = [
        chat("pay", '{"n": 1'),
        chat("pay", "[1]"),
        chat("pay", [1]),
        chat("pay", {"n": float("nan")}),
    ]
    results = told(await run([*mistakes, chat("pays"), chat(None), chat("pay", "")]))
    codes = [result.get("error", {}).get("code") for result in results]
    assert codes == [*["invalid_params"] * 4, "unknown_action", "unknown_action", None]
    assert "Did you mean pay?" in results[4]["error"]["message"]
    assert len(upstream.received) == 1


async def test_calls_run_together_up_to_the_bound_and_results_keep_their_order(run, upstream):
    gate = Gate(lambda received: received.json)
    upstream.on("/pay", gate)
    turn = asyncio.create_task(run([chat("pay", {"n": n}, str(n)) for n in range(5)], concurrency=3))
    await upstream.arrival(3)
    await run([chat("look")])
    assert len(upstream.at("/pay")) == 3
    gate.open()
    assert [result["data"]["n"] for result in told(await turn)] == list(range(5))


async def test_a_write_that_a_model_repeats_is_sent_once(run, upstream):
    assert told(await run([chat("pay")], session_id="a"))[0]["status"] == "success"
    assert told(await run([chat("pay")], session_id="a"))[0]["error"]["code"] == "duplicate_write"
    # Some providers number their calls from the start in each conversation, so an id is no key.
    await run([chat("pay", '{"n": 2}')], session_id="a")
    assert len(upstream.received) == 2


async def test_an_unknown_write_is_not_called_an_error_and_a_cut_off_one_is_not_run(run, upstream):
    upstream.on("/pay", hang_up)
    content = [use("pay", {"n": 1}), use("pay", {}, "c2")]
    [message] = await run({"role": "assistant", "content": content, "stop_reason": "max_tokens"})
    unknown, cut = message["content"]
    assert not unknown["is_error"] and "Do not call it again" in unknown["content"]
    assert cut["is_error"] and "token limit" in cut["content"]
    assert len(upstream.received) == 1


async def test_openai_calls_that_are_cut_off_or_in_the_retired_field_are_not_run(run, upstream):
    message = {"role": "assistant", "tool_calls": [chat("look"), chat("pay", "", "c2")]}
    whole, cut = told(await run({"choices": [{"message": message, "finish_reason": "length"}]}))
    assert (whole["status"], "token limit" in cut["error"]["message"]) == ("success", True)
    call = {"type": "function_call", "call_id": "c1", "name": "pay", "arguments": "", "status": "incomplete"}
    assert "token limit" in (await run({"output": [call]}))[0]["output"]
    both = {"role": "assistant", "tool_calls": [chat("look")], "function_call": chat("pay")["function"]}
    assert [each["tool_call_id"] for each in await run(both)] == ["c1"]
    assert upstream.at("/pay") == []


async def test_an_unreachable_gateway_is_a_result_and_a_log_line(run, caplog):
    [result] = told(await run([chat("pay")], url=f"http://127.0.0.1:{free_port()}"))
    assert (result["status"], result["error"]["code"]) == ("rejected", "unavailable")
    assert "No gateway answered" in caplog.text


async def test_a_programmers_mistakes_raise_before_anything_runs(run, upstream):
    with pytest.raises(TypeError, match="not a model's answer"):
        await run(iter([chat("pay")]))
    with pytest.raises(TypeError, match="piece of a stream"):
        await run({"choices": [{"delta": {"tool_calls": [chat("pay")]}}]})
    with pytest.raises(TypeError, match="idempotency_key"):
        await run([chat("pay")], idempotency_key="one-for-all")
    with pytest.raises(ValueError, match="earlier turns"):
        await run([{"role": "assistant", "tool_calls": [chat("pay")]}, {"role": "tool", "content": ""}])
    assert upstream.received == []
