"""The gateway's log. Every line carries the current trace id, and passes the scrubber."""

import logging
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


@contextmanager
def _as_if_missing(module: str) -> Iterator[None]:
    if module in sys.modules:
        yield
        return
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[module]


# structlog imports these if it can, which takes 5 MB, for features that this log does not use.
with _as_if_missing("rich"), _as_if_missing("greenlet"):
    import structlog
    from structlog.typing import EventDict, Processor

current_trace: ContextVar[str | None] = ContextVar("current_trace", default=None)
current_tenant: ContextVar[str | None] = ContextVar("current_tenant", default=None)
log: structlog.stdlib.BoundLogger = structlog.get_logger("agent_reach")

Clean = Callable[[Any], Any]
# Takes a value, and the tenant and connector whose line it is in.
Scrub = Callable[[Any, str | None, str | None], Any]
_hidden: dict[object, tuple[str, Clean]] = {}
# What a connector prints can arrive after its answer.
_lately_hidden: deque[tuple[str, Clean]] = deque(maxlen=32)
_OUR_OWN = frozenset({"level", "timestamp", "trace_id", "task_id", "tenant", "connector", "action"})


@contextmanager
def hiding(trace_id: str, clean: Clean) -> Iterator[None]:
    """Meanwhile `clean` sees every line of this trace, and connectors' lines that belong to no trace."""
    key = object()
    _hidden[key] = trace_id, clean
    try:
        yield
    finally:
        _lately_hidden.append(_hidden[key])
        del _hidden[key]


def _masked(event: EventDict) -> EventDict:
    trace_id = event.get("trace_id")
    for owner, clean in (*_hidden.copy().values(), *_lately_hidden.copy()):
        if owner == trace_id or (trace_id is None and "connector" in event):
            event = {key: value if key in _OUR_OWN else clean(value) for key, value in event.items()}
    return event


def configure(level: str, scrub: Scrub = lambda value, *_: value) -> None:
    """Send our lines and the libraries' to stderr: readable in a terminal, JSON elsewhere."""

    def enrich(_logger: Any, _method: str, event: EventDict) -> EventDict:
        if trace_id := current_trace.get():
            event.setdefault("trace_id", trace_id)
        plain = str | int | float | None
        values = {
            key: value if isinstance(value, plain) else str(value)
            for key, value in event.items()
            if key not in ("level", "timestamp", "tenant")
        }
        tenant = event.get("tenant") or current_tenant.get()
        cleaned = scrub([*values.values()], tenant, event.get("connector"))
        return _masked({**event, **dict(zip(values, cleaned, strict=True))})

    renderer: Processor = (
        structlog.dev.ConsoleRenderer()
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer(ensure_ascii=False)
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.stdlib.add_log_level,
                structlog.processors.TimeStamper("iso"),
                structlog.processors.format_exc_info,
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                enrich,
                renderer,
            ]
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("agent_reach").setLevel(level.upper())
    structlog.configure(
        processors=[structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )
