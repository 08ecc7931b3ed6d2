"""The scripted model is only worth passing if it refuses what a provider would."""

import httpx
import pytest

from tests.support.examples import problems, scripted_model

EMPTY = {"type": "object", "properties": {}}


def tool(provider, name="a", strict=False, **schema):
    schema = EMPTY | schema
    flat = {"name": name, "parameters": schema, "strict": strict}
    return {
        "openai": {"type": "function", "function": flat},
        "openai-responses": {"type": "function", **flat},
        "anthropic": {"name": name, "input_schema": schema},
        "gemini": {"functionDeclarations": [{"name": name, "parametersJsonSchema": schema}]},
    }[provider]


@pytest.mark.parametrize(
    ("provider", "keys", "problem"),
    [
        ("openai", {"name": "mail.send"}, "invalid name"),
        ("openai", {"properties": {"ids": {"type": "array"}}}, "no items"),
        ("openai", {"properties": {"a": {"$ref": "#/$defs/gone"}}}, "leads nowhere"),
        ("openai-responses", {"strict": True}, "additionalProperties must be false"),
        ("anthropic", {"oneOf": [EMPTY]}, "at the root"),
        ("anthropic", {"properties": {"$filter": {}}}, "invalid property key"),
        ("anthropic", {"properties": {"a": {"items": [{}]}}}, "not JSON Schema 2020-12"),
        ("gemini", {"properties": {"a": {"properties": {"b-c": {}}}}}, "invalid property key"),
    ],
)
def test_a_broken_rule_is_named(provider, keys, problem):
    assert problems(provider, [tool(provider)]) == []
    assert problem in "".join(problems(provider, [tool(provider, **keys)]))


def test_it_calls_then_repeats_the_results_and_refuses_what_is_wrong():
    with scripted_model([("a", {"n": 1})]) as model, httpx.Client(trust_env=False) as http:

        def ask(*messages, name="a"):
            body = {"model": "m", "messages": messages, "tools": [tool("openai", name)]}
            return http.post(f"{model.url}/v1/chat/completions", json=body)

        assert ask(name="a.b").status_code == 400
        called = ask().json()["choices"][0]["message"]
        assert ask(called).status_code == 400
        result = {"role": "tool", "tool_call_id": called["tool_calls"][0]["id"], "content": "完成"}
        assert ask(called, result).json()["choices"][0]["message"]["content"] == "The tools said:\n完成"
