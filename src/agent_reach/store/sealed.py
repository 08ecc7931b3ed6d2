"""The columns that are encrypted, and the forms in which release 0.1.0 left each of them."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, cast

from sqlalchemy import Table

from agent_reach.protocol import jsonio
from agent_reach.store import tables
from agent_reach.store.cipher import MARK, Cipher

Row = Mapping[Any, Any]
View = TypeVar("View", bound=Mapping[str, object])

_KEYED = "h:"
_FORMER_TASK = '{"$sealed":'
_FORMER_CALLBACK = "sealed:"


@dataclass(frozen=True, slots=True)
class SealedColumn:
    table: Table
    name: str
    # Filled in from the row. A value opens nowhere else.
    place: str
    # What a value without the mark is.
    formerly: Literal["json", "text", "sealed"]

    def seal(self, cipher: Cipher, row: Row, value: Any) -> str | None:
        return None if value is None else cipher.seal(value, self.place.format_map(row))

    def open(self, cipher: Cipher, row: Row) -> Any:
        return None if row[self.name] is None else jsonio.trusted_loads(self._json(cipher, row))

    def open_packing(self, cipher: Cipher, row: Row) -> Any:
        """For a reply, whose `data` stays `Packed` if it is large."""
        return None if row[self.name] is None else jsonio.loads_packing(self._json(cipher, row))

    def resealed(self, cipher: Cipher, row: Row) -> str:
        return cipher.seal_json(self._json(cipher, row), self.place.format_map(row))

    def may_be_clear(self, row: Row) -> bool:
        return self.formerly != "sealed" and not (row.get(self.name) or MARK).startswith(MARK)

    def _json(self, cipher: Cipher, row: Row) -> bytes:
        stored: str = row[self.name]
        if stored.startswith(MARK) or self.formerly == "sealed":
            return cipher.unseal_json(stored, self.place.format_map(row))
        if self.table is tables.task and stored.startswith(_FORMER_TASK):
            return cipher.unseal_json(jsonio.trusted_loads(stored)["$sealed"], self.place.format_map(row))
        if self is CALLBACK_BODY and stored.startswith(_FORMER_CALLBACK):
            place = f"task/{row['task_id']}/callback"
            return cipher.unseal_json(stored.removeprefix(_FORMER_CALLBACK), place)
        return stored.encode() if self.formerly == "json" else jsonio.dumps(stored)


CALLBACK_BODY = SealedColumn(tables.callback, "body", "callback/{id}/body", "text")
TASK_CALL = SealedColumn(tables.task, "admitted", "task/{id}/request", "json")
TASK_RESULT = SealedColumn(tables.task, "result", "task/{id}/result", "json")
FILE = SealedColumn(tables.file, "sealed", "file/{id}", "sealed")
IDP = SealedColumn(tables.idp, "sealed", "idp/{tenant}/{name}", "sealed")
USER = SealedColumn(tables.tenant_user, "sealed", "user/{id}", "sealed")
PORTAL_SESSION = SealedColumn(tables.portal_session, "sealed", "session/{secret_hash}", "sealed")
VOTE = SealedColumn(tables.approval_vote, "sealed", "vote/{task_id}/{attempt}/{voter}", "sealed")
GRANT = SealedColumn(tables.user_grant, "sealed", "grant/{user_key}/{credential}", "sealed")
CONNECTION_LINK = SealedColumn(tables.connection_link, "sealed", "link/{id}", "sealed")
SIGN_IN = SealedColumn(tables.portal_session, "sign_in", "session/{secret_hash}/sign_in", "sealed")
CONSENT = SealedColumn(tables.oauth_consent, "sealed", "consent/{id}", "sealed")
UPSTREAM_SESSION = SealedColumn(tables.upstream_session, "sealed", "upstream/{id}", "sealed")
TOTAL_SUM = SealedColumn(tables.total_sum, "sealed", "total/{id}", "sealed")
TOTAL_ENTRY = SealedColumn(tables.total_entry, "sealed", "total/{sum_id}/{task_id}", "sealed")
LAST_RUN = SealedColumn(tables.schedule, "last_run", "schedule/{id}/last_run", "json")
PROGRESS = SealedColumn(tables.workflow_run, "progress", "run/{id}", "json")
TRACE_DETAIL = SealedColumn(tables.trace, "detail", "trace/{id}", "json")

# In the order in which they are resealed: the secrets first, and the largest table last.
_COLUMNS = (
    SealedColumn(tables.secret, "sealed", "{name}", "sealed"),
    SealedColumn(tables.credential, "sealed", "credential/{tenant}/{name}", "sealed"),
    SealedColumn(tables.app, "sealed_secrets", "{id}", "sealed"),
    SealedColumn(tables.schedule, "sealed_order", "schedule/{id}", "sealed"),
    IDP,
    GRANT,
    CONNECTION_LINK,
    USER,
    PORTAL_SESSION,
    VOTE,
    SIGN_IN,
    CONSENT,
    UPSTREAM_SESSION,
    TOTAL_SUM,
    TOTAL_ENTRY,
    LAST_RUN,
    SealedColumn(tables.notice, "sealed", "{task_id}", "sealed"),
    PROGRESS,
    FILE,
    SealedColumn(tables.alert, "message", "alert/{id}/message", "text"),
    SealedColumn(tables.alert, "details", "alert/{id}/details", "json"),
    SealedColumn(tables.audit, "before", "audit/{id}/before", "json"),
    SealedColumn(tables.audit, "after", "audit/{id}/after", "json"),
    SealedColumn(tables.evidence, "detail", "evidence/{id}", "json"),
    CALLBACK_BODY,
    SealedColumn(tables.callback, "url", "callback/{id}/url", "text"),
    SealedColumn(tables.callback, "last_error", "callback/{id}/last_error", "text"),
    SealedColumn(tables.callback, "tracestate", "callback/{id}/tracestate", "text"),
    TASK_CALL,
    TASK_RESULT,
    TRACE_DETAIL,
)
BY_TABLE = {str(each.table.name): [one for one in _COLUMNS if one.table is each.table] for each in _COLUMNS}


def sealed_row(cipher: Cipher, table: Table, row: Row) -> dict[str, Any]:
    """The row as it is stored. It needs the columns that name it, and any of the others."""
    own = (each for each in BY_TABLE[table.name] if each.name in row)
    return {**row, **{each.name: each.seal(cipher, row, row[each.name]) for each in own}}


def opened_row(cipher: Cipher, table: Table, row: Row) -> dict[str, Any]:
    return {**row, **{each.name: each.open(cipher, row) for each in BY_TABLE[table.name] if each.name in row}}


def opened_view(view: type[View], cipher: Cipher, table: Table, row: Row) -> View:
    """The columns that the TypedDict `view` names, and no others."""
    return cast("View", opened_row(cipher, table, {name: row[name] for name in view.__annotations__}))


def keyed(digest: str, salt: str) -> str:
    """What is stored of an idempotency key, which is often made of params and so could be guessed.

    It is made from the plain hash that release 0.1.0 stored, so that those can be converted.
    """
    if is_keyed(digest):
        return digest
    return _KEYED + hashlib.blake2s(f"{salt}{digest}".encode(), digest_size=16).hexdigest()


def is_keyed(digest: str | None) -> bool:
    return digest is None or digest.startswith(_KEYED)
