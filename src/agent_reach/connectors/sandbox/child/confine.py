"""The limits that a child puts on itself before any of the connector's code runs."""

import fcntl
import os
import resource
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

_GIB = 1024**3
_LIMITS = {
    # Writable memory. A limit on address space would also count what threads and libraries only reserve.
    resource.RLIMIT_DATA: _GIB,
    resource.RLIMIT_FSIZE: _GIB,
    resource.RLIMIT_NOFILE: 8192,
    resource.RLIMIT_CORE: 0,  # A core file would hold credentials.
}


def limit_resources() -> None:
    for limit, wanted in _LIMITS.items():
        hard = resource.getrlimit(limit)[1]
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        try:
            resource.setrlimit(limit, (allowed, allowed))
        except (ValueError, OSError):
            if sys.platform == "linux":
                raise
    # When the machine runs out of memory, Linux should pick this process and not the gateway.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def die_with_gateway(lifeline: int) -> None:
    """The gateway holds the pipe's other end and never writes, so it stirs only when the gateway is gone."""
    if sys.platform == "linux":
        # The kernel itself then kills the group, even if native code holds the interpreter's lock.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    # For other systems, and for a gateway that died before the lines above.
    threading.Thread(target=watch, name="lifeline", daemon=True).start()
