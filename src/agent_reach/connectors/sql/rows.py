"""What every database shares: a result within its caps, its verdict, and a statement's share of the time."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from agent_reach.connectors.base import MAX_UPSTREAM_BYTES, Failure, Invocation, Success
from agent_reach.manifest.expressions import root_fields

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


def objection(result: Success, invocation: Invocation) -> Failure | None:
    """Why a write must be rolled back. After COMMIT, `error_when` would call a done write refused."""
    rules = invocation.action.response
    if invocation.judge is None or rules is None or rules.error_when is None:
        return None
    if "changed" not in result.data and "changed" in root_fields(rules.error_when):
        message = (
            "`error_when` reads `changed`, which the database does not count for this statement, so it was "
            "rolled back. The action must test the `rows` that the statement returns."
        )
        return Failure("business", "upstream_rejected", message)
    verdict = invocation.judge(result)
    if not isinstance(verdict, Failure):
        return None
    return replace(verdict, certainty="not_done") if verdict.certainty == "maybe_done" else verdict


def statement_seconds(invocation: Invocation) -> float:
    """A little less than is left, so that the database stops the statement, and a commit has time."""
    left = max(invocation.deadline - time.monotonic(), 0.002)
    return left - min(_MARGIN, left / 2)


def too_slow() -> Failure:
    return Failure("not_done", "timeout", "The statement did not finish in time, and was rolled back.", True)
