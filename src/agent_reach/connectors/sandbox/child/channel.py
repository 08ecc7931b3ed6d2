"""The child's end of the conversation."""

import os
import threading
from collections.abc import Iterator

from agent_reach.connectors.sandbox import frames


class Channel:
    def __init__(self, inbox: int, outbox: int) -> None:
        self.inbox, self._outbox = inbox, outbox
        self._unpacker = frames.Unpacker[frames.ToChild](frames.ToChild)
        self._lock = threading.RLock()
        self._sending = False
        self.forked = False
        os.register_at_fork(after_in_child=lambda: setattr(self, "forked", True))

    def first(self) -> frames.Load:
        while True:
            for head, _ in self.receive():
                assert isinstance(head, frames.Load)
                return head

    def receive(self) -> Iterator[tuple[frames.ToChild, bytes]]:
        try:
            data = os.read(self.inbox, 64 * 1024)
        except BlockingIOError:
            return iter(())
        if not data:
            os._exit(0)
        return self._unpacker.feed(data)

    def send(self, head: frames.Frame, body: bytes = b"") -> None:
        """Blocks until written: a result left in a buffer would be lost if the next call spun or exited."""
        rest = memoryview(frames.pack(head, body))
        with self._lock:
            if self._sending:  # A finalizer or a signal handler printed in the middle of a frame.
                return
            self._sending = True
            try:
                while rest:
                    rest = rest[os.write(self._outbox, rest) :]
            finally:
                self._sending = False
