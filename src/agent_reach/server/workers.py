"""Several worker processes behind the same two ports."""

import asyncio
import gc
import multiprocessing
import signal
import time
from collections.abc import Callable, MutableSequence, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from agent_reach.observe.logs import log
from agent_reach.server.settings import CannotStart

_CATCH_UP_LIMIT = 30.0
_RESTART_PAUSE = 1.0
_BEAT = 0.5
# A frozen worker may hold a lock that all need, such as SQLite's, and only its death frees that.
SILENCE_LIMIT = 30.0
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Slot:
    """One worker's place in the memory that they share. It holds the revision served, or 0 while starting."""

    def __init__(
        self, revisions: MutableSequence[int], index: int, beats: MutableSequence[int] | None = None
    ) -> None:
        self._revisions = revisions
        self._beats = beats
        self._index = index
        self._revision = 0
        self._serving = False

    def announce(self, revision: int) -> None:
        self._revision = revision
        self._revisions[self._index] = revision if self._serving else 0

    def serving(self, serving: bool) -> None:
        self._serving = serving
        self.announce(self._revision)
        self._beat()

    def _beat(self) -> None:
        if self._serving and self._beats is not None:
            self._beats[self._index] += 1
            asyncio.get_running_loop().call_later(_BEAT, self._beat)

    async def caught_up(self, revision: int) -> None:
        give_up = time.monotonic() + _CATCH_UP_LIMIT
        while any(0 < served < revision for served in self._revisions) and time.monotonic() < give_up:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class _Watch:
    """Finds a serving worker whose event loop has stopped."""

    def __init__(self, revisions: Sequence[int], beats: Sequence[int]) -> None:
        self._revisions = revisions
        self._beats = beats
        self._seen = list(beats)
        self._silences = [0.0] * len(beats)
        self._looked_at = time.monotonic()

    def frozen(self) -> int | None:
        now = time.monotonic()
        # Time in which the supervisor was stopped too says nothing about a worker.
        passed, self._looked_at = min(now - self._looked_at, _BEAT), now
        for index, beat in enumerate(self._beats):
            silent = self._revisions[index] and beat == self._seen[index]
            self._silences[index] = self._silences[index] + passed if silent else 0.0
            self._seen[index] = beat
        if (longest := max(self._silences)) < SILENCE_LIMIT:
            return None
        # The others may only be waiting for this one's lock.
        index, self._silences = self._silences.index(longest), [0.0] * len(self._silences)
        return index


class _NoCollecting:
    """Unpickled before the work is, it spares a worker's imports the collector. Serving enables that."""

    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return gc.disable, ()


def _begin(_: None, work: Callable[[Slot], None], slot: Slot) -> None:
    work(slot)


def supervise(
    count: int,
    work: Callable[[Slot], None],
    on_ready: Callable[[], None],
    on_stop: Callable[[], None],
    patience: float,
) -> None:
    """Run `count` workers, replacing any that dies or freezes. A signal gives them `patience` to stop."""
    context = multiprocessing.get_context("spawn")
    revisions: MutableSequence[int] = context.RawArray("q", count)
    beats: MutableSequence[int] = context.RawArray("q", count)
    watch = _Watch(revisions, beats)
    signals: list[int] = []
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, lambda number, _frame: signals.append(number))

    def start(index: int) -> BaseProcess:
        process = context.Process(target=_begin, args=(_NoCollecting(), work, Slot(revisions, index, beats)))
        process.start()
        return process

    workers = [start(index) for index in range(count)]
    ready = False
    try:
        while not signals:
            wait([worker.sentinel for worker in workers], timeout=0.05)
            if not ready and all(revisions):
                ready = True
                on_ready()
            if (frozen := watch.frozen()) is not None:
                log.error("a worker is frozen, and is being killed", pid=workers[frozen].pid)
                workers[frozen].kill()
            for index, worker in enumerate(workers):
                if worker.is_alive() or signals:
                    continue
                if not ready:
                    raise CannotStart("a worker stopped while starting; its message is above")
                revisions[index] = 0
                log.error("a worker died, and is being replaced", pid=worker.pid, exit_code=worker.exitcode)
                time.sleep(_RESTART_PAUSE)
                workers[index] = start(index)
    finally:
        on_stop()
        for worker in workers:
            worker.terminate()
        give_up = time.monotonic() + patience
        for worker in workers:
            worker.join(max(0, give_up - time.monotonic()))
            if worker.is_alive():
                log.error("a worker did not stop in time, and is being killed", pid=worker.pid)
                worker.kill()
                worker.join()
