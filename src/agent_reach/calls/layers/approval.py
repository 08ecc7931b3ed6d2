"""Marks a call that people must allow, and says who. The ledger then holds it."""

from collections.abc import Awaitable

from msgspec.structs import replace

from agent_reach.calls.context import Handler, Run
from agent_reach.catalog.guards import broken_guard, guard_alert
from agent_reach.identity.app_store import AppStore
from agent_reach.identity.idp_store import IdpStore
from agent_reach.ledger.task import CALLER, GROUP, Notify, RequiredApproval
from agent_reach.manifest.expressions import ExpressionError, evaluate
from agent_reach.manifest.models import Approval
from agent_reach.observe.alerts import Alerts
from agent_reach.protocol.replies import Refusal, Reply


class Holding:
    def __init__(self, app_store: AppStore, idp_store: IdpStore, alerts: Alerts, public_url: str) -> None:
        self._app_store = app_store
        self._idp_store = idp_store
        self._alerts = alerts
        self._pages = f"{public_url}/me/approvals"

    def layer(self, inner: Handler) -> Handler:
        def handle(run: Run) -> Awaitable[Reply]:
            rule = run.action.approval
            assert rule is not None
            if broken := broken_guard(run.action, "approval"):
                self._alerts.note(guard_alert(run.action, broken))
            if broken or not _is_exempt(run, rule):
                self.require(run, rule, run.action.name, rule.when)
            return inner(run)

        return handle

    def require(self, run: Run, rule: Approval, name: str, why: str | None, *values: str) -> None:
        """Adds one to the approvals that the call needs. Raises `Refusal` if nobody could ever give it."""
        notify = Notify(rule.notify.action, rule.notify.params) if rule.notify else None
        approvers = tuple(rule.approvers or ())
        required = RequiredApproval(
            name, why, approvers, rule.count, None, notify, rule.expires_after, values
        )
        if required.approvers:
            required = replace(required, issuer=self._issuer(run, rule))
            self._require_enough(run, required)
        call = run.admitted
        approvals = (*call.approvals, required)
        run.call = replace(
            call, needs_approval=True, approvals=approvals, approval_pages=self._pages, mode="async"
        )

    def _issuers(self, run: Run) -> dict[str, str]:
        idps = self._idp_store.all()
        return {each.name: each.config.issuer for each in idps if each.tenant == run.caller.tenant}

    def _issuer(self, run: Run, rule: Approval) -> str | None:
        """One idp speaks for groups and emails, or a partner's could name its own people as approvers."""
        if rule.approvers == [CALLER]:
            return None
        issuers, app = self._issuers(run), self._app_store.app_by_id(run.caller.app_id)
        if name := rule.idp or (app.idp if app else None):
            if name not in issuers:
                raise _impossible(
                    f"its approvers' idp, {name}, is not set. An operator adds it with `idp set`"
                )
            return issuers[name]
        if not issuers:
            raise _impossible("its approvers have no idp to sign in at. An operator adds one with `idp set`")
        if len(distinct := set(issuers.values())) > 1:
            raise _impossible(
                "nothing says at which of the tenant's idps its approvers sign in. "
                "An operator names it in `approval.idp`, or with `app set --idp`"
            )
        return distinct.pop()

    def _require_enough(self, run: Run, required: RequiredApproval) -> None:
        if any(each.startswith(GROUP) for each in required.approvers):
            return
        user, people, own = run.caller.user, set(required.approvers), run.admitted.requester_names
        if CALLER not in people:
            people -= own
        elif user and user.issuer in self._issuers(run).values():
            people.discard((user.email or "").lower())
        elif len(people := people - {CALLER}) < required.count:
            raise _impossible(
                "its user must confirm it, and it has no user who can sign in. "
                "The application must send a token of the user's idp, as `user_token`"
            )
        if len(people) < required.count:
            raise _impossible(
                "too few approvers are left once the user who asks is set aside. "
                "Somebody else can ask, or an operator adds to `approval.approvers`"
            )


def _impossible(why: str) -> Refusal:
    return Refusal("forbidden", f"This call needs an approval that nobody could give: {why}.")


def _is_exempt(run: Run, rule: Approval) -> bool:
    if rule.when is None:
        return False
    # Leaving a param out must not get round a rule about the value that the system then assumes.
    readings = (run.params, run.action.params.as_understood(run.params))
    caller = run.caller.facts()
    try:
        return all(evaluate(rule.when, {"params": each, "caller": caller}) is False for each in readings)
    except ExpressionError:
        return False
