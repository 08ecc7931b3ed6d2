"""Starting a gateway as a child process, for the demo, the benchmark and tests."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from agent_reach.server.home import Home

START_LIMIT = 60.0
STOP_LIMIT = 45.0


@dataclass(frozen=True, slots=True)
class Launched:
    url: str
    admin_url: str
    admin_token: str
    process: subprocess.Popen[bytes]
    sign_in_url: str


def _spawn(args: list[str], env: Mapping[str, str], log: IO[Any] | None) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "agent_reach", *args]
    return subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=log)


@contextmanager
def launch(
    home: Path,
    *args: str,
    env: Mapping[str, str] | None = None,
    log: IO[Any] | None = None,
    spawn: Callable[..., subprocess.Popen[bytes]] = _spawn,
) -> Iterator[Launched]:
    """On free ports, unless `args` name others. Of the gateway's settings, only those in `env` apply."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AGENT_REACH_")}
    environment = {**inherited, "AGENT_REACH_HOME": str(home), **(env or {})}
    process = spawn(["serve", "--port", "0", "--admin-port", "0", *args], environment, log)
    try:
        folder, give_up = Home(home), time.monotonic() + START_LIMIT
        while (found := folder.addresses()) is None or found["pid"] != process.pid:
            if process.poll() is not None or time.monotonic() > give_up:
                raise RuntimeError("The gateway did not start. Its log says why.")
            time.sleep(0.02)
        token = environment.get("AGENT_REACH_ADMIN_TOKEN") or folder.admin_token.read_text().strip()
        yield Launched(found["url"], found["admin_url"], token, process, found["sign_in_url"])
    finally:
        process.terminate()
        try:
            process.wait(STOP_LIMIT)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
