"""Whether trace entries also leave as OpenTelemetry spans, which the standard variables decide."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from agent_reach.observe.logs import log
from agent_reach.observe.trace_rows import TraceEntry
from agent_reach.observe.traces import FLUSH_INTERVAL, Traces

_MAX_WAITING = 2000


def _setting(name: str) -> str | None:
    return os.getenv(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.getenv(f"OTEL_EXPORTER_OTLP_{name}")


def _wanted() -> bool:
    if not _setting("ENDPOINT") or os.getenv("OTEL_TRACES_EXPORTER") == "none":
        return False
    if _setting("PROTOCOL") not in (None, "http/protobuf"):
        log.error("no spans are sent: set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, and use port 4318")
        return False
    return True


@asynccontextmanager
async def exporting(traces: Traces) -> AsyncIterator[None]:
    """Platforms set these variables for every program, so one that cannot be met does not stop the start."""
    sender = None
    if _wanted():
        try:
            from agent_reach.observe.spans import SpanSender

            sender = SpanSender()
        except ImportError:
            log.error("no spans are sent without the `otel` extra: install agent-reach-gateway[otel]")
        except ValueError as error:
            log.error("no spans are sent: correct the OTEL_ variables", cause=str(error))
    if sender is None:
        yield
        return
    waiting: deque[TraceEntry] = deque(maxlen=_MAX_WAITING)
    traces.export, stopping = waiting.append, asyncio.Event()

    async def forward() -> None:
        while waiting or not stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), FLUSH_INTERVAL)
            if entries := [waiting.popleft() for _ in range(len(waiting))]:
                await asyncio.to_thread(sender.send, entries)

    forwarding = asyncio.create_task(forward())
    try:
        yield
    finally:
        stopping.set()
        await forwarding
        await asyncio.to_thread(sender.close)
