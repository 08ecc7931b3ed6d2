"""The scopes that a workflow with `scopes: own` lends to the calls of its runs.

They are written into its version as it is registered. So reviewers see them, and no later change to another
connector makes it lend more.
"""

from collections.abc import Mapping

from msgspec import Struct

from agent_reach.manifest.models import ActionSpec


class Lent(Struct, frozen=True):
    """What a call inherits from the workflow around it."""

    # Those that the app must hold for as long as it borrows.
    needs: tuple[str, ...]
    # By action, the scopes that are lent for it.
    scopes: dict[str, list[str]]

    def covers(self, name: str, scopes: tuple[str, ...]) -> bool:
        return set(scopes).issubset(self.scopes.get(name, ()))


def scopes_to_lend(workflow: ActionSpec, specs: Mapping[str, ActionSpec]) -> dict[str, list[str]]:
    """For steps, their fallbacks, and the steps of those and of undos. An undo itself needs none."""
    found: dict[str, list[str]] = {}
    seen: set[tuple[str, bool]] = set()
    waiting = [(name, False) for name in workflow.calls]
    while waiting:
        name, is_undo = each = waiting.pop()
        if each in seen or (spec := specs.get(name)) is None:
            continue
        seen.add(each)
        # One with scopes of its own lends them itself.
        if spec.lent_scopes is None:
            waiting += ((step, False) for step in spec.calls)
        if is_undo:
            continue
        found[name] = sorted(spec.required_scopes or [name])
        if spec.fallback and spec.fallback.action:
            waiting.append((spec.fallback.action, False))
        if spec.compensate:
            waiting.append((spec.compensate.action, True))
    return dict(sorted(found.items()))
