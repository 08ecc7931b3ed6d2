"""Turns each notice that a held call is owed into a call of its own."""

from functools import partial

from sqlalchemy import RowMapping, update

from agent_reach.approvals.notice_facts import facts_of
from agent_reach.calls.context import Invoke, Request, Run
from agent_reach.calls.records import run_for
from agent_reach.calls.stack import Parts
from agent_reach.identity.apps import App
from agent_reach.identity.authentication import Principal
from agent_reach.ledger import wording
from agent_reach.ledger.task import Origin, RequiredApproval, TaskRecord
from agent_reach.manifest.expressions import ExpressionError, json_of
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.requests import Metadata
from agent_reach.store.database import Database, Transaction
from agent_reach.store.tables import approval_notice as notices

# Not the app that asked, which could then read the notice or cancel it. No app's name holds a bracket.
SENDER = "(approvals)"
NOTICES_AT_ONCE = 4
# Refusals that the same call meets again, however long it waits.
_FINAL = ("invalid_params", "invalid_request", "unknown_action", "forbidden")


class Notifier:
    def __init__(self, database: Database, parts: Parts, invoke: Invoke) -> None:
        self._database = database
        self._parts = parts
        self._invoke = invoke

    async def send(self, notice: RowMapping, _claimed_at: float) -> None:
        """One that is not closed here is due again when its claim lapses."""
        task = await self._parts.ledger.by_id(notice["task_id"])
        if (
            not task
            or (task.state, task.attempt) != ("AWAITING_APPROVAL", notice["attempt"])
            or task.restored
        ):
            await self._database.transact(partial(_close, notice))
            return
        required = task.call.approvals[notice["place"]]
        assert required.notify is not None
        try:
            request = await self._request(await run_for(task, self._parts.catalog), required, notice)
            reply = await self._invoke(request)
        except Refusal as refusal:
            reply = refusal.reply
        # Once it has a task, the ledger answers for it.
        if reply.task_id or reply.error is None or reply.error.code == "conflict":
            return
        alert = wording.notify_failed(task, task.id, required.notify.action, reply.error.message)
        is_final = reply.error.code in _FINAL

        def fail(tx: Transaction) -> None:
            self._parts.alerts.store(tx, alert)
            if is_final:
                _close(notice, tx)

        await self._database.transact(fail)

    async def _request(self, held: Run, required: RequiredApproval, notice: RowMapping) -> Request:
        task, rule, parts = held.task, required.notify, self._parts
        assert task is not None and rule is not None
        app = App(f"{SENDER}{task.tenant}", task.tenant, SENDER, scopes=[])
        action = parts.catalog.companion(app, held.action, rule.action)
        if action is None or action.calls:
            raise Refusal("unknown_action", f"{rule.action} is no longer served, or has become a workflow.")
        mask, reason = parts.tracer.masker.of(held), await self._reason(held)
        try:
            facts = await held.compute(facts_of, task, required, mask, mask.clean(reason))
            params = await held.compute(json_of, rule.params, facts) if rule.params else {}
        except ExpressionError as error:
            raise Refusal("invalid_params", f"{error}.") from None
        if not isinstance(params, dict):
            raise Refusal("invalid_params", f"`{rule.params}` does not give an object.")
        return Request(
            Principal(app),
            action.name,
            params,
            # Two held calls may well have the same notice.
            Metadata(allow_duplicate=True),
            task.trace_id,
            "async",
            task.call.traceparent,
            tracestate=task.call.tracestate,
            origin=Origin(
                "notify", task_id=task.id, quotes=task.user_key, private=task.call.origin.is_private
            ),
            action=action,
            link=partial(_hand_over, notice),
        )

    async def _reason(self, held: Run) -> str | None:
        """A step has the reason of the run that the app asked for."""
        parts, run = self._parts, held
        while (parent := run.admitted.origin.parent) and (outer := await parts.ledger.by_id(parent.task_id)):
            run = await run_for(outer, parts.catalog)
        reason: str | None = parts.tracer.masker.of(run).clean(run.admitted.metadata.reason)
        return reason


def _close(notice: RowMapping, tx: Transaction) -> bool:
    still_owed = notices.c.id == notice["id"], notices.c.due_at.is_not(None)
    return bool(tx.change(update(notices).where(*still_owed).values(due_at=None)))


def _hand_over(notice: RowMapping, tx: Transaction, _task: TaskRecord) -> None:
    """In the transaction that stores its task, so that it gets exactly one."""
    if not _close(notice, tx):
        raise Refusal("conflict", "This notice has been sent, or its call has been decided.")
