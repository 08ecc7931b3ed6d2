"""All that the clients decide, without I/O.

A plan is a generator. It yields a request to send, and is given the response or the error; or it yields
seconds to pause. What it returns is the method's result.
"""

import json
import logging
import os
import random
from collections.abc import Callable, Generator, Mapping
from typing import Any, Literal, TypedDict, TypeVar
from urllib.parse import quote, urlencode

import httpx
import msgspec

from agent_reach.protocol import jsonio
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Reply, ReplyError, Task, rejected
from agent_reach.protocol.requests import MAX_BODY_BYTES, MAX_WAIT
from agent_reach.sdk.endpoint import Endpoint
from agent_reach.sdk.errors import GatewayUnreachable, RequestRefused

T = TypeVar("T")
Answer = httpx.Response | httpx.RequestError
Plan = Generator[httpx.Request | float, Any, T]
ToolFormat = Literal["reach", "openai", "openai-responses", "anthropic", "gemini"]

# Time for the network and the gateway's own work, on top of the time that it was told to take.
GRACE = 5.0
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 5.0
_LOOKUP_PATIENCE = 30.0
_LONGEST_TIMEOUT = 30 * 86400
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.LocalProtocolError)

_log = logging.getLogger("agent_reach.client")


class CallMetadata(TypedDict, total=False):
    """The keywords of `invoke`. None is the same as leaving one out."""

    idempotency_key: str | None
    session_id: str | None
    user_id: str | None
    agent_id: str | None
    timeout: float | None
    wait: float | None
    priority: int | None
    callback_url: str | None
    fields: list[str] | None
    reason: str | None
    allow_duplicate: bool | None
    from_model: bool | None


class _Tools(msgspec.Struct):
    tools: list[dict[str, Any]]
    warnings: list[str] = []


class Planner:
    """The state and the decisions that both clients share."""

    def __init__(self, endpoint: Endpoint, max_retries: int) -> None:
        if max_retries < 0:
            raise ValueError("max_retries must be 0 or more.")
        self._endpoint = endpoint
        self._tries = max_retries + 1

    def invoke(self, action: str, params: Mapping[str, Any] | str | None, given: CallMetadata) -> Plan[Reply]:
        if unknown := sorted(given.keys() - CallMetadata.__optional_keys__):
            known = ", ".join(CallMetadata.__annotations__)
            raise TypeError(
                f"invoke() has no keyword {unknown[0]!r}. Put params in a dict; it takes {known}."
            )
        key = given.get("idempotency_key") or new_id()
        metadata = {name: value for name, value in given.items() if value is not None}
        metadata["idempotency_key"] = key
        body = _encode({"action": action, "params": {} if params is None else params, "metadata": metadata})
        if len(body) > MAX_BODY_BYTES:
            # The gateway may hang up part way through such a body, which would look like a lost reply.
            return rejected("too_large", "The request is over 1 MiB. Send less, and pass files as links.")
        # Only the gateway knows the action's timeout, so without the caller's this is a last resort.
        patience = min(max(given.get("timeout") or MAX_WAIT, 0), _LONGEST_TIMEOUT) + GRACE
        # Chosen here, so that all tries share a trace, and a call that got no answer can be looked up.
        trace_id = new_id()
        # Once a try may have arrived, only the call's own outcome can settle it: no refusal can.
        in_doubt = False

        for number in range(self._tries):
            if number:
                yield _pause(number)
            request = self._endpoint.request("POST", "/v1/invoke", body, patience)
            request.headers["traceparent"] = f"00-{trace_id}-{os.urandom(8).hex()}-01"
            answer: Answer = yield request
            reply = _read(answer, Reply.from_dict)
            if reply and not (in_doubt and reply.status == "rejected"):
                return _with_key(reply, key)
            in_doubt = in_doubt or _may_have_arrived(answer)
            if not (reply.error and reply.error.retryable if reply else _worth_repeating(answer)):
                break

        if not in_doubt:
            raise self._unreachable(answer, "The call was not run.")
        message = (
            "The gateway may have received this call, but its answer never came, so it may have taken "
            "effect. Repeat it only under the same idempotency key."
        )
        last = f"{reply.error.code}: {reply.error.message}" if reply and reply.error else _describe(answer)
        details = {"idempotency_key": key, "last_try": last}
        return Reply(
            "unknown", error=ReplyError("no_answer", message, True, None, details), trace_id=trace_id
        )

    def get_task(self, task_id: str, wait: float | None) -> Plan[Task]:
        target = f"/v1/tasks/{_segment(task_id, 'task_id')}{_query(wait=wait)}"
        return self._get(target, Task, _LOOKUP_PATIENCE + min(max(wait or 0, 0), MAX_WAIT))

    def get_trace(self, trace_id: str) -> Plan[dict[str, Any]]:
        return self._get(f"/v1/traces/{_segment(trace_id, 'trace_id')}", dict[str, Any], _LOOKUP_PATIENCE)

    def tools(self, format: str, tag: str | None) -> Plan[list[dict[str, Any]]]:
        if format == "openapi":
            raise ValueError("`openapi` is a document, not a list. Fetch /v1/tools?format=openapi for it.")
        found = yield from self._get(f"/v1/tools{_query(format=format, tag=tag)}", _Tools, _LOOKUP_PATIENCE)
        for warning in found.warnings:
            _log.warning("%s", warning)
        return found.tools

    def _get(self, target: str, model: type[T], patience: float) -> Plan[T]:
        for number in range(self._tries):
            if number:
                yield _pause(number)
            answer: Answer = yield self._endpoint.request("GET", target, b"", patience)
            if isinstance(answer, httpx.Response) and answer.is_success:
                if (found := _read(answer, lambda wire: msgspec.convert(wire, model))) is not None:
                    return found
            elif refusal := _read(answer, Reply.from_dict):
                raise RequestRefused(refusal)
            if not _worth_repeating(answer):
                break
        raise self._unreachable(answer, "Nothing was fetched.")

    def _unreachable(self, answer: Answer, outcome: str) -> GatewayUnreachable:
        error = GatewayUnreachable(
            f"No gateway answered at {self._endpoint.address} ({_describe(answer)}). {outcome} "
            "Check gateway_url, and that `agent-reach serve` is running."
        )
        error.__cause__ = answer if isinstance(answer, Exception) else None
        return error


def _encode(request: dict[str, Any]) -> bytes:
    # Not msgspec, which writes NaN as null: the gateway would then drop that param and run the call.
    text = json.dumps(request, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain)
    return text.encode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else msgspec.to_builtins(value)


def _read(answer: Answer, convert: Callable[[Any], T]) -> T | None:
    """The answer's body, if it is the gateway's and not, say, a proxy's error page."""
    if not isinstance(answer, httpx.Response):
        return None
    try:
        return convert(jsonio.trusted_loads(answer.content))
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        return None


def _may_have_arrived(answer: Answer) -> bool:
    if isinstance(answer, httpx.Response):
        # A proxy turns a request away with a 3xx or 4xx. With a 5xx it may have passed it on first.
        return answer.status_code in (408, 499) or not 300 <= answer.status_code < 500
    return not isinstance(answer, _NEVER_SENT)


def _worth_repeating(answer: Answer) -> bool:
    if isinstance(answer, httpx.Response):
        return answer.status_code == 429 or _may_have_arrived(answer)
    # After these, the time that the caller allowed is spent.
    return not isinstance(answer, httpx.ReadTimeout | httpx.WriteTimeout)


def _describe(answer: Answer) -> str:
    if isinstance(answer, httpx.Response):
        return f"HTTP {answer.status_code}, not in the gateway's format"
    return f"{type(answer).__name__}: {answer}".removesuffix(": ")


def _pause(number: int) -> float:
    return min(_FIRST_PAUSE * (1 << min(number - 1, 10)), _LONGEST_PAUSE) * random.uniform(0.5, 1)


def _with_key(reply: Reply, key: str) -> Reply:
    """A call that may be repeated says under which key."""
    if reply.error and reply.status in ("system_error", "unknown"):
        details = reply.error.details
        if not isinstance(details, dict):
            details = {} if details is None else {"upstream": details}
        reply.error.details = {**details, "idempotency_key": key}
    return reply


def _segment(text: str, name: str) -> str:
    if not text:
        raise ValueError(f"{name} is empty. Take it from a reply that has one.")
    return quote(text, safe="").replace(".", "%2E")


def _query(**values: object) -> str:
    query = urlencode({name: value for name, value in values.items() if value is not None}, quote_via=quote)
    return f"?{query}" if query else ""
