"""Linux's Landlock, with which a process gives up access for itself and all that it starts."""

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress

# The same on every architecture but Alpha and MIPS.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_NO_NEW_PRIVS = 38

_EXECUTE, _WRITE_FILE, _READ_FILE, _REFER, _TRUNCATE = 1, 2, 4, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = 0x1FF0
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPE_SIGNAL = 2

_CAPABILITY_VERSION = 0x20080522
_DAC_OVERRIDE = 1 << 1


def version() -> int:
    """0 where there is no Landlock."""
    if sys.platform != "linux":
        return 0
    try:
        return _call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)
    except OSError:
        return 0


def restrict(abi: int, readable: Iterable[str], writable: Iterable[str]) -> None:
    """Keep only these trees, and lose sight of other processes' insides. It binds only this thread."""
    read = _EXECUTE | _READ_FILE
    write = _WRITE_FILE | _REMOVE_AND_MAKE | (_REFER if abi >= 2 else 0) | (_TRUNCATE if abi >= 3 else 0)
    handled = struct.pack("=QQQ", read | write, 0, _SCOPE_SIGNAL if abi >= 6 else 0)
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    for paths, access in ((readable, read), (writable, write)):
        for path in paths:
            with suppress(OSError):  # It has gone, or is out of reach. Either way it stays denied.
                _allow(ruleset, path, access)
    _call("prctl", _NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    _drop_capabilities()


def _allow(ruleset: int, path: str, access: int) -> None:
    handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        mode = os.fstat(handle).st_mode
        # A link is judged by where it leads, and a disk holds every file.
        if not stat.S_ISLNK(mode) and not stat.S_ISBLK(mode):
            rule = struct.pack("=Qi", access if stat.S_ISDIR(mode) else access & _OF_FILES, handle)
            _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    finally:
        os.close(handle)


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


_LIBC = ctypes.CDLL(None, use_errno=True)
