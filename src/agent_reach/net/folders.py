"""Children's temporary folders. The gateway holds a lock on each, so one without a lock was left behind."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = "agent-reach-run-"


@contextmanager
def child_folder(parent: Path | None) -> Iterator[str]:
    if parent:
        parent.mkdir(mode=0o700, exist_ok=True)
    for tries_left in (2, 1, 0):
        with ExitStack() as stack:
            folder = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
            try:
                stack.enter_context(_locked(folder))
            except (FileNotFoundError, BlockingIOError):
                # A gateway that is starting took it for one left behind.
                if tries_left:
                    continue
                raise
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            yield folder
            return


def remove_abandoned(parent: Path) -> None:
    """There, and among the system's temporary files."""
    for folder in (
        each for place in (parent, Path(tempfile.gettempdir())) for each in place.glob(f"{_PREFIX}*")
    ):
        with suppress(OSError), _locked(str(folder)) as handle:
            if os.fstat(handle).st_uid == os.geteuid():
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: str) -> Iterator[int]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        Path(folder).stat()  # It may have been removed before the lock was had.
        yield handle
    finally:
        os.close(handle)
