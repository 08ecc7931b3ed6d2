"""Sending what the connector logs and prints to the gateway, with the trace id of the call that did it."""

import faulthandler
import io
import logging
import os
import sys
from contextvars import ContextVar

from agent_reach.connectors.sandbox import frames
from agent_reach.connectors.sandbox.child.channel import Channel
from agent_reach.connectors.sandbox.child.loading import MODULE_NAME
from agent_reach.connectors.sandbox.log_budget import LogBudget
from agent_reach.sdk.connector import LOGGER_NAME

trace_id: ContextVar[str | None] = ContextVar("trace_id", default=None)


def capture_output(channel: Channel) -> None:
    faulthandler.enable()
    handler = _Handler(channel)
    # Libraries stay at WARNING: at INFO, httpx logs every URL.
    logging.basicConfig(handlers=[handler], format="%(message)s")
    for name in (LOGGER_NAME, MODULE_NAME):
        logging.getLogger(name).setLevel(logging.DEBUG)
    sys.stdout = sys.stderr = _LoggedStream(handler)


class _Handler(logging.Handler):
    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel
        self._allowance = LogBudget()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = "".join(f" {key}={value}" for key, value in getattr(record, "fields", {}).items())
            self.send(record.levelno, self.format(record) + fields, trace_id.get())
        except Exception:  # noqa: BLE001 - a slip in a log line must not fail the call
            self.handleError(record)

    def send(self, level: int, text: str, trace: str | None) -> None:
        if self._channel.forked:  # Its frames would interleave with ours.
            os.write(1, f"{frames.fit(text)}\n".encode())
        elif self._allowance.admits(min(len(text), frames.MAX_TEXT)):
            self._channel.send(frames.Log(level, frames.fit(text), trace))
        elif notice := self._allowance.notice():
            self._channel.send(frames.Log(logging.WARNING, notice, trace))


class _LoggedStream(io.TextIOWrapper):
    """Holds text back until a write ends a line, so that a secret of several lines stays in one piece."""

    def __init__(self, handler: _Handler) -> None:
        self._handler = handler
        self._pending = ""
        self._trace: str | None = None
        super().__init__(io.FileIO(1, "w", closefd=False), encoding="utf-8", write_through=True)

    def write(self, text: str) -> int:
        if self._trace != trace_id.get():
            self.flush()
            self._trace = trace_id.get()
        self._pending += text
        if text.endswith("\n") or len(self._pending) > frames.MAX_TEXT:
            self.flush()
        return len(text)

    def flush(self) -> None:
        text, self._pending = self._pending, ""
        if text and not text.isspace():
            # The gateway's scrubber needs the final newline of a secret that ends in one, such as a PEM key.
            whole = text if "\n" in text[:-1] else text.removesuffix("\n")
            self._handler.send(logging.INFO, whole, self._trace)
