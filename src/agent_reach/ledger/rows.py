"""Between a task and its row. What a sensitive task holds is sealed in the row, and open in memory."""

import hmac
from operator import attrgetter
from typing import Any

import msgspec
from sqlalchemy import RowMapping

from agent_reach.credentials.cipher import Cipher
from agent_reach.ledger.task import Call, TaskRecord
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Reply

_SEALED = "$sealed"
_SEALED_TEXT = "sealed:"
_FIELDS = TaskRecord.__struct_fields__
_FIXED = tuple(name for name in _FIELDS[: _FIELDS.index("state")] if name != "call")
_MOVING = tuple(name for name in _FIELDS[_FIELDS.index("state") :] if name not in ("result", "senders"))
_fixed, _moving = attrgetter(*_FIXED), attrgetter(*_MOVING)
# What admission sets, and what any transition may.
CALL_COLUMNS = (*_FIXED, "admitted")
STATE_COLUMNS = (*_MOVING, "senders")


class TaskCodec:
    def __init__(self, cipher: Cipher, key: bytes) -> None:
        """`key` is the same in every process, and for the life of the database."""
        self._cipher = cipher
        # Goes into a stored hash of params, or a short value could be found by trying them all.
        self.salt = hmac.digest(key, b"fingerprints", "sha256").hex()

    def task(self, row: RowMapping) -> TaskRecord:
        columns = {name: row[name] for name in (*_FIXED, *_MOVING)}
        columns["senders"] = tuple((row["senders"] or "").split())
        call, result = self._opened(row, "admitted", "request"), self._opened(row, "result", "result")
        if "origin" not in call:
            call = _from_first_schema(call, columns)
        return TaskRecord(
            call=msgspec.convert(call, Call), result=result and Reply.from_dict(result), **columns
        )

    def call_columns(self, task: TaskRecord) -> tuple[Any, ...]:
        return *_fixed(task), self._text(task, task.call, "request")

    def state_columns(self, task: TaskRecord) -> tuple[Any, ...]:
        return *_moving(task), " ".join(task.senders) or None

    def result_column(self, task: TaskRecord) -> str | None:
        return self._text(task, task.result, "result") if task.result else None

    def sealed_callback(self, task: TaskRecord, body: str) -> str:
        if task.call.sensitive is None:
            return body
        return _SEALED_TEXT + self._cipher.seal(body, f"task/{task.id}/callback")

    def opened_callback(self, task_id: str | None, stored: str) -> str:
        if not stored.startswith(_SEALED_TEXT):
            return stored
        body: str = self._cipher.unseal(stored.removeprefix(_SEALED_TEXT), f"task/{task_id}/callback")
        return body

    def _text(self, task: TaskRecord, value: Any, part: str) -> str:
        if task.call.sensitive is not None:
            value = {_SEALED: self._cipher.seal(value, f"task/{task.id}/{part}")}
        return jsonio.text(value)

    def _opened(self, row: RowMapping, column: str, part: str) -> Any:
        stored = row[column]
        if stored is None or _SEALED not in stored:
            return stored
        return self._cipher.unseal(stored[_SEALED], f"task/{row['id']}/{part}")


def _from_first_schema(request: dict[str, Any], columns: dict[str, Any]) -> dict[str, Any]:
    """A call as schema 0001 stored it. It may be sealed, so no migration could rewrite it."""
    columns["round"] = request["round"]
    if columns["state"] == "EXECUTING" and request.get("held") == columns["attempt"]:
        # It was waiting for a breaker, unsent.
        columns["senders"] = ()
    kinds = {"undoes": "undo", "stands_in": "fallback", "parent": "step"}
    origin = {
        "kind": next((kind for key, kind in kinds.items() if key in request), "agent"),
        "parent": request.get("parent"),
        "task_id": request.get("undoes"),
        "owner": request.get("stands_in"),
        "no_fallback": "no_fallback" in request,
    }
    return request | {"action": columns["action"], "origin": origin}
