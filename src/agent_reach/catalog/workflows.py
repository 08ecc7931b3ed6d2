"""Checking a workflow against the actions that its steps name."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from agent_reach.manifest.models import ActionSpec, Effect, Manifest
from agent_reach.protocol.effects import STRENGTH
from agent_reach.protocol.replies import Refusal


def with_effects(filename: str, manifest: Manifest, served: Mapping[str, ActionSpec]) -> Manifest:
    """Writes in each workflow's effect: the strongest of its steps and their fallbacks. Raises `Refusal`."""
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
            problem = f"a step names {missing[0]}, but this tenant has no such action; register it first"
            raise Refusal("invalid_request", f"{filename}: {spec.name}: {problem}")
        stand_ins = [rule.action for name in spec.calls if (rule := specs[name].fallback)]
        reached = [specs[name] for name in (*spec.calls, *stand_ins) if name and name in specs]
        effects: list[Effect] = [each.effect or each.implied_effect() for each in reached]
        strongest = max(effects, key=STRENGTH.index)
        if STRENGTH.index(spec.effect or strongest) < STRENGTH.index(strongest):
            problem = f"one of its steps is a {strongest}; remove `effect`"
            raise Refusal("invalid_request", f"{filename}: {spec.name}: {problem}")
        specs[spec.name] = spec.model_copy(update={"effect": spec.effect or strongest})
    return manifest.model_copy(update={"actions": [specs[name] for name in own]})
