"""People's answers to a call that awaits approval."""

from functools import partial
from typing import Any, Literal, TypedDict

from agent_reach.approvals import votes
from agent_reach.approvals.voters import OPERATOR, Vote, Voter, may_give, missing, own_vote
from agent_reach.calls.context import Run
from agent_reach.calls.layers.policy import Judging, RuleRefusal
from agent_reach.calls.masking import Masker
from agent_reach.calls.recorder import OutcomeRecorder
from agent_reach.calls.records import run_for
from agent_reach.catalog.catalog import Catalog, scopes_for
from agent_reach.identity.app_store import AppStore, is_operator_app
from agent_reach.identity.operators import Operators
from agent_reach.identity.user_store import UserStore
from agent_reach.ledger import evidence, totals
from agent_reach.ledger.events import Approved, Denied, Event, Rejected
from agent_reach.ledger.store import Ledger
from agent_reach.ledger.task import TaskRecord
from agent_reach.ledger.transitions import Transition
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.database import Database, Transaction
from agent_reach.store.revision import Revision

Obstacle = Literal[
    "app_gone", "app_disabled", "app_expired", "scope_missing", "connector_disabled", "user_disabled"
]
_OBSTACLES: dict[Obstacle, str] = {
    "app_gone": "its app no longer exists. Reject it",
    "app_disabled": "its app is disabled. Use `app enable` first, or reject it",
    "app_expired": "its app has expired. Use `app set` first, or reject it",
    "scope_missing": "its app may no longer call that action. Use `app grant` first, or reject it",
    "connector_disabled": "its connector is disabled. Use `connector enable` first, or reject it",
    "user_disabled": "the user who asked is disabled. Use `user enable` first, or reject it",
}


class ApprovalProgress(TypedDict):
    """One of the approvals that a held call needs. With no `approvers`, operators give it."""

    name: str
    why: str | None
    approvers: list[str]
    count: int
    approved_by: list[str]
    # The approvers' page.
    url: str | None


class Approvals:
    def __init__(
        self,
        database: Database,
        catalog: Catalog,
        app_store: AppStore,
        recorder: OutcomeRecorder,
        masker: Masker,
        ledger: Ledger,
        revision: Revision,
        operators: Operators,
        user_store: UserStore,
        judging: Judging,
    ) -> None:
        self._database = database
        self._judging = judging
        self._masker = masker
        self._catalog = catalog
        self._app_store = app_store
        self._recorder = recorder
        self._ledger = ledger
        self._revision = revision
        self._operators = operators
        self._user_store = user_store

    async def obstacle(self, task: TaskRecord) -> Obstacle | None:
        """Why it would fail unsent if it were approved now. The worker checks again when its turn comes."""
        action = await self._catalog.action_of(task.version_id, task.action)
        if self._catalog.is_disabled(action.version):
            return "connector_disabled"
        if is_operator_app(task.app_id) or task.call.origin.kind == "undo":
            return None
        if task.call.user and self._user_store.is_disabled(task.call.user.key):
            return "user_disabled"
        if (app := self._app_store.app_by_id(task.app_id)) is None:
            return "app_gone"
        if app.disabled or app.expired:
            return "app_disabled" if app.disabled else "app_expired"
        return "scope_missing" if app.lacks(scopes_for(action, task.call.origin.lent)) else None

    async def reveal(self, task: TaskRecord) -> dict[str, Any]:
        """The params as they would be sent, but for a credential that somebody pasted into them."""
        if task.state != "AWAITING_APPROVAL":
            raise Refusal("conflict", f"Task {task.id} does not await approval. See `task show`.")
        audit = Audit(task.tenant, task.id)
        await self._database.transact(partial(audit.keep, after={"action": task.action}))
        run = await run_for(task, self._catalog)
        return self._masker.credentials(run).clean(run.params)

    async def votes_on(self, task: TaskRecord) -> list[Vote]:
        """Those that count now."""
        return [each for each in await votes.on(self._database, task) if self._stands(task, each)]

    async def progress(self, task: TaskRecord) -> list[ApprovalProgress]:
        """Of a held call."""
        cast = await self.votes_on(task)
        return [
            ApprovalProgress(
                name=each.name,
                why=each.explained,
                approvers=list(each.approvers),
                count=each.count,
                approved_by=[vote.name for vote in cast if place in vote.gives],
                url=task.approval_url if each.approvers else None,
            )
            for place, each in enumerate(task.call.required)
        ]

    async def decide(
        self,
        task: TaskRecord,
        voter: Voter,
        reason: str | None,
        *,
        approve: bool,
        attempt: int | None = None,
    ) -> None:
        """Casts a vote. One rejection ends the call, and the last approval that it needs lets it run.

        The task holds its params and its version, so a vote covers one run of exactly those.
        `attempt` is the one that the voter was shown.
        """
        # Somebody may just have been disabled through another node.
        await self._revision.refresh()
        if refusal := _undecidable(task, attempt or task.attempt, 0.0):
            raise refusal
        if not (gives := may_give(task.call, voter)):
            awaited = ", and ".join(each.awaited for each in task.call.required)
            raise Refusal(
                "forbidden",
                f"Task {task.id} is decided only by its approvers ({awaited}), at {task.approval_url}. "
                "A maintainer can end it with `task cancel`.",
            )
        if obstacle := await self.obstacle(task) if approve else None:
            message = f"Task {task.id} was not approved and is still held, as {_OBSTACLES[obstacle]}."
            raise Refusal("conflict", message, details={"obstacle": obstacle})
        run = await run_for(task, self._catalog)
        passed: set[str] = set()
        while True:
            event = await self._judged_again(run, passed) if approve else Rejected(reason)
            try:
                return await self._cast(run, voter, gives, reason, event)
            except totals.OverTotal as over:
                passed.update(each.rule for each in over.charges)

    async def _cast(
        self, run: Run, voter: Voter, gives: tuple[int, ...], reason: str | None, event: Event
    ) -> None:
        """Raises `Refusal` or `OverTotal`, and has then stored no vote."""
        task, approve = run.task, not isinstance(event, Rejected)
        assert task is not None
        refusal: Exception | None = None
        audit = Audit(task.tenant, task.id)
        # An entry's actor is stored in clear, so a user's name goes in its sealed part.
        who = {"approver": voter.name, "user": voter.key} if voter.user else {}
        about = {"action": task.action, "version": run.action.version.number, "reason": reason} | who

        def is_decisive(tx: Transaction) -> bool:
            """With the task's row locked, which puts the votes of all nodes in one order."""
            nonlocal refusal
            if refusal := _undecidable(self._ledger.locked(tx, task.id) or task, task.attempt, tx.now):
                return False
            charges = event.totals if isinstance(event, Approved) else None
            if charges and (refusal := totals.check(tx, task, charges)):
                return False
            vote = Vote(voter.key, voter.name, voter.email, approve, gives, reason, tx.now)
            if (cast := self._add(tx, task, voter, vote)) is None:
                message = f"You have approved task {task.id} already. It awaits somebody else."
                refusal = Refusal("conflict", message)
                return False
            detail = (who or {"operator": voter.name}) | {"reason": reason}
            evidence.keep(tx, task.id, "approved" if approve else "rejected", detail)
            if isinstance(event, Approved) and (needed := sum(missing(task.call, cast))):
                audit.keep(tx, {"state": task.state}, {"state": task.state, "still_needed": needed} | about)
                return False
            return True

        def keep(tx: Transaction, before: TaskRecord, made: Transition) -> None:
            audit.keep(tx, {"state": before.state}, {"state": made.task.state} | about)

        await self._recorder.record(run, event, also=keep, provided=is_decisive)
        if refusal:
            raise refusal

    async def _judged_again(self, held: Run, passed: set[str]) -> Approved | Denied:
        """By today's policy, with fresh lookups. Raises `Refusal` where a later try may do better."""
        try:
            return await self._judging.approval_of(held, passed)
        except Refusal as refusal:
            if isinstance(refusal, RuleRefusal) and not refusal.passing:
                return Denied(refusal.rule, str(refusal))
            cause = refusal.cause if isinstance(refusal, RuleRefusal) else str(refusal)
            if refusal.reply.error and refusal.reply.error.code == "connection_required":
                # Its link is for that user alone.
                cause = "A rule's lookup needs an account that the user who asked has not connected."
            message = f"Task {held.task_id} was not approved and is still held. {cause}"
            raise Refusal("conflict", message) from None

    def _add(self, tx: Transaction, task: TaskRecord, voter: Voter, vote: Vote) -> list[Vote] | None:
        """Gives the votes that then count, or None if this one repeats an approval."""
        stored = votes.within(tx, task)
        cast = [each for each in stored if each.voter == voter.key or self._stands(task, each)]
        if earlier := own_vote(cast, voter):
            if vote.approve:
                return None
            cast.remove(earlier)
        # For good, or enabling their voters again could complete a count with nobody there to act on it.
        for each in stored:
            if each not in cast:
                votes.drop(tx, task, each)
        votes.keep(tx, task, vote)
        return [*cast, vote]

    def _stands(self, task: TaskRecord, vote: Vote) -> bool:
        if not vote.voter.startswith(OPERATOR):
            return not self._user_store.is_disabled(vote.voter)
        operator = self._operators.by_name.get(vote.name)
        return operator is not None and not operator.disabled and operator.holds("approver", task.tenant)


def _undecidable(task: TaskRecord, attempt: int, now: float) -> Refusal | None:
    if task.state != "AWAITING_APPROVAL":
        return Refusal("conflict", f"Task {task.id} does not await approval. See `task show`.")
    if task.attempt != attempt:
        return Refusal("conflict", f"Task {task.id} has been asked for anew. See `task show`.")
    if task.restored or (task.expires_at or 0.0) < now:
        return Refusal("conflict", f"The request of task {task.id} has expired. The app has to ask again.")
    return None
