"""What the rules make of one call. It is pure: lookups, and what a session knows, are given as values.

`Judge.concerned` gives the rules that may match, `lookup_params` what each must look up, and `matches`
those whose `when` holds. `verdict` decides, once the session was asked about `Match.values` and `Rule.after`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from agent_reach.manifest.expressions import ExpressionError, json_of, root_fields
from agent_reach.manifest.steps import Steps
from agent_reach.policy.comparisons import Unordered, strictly
from agent_reach.policy.document import Rule
from agent_reach.policy.known import canonical, fits
from agent_reach.policy.screen import screen_for
from agent_reach.policy.sessions import is_issued
from agent_reach.protocol.requests import Caller

MAX_VALUES = 1000
_FINAL = "Do not work round this with other params or another tool. Tell the user."
_UNKNOWN = "neither the user nor a trusted source gave"


@dataclass(frozen=True, slots=True)
class Case:
    # Repaired and bound; and the same with the defaults that the system is left to apply.
    params: dict[str, Any]
    understood: dict[str, Any]
    caller: Caller


@dataclass(frozen=True, slots=True)
class Fault:
    """Why a rule cannot be evaluated. A model reads it, so it quotes no data."""

    cause: str
    passing: bool = False


@dataclass(frozen=True, slots=True)
class Match:
    rule: Rule
    # What its expressions read: `params` as understood, `caller` and `lookup`.
    facts: dict[str, Any]
    # Those of `unless_known` that do not fit `known`. In a verdict, those that the session lacks too.
    values: tuple[Any, ...] = ()
    fault: Fault | None = None
    # Its `when` gave no answer, as a param that it compares was left out.
    lacks_param: bool = False
    # The call has no session that the gateway started, so its `after` holds whatever was called.
    sessionless: bool = False

    @property
    def why(self) -> str:
        """For an approver, who is shown `values` after it."""
        rule, parts = self.rule, []
        if rule.when:
            parts.append(rule.when)
        if total := rule.total:
            per = f" for each {total.per}" if total.per else ""
            parts.append(f"the sum of {total.of}{per} would pass {total.max} within {total.window:.10g} s")
        if rule.after:
            lacking = "the app started no session for this call, so the agent"
            who = lacking if self.sessionless else "the session"
            parts.append(f"{who} may have called {' or '.join(rule.after)}")
        if self.values:
            parts.append(f"{_UNKNOWN} {'this value' if len(self.values) == 1 else 'these values'}")
        said = [rule.message] if rule.message else []
        return " ".join([*said, ", and ".join(parts)]).strip() or f"rule {rule.name} holds every such call"

    @property
    def refusal(self) -> str:
        """For a model. It is told no limit that it could stay just under, and nothing of a lookup."""
        rule = self.rule
        if self.fault:
            later = "It may work later. " if self.fault.passing else ""
            return (
                f"The policy's rule {rule.name} could not be checked, as {self.fault.cause}. {later}{_FINAL}"
            )
        reason = f"{rule.message.rstrip('.。')}. " if rule.message else ""
        if rule.total and not reason:
            reason = "Alone or with earlier calls, it would go over a limit on their sum. "
        if self.values and not reason:
            reason = f"It has a value that {_UNKNOWN}. "
        if self.lacks_param:
            reason += "The rule compares a param that this call leaves out. "
        return f"The policy's rule {rule.name} does not allow this call. {reason}{_FINAL}"


@dataclass(slots=True)
class Verdict:
    # With one, nothing else counts.
    denial: Match | None = None
    holds: list[Match] = field(default_factory=list)
    # All their other conditions hold, so the ledger decides.
    totals: list[Match] = field(default_factory=list)


class Judge:
    """For the rules that name one action."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self.screen = screen_for(rules)

    def concerned(self, case: Case) -> list[Rule]:
        places = self.screen(case.params, case.caller)
        if case.understood is not case.params:
            places = sorted({*places, *self.screen(case.understood, case.caller)})
        return [self.rules[each] for each in places]


def lookup_params(rule: Rule, case: Case) -> dict[str, Any] | Fault:
    assert rule.lookup is not None
    facts = {"params": case.understood, "caller": case.caller.facts()}
    try:
        params = json_of(rule.lookup.params, facts) if rule.lookup.params else {}
    except ExpressionError:
        params = None
    # Without a filter that has no value, it would find somebody else's record.
    if not isinstance(params, dict) or any(each is None or each == "" for each in params.values()):
        return Fault("this call lacks a value that its lookup needs")
    return params


def matches(rules: Iterable[Rule], case: Case, lookups: Mapping[str, Any]) -> list[Match]:
    """`rules` are those concerned. `lookups` has, by rule name, a lookup's result or its `Fault`."""
    caller, found = case.caller.facts(), []
    for rule in rules:
        facts = {"params": case.understood, "caller": caller, "lookup": lookups.get(rule.name)}
        if isinstance(facts["lookup"], Fault):
            found.append(Match(rule, facts, fault=facts["lookup"]))
            continue
        try:
            with Steps(facts):
                found += filter(None, [_match(rule, case, facts)])
        except ExpressionError as error:
            found.append(Match(rule, facts, fault=Fault(_cause(error, rule))))
        except Unordered:
            found.append(Match(rule, facts, fault=Fault("it compares a param that this call leaves out")))
    return found


def verdict(found: Iterable[Match], called: Collection[str], known: Collection[str]) -> Verdict:
    """`called` are the `after` globs that the session has called, and `known` its canonical values."""
    result = Verdict()
    for match in found:
        rule = match.rule
        if rule.after and not any(glob in called for glob in rule.after):
            continue
        if rule.unless_known and not match.fault:
            if not (unknown := tuple(each for each in match.values if canonical(each) not in known)):
                continue
            match = replace(match, values=unknown)
        if match.fault or (rule.then == "deny" and not rule.total):
            # A plain no says more than a rule that could not be checked.
            if result.denial is None or (result.denial.fault and not match.fault):
                result.denial = match
        else:
            (result.totals if rule.total else result.holds).append(match)
    return Verdict(result.denial) if result.denial else result


def _match(rule: Rule, case: Case, facts: dict[str, Any]) -> Match | None:
    lacks_param = False
    if rule.when:
        # Leaving a param out must not get round a rule about the value that the system then assumes.
        readings = [facts] if case.understood == case.params else [facts, facts | {"params": case.params}]
        try:
            if all(strictly(rule.when, each) is False for each in readings):
                return None
        except Unordered:
            lacks_param = True
    match = Match(rule, facts, lacks_param=lacks_param, sessionless=not is_issued(case.caller))
    if not rule.unless_known:
        return match
    values = _leaves(given := strictly(rule.unless_known, facts))
    if given is None and "params" not in root_fields(rule.unless_known):
        raise ExpressionError("a field of the lookup or the caller has no value")
    if len(values) > MAX_VALUES:
        raise ExpressionError(f"this call has more than {MAX_VALUES} values that must be known")
    strange = tuple(each for each in values if not fits(each, rule.known))
    return replace(match, values=strange) if strange else None


def _cause(error: ExpressionError, rule: Rule) -> str:
    """The expression may hold a limit or a list that is not for a model."""
    return str(error).replace(f"`{rule.when}`", "it").replace(f"`{rule.unless_known}`", "it")


def _leaves(value: Any) -> list[Any]:
    """A param that was left out, such as `cc`, has no value that could be unknown."""
    if isinstance(value, list):
        return [leaf for each in value for leaf in _leaves(each)]
    return [] if value is None else [value]
