"""Identifiers, and the W3C `traceparent` and `tracestate` headers."""

import os
import random
import re
import time

_TRACEPARENT = re.compile(
    r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(-.*)?"
)
_MAX_STATE = 512


def new_id() -> str:
    """32 hex digits that begin with the time, so that new rows land side by side in an index."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"


def quick_id() -> str:
    """Like `new_id` with no system call, for what nobody gains by guessing."""
    return (time.time_ns() // 1_000_000 << 80 | random.getrandbits(80)).to_bytes(16).hex()


def trace_id_of(traceparent: str | None) -> str:
    """The caller's trace id if its header is valid, else a new one."""
    valid = valid_traceparent(traceparent)
    return valid[3:35] if valid else quick_id()


def valid_traceparent(header: str | None) -> str | None:
    """Without what a later version of the format may add."""
    match = _TRACEPARENT.fullmatch(header) if header else None
    return None if match is None or (match[1] == "00" and match[4]) else match[0][:55]


def span_id_of(traceparent: str) -> str:
    return traceparent[36:52]


def traceparent_for(trace_id: str, parent: str | None = None) -> str:
    """For a new span of the trace. It keeps the flags of a valid `parent` that the format defines."""
    flags = int(parent[53:55], 16) & 3 if parent else 1
    return f"00-{trace_id}-{(random.getrandbits(64) or 1).to_bytes(8).hex()}-0{flags}"


def valid_tracestate(header: str | None) -> str | None:
    """As many of its first members as every receiver must take."""
    if not header or not (header.isascii() and header.replace("\t", " ").isprintable()):
        return None
    members = [member for each in header.split(",") if (member := each.strip())][:32]
    state = ",".join(members).replace("\t", " ")
    return (state if len(state) <= _MAX_STATE else state[: _MAX_STATE + 1].rpartition(",")[0]) or None
