"""One child process as the operating system sees it: starting it, its pipes, and ending its group."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from agent_reach.connectors.base import Host
from agent_reach.connectors.sandbox import frames, walls
from agent_reach.connectors.sandbox.folders import child_folder
from agent_reach.connectors.sandbox.output import Output

_INHERITED = ("PATH", "TZ", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")
_READ_SIZE = 64 * 1024
_LAST_READS = 64
# How long a flooding pipe is left unread, so that other work gets the loop: at least this long, and
# this many times as long as its last read took.
_PAUSE = 0.01
_PAUSE_FACTOR = 4


class Process:
    """`on_data` gets the child's frames as bytes, and returns False to be given no more for a moment."""

    def __init__(
        self, host: Host, output: Output, on_data: Callable[[bytes], bool], on_end: Callable[[], None]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_end = on_end
        self._transport: asyncio.WriteTransport | None = None
        self._killed = False
        with ExitStack() as ours, ExitStack() as theirs:
            self._folder = ours.enter_context(child_folder())
            self._mark = ours.enter_context(tempfile.TemporaryFile()).fileno()
            os.write(self._mark, frames.MARK.pack(0))
            self._socket, inbox = socket.socketpair()
            ours.enter_context(self._socket)
            theirs.enter_context(inbox)
            self._replies, outbox = _pipe(ours, theirs)
            printed, stdout = _pipe(ours, theirs)
            lifeline, _ = _pipe(theirs, ours)
            passed = (inbox.fileno(), outbox, self._mark, lifeline)
            arguments = (walls.for_child(host.off_limits.folders), *map(str, passed))
            # Popen rather than the loop's subprocesses: uvloop would pass on inheritable listening sockets.
            self._popen = subprocess.Popen(
                [sys.executable, "-Pu", "-Xutf8", "-m", f"{__package__}.child", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stdout,
                pass_fds=passed,
                cwd=self._folder,
                env=_environment(self._folder),
                start_new_session=True,
            )
            self._resources = ours.pop_all()
        self._readers = {self._replies: on_data, printed: output.raw}
        self._output = output
        for pipe in self._readers:
            os.set_blocking(pipe, False)
            self._listen(pipe)

    async def connect(self) -> None:
        self._transport, _ = await self._loop.create_unix_connection(asyncio.Protocol, sock=self._socket)

    def send(self, frame: bytes) -> None:
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(frame)

    def last_begun(self) -> int:
        mark = os.pread(self._mark, frames.MARK.size, 0)
        # A damaged mark proves nothing, so every call counts as begun.
        return frames.MARK.unpack(mark)[0] if len(mark) == frames.MARK.size else sys.maxsize

    def has_exited(self) -> bool:
        return self._popen.poll() is not None

    def kill(self) -> None:
        if not self._killed:
            self._killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL)

    async def reap(self) -> str:
        """Kill the group, read the child's last words, and say how it ended."""
        self.kill()
        while (code := self._popen.poll()) is None:  # noqa: ASYNC110 - no portable event tells of an exit
            await asyncio.sleep(0.002)
        for pipe in list(self._readers):
            for _ in range(_LAST_READS):
                if not self._read(pipe):
                    break
            self._loop.remove_reader(pipe)
        self._readers.clear()
        self._output.raw(b"\n")
        return f"exit code {code}" if code >= 0 else f"signal {-code}"

    async def release(self) -> None:
        if self._transport is not None:
            self._transport.abort()
            await asyncio.sleep(0)  # The transport lets go of its socket on the loop's next turn.
        await asyncio.to_thread(self._resources.close)

    def _listen(self, pipe: int) -> None:
        if pipe in self._readers:
            self._loop.add_reader(pipe, self._read, pipe)

    def _read(self, pipe: int) -> bool:
        began = time.thread_time()
        try:
            data = os.read(pipe, _READ_SIZE)
        except BlockingIOError:
            return False
        if not data:
            self._loop.remove_reader(pipe)
            if pipe == self._replies:
                self._on_end()
        elif not self._readers[pipe](data):
            self._loop.remove_reader(pipe)
            pause = max(_PAUSE, (time.thread_time() - began) * _PAUSE_FACTOR)
            self._loop.call_later(pause, self._listen, pipe)
        return bool(data)


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends


def _environment(folder: str) -> dict[str, str]:
    return {
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        "HOME": folder,
        "TMPDIR": folder,
        "LANG": "C.UTF-8",
        # The child finds packages where the gateway does, however that was installed.
        "PYTHONPATH": os.pathsep.join(path for path in sys.path if Path(path).is_absolute()),
    }
