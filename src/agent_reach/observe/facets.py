"""One number for all that a trace entry has in common with many others, so that one index serves for six.

Each column has a few bits of it, which hold a hash. A search lists the numbers in use, which are few,
keeps those whose bits fit, and checks the columns themselves in the rows that it then reads.
"""

import zlib
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import get_args

from agent_reach.protocol.replies import Status
from agent_reach.store.database import Wanted

# Each column's shift and width. Stored rows depend on these, and on the order of `Status`.
BITS = {
    "tenant": (51, 12),
    "app_id": (37, 14),
    "connector": (26, 11),
    "version": (19, 7),
    "action": (3, 16),
    "status": (0, 3),
}
_STATUSES = {status: place for place, status in enumerate(get_args(Status))}
# A name that is not in the catalog is anybody's text, so all such names share this many values.
_STRAY_NAMES = 16


def _hashed(column: str, value: str | None) -> int:
    if column == "status":
        return _STATUSES.get(value, 7)
    return zlib.crc32((value or "").encode(errors="replace")) % (1 << BITS[column][1])


@lru_cache(maxsize=8192)
def facet_of(*values: str | None) -> int:
    """Takes the columns in the order of `BITS`."""
    columns = dict(zip(BITS, values, strict=True))
    hashes = {column: _hashed(column, value) for column, value in columns.items()}
    if columns["connector"] is None:
        hashes["action"] %= _STRAY_NAMES
    return sum(number << BITS[column][0] for column, number in hashes.items())


def fitting(equal: Mapping[str, Wanted]) -> Callable[[int], bool]:
    """Whether entries with a given facet may have these values."""
    tests = []
    for column, (shift, width) in BITS.items():
        if (wanted := equal.get(column)) is not None:
            hashes = {_hashed(column, value) for value in (wanted if isinstance(wanted, list) else [wanted])}
            if column == "action":
                hashes |= {number % _STRAY_NAMES for number in hashes}
            tests.append((shift, (1 << width) - 1, hashes))
    return lambda facet: all(facet >> shift & mask in hashes for shift, mask, hashes in tests)
