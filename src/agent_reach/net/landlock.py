"""Linux's Landlock, with which a thread gives up access for itself and all that it starts."""

import ctypes
import os
import stat
import struct
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import TypeVar

T = TypeVar("T")

# The same on every architecture but Alpha and MIPS.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_SET_DUMPABLE, _NO_NEW_PRIVS = 4, 38

_EXECUTE, _WRITE_FILE, _READ_FILE, LIST = 1, 2, 4, 8
_REMOVE_AND_MAKE, _REFER, _TRUNCATE, _CONNECT = 0x1FF0, 1 << 13, 1 << 14, 1 << 16
READ = _EXECUTE | _READ_FILE | _CONNECT
WRITE = _WRITE_FILE | _REMOVE_AND_MAKE | _REFER | _TRUNCATE
_OF_FILES = READ | _WRITE_FILE | _TRUNCATE
# The version of Landlock that brought each.
_SINCE = {_REFER: 2, _TRUNCATE: 3, _CONNECT: 9}
_SCOPES_SINCE, _ABSTRACT_SOCKETS_AND_SIGNALS = 6, 3

_CAPABILITY_VERSION = 0x20080522
_DAC_OVERRIDE = 1 << 1


@cache
def version() -> int:
    """0 where there is no Landlock."""
    if sys.platform != "linux":
        return 0
    try:
        return _call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)
    except OSError:
        return 0


class Ruleset:
    """Denies the `handled` kinds of access wherever it does not allow them. Raises `OSError`."""

    def __init__(self, handled: int) -> None:
        abi = version()
        self._handled = handled & ~sum(access for access, since in _SINCE.items() if abi < since)
        scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if abi >= _SCOPES_SINCE else 0
        attributes = struct.pack("=QQQ", self._handled, 0, scopes)
        self._handle = _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
        weakref.finalize(self, os.close, self._handle)

    def allow(self, path: str, access: int) -> None:
        handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            mode = os.fstat(handle).st_mode
            access &= self._handled if stat.S_ISDIR(mode) else self._handled & _OF_FILES
            # A link is judged by where it leads, and a disk holds every file.
            if access and not stat.S_ISLNK(mode) and not stat.S_ISBLK(mode):
                rule = struct.pack("=Qi", access, handle)
                _call("syscall", _ADD_RULE, self._handle, _PATH_BENEATH, rule, 0)
        finally:
            os.close(handle)

    def inside(self, start: Callable[[], T]) -> T:
        """Runs `start` in a thread that is bound by the rules, and ends with it.

        So a program is bound from its first instruction, with no helper program and no code after a fork.
        """
        # Until that thread has ended, Landlock would let the program at its memory, which is the gateway's.
        _call("prctl", _SET_DUMPABLE, 0, 0, 0, 0)
        result: Future[T] = Future()

        def run() -> None:
            try:
                _call("prctl", _NO_NEW_PRIVS, 1, 0, 0, 0)
                _call("syscall", _RESTRICT_SELF, self._handle, 0)
                _drop_capabilities()
                result.set_result(start())
            except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
                result.set_exception(error)

        thread = threading.Thread(target=run, name="sandbox")
        thread.start()
        thread.join()
        return result.result()


def _drop_capabilities() -> None:
    """Several of root's reach past Landlock. The one that is kept only overrides files' permission bits."""
    header = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITY_VERSION, 0))
    held = ctypes.create_string_buffer(24)
    _call("capget", header, held)
    kept = struct.unpack_from("=I", held)[0] & _DAC_OVERRIDE
    _call("capset", header, struct.pack("=6I", kept, kept, 0, 0, 0, 0))


def _call(function: str, *arguments: object) -> int:
    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_LIBC, function)(*wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


# None of these calls waits, so they keep the GIL rather than queue for it again.
_LIBC = ctypes.PyDLL(None, use_errno=True)
