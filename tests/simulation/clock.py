"""Simulated time and chance, and an event loop for each process that runs on them."""

import asyncio
import os
import random
import time
from collections import deque
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count

EPOCH = 1_800_000_000.0
# No real timer fires early, and rounding must not make one seem to.
_TICK = 1e-6
_BUSY = 1_000_000


@dataclass(slots=True)
class Clock:
    """How far one machine's two clocks are from the simulation's."""

    wall: float = EPOCH
    uptime: float = 1000.0


class Scheduler:
    def __init__(self):
        self.now = 0.0
        self.running = False
        # Of the machine whose code is running.
        self.clock = Clock()
        self._events = []
        self._order = count()

    def after(self, delay, callback, *args):
        heappush(self._events, (self.now + delay, next(self._order), callback, args))

    def run(self, coroutine, loop):
        """Whatever is still scheduled when it ends is dropped."""
        task = loop.create_task(coroutine)
        self.after(0, loop.turn)
        self.running = True
        try:
            while not task.done():
                self.now, _, callback, args = heappop(self._events)
                callback(*args)
        finally:
            self.running = False
            self._events.clear()
        return task.result()


scheduler = Scheduler()


def take_over():
    """Comes before the gateway is imported, since a default argument keeps the function that it was given."""
    wall, uptime, urandom = time.time, time.monotonic, os.urandom
    time.time = lambda: scheduler.now + scheduler.clock.wall if scheduler.running else wall()
    time.time_ns = lambda: int(time.time() * 1e9)
    time.monotonic = lambda: scheduler.now + scheduler.clock.uptime if scheduler.running else uptime()
    # The second is where `secrets` draws from.
    os.urandom = random._urandom = lambda size: (random.randbytes if scheduler.running else urandom)(size)


class Loop(asyncio.AbstractEventLoop):
    """One process. It can be frozen or killed between any two callbacks, and they take no time."""

    def __init__(self, clock, on_error):
        self.clock = clock
        self.dead = False
        self.frozen = False
        # Called after so many more callbacks.
        self.fuse, self.charge = 0, None
        self._on_error = on_error
        self._ready = deque()
        # What came while it was frozen.
        self._timers, self._input = [], []
        # A killed process runs no `finally`, so its tasks must never be collected.
        self._tasks = {}

    def deliver(self, callback, *args):
        """From outside the process, as a socket would."""
        self._arrive(asyncio.Handle(callback, args, self), self._input)

    def answer(self, future, result):
        """`result` may be an exception."""
        self.deliver(_settle, future, result)

    def freeze(self):
        self.frozen = True

    def thaw(self, timers_first):
        first, second = (self._timers, self._input) if timers_first else (self._input, self._timers)
        self._ready.extend(first + second)
        self.frozen, self._timers, self._input = False, [], []
        self.turn()

    def kill(self):
        self.dead = self.frozen = True

    def turn(self):
        scheduler.clock = self.clock
        asyncio._set_running_loop(self)
        ready, turns = self._ready, 0
        while ready and not self.frozen:
            handle = ready.popleft()
            if handle.cancelled():
                continue
            handle._run()
            self.fuse -= 1
            if self.fuse == 0:
                self.charge()
            if (turns := turns + 1) > _BUSY:
                raise RuntimeError(f"a process spins without waiting, in {handle}")
        asyncio._set_running_loop(None)

    def _arrive(self, handle, backlog=None):
        if handle.cancelled():
            return
        if self.frozen:
            (self._timers if backlog is None else backlog).append(handle)
        else:
            self._ready.append(handle)
            self.turn()

    def time(self):
        return scheduler.now + self.clock.uptime

    def call_soon(self, callback, *args, context=None):
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_later(self, delay, callback, *args, context=None):
        handle = asyncio.TimerHandle(self.time() + delay, callback, args, self, context)
        scheduler.after(max(delay, 0) + _TICK, self._arrive, handle)
        return handle

    def call_at(self, when, callback, *args, context=None):
        return self.call_later(when - self.time(), callback, *args, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        task = asyncio.Task(coro, loop=self, **options)
        self._tasks[task] = None
        if len(self._tasks) % 512 == 0:
            self._tasks = {each: None for each in self._tasks if not each.done()}
        return task

    def run_in_executor(self, executor, func, *args):
        async def later():
            await asyncio.sleep(0.001)
            return func(*args)

        return self.create_task(later())

    def call_exception_handler(self, context):
        self._on_error(context["message"], context.get("exception"))

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False

    def _timer_handle_cancelled(self, handle):
        pass


def _settle(future, result):
    if not future.done():
        (future.set_exception if isinstance(result, Exception) else future.set_result)(result)
