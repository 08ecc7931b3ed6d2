"""Asking a system, through an action's `reconcile`, whether a write took effect."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from agent_reach.calls.context import Invoke, Run
from agent_reach.calls.masking import Masker
from agent_reach.calls.present import SAMPLE_BYTES, sampled, with_sample
from agent_reach.catalog.guards import broken_guard
from agent_reach.manifest.expressions import ExpressionError, evaluate, json_of, root_fields
from agent_reach.manifest.models import Reconcile
from agent_reach.net.offload import OffloadFailed, offload
from agent_reach.protocol.jsonio import Packed, unpacked
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.schema.results import cut_to_size
from agent_reach.tasks.companions import Companions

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


class Prober:
    def __init__(self, companions: Companions, invoke: Invoke, masker: Masker) -> None:
        self._companions = companions
        self._invoke = invoke
        self._masker = masker

    async def ask(self, write: Run, rule: Reconcile, recorded: Any) -> Finding:
        try:
            request = self._companions.request(write, rule, recorded)
        except Refusal as refusal:
            return Finding(None, None, {"probe": rule.action, "problem": str(refusal)})
        assert request.action is not None
        # It would be false whatever happened, and so let the write be done again.
        if broken := broken_guard(write.action, "probe", request.action):
            return Finding(None, None, {"probe": rule.action, "problem": broken})
        reply = await self._invoke(request)
        error = reply.to_dict()["error"]
        facts = {"params": write.params, "data": reply.data, "error": error, "task": {"id": write.task_id}}
        if isinstance(whole := reply.data, Packed):
            try:
                read = await offload(write.caller.tenant, len(whole.json), _read_large, rule, facts)
            except OffloadFailed as failure:
                return Finding(
                    None, None, {"probe": rule.action, "problem": f"Its answer is unread: {failure}."}
                )
            (data, applied, problem), reply = read[0], dataclasses.replace(reply, data=read[1])
        else:
            data, applied, problem = _read(rule, facts)
        inherited = self._masker.of(write, sampled(Reply("success", data))).values
        request = replace(request, inherited=inherited + request.inherited)
        mask = self._masker.of_request(request, request.action, reply)
        shown = mask.reply.to_dict()
        seen, _ = cut_to_size(
            {"params": mask.sent, "data": shown["data"], "error": shown["error"]}, _MAX_EVIDENCE_BYTES
        )
        detail = {"probe": rule.action, "status": reply.status, **seen}
        # A refusal has no data, which would read as "not there" unless the author thought of refusals.
        if not (reply.ok or (reply.status == "business_error" and "error" in root_fields(rule.applied))):
            return Finding(None, None, detail)
        if problem:
            return Finding(None, None, detail | {"problem": mask.clean(problem)})
        if applied is None:
            return Finding(None, None, detail | {"problem": f"`{rule.applied}` is neither true nor false."})
        return Finding(applied, data, detail, facts)


def _read(rule: Reconcile, facts: dict[str, Any]) -> tuple[Any, bool | None, str | None]:
    """What stands for the write's result, whether it was applied, and why that cannot be evaluated."""
    try:
        data = json_of(rule.result, facts) if rule.result else facts["data"]
    except ExpressionError:
        data = None
    try:
        applied = evaluate(rule.applied, facts)
    except ExpressionError as problem:
        return data, None, f"{problem}."
    return data, applied if isinstance(applied, bool) else None, None


def _read_large(rule: Reconcile, facts: dict[str, Any]) -> tuple[tuple[Any, bool | None, str | None], Any]:
    """With the start of the answer, for the evidence."""
    answer = unpacked(facts["data"])
    data, applied, problem = _read(rule, facts | {"data": answer})
    return (with_sample(data), applied, problem), cut_to_size(answer, SAMPLE_BYTES)[0]
