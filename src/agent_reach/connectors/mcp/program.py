"""A server's program as the operating system sees it: starting it, its pipes, and ending its group."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

_INHERITED = ("PATH", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR")
_READ_SIZE = 64 * 1024
# How long it gets to end after its input closes, and then after SIGTERM.
_GRACE = 1.0
# A flooding pipe is left unread for at least this long, and this many times as long as its last read took.
_PAUSE, _PAUSE_FACTOR = 0.01, 4
# Waits on a pipe that closes when the gateway dies, however it dies.
_WATCHDOG = 'read _; kill -s KILL -- "-$0"'

Reader = Callable[[bytes], bool]
"""Gets no bytes at the pipe's end. Returns False to be given no more for a moment."""


class Program:
    def __init__(self, command: list[str], env: dict[str, str], stdout: Reader, stderr: Reader) -> None:
        """Raises `OSError`."""
        self._loop = asyncio.get_running_loop()
        self._unsent = bytearray()
        with ExitStack() as resources:
            folder = tempfile.mkdtemp(prefix="agent-reach-mcp-")
            resources.callback(shutil.rmtree, folder, ignore_errors=True)
            inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
            # Popen rather than the loop's subprocesses: uvloop would pass on inheritable listening sockets.
            self._popen = popen = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env=inherited | {"HOME": folder, "TMPDIR": folder, "LANG": "C.UTF-8"} | env,
                start_new_session=True,
            )
            resources.enter_context(popen)
            with ExitStack() as unwatched:
                unwatched.callback(self._signal, signal.SIGKILL)
                watch = ["/bin/sh", "-c", _WATCHDOG, str(popen.pid)]
                watchdog = subprocess.Popen(watch, stdin=subprocess.PIPE, env={}, start_new_session=True)
                unwatched.pop_all()
            resources.enter_context(watchdog)
            resources.callback(watchdog.kill)
            self._resources = resources.pop_all()
        assert popen.stdin and popen.stdout and popen.stderr
        self._stdin = popen.stdin
        self._readers = {popen.stdout.fileno(): stdout, popen.stderr.fileno(): stderr}
        for pipe in (self._stdin.fileno(), *self._readers):
            os.set_blocking(pipe, False)
        for pipe in self._readers:
            self._listen(pipe)

    @property
    def backlog(self) -> int:
        return len(self._unsent)

    @property
    def listening(self) -> bool:
        return not self._stdin.closed and self._popen.poll() is None

    def write(self, data: bytes) -> None:
        if not self._stdin.closed:
            self._unsent += data
            self._flush()

    async def stop(self) -> None:
        """Ends it and all that it started, whether or not they want to."""
        try:
            self._close_input()
            await self._wait(lambda: self._popen.poll() is not None)
            if self._signal(signal.SIGTERM):
                await self._wait(lambda: self._popen.poll() is not None and not self._signal(0))
        finally:
            self._signal(signal.SIGKILL)
            for pipe in list(self._readers):
                self._read(pipe)
                self._loop.remove_reader(pipe)
            self._readers.clear()
            await asyncio.to_thread(self._resources.close)

    async def _wait(self, ended: Callable[[], bool]) -> None:
        limit = time.monotonic() + _GRACE
        while not ended() and time.monotonic() < limit:  # noqa: ASYNC110 - no event tells of a group's end
            await asyncio.sleep(0.01)

    def _signal(self, number: int) -> bool:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, number)
            return True
        return False

    def _flush(self) -> None:
        pipe = self._stdin.fileno()
        try:
            with suppress(BlockingIOError):
                del self._unsent[: os.write(pipe, self._unsent)]
        except OSError:
            self._close_input()
            return
        if self._unsent:
            self._loop.add_writer(pipe, self._flush)
        else:
            self._loop.remove_writer(pipe)

    def _close_input(self) -> None:
        if not self._stdin.closed:
            self._loop.remove_writer(self._stdin.fileno())
            self._stdin.close()
            self._unsent.clear()

    def _listen(self, pipe: int) -> None:
        if pipe in self._readers:
            self._loop.add_reader(pipe, self._read, pipe)

    def _read(self, pipe: int) -> None:
        began = time.thread_time()
        try:
            data = os.read(pipe, _READ_SIZE)
        except BlockingIOError:
            return
        wants_more = self._readers[pipe](data)
        if not data or not wants_more:
            self._loop.remove_reader(pipe)
        if data and not wants_more:
            pause = max(_PAUSE, (time.thread_time() - began) * _PAUSE_FACTOR)
            self._loop.call_later(pause, self._listen, pipe)
