"""The request of an attempt, as its kind describes it. It is made from params that are already masked."""

import math
from collections.abc import Container
from typing import Any, NamedTuple
from urllib.parse import quote

from agent_reach.catalog.versions import Action
from agent_reach.connectors.base import Invocation, Outgoing
from agent_reach.connectors.kinds import kind_named
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.manifest.steps import Steps
from agent_reach.protocol import jsonio
from agent_reach.protocol.ids import traceparent_for
from agent_reach.protocol.requests import Caller
from agent_reach.schema.results import cut_to_size
from agent_reach.schema.secret_names import MASKED, hide_named

MAX_BODY_BYTES = 8 * 1024
MAX_HEAD_BYTES = 4 * 1024


class Basis(NamedTuple):
    """All that a call's request depends on, besides its action."""

    caller: Caller
    params: dict[str, Any]
    # `params` is only a part of them.
    cut: bool
    trace_id: str
    # The caller's.
    traceparent: str | None = None
    idempotency_key: str | None = None
    tracestate: str | None = None


def with_requests(
    attempts: list[dict[str, Any]], action: Action, basis: Basis, *, rebuilt: bool
) -> list[dict[str, Any]]:
    """Copies, each with a `request` if its kind can describe one."""
    shown = []
    for attempt in attempts:
        if "request" not in attempt and (request := request_for(action, basis, attempt.get("span_id"))):
            unsent = {"unsent": True} if rebuilt and _never_left(attempt) else {}
            attempt = attempt | {"request": request | {"rebuilt": rebuilt} | unsent}
        shown.append(attempt)
    return shown


def _never_left(attempt: dict[str, Any]) -> bool:
    """For one that stored no request, as a failed call does if that may have arrived.

    A statement or a mail that was refused before its commit stores none either, but was answered.
    """
    answered = attempt.get("status") or attempt.get("response_ms") is not None
    return attempt["outcome"] in ("not_done", "business") and not answered


def outgoing_for(action: Action, basis: Basis, span_id: str | None = None) -> Outgoing | None:
    """Nothing is sent. Raises `ValueError`. A kind's first may take long, as when a WSDL is read."""
    manifest, params = action.version.manifest, basis.params
    if action.version.problem or (describe := kind_named(manifest.kind).describe) is None:
        return None
    if rule := action.spec.deferred:
        # The completion address holds a token.
        params = params | rule.sent(REDACTED)
    traceparent = traceparent_for(basis.trace_id, basis.traceparent)
    if span_id:
        traceparent = traceparent[:36] + span_id + traceparent[52:]
    about = basis.caller, basis.trace_id, traceparent, basis.idempotency_key, math.inf, _nothing_lent
    with Steps(params):
        return describe(manifest, Invocation(action.spec, params, *about, tracestate=basis.tracestate))


def request_for(action: Action, basis: Basis, span_id: str | None = None) -> dict[str, Any] | None:
    """`outgoing_for`, masked and cut for a trace."""
    try:
        if (request := outgoing_for(action, basis, span_id)) is None:
            return None
    except ValueError as problem:
        return {"problem": str(problem)[:MAX_HEAD_BYTES]}
    exempt = action.not_secrets
    parts = {
        "address": (_shown(request.address, exempt), MAX_HEAD_BYTES),
        "headers": (
            {
                name: value if str(value).endswith(REDACTED) else _shown({name: value}, exempt)[name]
                for name, value in request.headers.items()
            },
            MAX_HEAD_BYTES,
        ),
        "body": (_shown(request.body, exempt), MAX_BODY_BYTES),
    }
    cuts = {name: cut_to_size(*part) for name, part in parts.items()}
    cut = basis.cut or any(was_cut for _, was_cut in cuts.values())
    return {"method": request.method, **{name: part for name, (part, _) in cuts.items()}, "cut": cut}


def _shown(value: Any, exempt: Container[str]) -> Any:
    """A manifest may hold a constant that is plainly a secret."""
    return jsonio.map_leaves(hide_named(value, [], exempt), unescaped)


def unescaped(leaf: Any) -> Any:
    for mark in (MASKED, REDACTED) if isinstance(leaf, str) else ():
        leaf = leaf.replace(quote(mark), mark)
    return leaf


async def _nothing_lent(name: str, scope: str | None) -> str:
    raise CredentialError("No credential is lent to describe a request.")
