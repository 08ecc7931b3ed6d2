"""Holds a call to its tenant's rules: judges it, and then refuses it or asks for approvals."""

from collections.abc import Awaitable, Collection
from functools import partial
from typing import Any

from msgspec.structs import replace

from agent_reach.calls.charges import charge_for, left_to_people
from agent_reach.calls.context import Handler, Invoke, Layer, Run
from agent_reach.calls.layers.approval import Holding
from agent_reach.calls.layers.guard import UNGUARDED
from agent_reach.calls.lookups import Lookups
from agent_reach.calls.masking import Masker
from agent_reach.calls.records import key_of
from agent_reach.catalog.catalog import Catalog
from agent_reach.ledger.events import Approved
from agent_reach.ledger.task import Charge, RequiredApproval
from agent_reach.ledger.totals import OverTotal
from agent_reach.policy.document import Rule
from agent_reach.policy.judging import Case, Fault, Judge, Match, Verdict, matches, verdict
from agent_reach.policy.known import canonical
from agent_reach.policy.selection import ActionPolicy
from agent_reach.policy.sessions import SessionStore
from agent_reach.policy.store import PolicyStore
from agent_reach.policy.totals import Uncountable
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.schema.faults import clip
from agent_reach.schema.secret_names import MASKED

_SHOWN_VALUES, _SHOWN_LENGTH = 20, 300


class RuleRefusal(Refusal):
    def __init__(self, match: Match) -> None:
        super().__init__("denied", match.refusal, details={"rule": match.rule.name})
        self.rule = match.rule.name
        # The rule could not be checked, for a reason that may pass.
        self.passing = bool(match.fault and match.fault.passing)
        self.cause = f"Rule {self.rule} could not be checked, as {match.fault.cause}." if match.fault else ""


class Judging:
    def __init__(
        self,
        policies: PolicyStore,
        sessions: SessionStore,
        catalog: Catalog,
        holding: Holding,
        masker: Masker,
        invoke: Invoke,
        admit_again: Handler,
        salt: str,
    ) -> None:
        self._policies = policies
        self._sessions = sessions
        self._lookups = Lookups(catalog, masker, invoke)
        self._holding = holding
        self._masker = masker
        self._admit_again = admit_again
        self._salt = salt

    def layer(self, policy: ActionPolicy | None) -> Layer:
        def layer(inner: Handler) -> Handler:
            assert policy is not None
            judge = Judge(policy.rules)
            screen = judge.screen

            def handle(run: Run) -> Awaitable[Reply]:
                assert run.call is not None
                understood = run.action.params.as_understood(params := run.call.params)
                if screen(params, run.caller) or (
                    understood is not params and screen(understood, run.caller)
                ):
                    return judged(run)
                return inner(run)

            async def judged(run: Run) -> Reply:
                found = await self._verdict(run, judge)
                if found.holds and run.action.name in run.action.version.features:
                    # Its client has no way to follow a task, and would only ask again.
                    raise RuleRefusal(found.holds[0])
                if found.holds and key_of(run.request, run.action) is None:
                    # A plain read's key is not looked at. Held, it has a task, which a repeat must find.
                    held = replace(run.request, mode="async")
                    if key_of(held, run.action):
                        run.request = held
                        return await self._admit_again(run)
                self._charge(run, found.totals)
                self._hold(run, found.holds)
                return await inner(run)

            return handle

        return layer

    def totals_layer(self, policy: ActionPolicy | None) -> Layer:
        """Only the commit that stores a call can tell whether it fits its totals."""

        def layer(inner: Handler) -> Handler:
            assert policy is not None

            async def handle(run: Run) -> Reply:
                while True:
                    try:
                        return await inner(run)
                    except OverTotal as over:
                        self._past_totals(run, policy, over.charges)

            return handle

        return layer

    def _charge(self, run: Run, totals: list[Match]) -> None:
        charges = []
        for match in totals:
            try:
                charges.append(charge_for(run, match, self._salt))
            except Uncountable as error:
                raise RuleRefusal(Match(match.rule, match.facts, fault=Fault(str(error)))) from None
        if charges or run.admitted.totals:
            run.call = replace(run.admitted, totals=tuple(charges))

    def _past_totals(self, run: Run, policy: ActionPolicy, charges: list[Charge]) -> None:
        names = {each.rule for each in charges}
        passed = [Match(rule, {}) for rule in policy.rules if rule.name in names]
        if denial := next((each for each in passed if each.rule.then == "deny"), None):
            raise RuleRefusal(denial) from None
        run.call = left_to_people(run.admitted, charges)
        self._hold(run, passed)

    async def approval_of(self, held: Run, passed: Collection[str]) -> Approved:
        """What today's policy asks of a held call, beyond what it was asked already. Raises `Refusal`.

        `passed` names the rules whose totals the ledger has found it to pass.
        """
        call, policy = held.admitted, self._policies.for_action(held.caller.tenant, held.action)
        if policy and policy.broken and call.origin.is_for_caller:
            raise Refusal("denied", UNGUARDED)
        if not (policy and policy.rules and call.origin.is_for_caller):
            return Approved(totals=())
        run = Run(
            held.request, held.action, held.caller, held.size, replace(call, approvals=()), task=held.task
        )
        found = await self._verdict(run, Judge(policy.rules))
        self._charge(run, found.totals)
        self._hold(run, found.holds)
        self._past_totals(run, policy, [each for each in run.admitted.totals if each.rule in passed])
        asked = (*call.approved, *call.approvals)
        more = tuple(each for each in run.admitted.approvals if not any(map(partial(_covers, each), asked)))
        return Approved(more, run.admitted.totals)

    async def _verdict(self, run: Run, judge: Judge) -> Verdict:
        """Raises `Refusal` for a call that is denied."""
        case = Case(run.params, run.action.params.as_understood(run.params), run.caller)
        rules = judge.concerned(case)
        # A call that is refused anyway costs its systems no lookup.
        result = await self._decide(run, case, [each for each in rules if not each.lookup], {})
        if result.denial is None and (looking := [each for each in rules if each.lookup]):
            more = await self._decide(run, case, looking, await self._lookups.results(run, case, looking))
            result = Verdict(more.denial, result.holds + more.holds, result.totals + more.totals)
        if result.denial:
            raise RuleRefusal(result.denial)
        return result

    async def _decide(self, run: Run, case: Case, rules: list[Rule], lookups: dict[str, Any]) -> Verdict:
        found = await run.compute(matches, rules, case, lookups)
        globs = {glob for each in found for glob in each.rule.after or ()}
        values = {text for each in found for value in each.values if (text := canonical(value))}
        return verdict(found, *await self._sessions.facts(run.caller, globs, values))

    def _hold(self, run: Run, holds: list[Match]) -> None:
        for match in holds:
            mask = self._masker.of(run)
            # Such as an address that was taken from a sensitive text.
            shown = [
                MASKED if any(str(each) in whole for whole in mask.values) else mask.clean(each)
                for each in match.values[:_SHOWN_VALUES]
            ]
            values = [
                clip(each if isinstance(each, str) else jsonio.text(each), _SHOWN_LENGTH) for each in shown
            ]
            if (more := len(match.values) - _SHOWN_VALUES) > 0:
                values.append(f"and {more} more")
            self._holding.require(run, match.rule.approval(), match.rule.name, match.why, *values)


def _covers(needed: RequiredApproval, asked: RequiredApproval) -> bool:
    same = (asked.name, asked.issuer, set(asked.approvers)) == (
        needed.name,
        needed.issuer,
        set(needed.approvers),
    )
    return same and asked.count >= needed.count and set(needed.values) <= set(asked.values)
