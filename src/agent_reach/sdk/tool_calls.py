"""Reading a model's tool calls and writing their results, in each provider's shape.

Providers' objects are read by attribute, so that none of their packages is imported.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict

from agent_reach.protocol import jsonio
from agent_reach.protocol.for_models import for_model, is_error
from agent_reach.protocol.numbers import ExactNumber
from agent_reach.protocol.replies import Reply
from agent_reach.sdk.users import UserToken

# The model has no tool for checking a task, so a slow call is worth waiting for.
MODEL_WAIT = 50.0

Message = dict[str, Any]


class TurnMetadata(TypedDict, total=False):
    """The keywords of `run_tool_calls`: those of `invoke` that can hold for all the calls of a turn."""

    session_id: str | None
    user_id: str | None
    user_token: UserToken | None
    agent_id: str | None
    timeout: float | None
    wait: float | None
    priority: int | None
    callback_url: str | None
    reason: str | None


@dataclass(frozen=True, slots=True)
class ToolCall:
    provider: Literal["openai", "openai-responses", "anthropic", "gemini"]
    id: str | None
    name: str
    arguments: Any
    # The model ran out of tokens within this call, so its arguments may look whole and not be.
    cut_short: bool = False


def read_tool_calls(answer: object) -> list[ToolCall]:
    """The calls in a whole response, a message, a list of calls or parts, or one call."""
    if answer is None:
        return []
    if not isinstance(answer, Sequence) or isinstance(answer, str | bytes):
        if not any(_get(answer, mark) is not None for mark in _MARKS):
            raise TypeError(
                f"A {type(answer).__name__} like this is not a model's answer. Pass the provider's finished "
                "response, its message, or a list of its tool calls."
            )
        answer = [answer]
    return [call for item in answer for call in _calls(item)]


_MARKS = (
    *("choices", "output", "candidates", "promptFeedback", "prompt_feedback", "message", "content", "role"),
    *("tool_calls", "parts", "type", "function", "functionCall", "function_call", "args"),
)
_OUT_OF_TOKENS = ("max_tokens", "model_context_window_exceeded", "length")


def _get(item: object, name: str) -> Any:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def _calls(item: object) -> Iterator[ToolCall]:
    kind, id, name, role = (_get(item, field) for field in ("type", "id", "name", "role"))
    if role in ("user", "tool", "system", "developer") or kind == "function_call_output":
        raise ValueError(
            "This holds earlier turns, whose calls would run again. Pass only the model's latest answer."
        )
    if function := _get(item, "function"):
        yield ToolCall("openai", id, _get(function, "name") or "", _get(function, "arguments"))
    elif kind == "function_call":
        cut_short = _get(item, "status") == "incomplete"
        yield ToolCall(
            "openai-responses", _get(item, "call_id"), name or "", _get(item, "arguments"), cut_short
        )
    elif kind == "tool_use":
        yield ToolCall("anthropic", id, name or "", _get(item, "input"))
    # A message's `function_call` is OpenAI's retired field, which some services fill beside `tool_calls`.
    elif role is None and (function := _get(item, "functionCall") or _get(item, "function_call")):
        yield ToolCall("gemini", _get(function, "id"), _get(function, "name") or "", _get(function, "args"))
    elif _get(item, "delta") is not None:
        raise TypeError("This is a piece of a stream. Pass the finished response.")
    elif kind == "tool_call":
        raise TypeError("This is a framework's tool call. Pass the provider's own, or give it to invoke().")
    elif name and kind is None and role is None:
        yield ToolCall("gemini", id, name, _get(item, "args"))
    elif kind in (None, "message"):
        yield from _calls_within(item)


def _calls_within(item: object) -> Iterator[ToolCall]:
    held: Sequence[object] = ()
    # Only the first that it has: Gemini's response also offers its candidate's parts as its own.
    for field in ("choices", "candidates", "message", "tool_calls", "output", "content", "parts"):
        if (value := _get(item, field)) and not isinstance(value, str):
            held = value if isinstance(value, Sequence) else [value]
            # These are alternatives, and running them all would repeat their writes.
            held = held[:1] if field in ("choices", "candidates") else held
            break
    out_of_tokens = (_get(item, "stop_reason") or _get(item, "finish_reason")) in _OUT_OF_TOKENS
    for part in held:
        calls = list(_calls(part))
        if calls and out_of_tokens and part is held[-1]:
            calls[-1] = replace(calls[-1], cut_short=True)
        yield from calls


def tool_result(reply: Reply) -> str:
    """What to tell a model of a reply, for a framework that runs each tool call through `invoke`."""
    return jsonio.unmarked(jsonio.text(jsonio.marked(for_model(reply), ExactNumber)))


def result_messages(calls: Sequence[ToolCall], replies: Sequence[Reply]) -> list[Message]:
    """What to append to the conversation after the model's own message."""
    messages: list[Message] = []
    blocks: list[Message] = []
    parts: list[Message] = []
    for call, reply in zip(calls, replies, strict=True):
        failed = is_error(reply)
        if call.provider == "gemini":
            # Its package takes an object, and would round a long number.
            told = jsonio.map_leaves(
                for_model(reply), lambda leaf: str(leaf) if isinstance(leaf, ExactNumber) else leaf
            )
            response = {"name": call.name, "response": {"error" if failed else "output": told}}
            parts.append({"functionResponse": response | ({"id": call.id} if call.id else {})})
            continue
        text = tool_result(reply)
        if call.provider == "openai":
            messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
        elif call.provider == "openai-responses":
            messages.append({"type": "function_call_output", "call_id": call.id, "output": text})
        else:
            blocks.append(
                {"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": failed}
            )
    if blocks:
        messages.append({"role": "user", "content": blocks})
    if parts:
        messages.append({"role": "user", "parts": parts})
    return messages
