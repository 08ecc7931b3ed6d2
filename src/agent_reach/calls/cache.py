"""Answers a repeated read from memory, for an action that has `cache_ttl`."""

import hashlib
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable
from typing import NamedTuple

from agent_reach.calls.call import Call, Handler, Layer
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Reply
from agent_reach.store.revision import Revision

MAX_BYTES = 32 * 1024 * 1024
MAX_ANSWER_BYTES = 128 * 1024
_ENTRY_BYTES = 300


class _Answer(NamedTuple):
    asked_at: float
    # Encoded, so that its size is known and no caller can change it for the next.
    data: bytes


class Answers:
    """Bounded in bytes. The oldest gives way."""

    def __init__(self) -> None:
        self._kept: OrderedDict[bytes, _Answer] = OrderedDict()
        self._size = 0

    def get(self, key: bytes) -> _Answer | None:
        return self._kept.get(key)

    def put(self, key: bytes, asked_at: float, data: bytes) -> None:
        if len(data) > MAX_ANSWER_BYTES:
            return
        if former := self._kept.pop(key, None):
            self._size -= len(former.data) + _ENTRY_BYTES
        self._kept[key] = _Answer(asked_at, data)
        self._size += len(data) + _ENTRY_BYTES
        while self._size > MAX_BYTES:
            self._size -= len(self._kept.popitem(last=False)[1].data) + _ENTRY_BYTES


def cache(revision: Revision) -> Layer:
    answers = Answers()
    # For each lane with a cached action: an answer asked for before this moment is not used.
    changed: dict[str, float] = {}

    async def outdate_all() -> None:
        """An operator may have replaced a credential, and with it what the system shows."""
        changed.update(dict.fromkeys(changed, time.monotonic()))

    def outdate(lane: str) -> None:
        if lane in changed:
            changed[lane] = time.monotonic()

    revision.follow(outdate_all)

    def layer(inner: Handler) -> Handler:
        def handle(call: Call) -> Awaitable[Reply]:
            if (ttl := call.action.spec.cache_ttl) and call.mode == "sync":
                return read(call, ttl)
            return inner(call) if call.action.effect == "read" else write(call)

        async def write(call: Call) -> Reply:
            try:
                return await inner(call)
            finally:
                if changed:
                    outdate(call.lane)
                    if call.running is not None and not call.running.done():
                        call.running.add_done_callback(lambda _: outdate(call.lane))

        async def read(call: Call, ttl: float) -> Reply:
            key, now = await call.compute(_key, call), time.monotonic()
            since = max(changed.setdefault(call.lane, -math.inf), now - ttl)
            if (kept := answers.get(key)) and kept.asked_at > since:
                age = f"This is a saved answer, from {math.ceil(now - kept.asked_at)} s ago."
                return Reply("success", jsonio.trusted_loads(kept.data), warnings=[age])
            reply = await inner(call)
            whole = reply.ok and not (reply.degraded or reply.truncated or reply.warnings)
            if whole and reply.data is not None and call.size <= MAX_ANSWER_BYTES:
                answers.put(key, now, jsonio.dumps(reply.data))
            return reply

        return handle

    return layer


def _key(call: Call) -> bytes:
    caller = call.caller
    # Where the app names no user, two sessions may be two people.
    person = [caller.user_id, None if caller.user_id else caller.session_id]
    parts = [caller.tenant, caller.app_id, *person, call.action.version.id, call.name, call.params]
    return hashlib.sha256(jsonio.canonical(parts)).digest()
