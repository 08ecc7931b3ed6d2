"""Encrypting what a sensitive task holds, on its way into a row and out of it.

The keys belong to the process, so that code which reads or writes a task needs to know nothing of them.
"""

import hmac
from typing import Any, Protocol

_SEALED = "$sealed"
_SEALED_TEXT = "sealed:"


class Sealer(Protocol):
    def seal(self, value: Any, place: str) -> str: ...

    def unseal(self, sealed: str, place: str) -> Any: ...


class _Keys:
    sealer: Sealer
    salt = ""


def configure(sealer: Sealer, key: bytes) -> None:
    """`key` is the same in every process, and for the life of the database."""
    _Keys.sealer, _Keys.salt = sealer, hmac.digest(key, b"fingerprints", "sha256").hex()


def salt() -> str:
    """Goes into a stored hash of params, or a short value could be found by trying them all."""
    return _Keys.salt


def sealed(task_id: str, columns: dict[str, Any]) -> dict[str, Any]:
    """A task's columns, as they are stored."""
    return columns | {
        name: {_SEALED: _Keys.sealer.seal(columns[name], f"task/{task_id}/{name}")}
        for name in ("request", "result")
        if columns.get(name) is not None
    }


def opened(task_id: str, name: str, stored: Any) -> Any:
    if stored is None or _SEALED not in stored:
        return stored
    return _Keys.sealer.unseal(stored[_SEALED], f"task/{task_id}/{name}")


def sealed_body(task_id: str, body: str) -> str:
    return _SEALED_TEXT + _Keys.sealer.seal(body, f"task/{task_id}/callback")


def opened_body(task_id: str | None, stored: str) -> str:
    if not stored.startswith(_SEALED_TEXT):
        return stored
    body: str = _Keys.sealer.unseal(stored.removeprefix(_SEALED_TEXT), f"task/{task_id}/callback")
    return body
