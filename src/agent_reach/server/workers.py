"""Several worker processes behind the same two ports."""

import asyncio
import multiprocessing
import signal
import time
from collections.abc import Callable, MutableSequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from agent_reach.observe.logs import log
from agent_reach.server.settings import CannotStart

_CATCH_UP_LIMIT = 30.0
_RESTART_PAUSE = 1.0
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Slot:
    """One worker's place in the memory that they share. It holds the revision served, or 0 while starting."""

    def __init__(self, revisions: MutableSequence[int], index: int) -> None:
        self._revisions = revisions
        self._index = index
        self._revision = 0
        self._serving = False

    def announce(self, revision: int) -> None:
        self._revision = revision
        self._revisions[self._index] = revision if self._serving else 0

    def serving(self, serving: bool) -> None:
        self._serving = serving
        self.announce(self._revision)

    async def caught_up(self, revision: int) -> None:
        give_up = time.monotonic() + _CATCH_UP_LIMIT
        while any(0 < served < revision for served in self._revisions) and time.monotonic() < give_up:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def supervise(
    count: int,
    work: Callable[[Slot], None],
    on_ready: Callable[[], None],
    on_stop: Callable[[], None],
    patience: float,
) -> None:
    """Run `count` workers, replacing any that dies, until a signal gives them `patience` to stop."""
    context = multiprocessing.get_context("spawn")
    revisions: MutableSequence[int] = context.RawArray("q", count)
    signals: list[int] = []
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, lambda number, _frame: signals.append(number))

    def start(index: int) -> BaseProcess:
        process = context.Process(target=work, args=(Slot(revisions, index),))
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
