"""Comparing two versions of a connector, action by action."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agent_reach.manifest.models import ActionSpec, Manifest
from agent_reach.protocol import jsonio
from agent_reach.protocol.effects import STRENGTH
from agent_reach.schema.diff import Difference, input_differences, output_differences
from agent_reach.schema.hiding import without_params

# They break no caller, but they steer a model or guard a call, so a reviewer must see them.
_REVIEWED = (
    "description",
    "capability_tags",
    "aliases",
    "bind",
    "approval",
    "fallback",
    "reconcile",
    "compensate",
    "undone_by",
    "refusals",
    "hint",
    "steps",
    "output",
)


@dataclass(frozen=True, slots=True)
class ContractChange:
    action: str
    kind: str
    breaking: bool
    message: str


def changes_between(old: Manifest | None, new: Manifest) -> list[ContractChange]:
    """Breaking ones first. There is none only if the two contracts are the same."""
    before, now = _offered(old), _offered(new)
    changes = [
        ContractChange(name, "action_removed", True, "The action is removed.")
        for name in before
        if name not in now
    ]
    for name, spec in now.items():
        if name in before:
            changes += (ContractChange(name, *each) for each in _differences(before[name], spec))
        else:
            changes.append(
                ContractChange(name, "action_added", False, f"A new {_effect(spec)}: {spec.description}")
            )
    return sorted(changes, key=lambda change: not change.breaking)


def is_new_major(old: Manifest, new: Manifest) -> bool:
    return int(new.version.partition(".")[0]) > int(old.version.partition(".")[0])


def _offered(manifest: Manifest | None) -> dict[str, ActionSpec]:
    return {spec.name: spec for spec in manifest.actions if not spec.internal} if manifest else {}


def _effect(spec: ActionSpec) -> str:
    return spec.effect or spec.implied_effect()


def _differences(old: ActionSpec, new: ActionSpec) -> Iterator[Difference]:
    if _effect(old) != _effect(new):
        # What was safe to do with a write is safe with a read. Callers may be repeating a read.
        stronger = STRENGTH.index(_effect(new)) > STRENGTH.index(_effect(old))
        yield Difference("effect_changed", stronger, f"The effect was {_effect(old)}, and is {_effect(new)}.")
    had, has = (", ".join(sorted(set(spec.required_scopes or [spec.name]))) for spec in (old, new))
    if had != has:
        yield Difference("scope_changed", True, f"It needed the scopes {had}, and needs {has}.")

    if (old.input_schema, old.bind) != (new.input_schema, new.bind):
        shown, shows = (without_params(spec.input_schema, spec.bind) for spec in (old, new))
        yield from input_differences(shown, shows, new.aliases)
    if old.output_schema != new.output_schema:
        yield from output_differences(old.output_schema or {}, new.output_schema or {})
    for key in ("input_schema", "output_schema"):
        yield from _edits(key, getattr(old, key), getattr(new, key))

    before, now = (spec.as_json(include=set(_REVIEWED)) for spec in (old, new))
    for key in _REVIEWED:
        if before.get(key) != now.get(key):
            yield _edited(key, before.get(key), now.get(key))


def _edits(path: str, old: Any, new: Any) -> Iterator[Difference]:
    """Every edit of a schema as it is written, as a model reads all of it."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _edits(f"{path}.{key}", old.get(key), new.get(key))
    elif old != new:
        yield _edited(path, old, new)


def _edited(path: str, old: Any, new: Any) -> Difference:
    was, now = ("absent" if value is None else jsonio.text(value) for value in (old, new))
    return Difference("edited", False, f"{path} was {was}, and is {now}.")
