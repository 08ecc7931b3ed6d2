"""From a tool's result to an outcome."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from agent_reach.connectors import tolerant
from agent_reach.connectors.base import Failure, Outcome, Success
from agent_reach.connectors.mcp.rpc import Message, garbled, warnings_of
from agent_reach.protocol import jsonio
from agent_reach.protocol.jsonio import map_leaves

_OMITTED = "[binary content omitted]"
_SHOWN: tuple[str, ...] = ("uri", "name", "description", "mimeType", "text")


def outcome_of(result: Message, judge: Callable[[str], Failure]) -> Outcome:
    """`judge` says what an error's text proves."""
    if result.get("resultType", "complete") != "complete":
        return garbled("The tool did not finish: it asked for input or began a task, which is not supported.")
    content = result.get("content")
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    failed, structured = bool(result.get("isError")), result.get("structuredContent")
    try:
        jsonio.check_depth([structured, blocks])
    except jsonio.TooDeep as error:
        if not failed:
            return Success(None, f"the answer is not usable JSON ({error})")
        structured, blocks = None, [block for block in blocks if _text(block)]
    if binaries := set(filter(None, map(_binary, blocks))):
        structured = _without(binaries, structured)
    if failed:
        said = "\n".join(filter(None, map(_text, blocks)))
        said = said or (jsonio.text(structured) if structured else "The tool failed, and gave no reason.")
        return judge(said)
    data, warnings = structured, list(warnings_of(result))
    if data is None and blocks:
        parts = [_part(block, warnings) for block in blocks]
        data = parts[0] if len(parts) == 1 else parts
    try:
        jsonio.check_depth(data)
    except jsonio.TooDeep as error:
        return Success(None, f"the answer is not usable JSON ({error})")
    return Success(data, size=len(jsonio.dumps(data)), warnings=tuple(dict.fromkeys(warnings)))


def _text(block: Message) -> str | None:
    text = block.get("text")
    return text if block.get("type") == "text" and isinstance(text, str) else None


def _inner(block: Message) -> Message:
    return resource if isinstance(resource := block.get("resource"), dict) else block


def _binary(block: Message) -> str | None:
    data = _inner(block).get("blob", block.get("data"))
    return data if isinstance(data, str) else None


def _part(block: Message, warnings: list[str]) -> Any:
    if (text := _text(block)) is not None:
        # As over HTTP, `00123` or `true` is text.
        if text.lstrip().startswith(("{", "[")):
            with suppress(jsonio.JsonError):
                value, mended = tolerant.loads(text)
                warnings += mended
                return value
        return text
    inner = _inner(block)
    kept = {key: inner[key] for key in _SHOWN if key in inner}
    if data := _binary(block):
        kept["omitted_bytes"] = len(data.rstrip("=")) * 3 // 4
    return {"type": block.get("type"), **kept}


def _without(binaries: set[str], value: Any) -> Any:
    """Servers repeat an image in `structuredContent`."""
    return map_leaves(value, lambda leaf: _OMITTED if isinstance(leaf, str) and leaf in binaries else leaf)
