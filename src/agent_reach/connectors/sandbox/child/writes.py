"""What a running write has started, and the deadline that `ctx.http` holds it to."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")
_WORKERS = "connector-worker"


class Write:
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.started: WeakSet[asyncio.Future[Any] | Future[Any]] = WeakSet()

    def unfinished(self) -> bool:
        """Any thread or process of the connector's may be at work on it. If not, a restart is wasted."""
        threads = sum(not each.name.startswith(_WORKERS) for each in threading.enumerate())
        return threads > 1 or _has_children() or not all(work.done() for work in self.started)


def _has_children() -> bool:
    if hasattr(os, "waitid"):  # macOS has it from Python 3.13.
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
    return True


current: ContextVar[Write | None] = ContextVar("write", default=None)


def leaving() -> None:
    if (write := current.get()) and time.monotonic() >= write.deadline:
        raise TimeoutError("the call's time was up before the request could be sent")


def track(loop: asyncio.AbstractEventLoop) -> None:
    loop.set_default_executor(_Executor(thread_name_prefix=_WORKERS))
    loop.set_task_factory(_new_task)


def _new_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
    task = asyncio.Task(coroutine, loop=loop, **options)
    if write := current.get():
        write.started.add(task)
    return task


class _Executor(ThreadPoolExecutor):
    def submit(self, fn: Callable[..., T], /, *args: Any, **options: Any) -> Future[T]:
        job = super().submit(fn, *args, **options)
        if write := current.get():
            write.started.add(job)
        return job
