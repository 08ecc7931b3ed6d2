"""Real MCP servers, one on each library. All have `order` and the read `stock`, and log each call's `tag`."""

import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from tests.support.services import missing, program

ROOT = Path(__file__).parents[2]
PYTHONS = {
    "python-1": ROOT / ".venv-mcp1/bin/python",
    "python-1-low": ROOT / ".venv-mcp1/bin/python",
    "python-2": Path(sys.executable),
    "python-2-low": Path(sys.executable),
    "fastmcp": ROOT / ".venv-fastmcp/bin/python",
}
LIBRARIES = (*PYTHONS, "typescript-1", "typescript-2")


class Peers:
    def __init__(self, stack):
        self._stack = stack
        self._log = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="peers-"))) / "log"
        self._log.touch()
        # The part of a manifest that reaches a library's server, which starts on first use.
        self.where = cache(self._start)

    def effects(self, tag):
        return self._log.read_text().splitlines().count(tag)

    def _start(self, library):
        if library not in PYTHONS:
            if not (ROOT / "tests/mcp/node_modules/@modelcontextprotocol/server").exists():
                missing("@modelcontextprotocol/server")
            return {"command": [program("node"), str(ROOT / "tests/mcp/orders.js"), library, str(self._log)]}
        if not (python := PYTHONS[library]).exists():
            missing(f"{python} (`make setup`)")
        # It listens from the start, so a request waits for the server's imports.
        with socket.create_server(("127.0.0.1", 0)) as listener:
            fd, script = listener.fileno(), ROOT / "tests/connectors/peers/orders.py"
            process = subprocess.Popen([python, script, library, str(fd), self._log], pass_fds=[fd])
            self._stack.callback(process.wait)
            self._stack.callback(process.kill)
            return {"base_url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}


@contextmanager
def peer_servers():
    with ExitStack() as stack:
        yield Peers(stack)
