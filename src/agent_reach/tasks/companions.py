"""The calls that a task's manifest names: its probe, its poll and its undo."""

from typing import Any

from msgspec.structs import replace

from agent_reach.calls.context import Request, Run
from agent_reach.calls.layers.accounts import NOBODY
from agent_reach.calls.layers.prepare import prepared, require_sendable
from agent_reach.calls.masking import Masker
from agent_reach.calls.redactions import Redactions
from agent_reach.catalog.catalog import Catalog
from agent_reach.ledger.task import OriginKind
from agent_reach.manifest.expressions import ExpressionError, json_of
from agent_reach.manifest.models import Compensate, Poll, Reconcile
from agent_reach.protocol.jsonio import Packed
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.protocol.requests import Metadata
from agent_reach.schema.budget import OverBudget
from agent_reach.schema.repair import EMPTY

# Under the lease of a claimed check.
PROBE_TIMEOUT = 30.0
Rule = Reconcile | Poll | Compensate
# For a job that a sender was following. Its reader fails until there is a result.
LOST_JOB = Poll.model_construct(action="tasks/get", params="job", done="`true`")
_ORIGINS: dict[type[Rule], OriginKind] = {Reconcile: "probe", Poll: "poll", Compensate: "undo"}


class Companions:
    def __init__(self, catalog: Catalog, masker: Masker, redactions: Redactions) -> None:
        self._redactions = redactions
        self._catalog = catalog
        self._masker = masker

    def request(self, write: Run, rule: Rule, data: Any) -> Request:
        """For the write's own caller. Raises `Refusal`, with no sensitive value in it."""
        mask = self._masker.of(write, Reply("success", data))
        try:
            return replace(self._request(write, rule, data), inherited=mask.values)
        except Refusal as refusal:
            raise Refusal("invalid_params", mask.clean(str(refusal))) from None

    def _has_hidden(self, write: Run, data: Any) -> bool:
        if (redactor := self._redactions.of_run(write)) is None:
            return False
        try:
            # A workflow's result may hold a hidden value under any name.
            return bool(write.action.calls) or isinstance(data, Packed) or redactor.value(data) != data
        except OverBudget:
            return True

    def _request(self, write: Run, rule: Rule, data: Any) -> Request:
        asked, kind = write.request, _ORIGINS[type(rule)]
        action = (
            write.action.job_reader
            if rule is LOST_JOB
            else self._catalog.companion(asked.principal.app, write.action, rule.action, asked.session)
        )
        if action is None or (action.effect == "read") == (kind == "undo"):
            raise Refusal("unknown_action", f"{rule.action} is no longer served, or its effect has changed.")
        facts = {
            "params": write.params,
            "job" if kind == "poll" else "data": data,
            "caller": write.caller.facts(),
            "task": {"id": write.task_id},
        }
        try:
            params = json_of(rule.params, facts) if rule.params else {}
        except ExpressionError as error:
            raise Refusal("invalid_params", f"{error}.") from None
        if kind == "poll" and isinstance(params, str) and (params := action.spec.params_at(params)) is None:
            raise Refusal("invalid_params", f"`{rule.params}` gives no address that {rule.action} asks for.")
        if not isinstance(params, dict):
            raise Refusal("invalid_params", f"`{rule.params}` does not give an object.")
        # Dropping a filter that has no value would find, or undo, somebody else's record.
        if not action.spec.internal and (empty := [name for name, value in params.items() if value is None]):
            raise Refusal("invalid_params", f"`{rule.params}` gives no value for {empty[0]}.")
        about, timeout = asked.metadata, PROBE_TIMEOUT if kind == "probe" else None
        origin = asked.origin.companion(kind, task_id=write.task_id, serves=write.holders)
        if kind == "undo" and self._has_hidden(write, data):
            origin = replace(origin, private=True)
        request = Request(
            asked.principal,
            action.name,
            params,
            Metadata(None, about.session_id, about.user_id, about.agent_id, timeout),
            asked.trace_id,
            "async" if kind == "undo" else "sync",
            asked.traceparent,
            tracestate=asked.tracestate,
            origin=origin,
            action=action,
            accounts=dict.fromkeys(write.action.version.manifest.credential_names(), NOBODY)
            | write.admitted.accounts,
        )
        # So that a contract which can never be met is told from a refusal that may pass.
        sent, repairs = prepared(request, action)
        if blank := [note.removesuffix(f": {EMPTY}") for note in repairs if note.endswith(EMPTY)]:
            raise Refusal("invalid_params", f"`{rule.params}` gives no value for {blank[0]}.")
        require_sendable(action, sent)
        return request
