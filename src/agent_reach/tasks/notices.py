"""An outside system's report that a deferred task has ended.

A notice is stored first and applied second, so one that overtakes its task's `pending` is not lost.
"""

import asyncio
from typing import Any, Literal

import msgspec
from sqlalchemy import ColumnElement, RowMapping, delete, insert, select

from agent_reach.calls.credentials import scrubbed
from agent_reach.calls.defer import Completions
from agent_reach.calls.endings import Endings
from agent_reach.calls.records import call_for
from agent_reach.calls.verdict import reply_to
from agent_reach.catalog.catalog import Catalog
from agent_reach.connectors.base import Failure, Outcome, Success
from agent_reach.credentials.cipher import Cipher
from agent_reach.credentials.store import CredentialStore
from agent_reach.ledger.store import TaskRecord
from agent_reach.observe.alerts import Alert
from agent_reach.protocol.replies import Refusal
from agent_reach.store import dialects
from agent_reach.store.database import Database, Transaction
from agent_reach.store.tables import notice, task

_READY = (
    select(task, notice.c.round.label("notice_round"), notice.c.sealed)
    .join_from(notice, task, task.c.id == notice.c.task_id)
    .where(task.c.state != "EXECUTING")
    .limit(200)
)


class NoticeError(msgspec.Struct):
    message: str = "The system reported a failure."
    details: Any = None


class Notice(msgspec.Struct, forbid_unknown_fields=True):
    """The body of `POST /v1/tasks/{id}/complete`. With no `status`, `error` decides."""

    status: Literal["success", "business_error", "system_error"] | None = None
    data: Any = None
    error: NoticeError | str | None = None

    def outcome(self) -> Outcome:
        # Many systems fill an unused field with an empty text.
        no_error = self.error is None or (self.error == "" and self.data is not None)
        if self.status == "success" or (self.status is None and no_error):
            return Success(self.data)
        error = NoticeError(self.error) if isinstance(self.error, str) else self.error or NoticeError()
        if self.status == "system_error":
            return Failure("not_done", "upstream_error", error.message, transient=True, details=error.details)
        return Failure("business", "upstream_rejected", error.message, details=error.details)


class Notices:
    def __init__(
        self,
        database: Database,
        completions: Completions,
        cipher: Cipher,
        credential_store: CredentialStore,
        catalog: Catalog,
        endings: Endings,
    ) -> None:
        self._database = database
        self._completions = completions
        self._cipher = cipher
        self._credential_store = credential_store
        self._catalog = catalog
        self._endings = endings

    def require_token(self, task_id: str, token: str) -> int:
        round_ = self._completions.round_of(task_id, token)
        if round_ is None:
            raise Refusal(
                "unauthenticated", "This is not the task's token. Post to the completion URL as it was given."
            )
        return round_

    async def receive(self, task_id: str, round_: int, report: Notice) -> None:
        """The first notice of a round counts, and any other changes nothing."""
        # Sealed, because it may echo a credential, and which ones to look for depends on the task.
        sealed = self._cipher.seal(report, task_id)

        def store(tx: Transaction) -> None:
            dialects.lock(tx.connection, [task_id])
            if not tx.rows(select(notice.c.task_id).where(_named(task_id, round_))):
                tx.change(
                    insert(notice).values(task_id=task_id, round=round_, sealed=sealed, created_at=tx.now)
                )

        await self._database.transact(store)
        for row in await self._database.rows(_READY.where(task.c.id == task_id)):
            await self._apply(row)

    async def sweep(self) -> None:
        await asyncio.gather(*map(self._apply, await self._database.rows(_READY)))

    async def _apply(self, row: RowMapping) -> None:
        record, round_ = TaskRecord.of(row), row["notice_round"]
        current = record.request["round"] == round_
        if current and record.state in ("WAITING", "UNKNOWN", "PENDING"):
            call = await call_for(record, self._catalog)
            # The system's own word on the whole task ends any doubt about earlier attempts.
            call.uncertain, call.reached = False, True
            call.size = len(row["sealed"])
            scrubber = self._credential_store.scrubber(record.tenant, call.action.version.name, ())
            outcome = await call.compute(lambda: scrubbed(self._outcome(row), scrubber.clean))
            if not await self._endings.settle(call, reply_to(call, outcome), record.state):
                return
        error = (record.result or {}).get("error") or {}
        disputed = current and error.get("code") == "not_applied" and isinstance(self._outcome(row), Success)

        def discard(tx: Transaction) -> None:
            if tx.change(delete(notice).where(_named(record.id, round_))) and disputed:
                self._endings.store_alert(tx, _dispute(record))

        await self._database.transact(discard)

    def _outcome(self, row: RowMapping) -> Outcome:
        return msgspec.convert(self._cipher.unseal(row["sealed"], row["id"]), Notice).outcome()


def _dispute(record: TaskRecord) -> Alert:
    message = (
        f"Task {record.id} of {record.action} was settled as not done, but the system now reports it done."
    )
    return Alert(
        "mismatch", record.tenant, record.id, message, {"task_id": record.id, "trace_id": record.trace_id}
    )


def _named(task_id: str, round_: int) -> ColumnElement[bool]:
    return (notice.c.task_id == task_id) & (notice.c.round == round_)
