"""Who sees what of a trace entry. An app learns from its own no more than its replies told it."""

import asyncio
from typing import Any, NotRequired, TypedDict, cast

from agent_reach.calls.outgoing import Basis, with_requests
from agent_reach.calls.present import CUT
from agent_reach.calls.redacted import redacted, withheld
from agent_reach.catalog.catalog import Catalog, UnknownVersion
from agent_reach.observe.logs import log
from agent_reach.policy.redaction import Redactor
from agent_reach.protocol.replies import Reply, ReplyError
from agent_reach.protocol.requests import Caller
from agent_reach.schema.repair_notes import RepairView

Entry = dict[str, Any]

# A kind may add any fact to an attempt, so an app gets only these.
_APPS_FACTS = frozenset(
    {"offset_ms", "duration_ms", "outcome", "code", "span_id", "status", "grpc_status", "exit_code"}
    | {"reused", "dns_ms", "connect_ms", "response_ms"}
)
_EXCHANGE = ("request", "answer", "message")
# A call that the gateway made holds what it took from bound params, or from results that the app never saw.
_UNSEEN: Entry = {"params_sent": None, "params": {}, "repairs": [], "result": None, "meta": None}


class TraceView(TypedDict):
    """An entry as an operator sees it. That of a request which was refused unread has few of the parts."""

    id: str
    trace_id: str
    kind: str
    tenant: str | None
    app_id: str | None
    session_id: str | None
    user_id: str | None
    # Only of a user who was proven.
    user_key: str | None
    action: str | None
    version: str | None
    task_id: str | None
    status: str
    code: str | None
    started_at: float
    duration_ms: float
    connector: str | None
    app: str | None
    address: str | None
    # Each kind adds facts of its own.
    attempts: list[dict[str, Any]]
    error: dict[str, Any] | None
    agent_id: NotRequired[str | None]
    parent: NotRequired[dict[str, Any] | None]
    origin: NotRequired[str]
    # Its app cannot see it: a workflow lent it scopes, or sent it values that the policy hides.
    private: NotRequired[bool]
    mode: NotRequired[str]
    # The rules that asked for an approval. An action's own has the action's name.
    held_by: NotRequired[list[str]]
    reason: NotRequired[str | None]
    idempotency_key: NotRequired[str | None]
    traceparent: NotRequired[str]
    params_sent: NotRequired[Any]
    params: NotRequired[Any]
    bound: NotRequired[list[str]]
    repairs: NotRequired[list[Any]]
    # The same in parts, when an operator reads one trace.
    repairs_made: NotRequired[list[RepairView]]
    # Only if an attempt is `maybe_done`.
    effect: NotRequired[str]
    result: NotRequired[Any]
    meta: NotRequired[dict[str, Any]]
    replayed: NotRequired[bool]
    truncated: NotRequired[bool]
    degraded: NotRequired[bool]
    warnings: NotRequired[list[str]]
    cut_in_trace: NotRequired[list[str]]


def for_app(entry: Entry, redactor: Redactor | None = None) -> Entry:
    if redactor and entry["status"] != "rejected":
        entry = _redacted(entry, redactor)
    shown = {name: value for name, value in entry.items() if name not in ("basis", "bound")}
    shown["attempts"] = [
        {name: fact for name, fact in each.items() if name in _APPS_FACTS} for each in entry["attempts"]
    ]
    if entry["kind"] == "lookup" and entry["error"]:
        shown["error"] = entry["error"] | {"message": "The lookup failed.", "details": None}
    if entry["kind"] == "lookup":
        shown["warnings"] = []
    if entry.get("origin") or entry.get("parent") or entry["kind"] == "probe":
        return shown | _UNSEEN
    if bound := entry.get("bound"):
        shown["params"] = {name: value for name, value in entry["params"].items() if name not in bound}
    return shown


def _redacted(entry: Entry, redactor: Redactor) -> Entry:
    error = ReplyError(**entry["error"]) if entry.get("error") else None
    # A cut names the file that has the true values.
    meta = {key: value for key, value in (entry.get("meta") or {}).items() if key != "cut"}
    warnings = [each for each in entry.get("warnings", ()) if not each.startswith(CUT)]
    reply = Reply(entry["status"], entry.get("result"), error, warnings=warnings, meta=meta)
    try:
        reply = redacted(reply, redactor, cut=True)
    except Exception:  # noqa: BLE001 - the rest of the trace is still of use
        reply = withheld(reply, "read")
    wire = reply.to_dict()
    return entry | {"result": wire["data"]} | {key: wire[key] for key in ("error", "warnings", "meta")}


def in_brief(entry: Entry) -> TraceView:
    """For an operator, without requests and answers."""
    attempts = [{k: v for k, v in each.items() if k not in _EXCHANGE} for each in entry["attempts"]]
    shown = {name: value for name, value in entry.items() if name != "basis"}
    return cast("TraceView", shown | {"attempts": attempts})


async def in_full(entry: Entry, catalog: Catalog) -> TraceView:
    """For an operator, with the requests that were not stored."""
    if not (stored := entry.get("basis")):
        return in_brief(entry)
    version_id, *context = stored
    try:
        version = await catalog.version(version_id)
    except UnknownVersion:
        return in_brief(entry) | {"attempts": entry["attempts"]}
    caller = Caller(entry["tenant"], entry["app_id"], entry["app"], entry["user_id"], entry["session_id"])
    cut = "params" in entry.get("cut_in_trace", ())
    basis = Basis(caller, entry["params"], cut, entry["trace_id"], entry.get("traceparent"), *context)
    attempts = entry["attempts"]
    try:
        action = version.actions[entry["action"]]
        attempts = await asyncio.to_thread(with_requests, attempts, action, basis, rebuilt=True)
    except Exception:  # noqa: BLE001 - a kind's fault must not hide the rest of the trace
        log.exception("a request could not be rebuilt", action=entry["action"])
    return in_brief(entry) | {"attempts": attempts}
