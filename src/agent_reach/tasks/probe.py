"""Asking a system, through an action's `reconcile`, whether a write took effect."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from agent_reach.calls.approval import hold_if_needed, with_request
from agent_reach.calls.call import Call, Handler
from agent_reach.calls.masking import Mask
from agent_reach.calls.prepare import prepared
from agent_reach.calls.records import opening_for
from agent_reach.calls.trace import entry_for
from agent_reach.catalog.catalog import Catalog
from agent_reach.ledger.store import Opening, TaskRecord
from agent_reach.manifest.expressions import ExpressionError, evaluate, root_fields
from agent_reach.manifest.models import Compensate, Reconcile
from agent_reach.observe.alerts import Alerts
from agent_reach.observe.traces import Traces
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.protocol.requests import Metadata, Mode
from agent_reach.schema.results import cut_to_size

# Under the lease of a claimed check.
PROBE_TIMEOUT = 30.0
_MAX_EVIDENCE_BYTES = 4096


@dataclass(frozen=True, slots=True)
class Finding:
    # None: the probe settles nothing.
    applied: bool | None
    # What stands for the write's lost result.
    data: Any
    detail: dict[str, Any]
    # What `applied` was evaluated on.
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return "inconclusive" if self.applied is None else "applied" if self.applied else "not_applied"


def companion_call(
    catalog: Catalog, write: Call, rule: Reconcile | Compensate, data: Any, mode: Mode
) -> Call:
    """The call that reconciles or undoes `write`, for the same caller. Raises `Refusal`."""
    action = catalog.companion(write.app, write.action, rule.action, write.session)
    if action is None or (action.effect == "read") != isinstance(rule, Reconcile):
        raise Refusal("unknown_action", f"{rule.action} is no longer served, or its effect has changed.")
    facts = {
        "params": write.params,
        "data": data,
        "caller": asdict(write.caller),
        "task": {"id": write.task_id},
    }
    try:
        params = evaluate(rule.params, facts) if rule.params else {}
    except ExpressionError as error:
        raise Refusal("invalid_params", f"{error}.") from None
    if not isinstance(params, dict):
        raise Refusal("invalid_params", f"`{rule.params}` does not give an object.")
    # Dropping a filter that has no value would find, or undo, somebody else's record.
    if not action.spec.internal and (empty := [name for name, value in params.items() if value is None]):
        raise Refusal("invalid_params", f"`{rule.params}` gives no value for {empty[0]}.")
    about = write.metadata
    metadata = Metadata(user_id=about.user_id, session_id=about.session_id, agent_id=about.agent_id)
    call = Call(write.app, action.name, params, metadata, write.trace_id, mode)
    call.traceparent = write.traceparent
    call.use(action)
    call.inherited = Mask(write, Reply("success", data)).values
    call.params, call.repairs = prepared(call, action)
    if problems := action.spec.unsendable(call.params):
        raise Refusal("invalid_params", " ".join(problems))
    if isinstance(rule, Compensate):
        hold_if_needed(call)
    return call


def opening_to_undo(call: Call, done: TaskRecord, alerts: Alerts) -> Opening:
    """An undo is no duplicate of anything."""
    opening = with_request(opening_for(call), alerts)
    opening.task.request["undoes"] = done.id
    return replace(opening, blocked_by_unfinished=False, blocked_by_recent=False)


class Prober:
    def __init__(self, catalog: Catalog, execute: Handler, traces: Traces) -> None:
        self._catalog = catalog
        self._execute = execute
        self._traces = traces

    async def ask(self, write: Call, rule: Reconcile, recorded: Any) -> Finding:
        try:
            call = companion_call(self._catalog, write, rule, recorded, "sync")
        except Refusal as refusal:
            return Finding(
                None,
                None,
                {
                    "probe": rule.action,
                    "problem": Mask(write, Reply("success", recorded)).clean(str(refusal)),
                },
            )
        call.budget = min(call.action.timeout, PROBE_TIMEOUT)
        reply = await self._execute(call)
        # The app can read this trace, and may have no right to the probe's data. That goes in the evidence.
        self._traces.add(entry_for(call, replace(reply, data=None, task_id=write.task_id), "probe"))
        answer = reply.to_dict()
        facts = {
            "params": write.params,
            "data": reply.data,
            "error": answer["error"],
            "task": {"id": write.task_id},
        }
        try:
            data = evaluate(rule.result, facts) if rule.result else reply.data
        except ExpressionError:
            data = None
        call.inherited += Mask(write, Reply("success", data)).values
        mask = Mask(call, reply)
        shown = mask.reply.to_dict()
        seen, _ = cut_to_size(
            {"params": mask.params, "data": shown["data"], "error": shown["error"]}, _MAX_EVIDENCE_BYTES
        )
        detail = {"probe": rule.action, "status": reply.status, **seen}
        # A refusal has no data, which would read as "not there" unless the author thought of refusals.
        if not (reply.ok or (reply.status == "business_error" and "error" in root_fields(rule.applied))):
            return Finding(None, None, detail)
        try:
            applied = evaluate(rule.applied, facts)
        except ExpressionError as error:
            return Finding(None, None, detail | {"problem": mask.clean(f"{error}.")})
        if not isinstance(applied, bool):
            return Finding(None, None, detail | {"problem": f"`{rule.applied}` is neither true nor false."})
        return Finding(applied, data, detail, facts)
