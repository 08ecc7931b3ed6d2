"""Pure work on large values, in another process. A thread would not do: parsers hold the GIL.

There are two processes, so that a job of a moment does not wait for one of seconds. Each starts when it is
first needed, does one job at a time with the tenants taking turns, and ends when idle or with the gateway.
"""

import asyncio
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from agent_reach.net import offload_child
from agent_reach.net.budget import Budget
from agent_reach.net.offload_child import LENGTH, MAX_CPU_SECONDS, MAX_MEMORY, message
from agent_reach.net.process import ChildProcess, inherited
from agent_reach.protocol.jsonio import LARGE_BYTES

T = TypeVar("T")

LIGHT_BYTES = 1024 * 1024 + 64 * 1024
# A start takes about a second, which the next large call waits for. An idle process holds about 70 MB.
IDLE_SECONDS = 120.0
# While a thread computes, the event loop waits this long for the GIL after each of its system calls.
_USUAL_SWITCH, _SHORT_SWITCH = sys.getswitchinterval(), 0.0003
_ENDED = (
    f"the process that worked on it ended, as it does past {MAX_MEMORY >> 20} MiB of memory "
    f"or {MAX_CPU_SECONDS} s of CPU"
)


class OffloadFailed(Exception):
    """The work was not done. The message is a clause that says why."""


async def offload(tenant: str, size: int, work: Callable[..., T], *arguments: Any) -> T:
    """What `work` returns or raises, or `OffloadFailed`. `size` is roughly that of its input, in bytes.

    `work` is a module's function. Its arguments and result are pickled on the event loop, without their
    cached properties, so whatever is large in them must be bytes or text, and never a tree.
    """
    loop, heavy = asyncio.get_running_loop(), size > LIGHT_BYTES
    if (lane := _lanes.get(heavy)) is None or lane.loop is not loop:
        lane = _lanes[heavy] = _Lane(loop)
    result: T = await lane.do(tenant, work, arguments)
    return result


async def in_turn(tenant: str, size: int, work: Callable[..., T], *arguments: Any) -> T:
    """For work on a tree that this process needs, or that is too small to send away: on a thread.

    Only one large and one lesser job run at a time, as the event loop waits for the GIL behind each.
    """
    thread = _threads[size > LARGE_BYTES]
    await thread.take(tenant, 1)
    sys.setswitchinterval(_SHORT_SWITCH)
    try:
        return await asyncio.to_thread(work, *arguments)
    finally:
        thread.give_back(tenant, 1)
        if all(each.has_room(tenant, 1) for each in _threads):
            sys.setswitchinterval(_USUAL_SWITCH)


async def stop_offloading() -> None:
    loop = asyncio.get_running_loop()
    children = [lane.child for lane in _lanes.values() if lane.loop is loop and lane.child]
    for child in children:
        child.end()
    await asyncio.gather(*(child.life for child in children))


class _Lane:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.child: _Child | None = None
        self._turns = Budget(1, 1)

    async def do(self, tenant: str, work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        await self._turns.take(tenant, 1)
        try:
            if self.child is None or not self.child.alive:
                self.child = _Child()
            answer = self.child.ask(message((work, arguments)))
        except BaseException:
            self._turns.give_back(tenant, 1)
            raise
        # A job whose caller has gone keeps its turn to its end: a new process would cost more.
        answer.add_done_callback(lambda _: self._turns.give_back(tenant, 1))
        if (pickled := await asyncio.shield(answer)) is None:
            raise OffloadFailed(_ENDED)
        returned, value = pickle.loads(memoryview(pickled)[LENGTH.size :])
        if not returned:
            raise value
        return value


class _Child:
    def __init__(self) -> None:
        self._heard, self._ended = bytearray(), asyncio.Event()
        self._answer: asyncio.Future[bytearray | None] | None = None
        self._idle: asyncio.TimerHandle | None = None
        env = inherited() | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        # The scrubber may load NumPy, which would reserve memory for a thread on every core.
        env["OPENBLAS_NUM_THREADS"] = "1"
        try:
            command = [sys.executable, "-P", "-c", f"from {offload_child.__name__} import main; main()"]
            self._process = ChildProcess(command, env, None, None, self._hear, lambda printed: False)
        except OSError as error:
            raise OffloadFailed(f"no process could be started to work on it ({error.strerror})") from None
        self.life = asyncio.create_task(self._live())

    @property
    def alive(self) -> bool:
        return not self._ended.is_set() and self._process.listening

    def ask(self, job: bytes) -> asyncio.Future[bytearray | None]:
        """None if it ends first."""
        if self._idle:
            self._idle.cancel()
        self._answer = asyncio.get_running_loop().create_future()
        self._process.write(job)
        return self._answer

    def end(self) -> None:
        self._ended.set()
        if self._idle:
            self._idle.cancel()
        if self._answer:
            self._answer.set_result(None)
            self._answer = None

    def _hear(self, data: bytes) -> bool:
        heard = self._heard
        heard += data
        if not data:
            self.end()
        elif self._answer and len(heard) - LENGTH.size >= int.from_bytes(heard[: LENGTH.size], sys.byteorder):
            self._answer.set_result(heard)
            self._answer, self._heard = None, bytearray()
            self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.end)
        return True

    async def _live(self) -> None:
        try:
            await self._ended.wait()
        finally:
            self.end()
            await self._process.stop()
            await self._process.cleared()


_lanes: dict[bool, _Lane] = {}
_threads = Budget(1, 1), Budget(1, 1)
