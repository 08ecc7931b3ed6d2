"""What every database shares: a result within its caps, its verdict, and a statement's share of the time."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from agent_reach.connectors.base import (
    MAX_UPSTREAM_BYTES,
    Failure,
    Invocation,
    Outcome,
    SavedAnswer,
    Success,
    Unread,
    UnusableAnswer,
)
from agent_reach.connectors.sql.manifest import SqlAction, SqlManifest
from agent_reach.manifest.expressions import root_fields
from agent_reach.net.offload import OffloadFailed, in_turn, offload
from agent_reach.protocol import jsonio
from agent_reach.protocol.jsonio import LARGE_BYTES, MEDIUM_BYTES

# Gives, for each column, what makes a JSON value of its cell. It is as `net.offload` takes a function.
Loaders = Callable[[], list[Callable[[bytes], Any]]]

_MORE_ROWS = (
    "The database has more rows than these {}, and they are not kept. To see them, read with narrower "
    "params, or have an operator raise the action's max_rows. Do not repeat a write for them."
)
# A driver holds a row whole, and then a copy. One may have a gigabyte.
MAX_ROW_BYTES = 32 * 1024 * 1024
_pack, _unpack = msgspec.msgpack.encode, msgspec.msgpack.decode


class Rows:
    def __init__(self, most: int) -> None:
        self.truncated = False
        self._most = most
        self._columns: list[str] = []
        # As bytes, which cost the collector nothing and can go to another process.
        self._rows: list[bytes] = []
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
            self._rows.append(_pack(list(values)))

    def result(
        self, changed: int | None, loaders: Loaders | None = None, inserted_id: int = 0
    ) -> Success | Unread:
        """`changed` is None for a read, and where the database does not say."""
        counts = {} if changed is None else {"changed": changed}
        if inserted_id:
            counts["inserted_id"] = inserted_id
        read = partial(_success, counts | {"truncated": self.truncated}, self._columns, self._rows, loaders)
        return Unread(self._size, read) if self._size > MEDIUM_BYTES else read()


def _success(head: dict[str, Any], columns: list[str], rows: list[bytes], loaders: Loaders | None) -> Success:
    cells: Iterable[Iterable[Any]] = map(_unpack, rows)
    if loaders:
        loads = loaders()
        cells = (
            [None if cell is None else load(cell) for load, cell in zip(loads, row, strict=True)]
            for row in cells
        )
    data = head | {"rows": [dict(zip(columns, row, strict=True)) for row in cells]}
    return Success(data, warnings=(_MORE_ROWS.format(len(rows)),) if head["truncated"] else ())


async def objection(result: Success | Unread, invocation: Invocation) -> Failure | None:
    """Why a write must be rolled back. After COMMIT, `error_when` would call a done write refused."""
    rules, judge, tenant = invocation.action.response, invocation.judge, invocation.caller.tenant
    if judge is None or rules is None or rules.error_when is None:
        return None
    if isinstance(result, Success):
        return _objection(lambda: result, rules.error_when, judge)
    elsewhere = offload if result.size > LARGE_BYTES else in_turn
    try:
        return await elsewhere(tenant, result.size, _objection, result.read, rules.error_when, judge)
    except OffloadFailed as failure:
        message = f"The statement's result could not be judged, so it was rolled back: {failure}."
        return Failure("not_done", "invalid_result", message)


def _objection(
    read: Callable[[], Any], error_when: str, judge: Callable[[Success], Outcome]
) -> Failure | None:
    result = read()
    if "changed" not in result.data and "changed" in root_fields(error_when):
        message = (
            "`error_when` reads `changed`, which the database does not count for this statement, so it was "
            "rolled back. The action must test the `rows` that the statement returns."
        )
        return Failure("business", "upstream_rejected", message)
    verdict = judge(result)
    if not isinstance(verdict, Failure):
        return None
    return replace(verdict, certainty="not_done") if verdict.certainty == "maybe_done" else verdict


async def read_saved(manifest: SqlManifest, invocation: Invocation, saved: SavedAnswer) -> Outcome | Unread:
    action, expected = invocation.action, "a list of rows, such as [{id: 7}], or {changed: 1, rows: []}"
    assert isinstance(action, SqlAction)
    given = saved.json(expected)
    given = given if isinstance(given, dict) else {"rows": given}
    found = given.get("rows", [])
    are_rows = isinstance(found, list) and all(isinstance(row, dict) for row in found)
    keys = {"rows", "changed", "truncated"} | ({"inserted_id"} if manifest.is_mysql else set())
    if saved.status is not None or given.keys() - keys or not are_rows:
        raise UnusableAnswer(f"write {expected}")
    rows = Rows(action.max_rows)
    rows.name_columns(columns := dict.fromkeys(name for row in found for name in row))
    for row in found:
        cells = [jsonio.dumps(row.get(name)) for name in columns]
        rows.add(cells, sum(map(len, cells)))
    loaders = partial(_json_loaders, len(columns))
    if action.effect == "read":
        return rows.result(None, loaders)
    result = rows.result(given.get("changed", len(found)), loaders, given.get("inserted_id", 0))
    return await objection(result, invocation) or result


def _json_loaders(count: int) -> list[Callable[[bytes], Any]]:
    return [jsonio.loads] * count


def statement_seconds(invocation: Invocation, margin: float = 0.1) -> float:
    """A little less than is left, so that the database stops the statement, and a commit has time."""
    left = max(invocation.deadline - time.monotonic(), 0.002)
    return left - min(margin, left / 2)


def too_slow() -> Failure:
    return Failure("not_done", "timeout", "The statement did not finish in time, and was rolled back.", True)
