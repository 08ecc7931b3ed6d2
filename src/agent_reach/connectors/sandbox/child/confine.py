"""The limits that a child puts on itself before any of the connector's code runs."""

import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import agent_reach
from agent_reach.connectors.sandbox import landlock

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


def wall_in(abi: int, hidden: list[str]) -> None:
    """Give up the `hidden` paths, and the right to change the code that the gateway runs."""
    if not abi:
        return
    own = str(Path.cwd())
    installed = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    code = {
        os.path.realpath(path) for path in (sys.prefix, sys.base_prefix, *agent_reach.__path__, *installed)
    }
    # Python may be installed inside a hidden folder.
    needed = [path for path in code if not any(Path(each).is_relative_to(path) for each in hidden)]
    landlock.restrict(abi, [own, *needed, *_all_but(hidden)], [own, *_all_but([*hidden, *code])])


def _all_but(excluded: list[str]) -> Iterator[str]:
    """Landlock can only allow. So allow what lies beside each step of the way to an excluded path."""
    closed = set(map(Path, excluded))
    # /dev is taken entry by entry, so that its disks can be left out.
    ways = {Path("/"), Path("/dev"), *(parent for path in closed for parent in path.parents)}
    passed_over = set(map(str, ways | closed))
    for way in ways:
        if not any(map(way.is_relative_to, closed)):
            with suppress(OSError), os.scandir(way) as entries:
                yield from (entry.path for entry in entries if entry.path not in passed_over)
