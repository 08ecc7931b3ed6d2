"""What another policy would have changed for calls that are over. Pure: it asks no system and no session."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from agent_reach.catalog.versions import Action
from agent_reach.manifest.expressions import fields_below
from agent_reach.policy.document import PolicyDocument, Rule
from agent_reach.policy.judging import Case, Judge, matches
from agent_reach.policy.selection import TenantPolicy
from agent_reach.policy.totals import Share, Tally, Uncountable, share_of
from agent_reach.protocol import jsonio
from agent_reach.protocol.requests import Caller
from agent_reach.schema.results import cut_to_size
from agent_reach.schema.secret_names import MASKED

_EXAMPLES_A_KIND, _EXAMPLES, _EXAMPLE_BYTES = 3, 30, 1000

Outcome = Literal["allow", "approve", "deny", "undecided"]
# What a rule needs that is not stored.
Lack = Literal["lookup", "session", "params", "user"]


@dataclass(frozen=True, slots=True)
class PastCall:
    at: float
    trace_id: str
    action: Action
    caller: Caller
    # Masked, as an operator sees them, or rules could be used to guess a hidden value. None: erased or cut.
    params: dict[str, Any] | None
    # It took effect, may have, or was kept from it by a policy.
    counts: bool
    # It had a proven user, of whom its trace keeps too little.
    lacks_user: bool = False


class RuleCount(TypedDict):
    name: str
    # The calls that it matches in the current policy, and in the file. None where it is not in that one.
    before: int | None
    after: int | None
    undecided: dict[Lack, int]


class Example(TypedDict):
    created_at: float
    trace_id: str
    app: str
    action: str
    params: Any
    before: Outcome
    after: Outcome
    rules: list[str]


class Rehearsal(TypedDict):
    calls: int
    changed: int
    before: dict[Outcome, int]
    after: dict[Outcome, int]
    rules: list[RuleCount]
    # Of the changed calls, newest first.
    examples: list[Example]


@dataclass(slots=True)
class _Finding:
    # By rule. One that cannot be evaluated denies.
    matched: dict[str, str] = field(default_factory=dict)
    undecided: list[tuple[Rule, Lack]] = field(default_factory=list)

    @property
    def outcome(self) -> Outcome:
        if "deny" in self.matched.values():
            return "deny"
        if self.matched and all(rule.then == "approve" for rule, _ in self.undecided):
            return "approve"
        return "undecided" if self.undecided else "allow"


class _Replay:
    """One policy, over calls in their order."""

    def __init__(self, document: PolicyDocument) -> None:
        self._policy, self._tally = TenantPolicy(document, ""), Tally()
        self._needs = {rule.name: _needs(rule) for rule in document.rules}
        # They only say whose calls a rule is for.
        self._audiences = {
            (rule.name, by_group): Judge([rule.model_copy(update={"when": None, "groups": groups})])
            for rule in document.rules
            for by_group, groups in ((True, rule.groups), (False, None))
        }
        self.outcomes, self.matched = Counter[Outcome](), Counter[str]()
        self.undecided = {rule.name: Counter[Lack]() for rule in document.rules}

    def judge(self, call: PastCall) -> _Finding:
        params, found, shares = call.params or {}, _Finding(), list[Share]()
        case = Case(params, call.action.params.as_understood(params), call.caller)
        named = self._policy.for_action(call.action.name, call.action.effect)
        masked = {name for name, value in params.items() if MASKED in jsonio.text(value)}
        for rule in named.rules if named else ():
            if not self._audiences[rule.name, not call.lacks_user].concerned(case):
                continue
            if lack := self._lack(rule, call, masked):
                found.undecided.append((rule, lack))
                continue
            for match in matches([rule], case, {}):
                if rule.after or (rule.unless_known and not match.fault):
                    found.undecided.append((rule, "session"))
                elif match.fault or not rule.total:
                    found.matched[rule.name] = "deny" if match.fault else rule.then
                else:
                    try:
                        shares.append(share_of(rule, match.facts))
                    except Uncountable:
                        found.matched[rule.name] = "deny"
        found.matched |= {rule.name: rule.then for rule in self._tally.passed(shares, call.at)}
        if call.counts and found.outcome != "deny":
            self._tally.add(shares, call.at)
        self.outcomes[found.outcome] += 1
        self.matched.update(found.matched.keys())
        for rule, lack in found.undecided:
            self.undecided[rule.name][lack] += 1
        return found

    def _lack(self, rule: Rule, call: PastCall, masked: set[str]) -> Lack | None:
        params, user = self._needs[rule.name]
        if rule.lookup:
            return "lookup"
        if params != set() and (call.params is None or (masked if params is None else masked & params)):
            return "params"
        return "user" if user and call.lacks_user else None


def _needs(rule: Rule) -> tuple[set[str] | None, bool]:
    """The params that it reads, or None for all, and whether it reads the proven user."""
    total = (rule.total.of, rule.total.per) if rule.total else ()
    sources = list(filter(None, (rule.when, rule.unless_known, *total)))
    params, callers = ([fields_below(each, root) for each in sources] for root in ("params", "caller"))
    user = bool(rule.groups) or any(each is None or "user" in each for each in callers)
    return None if None in params else {name for each in params for name in each or ()}, user


def rehearse(current: PolicyDocument, proposed: PolicyDocument, calls: Iterable[PastCall]) -> Rehearsal:
    """`calls` come oldest first."""
    before, after, changed = _Replay(current), _Replay(proposed), list[tuple[PastCall, _Finding, _Finding]]()
    for call in calls:
        was, now = before.judge(call), after.judge(call)
        if was.outcome != now.outcome:
            changed.append((call, was, now))
    examples, kinds = list[Example](), Counter[tuple[str, ...]]()
    for call, was, now in reversed(changed):
        why = was if now.outcome == "allow" else now
        rules = [*why.matched, *(rule.name for rule, _ in why.undecided if why.outcome == "undecided")]
        kinds[kind := (was.outcome, now.outcome, *rules)] += 1
        if kinds[kind] <= _EXAMPLES_A_KIND and len(examples) < _EXAMPLES:
            examples.append(_example(call, was.outcome, now.outcome, rules))
    return {
        "calls": after.outcomes.total(),
        "changed": len(changed),
        "before": dict(before.outcomes),
        "after": dict(after.outcomes),
        "rules": [
            {
                "name": name,
                "before": before.matched[name] if name in before.undecided else None,
                "after": after.matched[name] if name in after.undecided else None,
                "undecided": dict(after.undecided.get(name, before.undecided.get(name, {}))),
            }
            for name in after.undecided | before.undecided
        ],
        "examples": examples,
    }


def _example(call: PastCall, before: Outcome, after: Outcome, rules: list[str]) -> Example:
    return {
        "created_at": call.at,
        "trace_id": call.trace_id,
        "app": call.caller.app,
        "action": call.action.name,
        "params": cut_to_size(call.params, _EXAMPLE_BYTES)[0],
        "before": before,
        "after": after,
        "rules": rules,
    }
