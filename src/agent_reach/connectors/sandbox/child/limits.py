"""The limits that a child puts on itself before any of the connector's code runs."""

import resource
import sys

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
