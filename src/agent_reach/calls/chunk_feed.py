"""One attempt's chunks on their way to its stream: parsed, scrubbed and cut, on a thread if large."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from agent_reach.calls.present import present_chunk
from agent_reach.calls.redacted import REDACTED
from agent_reach.calls.stream import Stream
from agent_reach.catalog.versions import Action
from agent_reach.credentials.chunks import ChunkScrubber
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.net.offload import in_turn
from agent_reach.observe.logs import log
from agent_reach.policy.redaction import Redactor
from agent_reach.policy.redaction_chunks import ChunkRedactor
from agent_reach.protocol import jsonio

# Among many secrets, nearly any character starts one. So that progress is not held up for as long as the
# system is silent, a few characters of a secret that this call was not lent wait only this many seconds.
_BRIEFLY = 0.5
_UNCHECKED = "The later chunks were dropped, as they could not be checked for values that the policy hides."
_TOO_LARGE = "A chunk was over 1 MiB, so it and the later ones were dropped."


class ChunkFeed:
    def __init__(
        self,
        stream: Stream,
        tenant: str,
        action: Action,
        known: Callable[[], Scrubber],
        lent: Callable[[], Scrubber],
        redactor: Redactor | None = None,
    ) -> None:
        self._stream, self._tenant, self._action = stream, tenant, action
        self._known, self._lent = known, lent
        # Asked for on the event loop, before each step.
        self._scrubber = Scrubber()
        self._chunks = ChunkScrubber(self._redact if redactor else self._present, lambda: self._scrubber)
        self._redacting = ChunkRedactor(redactor, self._present) if redactor else None
        self._has_patterns = bool(redactor and redactor.patterns)
        self._ready: list[tuple[bytes, str | None]] = []
        self._steps: deque[tuple[int, Callable[[], None]]] = deque()
        self._working: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    def put(self, chunk: bytes | None) -> asyncio.Future[None] | None:
        """As `Invocation.emit`."""
        if chunk is None:
            self._stream.warnings.add(_TOO_LARGE)
        elif not self._closed:
            self._do(len(chunk), partial(self._parse, chunk))
        return self._working

    async def close(self, *, complete: bool) -> None:
        self._closed = True
        self._do(0, partial(self._end, complete))
        if self._working:
            await asyncio.wait([self._working])

    def _do(self, size: int, step: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        held = self._chunks.held_bytes + (self._redacting.held_bytes if self._redacting else 0)
        if self._working is None and size + held <= jsonio.MEDIUM_BYTES and not self._has_patterns:
            self._scrubber = self._known()
            step()
            self._send()
        else:
            self._steps.append((size, step))
            self._working = self._working or asyncio.create_task(self._work())
        if size and self._working is None:
            self._await_pause()

    async def _work(self) -> None:
        try:
            while self._steps:
                size, step = self._steps.popleft()
                self._scrubber = self._known()
                await in_turn(self._tenant, size + self._chunks.held_bytes, step)
                self._send()
            if size:
                self._await_pause()
        except Exception:  # noqa: BLE001 - the call's outcome does not rest on its chunks
            log.exception("a chunk could not be passed on")
            self._closed = True
            self._steps.clear()
        finally:
            self._working = None

    def _await_pause(self) -> None:
        if self._chunks.held_bytes:
            self._timer = asyncio.get_running_loop().call_later(_BRIEFLY, self._paused)

    def _paused(self) -> None:
        self._do(0, partial(self._chunks.stop_waiting_on_chance, self._lent()))

    def _parse(self, chunk: bytes) -> None:
        with suppress(jsonio.JsonError):  # The connector's own process checked it, and told the author.
            self._chunks.put(jsonio.loads(chunk), len(chunk))

    def _end(self, complete: bool) -> None:
        self._chunks.close(complete=complete)
        self._redacted(lambda chunks: chunks.close(complete=complete))

    def _redact(self, chunk: Any) -> None:
        self._redacted(lambda chunks: chunks.put(chunk, len(jsonio.dumps(chunk))))

    def _redacted(self, step: Callable[[ChunkRedactor], None]) -> None:
        try:
            if self._redacting:
                step(self._redacting)
        except Exception as error:  # noqa: BLE001 - the call's outcome does not rest on its chunks
            log.error("a chunk could not be redacted", cause=type(error).__name__)
            self._redacting = None
            self._stream.warnings.add(_UNCHECKED)

    def _present(self, chunk: Any, hidden: bool = False) -> None:
        chunk, warning = present_chunk(chunk, self._action)
        self._ready.append((jsonio.dumps(chunk), warning or (REDACTED if hidden else None)))

    def _send(self) -> None:
        ready, self._ready = self._ready, []
        for chunk, warning in ready:
            self._stream.put(chunk, warning)
