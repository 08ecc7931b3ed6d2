"""Tells a session what it has called, by whichever way a result reaches it, and what that makes known."""

from dataclasses import replace

from agent_reach.calls.context import Handler, Layer, Run
from agent_reach.calls.whole_results import WholeResults
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.versions import DRAFT, Action
from agent_reach.files.file import Owner, StoredFile
from agent_reach.identity.apps import App
from agent_reach.identity.authentication import Principal
from agent_reach.ledger.task import Call, TaskRecord
from agent_reach.net.offload import in_turn, offload
from agent_reach.observe.logs import log
from agent_reach.policy.sessions import SessionStore, has_session, is_issued, watched_by
from agent_reach.policy.store import PolicyStore
from agent_reach.policy.trusted import trusted_values
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.protocol.requests import Caller

_UNRECORDED = "The result is withheld, because the gateway could not note it in the session. Ask again later."


class SessionTracker:
    def __init__(
        self, store: SessionStore, policies: PolicyStore, catalog: Catalog, whole_results: WholeResults
    ) -> None:
        self._store = store
        self._policies = policies
        self._catalog = catalog
        self._whole_results = whole_results

    def recording(self, globs: frozenset[str]) -> Layer:
        """The call runs only once it is on disk that it was made."""

        def layer(inner: Handler) -> Handler:
            async def handle(run: Run) -> Reply:
                await self._store.record(run.caller, globs)
                return await inner(run)

            return handle

        return layer

    async def answering(self, run: Run, outcome: Reply) -> Reply:
        """Before a reply leaves. Gives the outcome that may be told."""
        caller, action, principal = run.caller, run.action, run.request.principal
        if outcome.status == "rejected" or not run.request.origin.is_for_caller:
            return outcome
        earlier = run.previous if outcome.replayed else None
        try:
            if earlier:
                await self.reading_task(principal, caller.session_id, earlier)
            # The steps or the fallback that gave a saved answer did not run in this session.
            elif outcome.degraded or (action.calls and run.task is None):
                await self._record(principal.app, caller, action)
        except Exception as failure:  # noqa: BLE001 - a refusal would hide that a write was done
            log.warning("a call was not recorded in its session", action=action.name, cause=repr(failure))
            error = outcome.error and replace(outcome.error, message=_UNRECORDED, details=None)
            return replace(outcome, data=None, error=error, warnings=[_UNRECORDED], meta=None)
        if call := earlier.call if earlier else run.call:
            await self.learn(caller, action, call, outcome)
        return outcome

    async def reading_task(self, principal: Principal, session_id: str | None, task: TaskRecord) -> None:
        """Raises `StoreUnavailable`, and then the task must not be shown."""
        caller = caller_in(principal, session_id)
        if session_id != task.call.metadata.session_id and self._watches(caller):
            action = await self._catalog.action_of(task.version_id, task.action)
            await self._record(principal.app, caller, action)

    async def reading_file(self, principal: Principal, session_id: str | None, file: StoredFile) -> None:
        """As `reading_task`. Only of the rest of a cut result is it known which action it came from."""
        caller = caller_in(principal, session_id)
        if self._watches(caller):
            name = self._whole_results.action_behind(file, principal.as_owner)
            try:
                action = self._catalog.action_for(principal.app, name, session_id) if name else None
            except Refusal:
                action = None
            await self._record(principal.app, caller, action)

    async def learn(self, caller: Caller, action: Action, call: Call, outcome: Reply) -> None:
        """Never fails: what is not learnt only makes a rule match."""
        policy = self._policies.for_action(caller.tenant, action)
        # A fallback's answer is not this action's. A system may echo a file, whose bytes are not compared.
        if not (policy and policy.trusted and has_session(caller)) or outcome.degraded or call.files:
            return
        # The policy trusts what the released action reads, and a draft may read anything.
        if action.version.number == DRAFT:
            return
        try:
            if outcome.ok and outcome.truncated:
                owner = Owner(caller.tenant, caller.app_id, caller.user.key if caller.user else None)
                outcome = await self._whole_results.restored(outcome, owner)
            # The start of an address may be somebody else's address.
            if not outcome.ok or outcome.truncated:
                return
            fields = {name for each in policy.trusted for name in each.fields}
            work = action, fields, jsonio.dumps(outcome.data), jsonio.dumps(call.params)
            if (size := len(work[2]) + len(work[3])) > jsonio.MEDIUM_BYTES:
                elsewhere = offload if size > jsonio.LARGE_BYTES else in_turn
                values = await elsewhere(caller.tenant, size, _values_of, *work)
            else:
                values = _values_of(*work)
            await self._store.learn(caller, values)
        except Exception as error:  # noqa: BLE001 - a write that took effect stays a success
            log.warning("a result's trusted values were not stored", action=action.name, cause=repr(error))

    def _watches(self, caller: Caller) -> bool:
        return is_issued(caller) and caller.tenant in self._policies.by_tenant

    async def _record(self, app: App, caller: Caller, action: Action | None) -> None:
        """With all that it may call in its turn. An action that is not known may be any."""
        if not self._watches(caller):
            return
        globs, left, seen = set[str](), [action], set[str]()
        while left:
            if (each := left.pop()) is None:
                globs = watched_by(self._policies.of(caller.tenant))
                break
            if policy := self._policies.for_action(caller.tenant, each):
                globs |= policy.watched_as
            fallback = each.spec.fallback and each.spec.fallback.action
            names = {*each.calls, *([fallback] if fallback else [])} - seen
            left += (self._catalog.companion(app, each, name, caller.session_id) for name in names)
            seen |= names
        await self._store.record(caller, globs)


def caller_in(principal: Principal, session_id: str | None) -> Caller:
    app = principal.app
    return Caller(app.tenant, app.id, app.name, session_id=session_id, user=principal.user)


def _values_of(action: Action, fields: set[str], result: bytes, params: bytes) -> list[str]:
    """Of the declared fields only, and none of an answer that does not fit its schema."""
    declared, problems = action.results.conform(jsonio.trusted_loads(result))
    return [] if problems else trusted_values(declared, fields, jsonio.trusted_loads(params))
