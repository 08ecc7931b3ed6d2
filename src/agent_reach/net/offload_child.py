"""The process that `offload` starts, and the messages between the two. Both are the gateway's own code."""

import gc
import io
import os
import pickle
import resource
import signal
import struct
import sys
import traceback
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

MAX_MEMORY = 470 * 1024 * 1024
MAX_CPU_SECONDS = 60
LENGTH = struct.Struct("=Q")


@lru_cache(maxsize=1024)
def _cached_names(kind: type) -> frozenset[str]:
    members = (member for base in kind.__mro__ for member in vars(base).items())
    return frozenset(name for name, member in members if isinstance(member, cached_property))


def _error(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind)
    error.args = arguments
    return error


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException) and type(value).__module__ != "builtins":
            # Pickle would call its constructor with `args`, which few constructors take.
            return _error, (type(value), value.args), vars(value)
        kind: type = type(value)
        if not (cached := _cached_names(kind)):
            return NotImplemented
        # What was compiled cannot travel, and is compiled again where it is needed.
        make, arguments, state = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)[:3]
        if isinstance(state, dict):
            state = {name: part for name, part in state.items() if name not in cached}
            if fields := state.get("__dict__"):  # As pydantic gives it.
                state["__dict__"] = {name: part for name, part in fields.items() if name not in cached}
        return make, arguments, state


def message(value: Any) -> bytes:
    buffer = io.BytesIO()
    buffer.write(LENGTH.pack(0))
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    size = buffer.tell() - LENGTH.size
    buffer.seek(0)
    buffer.write(LENGTH.pack(size))
    return buffer.getvalue()


def _answer(jobs: io.BufferedReader) -> bytes:
    try:
        work, arguments = pickle.load(jobs)
        return message((True, work(*arguments)))
    except MemoryError:
        os._exit(1)
    except Exception as error:  # noqa: BLE001 - it is raised again in the gateway
        error.add_note("".join(traceback.format_tb(error.__traceback__)))
        return message((False, error))


def main() -> None:
    jobs, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # A core file would hold a tenant's data.
    for limit, most in ((resource.RLIMIT_DATA, MAX_MEMORY), (resource.RLIMIT_CORE, 0)):
        with suppress(ValueError, OSError):
            resource.setrlimit(limit, (most, most))
    # A service manager sends it to every process, while the gateway still has calls to finish.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Collecting while a large tree grows takes several times as long as building it.
    gc.disable()
    modules = 0
    while jobs.read(LENGTH.size):
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
        answers.write(_answer(jobs))
        answers.flush()
        gc.collect()
        if modules != (modules := len(sys.modules)):
            gc.freeze()
