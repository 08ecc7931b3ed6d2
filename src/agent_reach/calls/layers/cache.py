"""Answers a repeated read from memory, for an action that has `cache_ttl`."""

import hashlib
import math
import time
from typing import NamedTuple

from cachetools import FIFOCache

from agent_reach.calls.context import Handler, Run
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


class ReadCache:
    def __init__(self, revision: Revision) -> None:
        self.answers = FIFOCache[bytes, _Answer](MAX_BYTES, lambda answer: len(answer.data) + _ENTRY_BYTES)
        # For each lane with a cached action: an answer asked for before this moment is not used.
        self._changed: dict[str, float] = {}
        revision.follow(self._outdate_all)

    def answer(self, inner: Handler) -> Handler:
        async def handle(run: Run) -> Reply:
            if run.admitted.mode != "sync":
                return await inner(run)
            key, now = await run.compute(_key, run), time.monotonic()
            since = max(self._changed.setdefault(run.lane, -math.inf), now - (run.action.spec.cache_ttl or 0))
            if (kept := self.answers.get(key)) and kept.asked_at > since:
                age = f"This is a saved answer, from {math.ceil(now - kept.asked_at)} s ago."
                return Reply("success", jsonio.trusted_loads(kept.data), warnings=[age])
            reply = await inner(run)
            whole = reply.ok and not (reply.degraded or reply.truncated or reply.warnings or reply.meta)
            small = reply.data is not None and run.size <= MAX_ANSWER_BYTES
            if whole and small and len(data := jsonio.dumps(reply.data)) <= MAX_ANSWER_BYTES:
                self.answers[key] = _Answer(now, data)
            return reply

        return handle

    def outdate(self, inner: Handler) -> Handler:
        """Around a write."""

        async def handle(run: Run) -> Reply:
            try:
                return await inner(run)
            finally:
                if self._changed and run.lane in self._changed:
                    self._changed[run.lane] = time.monotonic()

        return handle

    async def _outdate_all(self) -> None:
        """An operator may have replaced a credential, and with it what the system shows."""
        self._changed = dict.fromkeys(self._changed, time.monotonic())


def _key(run: Run) -> bytes:
    caller = run.caller
    # Where the app names no user, two sessions may be two people.
    person = [caller.user_id, None if caller.user_id else caller.session_id]
    parts = [caller.tenant, caller.app_id, *person, run.action.version.id, run.action.name, run.params]
    return hashlib.sha256(jsonio.canonical(parts)).digest()
