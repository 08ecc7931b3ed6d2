"""What every database shares: a result within its caps, and a statement's share of the time."""

import time
from collections.abc import Iterable
from typing import Any

from agent_reach.connectors.base import MAX_UPSTREAM_BYTES, Failure, Invocation, Success

_MARGIN = 0.1


class Rows:
    def __init__(self, most: int) -> None:
        self.truncated = False
        self._most = most
        self._columns: list[str] = []
        self._rows: list[dict[str, Any]] = []
        self._size = self._names_size = 0

    def name_columns(self, names: Iterable[str]) -> None:
        """Of two columns named `id`, the second becomes `id_2`."""
        for name in names:
            free, number = name, 1
            while free in self._columns:
                number += 1
                free = f"{name}_{number}"
            self._columns.append(free)
            self._names_size += len(free) + 4

    def add(self, values: Iterable[Any], size: int) -> None:
        """`values` is only read if the row is kept."""
        size += self._names_size
        if self.truncated or len(self._rows) == self._most or self._size + size > MAX_UPSTREAM_BYTES:
            self.truncated = True
        else:
            self._size += size
            self._rows.append(dict(zip(self._columns, values, strict=True)))

    def success(self, changed: int | None) -> Success:
        """`changed` is None for a read, and where the database does not say."""
        counts = {} if changed is None else {"changed": changed}
        return Success({**counts, "truncated": self.truncated, "rows": self._rows}, size=self._size)


def statement_seconds(invocation: Invocation) -> float:
    """A little less than is left, so that the database stops the statement, and a commit has time."""
    left = max(invocation.deadline - time.monotonic(), 0.002)
    return left - min(_MARGIN, left / 2)


def too_slow() -> Failure:
    return Failure("not_done", "timeout", "The statement did not finish in time, and was rolled back.", True)
