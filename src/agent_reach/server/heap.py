"""How the process's memory is laid out. Both steps are Linux's, and do nothing elsewhere."""

import asyncio
import ctypes
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MADV_COLLAPSE, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = 25, -1, -3
_HUGE = 2 * 1024 * 1024
# Calls wait while a page is moved, so they get these seconds after each.
_PAUSE = 0.005
# A process is busy once it has used this share of a core between two looks.
_BUSY, _LOOK_EVERY = 0.5, 1.0
# Private memory that no file backs, its size, and how much of it is in use.
_ANONYMOUS = re.compile(
    r"^(\w+)-(\w+) rw-p \w+ 00:00 0 *(?:\[heap\])?\nSize: +(\d+) kB\n(?:.*\n)*?Rss: +(\d+) kB", re.MULTILINE
)


def give_large_blocks_back() -> None:
    """glibc would keep a freed answer of 16 MiB for the thread that had it, which doubles the peak."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _HUGE)
        mallopt(_M_TRIM_THRESHOLD, 2 * _HUGE)


async def use_huge_pages_once_busy(stop: asyncio.Event) -> None:
    """The objects that one call touches lie on more small pages than a CPU can keep the addresses of.

    In a virtual machine each miss is dear. The move takes Linux 6.1, and costs a few megabytes, so an idle
    gateway is left as it is.
    """
    used = time.process_time()
    while not stop.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), _LOOK_EVERY)
        before, used = used, time.process_time()
        if used - before > _BUSY * _LOOK_EVERY:
            await asyncio.to_thread(_collapse)
            return


def dense_regions(smaps: str) -> Iterator[tuple[int, int]]:
    """Each one's start and size. A sparse one, such as a thread's stack, would grow to its full size."""
    for start, end, size, resident in _ANONYMOUS.findall(smaps):
        if int(size) * 1024 >= _HUGE and int(resident) >= 0.75 * int(size):
            yield int(start, 16), int(end, 16) - int(start, 16)


def _collapse() -> None:
    """It changes no content, so a region that has gone, or a kernel that refuses, does no harm."""
    with suppress(OSError):
        if "[never]" not in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
            madvise = ctypes.CDLL(None).madvise
            for start, size in dense_regions(Path("/proc/self/smaps").read_text(errors="replace")):
                for page in range(start + -start % _HUGE, start + size - _HUGE + 1, _HUGE):
                    madvise(ctypes.c_void_p(page), ctypes.c_size_t(_HUGE), _MADV_COLLAPSE)
                    time.sleep(_PAUSE)
