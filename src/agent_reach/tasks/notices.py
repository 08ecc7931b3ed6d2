"""An outside system's report that a deferred task has ended.

A notice is stored first and applied second, so one that overtakes its task's `pending` is not lost.
"""

import asyncio
from typing import Any, Literal

import msgspec
from sqlalchemy import ColumnElement, RowMapping, delete, insert, select

from agent_reach.calls.layers.credentials import scrubbed_large
from agent_reach.calls.layers.verdict import reply_to
from agent_reach.calls.recorder import OutcomeRecorder
from agent_reach.calls.records import run_for
from agent_reach.calls.stack import Parts
from agent_reach.connectors.base import Failure, Outcome, Success
from agent_reach.ledger.events import Noticed
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal
from agent_reach.store import dialects
from agent_reach.store.cipher import Cipher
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
    def __init__(self, database: Database, cipher: Cipher, parts: Parts, recorder: OutcomeRecorder) -> None:
        self._database = database
        self._cipher = cipher
        self._parts = parts
        self._recorder = recorder

    def require_token(self, task_id: str, token: str) -> int:
        round_ = self._parts.completions.round_of(task_id, token)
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
        run, round_ = (
            await run_for(self._parts.ledger.codec.task(row), self._parts.catalog),
            row["notice_round"],
        )
        # The system's own word on the whole task ends any doubt about earlier attempts.
        run.uncertain, run.size = False, max(run.size, len(row["sealed"]))
        scrubber = self._parts.tracer.masker.credentials(run)
        outcome = await scrubbed_large(run, await run.compute(self._outcome, row), scrubber)
        reply = await self._recorder.shaped(run, reply_to(run, outcome))

        def take(tx: Transaction) -> bool:
            """It stays for later if the task has begun to run again."""
            idle = select(task.c.id).where(task.c.id == row["id"], task.c.state != "EXECUTING").exists()
            return bool(tx.change(delete(notice).where(_named(row["id"], round_), idle)))

        await self._recorder.record(run, Noticed(round_, reply), provided=take)

    def _outcome(self, row: RowMapping) -> Outcome:
        stored = jsonio.loads_packing(self._cipher.unseal_json(row["sealed"], row["id"]))
        return msgspec.convert(stored, Notice).outcome()


def _named(task_id: str, round_: int) -> ColumnElement[bool]:
    return (notice.c.task_id == task_id) & (notice.c.round == round_)
