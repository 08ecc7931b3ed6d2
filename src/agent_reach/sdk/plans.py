"""All that the clients decide, without I/O.

A plan is a generator. It yields a request to send, and is given the response or the error; or it yields
seconds to pause; or the function that gives a user's token, and is given what that returns or raises.
What it returns is the method's result.
"""

import copy
import logging
import math
import os
import random
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, Literal, TypeVar, cast
from urllib.parse import quote, urlencode

import httpx
import msgspec

from agent_reach.protocol.files import PREFIX
from agent_reach.protocol.replies import Reply, Task, rejected
from agent_reach.protocol.requests import MAX_BODY_BYTES, MAX_WAIT
from agent_reach.sdk import numbers
from agent_reach.sdk.calls import Call, CallMetadata, Params
from agent_reach.sdk.endpoint import Endpoint
from agent_reach.sdk.errors import GatewayUnreachable, RequestRefused
from agent_reach.sdk.events import EVENT_STREAM, is_event_stream
from agent_reach.sdk.files import File, Upload, is_download
from agent_reach.sdk.tool_calls import MODEL_WAIT, ToolCall, TurnMetadata
from agent_reach.sdk.users import UserToken, checked_token

T = TypeVar("T")
Answer = httpx.Response | httpx.RequestError
Plan = Generator[httpx.Request | float | Callable[[], object], Any, T]
Values = Sequence[str | int | float]
ToolFormat = Literal["reach", "openai", "openai-responses", "anthropic", "gemini"]

# On top of the time that the gateway was told to take. A locked database alone can add 10 s.
GRACE = 30.0
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 5.0
# Under the minute after which proxies commonly drop a silent request.
_LONG_POLL = 25.0
# How long past its caller's timeout `wait` listens for the last poll's answer.
_OVERTIME = 2.0
_LONGEST_OUTAGE = 300.0
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.LocalProtocolError)

_log = logging.getLogger("agent_reach.client")


class _Tools(msgspec.Struct):
    tools: list[dict[str, Any]]
    warnings: list[str] = []


class _Session(msgspec.Struct):
    session_id: str
    full: bool = False


class Planner:
    """The state and the decisions that both clients share."""

    def __init__(self, endpoint: Endpoint, max_retries: int) -> None:
        if max_retries < 0:
            raise ValueError("max_retries must be 0 or more.")
        self._endpoint = endpoint
        self._tries = max_retries + 1
        self._user_token: UserToken | None = None
        self._user_id: str | None = None
        self.session_id: str | None = None

    def for_user(self, token: UserToken | None, user_id: str | None) -> "Planner":
        if not (token or user_id) or (token is not None and user_id is not None):
            raise ValueError(
                "Give the user's token, or their user_id if the app vouches for users, but not both."
            )
        theirs = copy.copy(self)
        theirs._user_token, theirs._user_id = token, user_id
        return theirs

    def for_session(self, session_id: str) -> "Planner":
        _segment(session_id, "session_id")
        within = copy.copy(self)
        within.session_id = session_id
        return within

    def start_session(self, text: str, values: Values) -> Plan[str]:
        """A repeat can at worst leave a second session, which expires."""
        session = yield from self._ask("POST", "/v1/sessions", _Session)
        if text or values:
            yield from self.for_session(session.session_id).trust(text, values)
        return session.session_id

    def trust(self, text: str, values: Values) -> Plan[None]:
        if self.session_id is None:
            raise ValueError("This client has no session. Use the one that start_session returns.")
        if isinstance(values, str):
            raise TypeError("values is a list. Put a single value in one.")
        target = f"/v1/sessions/{_segment(self.session_id, 'session_id')}/trusted"
        body = msgspec.json.encode({"text": text, "values": list(values)})
        if (yield from self._ask("POST", target, _Session, body=body)).full:
            _log.warning("The session knows as many values as it can. Start a new one.")

    def call(self, action: str, params: Params, mode: str, given: CallMetadata) -> Call:
        if self._user_token and given.get("user_token") is None:
            given = {**given, "user_token": self._user_token}
        if self._user_id and given.get("user_id") is None:
            given = {**given, "user_id": self._user_id}
        if self.session_id and given.get("session_id") is None:
            given = {**given, "session_id": self.session_id}
        return Call(action, params, mode, given)

    def invoke(self, action: str, params: Params, mode: str, given: CallMetadata) -> Plan[Reply]:
        if mode not in ("sync", "async"):
            raise ValueError(f"mode is 'sync' or 'async', not {mode!r}. For chunks, use stream().")
        reply = yield from self.send(self.call(action, params, mode, given))
        assert isinstance(reply, Reply)
        return reply

    def send(self, call: Call) -> Plan[Reply | httpx.Response]:
        """The call's reply, or in `stream` mode the response whose events are still to be read."""
        if call.user_token is not None:
            call.prove((yield from _token(call.user_token)))
        if len(call.body) > MAX_BODY_BYTES:
            # The gateway may hang up part way through such a body, which would look like a lost reply.
            return rejected(
                "too_large", "The request is over 1 MiB. Send less, and upload files to /v1/files."
            )
        for number in range(self._tries):
            if number:
                yield _pause(number)
            request = self._endpoint.request("POST", "/v1/invoke", call.body, call.answer_within + GRACE)
            request.headers["traceparent"] = f"00-{call.trace_id}-{os.urandom(8).hex()}-01"
            if call.mode == "stream":
                request.headers["Accept"] = f"{EVENT_STREAM}, application/json"
            answer: Answer = yield request
            if isinstance(answer, httpx.Response) and is_event_stream(answer):
                return answer
            reply = _read(answer, Reply.from_dict)
            if reply and call.is_settled_by(reply):
                return call.with_key(reply)
            call.in_doubt = call.in_doubt or _may_have_arrived(answer)
            if not (reply.error and reply.error.retryable if reply else _worth_repeating(answer)):
                break
        if not call.in_doubt:
            raise self._unreachable(answer, "The call was not run.")
        return call.unanswered(reply or describe(answer))

    def wait(self, task: str | Reply, timeout: float | None) -> Plan[Reply]:
        current = task if isinstance(task, Reply) else None
        if current and current.status != "accepted":
            return current
        path = _task_path((task.task_id or "") if isinstance(task, Reply) else task)
        heard = time.monotonic()
        deadline = math.inf if timeout is None else heard + timeout
        setbacks = 0
        while True:
            asked = time.monotonic()
            left = max(deadline - asked, 0)
            hold = round(min(left, _LONG_POLL), 3)
            patience = min(hold + GRACE, left + _OVERTIME)
            answer = yield from self._as_user(self._request("GET", f"{path}?wait={hold}", patience))
            now = time.monotonic()
            refusal = None
            if found := _found(answer, Task):
                current, heard = found.result, now
                if current.status != "accepted":
                    return current
            elif refusal := _read(answer, Reply.from_dict):
                if not (refusal.error and refusal.error.retryable):
                    raise RequestRefused(refusal)
            elif not (current or isinstance(answer, httpx.RequestError) or _worth_repeating(answer)):
                # While a gateway restarts a proxy may say anything, but this one has never been seen.
                break
            if now >= deadline and current:
                return current
            if now >= deadline or now - heard > _LONGEST_OUTAGE:
                break
            # A gateway that is stopping answers at once, and must not be asked again as quickly.
            setbacks = 0 if found and now - asked >= hold / 2 else setbacks + 1
            if setbacks:
                yield min(_pause(setbacks), deadline - now)
        raise RequestRefused(refusal) if refusal else self._unreachable(answer, "The task is not affected.")

    def cancel(self, task_id: str) -> Plan[Task]:
        return self._ask("POST", f"{_task_path(task_id)}/cancel", Task)

    def confirm_connection(self, connection_id: str, user_id: str, code: str) -> Plan[dict[str, str]]:
        target = f"/v1/connections/{_segment(connection_id, 'connection_id')}/confirm"
        body = msgspec.json.encode({"user_id": user_id, "code": code})
        return self._ask("POST", target, dict[str, str], body=body)

    def get_task(self, task_id: str, wait: float | None) -> Plan[Task]:
        target = _task_path(task_id) + _query(wait=wait)
        return self._ask("GET", target, Task, min(max(wait or 0, 0), MAX_WAIT))

    def get_trace(self, trace_id: str) -> Plan[dict[str, Any]]:
        return self._ask("GET", f"/v1/traces/{_segment(trace_id, 'trace_id')}", dict[str, Any])

    def upload(self, upload: Upload) -> Plan[File]:
        """A repeat can at worst leave a second copy, which expires."""
        target = f"/v1/files{_query(name=upload.name, sha256=upload.sha256)}"
        return self._repeat(
            lambda: upload.as_body_of(self._request("POST", target, GRACE)),
            lambda answer: _found(answer, File),
            "It is safe to upload the file again.",
        )

    def download(self, file: str | Mapping[str, Any]) -> Plan[httpx.Response]:
        """The response, whose body is still to be read."""
        reference = file.get("file") if isinstance(file, Mapping) else file
        if not isinstance(reference, str) or not reference.startswith(PREFIX):
            raise ValueError(f"Give a file's reference, which begins with {PREFIX}, or the data that has it.")
        target = f"/v1/files/{_segment(reference.removeprefix(PREFIX), 'file')}"
        return self._repeat(
            lambda: self._request("GET", target, GRACE),
            lambda answer: answer if isinstance(answer, httpx.Response) and is_download(answer) else None,
            "Nothing was fetched.",
        )

    def tools(self, format: str, read_result: bool, **filters: str | None) -> Plan[Any]:
        target = f"/v1/tools{_query(format=format, read_result=read_result or None, **filters)}"
        return self._ask("GET", target, dict[str, Any]) if format == "openapi" else self._list(target)

    def search(
        self, query: str, limit: int, format: str, read_result: bool, **filters: str | None
    ) -> Plan[list[dict[str, Any]]]:
        if format == "openapi":
            raise ValueError("`openapi` is a document, not a list. Get it from generate_tool_definitions.")
        asked = _query(q=query, limit=limit, format=format, read_result=read_result or None, **filters)
        return self._list(f"/v1/tools/search{asked}")

    def _list(self, target: str) -> Plan[list[dict[str, Any]]]:
        found = yield from self._ask("GET", target, _Tools)
        for warning in found.warnings:
            _log.warning("%s", warning)
        return found.tools

    def turn(self, calls: list[ToolCall], concurrency: int, given: TurnMetadata) -> list[Plan[Reply]]:
        """A plan for each call. None of them raises, as that would lose the results of the others."""
        if unknown := sorted(given.keys() - TurnMetadata.__optional_keys__):
            known = ", ".join(TurnMetadata.__annotations__)
            raise TypeError(f"run_tool_calls has no keyword {unknown[0]!r}. It takes concurrency, {known}.")
        if concurrency < 1:
            raise ValueError("concurrency must be 1 or more.")
        metadata = cast(CallMetadata, {**given, "from_model": True})
        if metadata.get("wait") is None:
            metadata["wait"] = MODEL_WAIT
        return [self._tool_call(call, metadata) for call in calls]

    def _tool_call(self, asked: ToolCall, metadata: CallMetadata) -> Plan[Reply]:
        if asked.cut_short:
            return rejected("invalid_params", "This call was cut off by the token limit, and was not run.")
        if not isinstance(asked.arguments, Mapping | str | None):
            return rejected(
                "invalid_params", "The params must be one JSON object, with a key for each param."
            )
        try:
            call = self.call(asked.name, asked.arguments, "sync", metadata)
        except (ValueError, TypeError, RecursionError) as error:
            return rejected("invalid_params", f"The params are not valid JSON: {error}. Nothing was run.")
        try:
            if call.user_token is not None:
                call.prove((yield from _token(call.user_token)))
        except Exception as error:  # noqa: BLE001 - the caller's own function
            _log.warning("The user's token could not be had: %r", error)
            return rejected("unauthenticated", "The user must sign in again. Nothing was run.")
        try:
            reply = yield from self.send(call)
        except GatewayUnreachable as error:
            _log.warning("%s", error)
            return rejected(
                "unavailable", "The tools cannot be reached, so nothing was run. Try again later."
            )
        assert isinstance(reply, Reply)
        return reply

    def _request(self, method: str, target: str, patience: float, body: bytes = b"") -> httpx.Request:
        if self._user_id:
            # The signature covers the query, and no header.
            target += f"{'&' if '?' in target else '?'}{_query(user_id=self._user_id)[1:]}"
        request = self._endpoint.request(method, target, body, patience)
        if self.session_id:
            request.headers["X-Reach-Session"] = quote(self.session_id, safe="")
        return request

    def _as_user(self, request: httpx.Request) -> Plan[Answer]:
        if self._user_token:
            request.headers["X-Reach-User-Token"] = yield from _token(self._user_token)
        answer: Answer = yield request
        return answer

    def _ask(self, method: str, target: str, model: type[T], hold: float = 0, body: bytes = b"") -> Plan[T]:
        return self._repeat(
            lambda: self._request(method, target, hold + GRACE, body),
            lambda answer: _found(answer, model),
            "Nothing was fetched." if method == "GET" else "It may have arrived, and is safe to repeat.",
        )

    def _repeat(
        self, request: Callable[[], httpx.Request], wanted: Callable[[Answer], T | None], outcome: str
    ) -> Plan[T]:
        """A request that is safe to repeat."""
        for number in range(self._tries):
            if number:
                yield _pause(number)
            answer = yield from self._as_user(request())
            if (found := wanted(answer)) is not None:
                return found
            if refusal := _read(answer, Reply.from_dict):
                raise RequestRefused(refusal)
            if not _worth_repeating(answer):
                break
        raise self._unreachable(answer, outcome)

    def _unreachable(self, answer: Answer, outcome: str) -> GatewayUnreachable:
        error = GatewayUnreachable(
            f"No gateway answered at {self._endpoint.address} ({describe(answer)}). {outcome} "
            "Check gateway_url, and that `agent-reach serve` is running."
        )
        error.__cause__ = answer if isinstance(answer, Exception) else None
        return error


def _token(source: UserToken) -> Plan[str]:
    token = (yield source) if callable(source) else source
    if isinstance(token, Exception):
        raise token
    return checked_token(token)


def _found(answer: Answer, model: type[T]) -> T | None:
    if isinstance(answer, httpx.Response) and answer.is_success:
        return _read(answer, lambda wire: msgspec.convert(wire, model))
    return None


def _read(answer: Answer, convert: Callable[[Any], T]) -> T | None:
    """The answer's body, if it is the gateway's and not, say, a proxy's error page."""
    if not isinstance(answer, httpx.Response):
        return None
    try:
        return convert(numbers.loads(answer.content))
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


def describe(answer: Answer) -> str:
    if isinstance(answer, httpx.Response):
        return f"HTTP {answer.status_code}, not in the gateway's format"
    return f"{type(answer).__name__}: {answer}".removesuffix(": ")


def _pause(number: int) -> float:
    return min(_FIRST_PAUSE * (1 << min(number - 1, 10)), _LONGEST_PAUSE) * random.uniform(0.5, 1)


def _task_path(task_id: str) -> str:
    return f"/v1/tasks/{_segment(task_id, 'task_id')}"


def _segment(text: str, name: str) -> str:
    if not text:
        raise ValueError(f"{name} is empty. Take it from a reply that has one.")
    return quote(text, safe="").replace(".", "%2E")


def _query(**values: object) -> str:
    query = urlencode({name: value for name, value in values.items() if value is not None}, quote_via=quote)
    return f"?{query}" if query else ""
