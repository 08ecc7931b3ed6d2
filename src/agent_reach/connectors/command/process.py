"""Runs a program once, in a process group that ends with it."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import IO

from agent_reach.connectors.base import MAX_UPSTREAM_BYTES

_INHERITED = ("PATH", "TZ")
_STDERR_BYTES = 64 * 1024
_READ_SIZE = 64 * 1024
# A pipe holds at most 1 MiB.
_LAST_READS = 17
_LONGEST_PAUSE = 0.02
# A process that is stuck in the kernel, or that became another user, outlives SIGKILL.
_REAP_LIMIT = 1.0


class NotStarted(Exception):
    def __init__(self, error: OSError) -> None:
        super().__init__(error.strerror)
        self.transient = not isinstance(error, FileNotFoundError | PermissionError | NotADirectoryError)


@dataclass(slots=True)
class Ended:
    # Negative for a signal.
    code: int
    # None: there was too much.
    stdout: bytes | None
    # Its end.
    stderr: bytes


class _Tail:
    """Keeps the last `limit` bytes of a pipe. It reads on, since a full pipe would stop a write halfway."""

    def __init__(self, pipe: IO[bytes] | None, limit: int) -> None:
        assert pipe is not None
        self.data, self.overflowed = bytearray(), False
        self._pipe, self._limit, self._loop = pipe, limit, asyncio.get_running_loop()
        self._total = 0
        os.set_blocking(pipe.fileno(), False)
        self._listen()

    def close(self) -> None:
        for _ in range(_LAST_READS):
            if not self._read():
                break
        self._loop.remove_reader(self._pipe.fileno())
        self._pipe.close()

    def _listen(self) -> None:
        if not self._pipe.closed:
            self._loop.add_reader(self._pipe.fileno(), self._read)

    def _read(self) -> bool:
        try:
            data = os.read(self._pipe.fileno(), _READ_SIZE)
        except BlockingIOError:
            return False
        self._total += len(data)
        self.overflowed = self._total > self._limit
        self.data += data
        del self.data[: -self._limit]
        if not data or self._total > MAX_UPSTREAM_BYTES:
            self._loop.remove_reader(self._pipe.fileno())
            if data:  # A flood is read slowly, so that other work gets the loop.
                self._loop.call_later(0.002, self._listen)
        return bool(data)


def base_environment() -> dict[str, str]:
    return {"LANG": "C.UTF-8", **{name: os.environ[name] for name in _INHERITED if name in os.environ}}


async def run(command: list[bytes], stdin: bytes, env: dict[str, str], cwd: str | None) -> Ended:
    """Raises `NotStarted`. Nothing is awaited before the program has started."""
    with ExitStack() as stack:
        try:
            folder = tempfile.mkdtemp(prefix="agent-reach-command-")
            stack.callback(_remove_soon, folder)
            # A file, not a pipe: the program can never see half of its input.
            with tempfile.TemporaryFile() as given:
                given.write(stdin)
                given.seek(0)
                # Not the loop's subprocesses: uvloop would pass on inheritable listening sockets.
                process = subprocess.Popen(  # noqa: ASYNC220
                    command,
                    stdin=given,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    cwd=cwd or folder,
                    env=base_environment() | {"HOME": folder, "TMPDIR": folder} | env,
                    start_new_session=True,
                )
        except OSError as error:
            raise NotStarted(error) from None
        try:
            stdout, stderr = _Tail(process.stdout, MAX_UPSTREAM_BYTES), _Tail(process.stderr, _STDERR_BYTES)
            stack.callback(stdout.close)
            stack.callback(stderr.close)
            # The exit, not the end of its output: a child that it left behind may hold the pipes open.
            code = await _exit(process)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(TimeoutError):
                async with asyncio.timeout(_REAP_LIMIT):
                    await _exit(process)
    return Ended(code, None if stdout.overflowed else bytes(stdout.data), bytes(stderr.data))


def _remove_soon(folder: str) -> None:
    asyncio.get_running_loop().run_in_executor(None, lambda: shutil.rmtree(folder, ignore_errors=True))


async def _exit(process: subprocess.Popen[bytes]) -> int:
    pause = 0.001
    while (code := process.poll()) is None:
        await asyncio.sleep(pause)
        pause = min(pause * 1.2, _LONGEST_PAUSE)
    return code
