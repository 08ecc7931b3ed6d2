"""From the params of a `tools/call` to a `Request`. Pure, and free of the MCP SDK."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import msgspec

from agent_reach.api import invoke
from agent_reach.api.mcp.response_stream import ResponseStream
from agent_reach.api.mcp.results import DEFAULT_WAIT, FOR_A_USER, META_PREFIX
from agent_reach.calls.context import Request
from agent_reach.identity.authentication import USER_TOKEN, Authenticator, Principal
from agent_reach.observe.trace_rows import McpMessage
from agent_reach.protocol.ids import trace_id_of, valid_traceparent
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.requests import Label, Metadata

_FROM_META = ("session_id", "user_id", "agent_id", "idempotency_key", "wait", "timeout", "fields", "reason")
_TOKEN, _USER_ID = f"{META_PREFIX}user_token", f"{META_PREFIX}user_id"
_FROM_HEADERS = {"session_id": "x-reach-session", "user_id": "x-reach-user", "wait": "x-reach-wait"}


@dataclass(frozen=True, slots=True)
class Sender:
    """An authenticated request: whom it is for, its lower-case headers, its size and its response."""

    principal: Principal
    headers: Mapping[str, str]
    size: int
    stream: ResponseStream
    # Only if spans are exported.
    message: McpMessage | None = None

    @property
    def signed(self) -> bool:
        return "x-reach-signature" in self.headers


async def with_user(
    authenticator: Authenticator, principal: Principal, headers: Mapping[str, str], document: Any
) -> Principal:
    """Raises `Refusal`."""
    params = document.get("params") if type(document) is dict else None
    meta = params.get("_meta") if type(params) is dict else None
    token, user_id = (meta.get(_TOKEN), meta.get(_USER_ID)) if type(meta) is dict else (None, None)
    if token is None and USER_TOKEN not in headers:
        app = principal.app
        if not (app.vouch_for_users or app.require_user):
            return principal
        # An older client's answer to a question, which only the user who was asked may give.
        if (
            app.vouch_for_users
            and type(document) is dict
            and "method" not in document
            and "x-reach-user" in headers
        ):
            return await authenticator.with_user(principal, headers, None, None)
        # A client that proves its user in `_meta` has no way to do so as it connects.
        if type(document) is not dict or document.get("method") not in FOR_A_USER:
            return principal
    return await authenticator.with_user(principal, headers, token, user_id)


def trace_id_for(sender: Sender, params: Mapping[str, Any]) -> str:
    return trace_id_of(_traceparent(sender, params))


def _traceparent(sender: Sender, params: Mapping[str, Any]) -> str | None:
    """`_meta` comes first: a header may belong to the connection, and `_meta` to this call."""
    parent = (params.get("_meta") or {}).get("traceparent")
    return valid_traceparent(parent if isinstance(parent, str) else sender.headers.get("traceparent"))


def request_of(sender: Sender, params: Mapping[str, Any], trace_id: str) -> Request:
    """Raises `Refusal`."""
    request = {
        "action": checked_name(params["name"]),
        "params": params.get("arguments") or {},
        "metadata": _metadata(sender, params.get("_meta") or {}),
    }
    headers = {**sender.headers, "traceparent": _traceparent(sender, params) or ""}
    if isinstance((meta := params.get("_meta") or {}).get("traceparent"), str):
        # The header's state goes with the header's parent.
        headers["tracestate"] = state if isinstance(state := meta.get("tracestate"), str) else ""
    made = invoke.request_of(sender.principal, request, trace_id, headers, sender.size)
    return msgspec.structs.replace(made, mcp=sender.message) if sender.message else made


def message_of(headers: Mapping[str, str], document: Any) -> McpMessage | None:
    if not isinstance(document, dict) or not isinstance(params := document.get("params"), dict):
        return None
    name = params.get("name") if document.get("method") == "prompts/get" else None
    return McpMessage(
        document.get("method", ""), name, headers.get("mcp-protocol-version"), document.get("id")
    )


def session_of(sender: Sender, meta: Mapping[str, Any]) -> str | None:
    """Whose tools a `tools/list` asks for. Raises `Refusal`."""
    metadata = _metadata(sender, meta)
    user = sender.principal.user
    return metadata.session_id or (user.id if user else metadata.user_id)


class _Named(msgspec.Struct):
    """msgspec works out a struct's type once, and a bare `Label` on every call."""

    name: Label


def checked_name(name: str) -> str:
    try:
        return msgspec.convert({"name": name}, _Named).name
    except msgspec.ValidationError:
        raise Refusal("unknown_action", "No tool has such a name. Use a name from the tool list.") from None


def _metadata(sender: Sender, meta: Mapping[str, Any]) -> Metadata:
    given = {
        key.removeprefix(META_PREFIX): value
        for key, value in meta.items()
        if key.startswith(META_PREFIX) and value is not None and key != _TOKEN
    }
    if given and (unknown := given.keys() - _FROM_META):
        raise _invalid(
            f"_meta takes no {META_PREFIX}{min(unknown)[:80]}. Use one of {', '.join(_FROM_META)}."
        )
    metadata = _checked(given, "_meta") if given else Metadata()

    in_headers = {
        field: unquote(value) for field, name in _FROM_HEADERS.items() if (value := sender.headers.get(name))
    }
    if in_headers and sender.signed:
        raise _invalid("A signature does not cover the session, user and wait headers. Send them in _meta.")
    from_headers = _checked(in_headers, "A header") if in_headers else None
    for field in in_headers:
        value = getattr(from_headers, field)
        if field not in given:
            setattr(metadata, field, value)
        elif field != "wait" and value != getattr(metadata, field):
            raise _invalid(f"The {_FROM_HEADERS[field].title()} header and _meta differ. Send one {field}.")

    # Rules and limits trust these as the app's word, and here no app stands between them and the user.
    if sender.principal.consent and (metadata.session_id or metadata.agent_id):
        raise _invalid(
            "A client that signs in by OAuth cannot choose a session_id or agent_id. Leave them out."
        )
    metadata.from_model = True
    if metadata.wait is None:
        metadata.wait = DEFAULT_WAIT
    return metadata


def _checked(values: Mapping[str, Any], place: str) -> Metadata:
    try:
        return msgspec.convert(values, Metadata, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid(f"{place} has a wrong value: {str(error)[:300]}. Correct it in the client.") from None


def _invalid(message: str) -> Refusal:
    return Refusal("invalid_request", message)
