"""Spans made from trace entries, by OpenTelemetry's conventions for tools and MCP.

They hold names, times and outcomes, and never params or results. A resource's URI counts as a param.
"""

from typing import Any

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from yarl import URL

from agent_reach import __version__
from agent_reach.observe.figures import FAILURES
from agent_reach.observe.logs import log
from agent_reach.observe.trace_rows import McpAttempt, McpMessage, TraceEntry
from agent_reach.protocol import jsonio

_NAMED = ("kind", "tenant", "app_id", "connector", "version", "task_id", "status", "code", "mode")
_OVER_HTTP = {"network.transport": "tcp", "network.protocol.name": "http"}
_NO_SUCH_TOOL = "-32602"
# Of what a client chooses freely.
_MAX_TEXT = 64

Attributes = dict[str, Any]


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
        self._ids.trace_id, self._ids.span_id = entry.trace_id, entry.id[-16:]
        kind = SpanKind.SERVER if entry.kind == "call" and "origin" not in detail else SpanKind.INTERNAL
        name, about = _of_entry(entry)
        about["agent_reach.app"] = detail.get("app")
        span = self._span(name, caller, kind, about, start, entry.code)
        for number, attempt in enumerate(detail.get("attempts", ()), 1):
            self._ids.span_id, began = attempt["span_id"], start + int(attempt["offset_ms"] * 1e6)
            name, about = _of_attempt(number, attempt, entry.mcp and entry.mcp.sent.get(attempt["span_id"]))
            child = self._span(
                name, set_span_in_context(span), SpanKind.CLIENT, about, began, attempt["code"]
            )
            child.end(began + int(attempt["duration_ms"] * 1e6))
        span.end(start + int(entry.duration_ms * 1e6))

    def _span(
        self, name: str, parent: Context, kind: SpanKind, about: Attributes, start: int, code: str | None
    ) -> Span:
        known = {key: value for key, value in about.items() if value is not None}
        span = self._tracer.start_span(name, parent, kind, known, start_time=start)
        if "error.type" in known:
            # Not the message, which may quote params.
            span.set_status(StatusCode.ERROR, code)
        return span


def _of_entry(entry: TraceEntry) -> tuple[str, Attributes]:
    # A name that is not in the catalog is anybody's text.
    action = entry.action if entry.connector else None
    about = _ours({name: getattr(entry, name) for name in _NAMED} | {"action": action})
    if entry.kind not in ("call", "run"):
        failed = entry.status in FAILURES
        return _name(entry.kind, action), about | {"error.type": entry.code if failed else None}
    about["error.type"] = error = None if entry.status in ("success", "accepted") else entry.code or "_OTHER"
    if entry.kind == "run" or not (message := entry.mcp and entry.mcp.received):
        return _name("execute_tool", action), about | _of_tool(action)
    # A client is not told that `unknown` is an error, lest it try again.
    if error and message.method == "tools/call" and entry.status != "unknown":
        about["error.type"] = _NO_SUCH_TOOL if error == "unknown_action" else "tool_error"
    name, more = _of_message(message if action else message._replace(name=None))
    return name, about | more | _OVER_HTTP


def _of_attempt(number: int, attempt: dict[str, Any], mcp: McpAttempt | None) -> tuple[str, Attributes]:
    about = _ours({"attempt": number, "outcome": attempt["outcome"], "code": attempt["code"]})
    if attempt["outcome"] not in ("success", "pending"):
        about["error.type"] = (mcp and mcp.error) or attempt["code"] or "_OTHER"
    if mcp is None:
        return "attempt", about
    if mcp.error != "tool_error":
        about["rpc.response.status_code"] = mcp.error
    name, more = _of_message(mcp.message)
    if mcp.url is None:
        return name, about | more | {"network.transport": "pipe"}
    url = URL(mcp.url)
    return name, about | more | _OVER_HTTP | {"server.address": url.host, "server.port": url.port}


def _of_message(message: McpMessage) -> tuple[str, Attributes]:
    about: Attributes = {
        "mcp.method.name": message.method,
        "mcp.protocol.version": message.version and message.version[:_MAX_TEXT],
        "jsonrpc.request.id": None if message.id is None else str(message.id)[:_MAX_TEXT],
    }
    if message.method == "tools/call":
        about |= _of_tool(message.name)
    elif message.method == "prompts/get":
        about["gen_ai.prompt.name"] = message.name
    return _name(message.method, message.name), about


def _of_tool(name: str | None) -> Attributes:
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}


def _name(operation: str, target: str | None) -> str:
    return f"{operation} {target}" if target else operation


def _ours(attributes: Attributes) -> Attributes:
    return {f"agent_reach.{name}": value for name, value in attributes.items()}
