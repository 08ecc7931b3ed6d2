"""Spans made from trace entries. They hold names, times and outcomes, and never params or results."""

from typing import Any

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agent_reach import __version__
from agent_reach.observe.figures import FAILURES
from agent_reach.observe.logs import log
from agent_reach.observe.trace_rows import TraceEntry
from agent_reach.protocol import jsonio

_NAMED = ("kind", "tenant", "app_id", "connector", "version", "task_id", "status", "code", "mode")


class _GivenIds(IdGenerator):
    """The ids were chosen during the call, and systems have been told them."""

    trace_id = span_id = ""

    def generate_trace_id(self) -> int:
        return int(self.trace_id, 16)

    def generate_span_id(self) -> int:
        return int(self.span_id, 16)


class SpanSender:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._ids = _GivenIds()
        ours = {"service.name": "agent-reach", "service.version": __version__}
        resource = Resource.create(ours).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("agent_reach", __version__)

    def send(self, entries: list[TraceEntry]) -> None:
        for entry in entries:
            try:
                self._send(entry)
            except Exception:  # noqa: BLE001 - one entry must not stop the export
                log.exception("a span could not be made", trace_id=entry.trace_id)

    def close(self) -> None:
        self._provider.shutdown()

    def _send(self, entry: TraceEntry) -> None:
        detail, start = jsonio.trusted_loads(entry.detail), int(entry.started_at * 1e9)
        caller = TraceContextTextMapPropagator().extract({"traceparent": detail.get("traceparent") or ""})
        # A name that is not in the catalog is anybody's text.
        action = entry.action if entry.connector else None
        about = {name: getattr(entry, name) for name in _NAMED} | {"action": action, "app": detail.get("app")}
        self._ids.trace_id, self._ids.span_id = entry.trace_id, entry.id[-16:]
        kind = SpanKind.SERVER if entry.kind == "call" else SpanKind.INTERNAL
        span = self._tracer.start_span(
            f"{entry.kind} {action}" if action else entry.kind, caller, kind, _ours(about), start_time=start
        )
        for number, attempt in enumerate(detail.get("attempts", ()), 1):
            self._attempt(set_span_in_context(span), start, number, attempt)
        if entry.status in FAILURES:
            span.set_status(StatusCode.ERROR, entry.code)
        span.end(start + int(entry.duration_ms * 1e6))

    def _attempt(self, parent: Context, call_start: int, number: int, attempt: dict[str, Any]) -> None:
        self._ids.span_id, start = attempt["span_id"], call_start + int(attempt["offset_ms"] * 1e6)
        about = {"attempt": number, "outcome": attempt["outcome"], "code": attempt["code"]}
        span = self._tracer.start_span("attempt", parent, SpanKind.CLIENT, _ours(about), start_time=start)
        if attempt["outcome"] in ("not_done", "maybe_done"):
            span.set_status(StatusCode.ERROR, attempt["code"])
        span.end(start + int(attempt["duration_ms"] * 1e6))


def _ours(attributes: dict[str, Any]) -> dict[str, Any]:
    return {f"agent_reach.{name}": value for name, value in attributes.items() if value is not None}
