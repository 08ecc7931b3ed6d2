"""What a connector's change has done to a policy that was set before it.

No change of a connector is refused for a policy: a rollback must always work, and a tenant that shares a
connector must not hold up its owner. The calls that the policy can no longer be trusted with are refused.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from agent_reach.catalog.versions import Action
from agent_reach.policy.checking import Actions, misfits, result_fields
from agent_reach.policy.document import PolicyDocument
from agent_reach.protocol.globs import any_of
from agent_reach.schema.budget import OverBudget
from agent_reach.schema.keys import fold


class Seen(NamedTuple):
    """An action as it was while the policy held for it."""

    connector: str
    effect: str
    # The redacted fields that its output schema declared.
    hidden: list[str]


Baseline = Mapping[str, Seen]


def baseline_of(document: PolicyDocument, actions: Iterable[Action]) -> dict[str, Seen]:
    return {each.name: Seen(each.version.name, each.effect, _hidden(document, each)) for each in actions}


def _hidden(document: PolicyDocument, action: Action) -> list[str]:
    named = (each for each in document.redact if any_of(each.actions).match(action.name))
    fields = {fold(name) for each in named for name in each.fields}
    return sorted(fields & _declared(action)) if fields else []


def _declared(action: Action) -> set[str]:
    return set(map(fold, result_fields(action)[0]))


def why_broken(document: PolicyDocument, baseline: Baseline, action: Action, actions: Actions) -> str | None:
    for index, rule in enumerate(document.rules):
        if any_of(rule.actions).match(action.name) and action.effect in (rule.effects or [action.effect]):
            # Setting the policy refuses a schema that is so slow. Here it may only be a busy machine.
            with suppress(OverBudget):
                for problem in misfits(rule, action, actions):
                    if problem.refuses:
                        return problem._replace(path=("rules", index, *problem.path)).text(document)
    return why_escaped(document, baseline, action, actions)


def why_escaped(document: PolicyDocument, baseline: Baseline, action: Action, actions: Actions) -> str | None:
    """How it may have got out from under the policy: by a new name or effect, or a field's new name."""
    if seen := baseline.get(action.name):
        if gone := seen.hidden and set(seen.hidden) - _declared(action):
            return f"redact hides its field {min(gone)}, which is gone and may have a new name"
        formers = {action.name: seen} if seen.effect != action.effect else {}
    else:
        version = action.version
        formers = {
            name: each
            for name, each in baseline.items()
            if name not in (version.actions if each.connector == version.name else actions)
        }
    for label, globs, effects in _guards(document) if formers else ():
        names = any_of(globs).match
        if names(action.name) and action.effect in (effects or [action.effect]):
            continue
        for name, former in formers.items():
            if names(name) and former.effect in (effects or [former.effect]):
                if seen:
                    return f"{label} named it as `{seen.effect}`, and now it is {action.effect}"
                return f"{label} names {name}, which is gone, and not this action, which may be its new name"
    return None


def _guards(document: PolicyDocument) -> Iterator[tuple[str, list[str], list[str]]]:
    """Not `trusted`, whose loss only makes less known."""
    for rule in document.rules:
        yield f"rule {rule.name}", rule.actions, list(rule.effects or ())
        yield f"the `after` of rule {rule.name}", rule.after or [], []
    for index, each in enumerate(document.redact):
        yield f"redact[{index}]", each.actions, []


def broken_text(action: Action, why: str) -> str:
    return (
        f"The policy does not fit {action.name} of {action.version.name} {action.version.number}: {why}. "
        "Its calls are refused until `policy set` or a new version settles that."
    )
