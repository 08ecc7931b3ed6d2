"""Memory that all the processes of one home folder share, which costs a read no system call."""

import fcntl
import mmap
import os
from hashlib import blake2b
from pathlib import Path

# Two names that share a place only outdate each other's cached answers.
_PLACES = 65536
_WORD = 8
# The newest revision comes first, and then a salt, so that nobody can choose a name for its place.
_HEAD = 3 * _WORD
_SIZE = _HEAD + _PLACES * _WORD


class Board:
    """It needs no lock: a stamp only has to differ from the last, and a revision is posted over and over."""

    def __init__(self, path: Path) -> None:
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_size < _SIZE:
                # Written out, since filling a hole on a full disk would kill the process.
                file.write((bytes(_WORD) + os.urandom(_HEAD - _WORD)).ljust(_SIZE, b"\0"))
                file.flush()
            fcntl.flock(file, fcntl.LOCK_UN)
            self._memory = mmap.mmap(file.fileno(), _SIZE)
        self._words = memoryview(self._memory).cast("Q")
        self._salt = self._memory[_WORD:_HEAD]

    def newest_revision(self, own: int) -> int:
        """Posts this one, and gives the highest that any process has."""
        if own > self._words[0]:
            self._words[0] = own
        return self._words[0]

    def stamp(self, name: str) -> int:
        return self._words[self._place(name)]

    def restamp(self, name: str) -> None:
        self._words[self._place(name)] = int.from_bytes(os.urandom(_WORD))

    def close(self) -> None:
        self._words.release()
        self._memory.close()

    def _place(self, name: str) -> int:
        digest = blake2b(name.encode(), digest_size=4, key=self._salt).digest()
        return _HEAD // _WORD + int.from_bytes(digest) % _PLACES
