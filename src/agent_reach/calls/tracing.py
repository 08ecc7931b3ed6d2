"""The trace entry and the log line of a call, with nothing in them that only its app may see."""

import time
from dataclasses import replace
from typing import Any

from msgspec import Raw, structs

from agent_reach.calls.context import Request, Run
from agent_reach.calls.excerpts import lost_fields, with_answers
from agent_reach.calls.masking import Mask, Masker, is_sensitive
from agent_reach.calls.outgoing import Basis, with_requests
from agent_reach.calls.present import as_refusal, sampled
from agent_reach.catalog.versions import Version
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.identity.apps import App
from agent_reach.ledger.task import QUESTIONS
from agent_reach.net.offload import in_turn
from agent_reach.observe.logs import log
from agent_reach.observe.trace_rows import PREMASKED, McpAttempt, McpFacts, McpMessage, TraceEntry
from agent_reach.observe.traces import Traces
from agent_reach.protocol import jsonio
from agent_reach.protocol.files import is_reference
from agent_reach.protocol.ids import new_id, quick_id, span_id_of
from agent_reach.protocol.jsonio import MEDIUM_BYTES, Packed
from agent_reach.protocol.replies import Refusal, Reply, rejected
from agent_reach.protocol.requests import User
from agent_reach.schema.results import cut_to_size
from agent_reach.store.database import StoreUnavailable

MAX_PART_BYTES = 32 * 1024


class Tracer:
    def __init__(self, traces: Traces, masker: Masker) -> None:
        self.traces = traces
        self.masker = masker

    async def trace(
        self, request: Request, run: Run | None, reply: Reply, regressed: tuple[str, Version] | None = None
    ) -> None:
        """`run` is None for a request whose action was not found or not allowed.

        `regressed` is the action and the canary that rejected it, where the stable version would not have.
        """
        kind = "call"
        if request.origin.kind in QUESTIONS:
            # The app can read this trace, and may have no right to the answer.
            kind = request.origin.kind
            reply = replace(reply, data=None, meta=None, task_id=request.origin.task_id)
        if (size := (run or request).size) > MEDIUM_BYTES:
            entry = await in_turn(request.principal.app.tenant, size, self._entry, request, run, reply, kind)
        else:
            entry = self._entry(request, run, reply, kind)
        if kind == "poll":
            # Only those that found something new are traced, and they would skew any statistic.
            entry = entry._replace(counts_as="poll")
        if regressed:
            action, canary = regressed
            entry = entry._replace(
                action=action, connector=canary.name, version=canary.number, counts_as="regressed"
            )
        self.traces.add(entry, has_task=run is not None and run.task is not None)

    def trace_reading(self, request: Request, reply: Reply) -> None:
        """Only which file was asked for. No schema says what in it, or in a `select`, is sensitive."""
        error, sent = reply.error, request.sent
        # These quote what was sent.
        if error and error.code in ("invalid_params", "not_found"):
            error = replace(error, message="The file cannot be read as it was asked for.", details=None)
        file = sent.get("file") if isinstance(sent, dict) else None
        meta = {"file": file} if is_reference(file) and not error else None
        entry = self._entry(
            structs.replace(request, sent=None), None, Reply(reply.status, error=error, meta=meta), "call"
        )
        self.traces.add(entry._replace(size=len(jsonio.dumps(reply.error or reply.data))), has_task=False)

    def entry(self, run: Run, reply: Reply, kind: str) -> TraceEntry:
        return self._entry(run.request, run, reply, kind)

    def log(self, request: Request, run: Run | None, reply: Reply) -> None:
        assert reply.error is not None
        worrying = reply.status in ("system_error", "unknown") and request.origin.kind not in QUESTIONS
        message = reply.error.message
        if run is not None:
            message = self.masker.of(run, reply).clean(message)
        name = run.action.name if run else request.name
        (log.warning if worrying else log.debug)(
            message, action=name, status=reply.status, code=reply.error.code
        )

    def _entry(self, request: Request, run: Run | None, reply: Reply, kind: str) -> TraceEntry:
        app, about, origin = request.principal.app, request.metadata, request.origin
        mode, whole_size = run.call.mode if run and run.call else request.mode, 0
        if reply.error and run and origin.kind == "agent" and mode != "async":
            reply = as_refusal(reply, run.action)
        if isinstance(reply.data, Packed):
            reply, whole_size = sampled(reply), len(reply.data.json)
        result = jsonio.dumps(reply.data)
        detail: dict[str, Any] = {
            "app": app.name,
            "address": request.principal.address,
            "agent_id": about.agent_id,
            "parent": origin.parent,
            "mode": mode,
            "reason": about.reason,
            "idempotency_key": about.idempotency_key,
            "params_sent": request.sent,
            "params": run.params if run else {},
            "repairs": run.repairs if run else [],
            "attempts": run.attempts if run else [],
            "result": Raw(result),
            "error": reply.error,
            "replayed": reply.replayed,
            "truncated": reply.truncated,
            "warnings": reply.warnings,
            PREMASKED: True,
        }
        if run and run.uncertain:
            # An attempt that is `maybe_done` means nothing for a read.
            detail["effect"] = run.action.effect
        if mode == "async" and run and run.call and run.call.approvals:
            detail["held_by"] = [each.name for each in (*run.call.approved, *run.call.approvals)]
        if request.traceparent:
            detail["traceparent"] = request.traceparent
        if reply.meta:
            detail["meta"] = reply.meta
        counts_as: str = reply.status
        if reply.degraded:
            detail["degraded"] = True
            # An accepted fallback is a task of its own, whose end would not count this call.
            counts_as = "degraded" if reply.error is None else counts_as
        if run is None:
            # Its refusal quotes no param.
            mask = self.masker.of_request(request, None)
            detail |= {"params_sent": mask.sent, "reason": mask.clean(about.reason)}
            credentials = mask.credentials
        else:
            troubled = False
            if run.attempts:
                detail["basis"] = run.action.version.id, run.invocation.idempotency_key, request.tracestate
                troubled = bool(run.failed) or lost_fields(run, reply)
            if troubled or reply.error or is_sensitive(run, result):
                mask = self.masker.of(run, reply)
                detail |= _masked(run, mask)
                if troubled:
                    detail["attempts"] = _explained(run, reply, mask, detail)
            if bind := run.action.spec.bind:
                detail["bound"] = list(bind)
            credentials = self.masker.credentials(run)
        # A step, an undo or a fallback answers to another call, and not to a model.
        to_model = origin.kind in ("agent", "schedule")
        if not to_model:
            detail["origin"] = origin.kind
            if origin.is_private:
                detail["private"] = True
        return TraceEntry(
            quick_id(),
            request.trace_id,
            kind,
            app.tenant,
            app.id,
            about.session_id,
            about.user_id,
            run.action.name if run else request.name,
            reply.version or (run.action.version.number if run else None),
            reply.task_id,
            reply.status,
            reply.error.code if reply.error else None,
            request.started_at,
            round((time.monotonic() - request.clock) * 1e6) / 1000,
            _bounded(detail, credentials, whole_size > 0),
            run.action.version.name if run else None,
            user.key if (user := request.principal.user) else request.origin.quotes,
            mode,
            "replayed" if reply.replayed else counts_as,
            (len(jsonio.dumps(reply.error)) if reply.error else whole_size or len(result)) if to_model else 0,
            _mcp_facts(request, run) if self.traces.export else None,
        )


def _mcp_facts(request: Request, run: Run | None) -> McpFacts:
    sent = {}
    if run and run.attempts:
        url = getattr(run.action.version.manifest, "base_url", None)
        for each in (*(failed.invocation for failed in run.failed), run.invocation):
            if each.mcp_request:
                answer = each.answer if isinstance(each.answer, dict) else {}
                code = answer.get("code")
                error = "tool_error" if answer.get("isError") else str(code) if type(code) is int else None
                sent[span_id_of(each.traceparent)] = McpAttempt(McpMessage(*each.mcp_request), url, error)
    received = request.mcp
    if received and received.method == "tools/call":
        # Behind the tool that calls others, it is the one that was called.
        received = received._replace(name=request.name)
    return McpFacts(received, sent)


def _masked(run: Run, mask: Mask) -> dict[str, Any]:
    shown = mask.reply
    return {
        "reason": mask.clean(run.request.metadata.reason),
        "params_sent": mask.sent,
        "params": mask.params,
        "repairs": mask.clean(run.repairs),
        "result": shown.data,
        "error": shown.error,
        "warnings": shown.warnings,
    } | ({"meta": shown.meta} if shown.meta else {})


def _explained(run: Run, reply: Reply, mask: Mask, detail: dict[str, Any]) -> list[dict[str, Any]]:
    """The attempts, with what they sent and what came back."""
    try:
        attempts = with_answers(run, reply, mask)
        if not run.reached:
            # Its kind may not have loaded what it needs, which is no work for the event loop.
            return attempts
        params, cut = cut_to_size(detail["params"], MAX_PART_BYTES)
        request = run.request
        basis = Basis(run.caller, params, cut, request.trace_id, request.traceparent, *detail["basis"][1:])
        return with_requests(attempts, run.action, basis, rebuilt=False)
    except Exception:  # noqa: BLE001 - the outcome of a write is stored with this entry
        log.exception("an attempt could not be described", action=run.action.name)
        return run.attempts


def refusal_for(error: Exception) -> Reply:
    """The answer to a request that `error` stopped before anything was sent."""
    if isinstance(error, Refusal):
        return error.reply
    if isinstance(error, StoreUnavailable):
        log.error("the database is unavailable", cause=str(error))
        message = (
            "The gateway's database is locked, full or away, so this request was not run. Try again shortly."
        )
        return rejected("unavailable", message, retry_after=1)
    log.error("a request failed inside the gateway", exc_info=error)
    return rejected("unavailable", "The gateway failed, and did not run this. Give an operator the trace id.")


def entry_for_unread(
    app: App | None, reply: Reply, address: str | None = None, user: User | None = None
) -> TraceEntry:
    """For a request that was refused before it became a call. A stranger's text is not stored."""
    detail: dict[str, Any] = {
        "app": app and app.name,
        "address": address,
        "attempts": [],
        "error": reply.error,
        PREMASKED: True,
    }
    return TraceEntry(
        id=new_id(),
        trace_id=reply.trace_id,
        kind="call",
        tenant=app.tenant if app else None,
        app_id=app.id if app else None,
        status=reply.status,
        code=reply.error.code if reply.error else None,
        started_at=time.time(),
        duration_ms=0.0,
        detail=jsonio.text(detail),
        size=len(jsonio.dumps(reply.error)),
        session_id=None,
        user_id=user.id if user else None,
        user_key=user.key if user else None,
        action=None,
        version=None,
        task_id=None,
    )


def _bounded(detail: dict[str, Any], credentials: Scrubber, is_sample: bool) -> str:
    encoded = jsonio.dumps(detail)
    if credentials.suspects(encoded):
        # Somebody may have pasted one into the call. It goes before the cut, which could leave half of it.
        detail = {part: credentials.clean(value) for part, value in jsonio.trusted_loads(encoded).items()}
        encoded = jsonio.dumps(detail)
    if is_sample or len(encoded) > MAX_PART_BYTES:
        if isinstance(detail["result"], Raw):
            detail["result"] = jsonio.trusted_loads(detail["result"])
        cuts = {
            part: cut_to_size(detail[part], MAX_PART_BYTES)
            for part in ("reason", "params_sent", "params", "result")
        }
        if is_sample:
            cuts["result"] = cuts["result"][0], True
        detail |= {part: value for part, (value, _) in cuts.items()}
        encoded = jsonio.dumps(detail | {"cut_in_trace": [part for part, (_, cut) in cuts.items() if cut]})
    return encoded.decode()
