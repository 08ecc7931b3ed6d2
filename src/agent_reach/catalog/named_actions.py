"""Checking the actions that an action names: its probe, poll, undo, notice, fallback and steps."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from agent_reach.catalog.lending import scopes_to_lend
from agent_reach.catalog.versions import Action, Version
from agent_reach.manifest.models import ActionSpec, Effect, Manifest
from agent_reach.manifest.names import did_you_mean
from agent_reach.protocol.effects import STRENGTH
from agent_reach.protocol.replies import Refusal

_POLL = "deferred.poll"


def require_companions(filename: str, new: Sequence[Version], others: Iterable[Version]) -> None:
    actions = {name: action for version in (*others, *new) for name, action in version.actions.items()}
    for spec in (action.spec for version in new for action in version.actions.values()):
        rules = (("reconcile", spec.reconcile), ("compensate", spec.compensate), (_POLL, spec.poll))
        names = [(key, rule.action) for key, rule in rules if rule] + [
            ("undone_by", each) for each in spec.undone_by
        ]
        for key, name in names:
            named, asks = actions.get(name), key in ("reconcile", _POLL)
            if named is None:
                near = did_you_mean(name, actions)
                problem = f"no such action is in this file or this tenant{near}; correct the name"
            elif named.calls and asks:
                problem = f"a workflow cannot be a {'poll' if key == _POLL else 'probe'}; name one action"
            elif (named.effect == "read") != asks:
                problem = f"it must be {'a read' if asks else 'a write'}; check its effect"
            elif key == _POLL and named.spec.deferred:
                problem = "that starts a job of its own; name a read that answers at once"
            else:
                continue
            raise Refusal("invalid_request", f"{filename}: {spec.name}: {key} names {name}, but {problem}")
        if spec.notify and (wrong := _notify_problem(spec, spec.notify.action, actions)):
            raise Refusal(
                "invalid_request",
                f"{filename}: {spec.name}: approval.notify names {spec.notify.action}, but {wrong}",
            )


def _notify_problem(spec: ActionSpec, name: str, actions: Mapping[str, Action]) -> str | None:
    if name not in actions:
        return (
            f"no such action is in this file or this tenant{did_you_mean(name, actions)}; register it first"
        )
    if name == spec.name:
        return "a notice is never held, so that would do the call unapproved; name another action"
    return "a workflow cannot be a notice; name one action" if actions[name].calls else None


def require_fallbacks(filename: str, new: Sequence[Version], others: Iterable[Version]) -> None:
    """`others` are the tenant's connectors that these do not replace. Raises `Refusal`."""
    specs = {action.name: action.spec for version in (*others, *new) for action in version.offered}
    for spec in (action.spec for version in new for action in version.offered):
        if problem := _fallback_problem(spec, specs):
            raise Refusal("invalid_request", f"{filename}: {spec.name}: {problem}")


def _fallback_problem(spec: ActionSpec, specs: dict[str, ActionSpec]) -> str | None:
    name = spec.fallback.action if spec.fallback else None
    if name is not None and name not in specs:
        near = did_you_mean(name, specs)
        problem = f"no such action is in this file or this tenant{near}; register it first"
        return f"fallback names {name}, but {problem}"
    path = [spec.name]
    while name in specs and name not in path:
        assert name is not None
        path.append(name)
        rule = specs[name].fallback
        name = rule.action if rule else None
    if name == spec.name:
        return f"its fallback leads back to it ({' > '.join([*path, spec.name])}); remove one of them"
    return None


def with_effects(filename: str, manifest: Manifest, served: Mapping[str, ActionSpec]) -> Manifest:
    """Writes in each workflow's effect: the strongest of its steps and their fallbacks. And what it lends.

    Raises `Refusal`.
    """
    own = {spec.name: spec for spec in manifest.actions}
    if not any(spec.calls for spec in own.values()):
        return manifest
    specs = {**served, **own}
    try:
        order = list(
            TopologicalSorter({name: spec.calls for name, spec in specs.items() if spec.calls}).static_order()
        )
    except CycleError as error:
        problem = f"these workflows call each other: {', '.join(error.args[1])}; break the cycle"
        raise Refusal("invalid_request", f"{filename}: {problem}") from None
    for spec in (own[name] for name in order if name in own):
        if missing := [name for name in spec.calls if name not in specs]:
            near = did_you_mean(missing[0], specs)
            problem = (
                f"a step names {missing[0]}, but this tenant has no such action{near}; register it first"
            )
            raise Refusal("invalid_request", f"{filename}: {spec.name}: {problem}")
        fallbacks = [rule.action for name in spec.calls if (rule := specs[name].fallback)]
        reached = [specs[name] for name in (*spec.calls, *fallbacks) if name and name in specs]
        effects: list[Effect] = [each.effect or each.implied_effect() for each in reached]
        strongest = max(effects, key=STRENGTH.index)
        if STRENGTH.index(spec.effect or strongest) < STRENGTH.index(strongest):
            problem = f"one of its steps is a {strongest}; remove `effect`"
            raise Refusal("invalid_request", f"{filename}: {spec.name}: {problem}")
        lends = {} if spec.lent_scopes is None else {"lends": scopes_to_lend(spec, specs)}
        specs[spec.name] = spec.model_copy(update={"effect": spec.effect or strongest, **lends})
    return manifest.model_copy(update={"actions": [specs[name] for name in own]})
