"""A real Redis on a free loopback port, which a test can stop, start and freeze."""

import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

from tests.support.services import free_port, program


class Redis:
    """Keeps its port across restarts, and nothing else."""

    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.env = {"AGENT_REACH_REDIS_URL": self.url}

    def start(self):
        command = [program("redis-server"), "--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        give_up = time.monotonic() + 60
        while not self._answers():
            assert self._process.poll() is None and time.monotonic() < give_up, "Redis did not start"
            time.sleep(0.02)

    def stop(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def frozen(self):
        """It accepts connections, and answers nothing."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def _answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(16) == b"+PONG\r\n"
        return False


@contextmanager
def redis_server():
    server = Redis()
    server.start()
    try:
        yield server
    finally:
        server.stop()
