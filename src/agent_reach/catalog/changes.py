"""Comparing two versions of a connector. Every key counts, so a new kind or key needs nothing here."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from agent_reach.catalog.edits import MISSING, Edit, edits_between
from agent_reach.manifest.models import ActionSpec, Approval, Manifest, Part
from agent_reach.protocol.effects import STRENGTH
from agent_reach.schema.diff import Difference, input_differences, output_differences
from agent_reach.schema.hiding import without_params

# In place of an action's name, for a key of the connector itself.
EVERY_ACTION = "*"
# A Python file that was only renamed is the same connector.
_NOT_OF_THE_CONNECTOR = {"name", "version", "filename", "actions", "features"}
# These are compared by what they mean.
_CONTRACT = {"name", "effect", "required_scopes", "input_schema", "output_schema"}
# They steer a model, and change nothing that the gateway does.
_WORDS = ("description", "capability_tags", "title", "instructions")
# The keywords of a schema that a `Difference` can be about.
_CONSTRAINTS = {
    *("type", "enum", "const", "required", "properties", "additionalProperties", "items", "prefixItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern", "format"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "uniqueItems"),
    *("contains", "dependentRequired", "propertyNames", "not", "anyOf", "oneOf", "allOf", "$ref", "$defs"),
}


@dataclass(frozen=True, slots=True)
class ContractChange:
    action: str
    kind: str
    breaking: bool
    message: str
    # It changes what is sent, where, or under which guards, though callers may notice nothing.
    behaviour: bool = False
    # Of an `edited` key: its path, and its values as JSON. None where it is absent.
    key: str | None = None
    old: str | None = None
    new: str | None = None
    # The edits of a schema that it comes from, or the changed lines of a text.
    lines: list[str] = field(default_factory=list)
    # What `message` says, in parts: `place` in a schema, `how` if its kind has several ways, and values.
    facts: dict[str, str] = field(default_factory=dict)
    # The key of a guard that it drops, or may loosen.
    lost_guard: str | None = None


def changes_between(old: Manifest | None, new: Manifest) -> list[ContractChange]:
    """Breaking ones first, then those of behaviour. There is none only if the two do and say the same."""
    before = {spec.name: spec for spec in (*old.actions, *old.feature_specs)} if old else {}
    now = {spec.name: spec for spec in (*new.actions, *new.feature_specs)}
    changes = list(_edited_keys(EVERY_ACTION, old, new, _NOT_OF_THE_CONNECTOR))
    for name, spec in before.items():
        if name not in now:
            changes.append(
                ContractChange(name, "action_removed", not spec.internal, "The action is removed.")
            )
    for name, spec in now.items():
        if name in before:
            changes += _of_contract(before[name], spec)
            edits = _edited_keys(name, before[name], spec, _CONTRACT)
            changes += edits if _same_files(before[name], spec) else map(_breaking_if_files, edits)
        else:
            added = f"A new {_effect(spec)}: {spec.description}"
            facts = {"effect": _effect(spec), "description": spec.description}
            changes.append(ContractChange(name, "action_added", False, added, behaviour=True, facts=facts))
            changes += _edited_keys(name, None, spec, _CONTRACT | {"description"})
    return sorted(changes, key=lambda change: (not change.breaking, not change.behaviour))


def is_new_major(old: Manifest, new: Manifest) -> bool:
    return int(new.version.partition(".")[0]) > int(old.version.partition(".")[0])


def _same_files(old: ActionSpec, new: ActionSpec) -> bool:
    return (old.gives_file, set(old.file_fields)) == (new.gives_file, set(new.file_fields))


def _breaking_if_files(change: ContractChange) -> ContractChange:
    """Callers get an object with a reference where they got the content, or the other way round."""
    key = change.key or ""
    return replace(change, breaking=True) if key == "response" or key.startswith("response.file") else change


def _effect(spec: ActionSpec) -> str:
    return spec.effect or spec.implied_effect()


def _edited_keys(action: str, old: Part | None, new: Part, but: set[str]) -> Iterator[ContractChange]:
    """Writing out a default is no change. Of something new, only what was written is shown."""

    def keys(part: Part | None) -> dict[str, Any]:
        found = part.as_json(by_alias=True, exclude=but, exclude_unset=old is None) if part else {}
        return {key: value for key, value in found.items() if value is not None}

    for edit in edits_between(keys(old), keys(new), ordered=True):
        change = _edited(action, edit, behaviour=edit.path[0] not in _WORDS)
        yield replace(change, lost_guard=str(edit.path[0])) if old and _loosens(edit) else change


def _loosens(edit: Edit) -> bool:
    old, new = (None if value is MISSING else value for value in (edit.old, edit.new))
    match edit.path:
        case ("approval",):
            was, now = (each if isinstance(each, dict) else Approval().as_json() for each in (old, new))
            looser = (_loosens_approval(key, was[key], now[key]) for key in was if was[key] != now[key])
            return bool(old) and (not new or any(looser))
        case ("approval", str(key)):
            return _loosens_approval(key, old, new)
        case ("bind", _) | ("reconcile",) | ("compensate",) | ("deferred",):
            return new is None
        case ("scopes",) | ("lends", *_):
            return new is not None
        case ("steps", _, "require"):
            return old is not None
        case ("min_interval",) | ("duplicate_window",):
            return new == 0 if old is None else (new or 0) < old
    return False


def _loosens_approval(key: str, old: Any, new: Any) -> bool:
    match key:
        case "when":
            # Nobody can tell whether another condition holds as many calls.
            return new is not None
        case "approvers":
            # Between operators and named approvers, either way lets other people decide.
            return not (old and new) or not set(new) <= set(old)
        case "count":
            return bool(new < old)
        case "notify":
            return new is None
    return key == "idp"


def _edited(action: str, edit: Edit, behaviour: bool) -> ContractChange:
    message = f"{edit.key} has changed." if edit.lines else edit.message
    return ContractChange(action, "edited", False, message, behaviour, edit.key, *edit.texts, edit.lines)


def _of_contract(old: ActionSpec, new: ActionSpec) -> Iterator[ContractChange]:
    if _effect(old) != _effect(new):
        # What was safe to do with a write is safe with a read. Callers may be repeating a read.
        stronger = STRENGTH.index(_effect(new)) > STRENGTH.index(_effect(old))
        message = f"The effect was {_effect(old)}, and is {_effect(new)}."
        facts, lost = {"was": _effect(old), "now": _effect(new)}, None if stronger else "effect"
        yield ContractChange(
            new.name, "effect_changed", stronger, message, True, facts=facts, lost_guard=lost
        )
    needed, needs = (set(spec.required_scopes or [spec.name]) for spec in (old, new))
    had, has = ", ".join(sorted(needed)), ", ".join(sorted(needs))
    if had != has:
        message = f"It needed the scopes {had}, and needs {has}."
        facts, lost = {"was": had, "now": has}, "required_scopes" if needs < needed else None
        yield ContractChange(
            new.name, "scope_changed", not new.internal, message, facts=facts, lost_guard=lost
        )
    elif old.lent_scopes is not None and new.lent_scopes is None:
        has = f"{has} and its steps'"
        message = f"It needed the scopes {had}, and needs {has}."
        yield ContractChange(new.name, "scope_changed", True, message, facts={"was": had, "now": has})

    inputs, outputs = [], []
    if (old.input_schema, old.bind) != (new.input_schema, new.bind):
        shown, shows = (without_params(spec.input_schema, spec.bind) for spec in (old, new))
        inputs = input_differences(shown, shows, new.aliases)
    if old.output_schema != new.output_schema:
        outputs = output_differences(old.output_schema or {}, new.output_schema or {})
    for key, differences in (("input_schema", inputs), ("output_schema", outputs)):
        before, now = ({key: getattr(spec, key)} for spec in (old, new))
        yield from _of_schema(new.name, differences, edits_between(before, now, ordered=False))


def _of_schema(action: str, differences: list[Difference], edits: Iterator[Edit]) -> list[ContractChange]:
    """A model reads all of a schema, so every edit is shown: under the difference that it makes, or alone."""
    changes = [
        ContractChange(action, each.kind, each.breaking, each.message, facts=_facts(each))
        for each in differences
    ]
    # By the name of a property, the change that is about it, or else about something in it.
    about: dict[str | None, ContractChange] = {}
    ranked = sorted(zip(differences, changes, strict=True), key=lambda pair: not pair[0].breaking)
    places = [(each.place.replace("[]", "").split("."), change) for each, change in ranked]
    for names, change in places:
        about.setdefault(names[-1], change)
    for names, change in places:
        for name in (*names, None) if change.breaking else ():
            about.setdefault(name, change)
    for edit in edits:
        if told := [about[name] for name in _constrained(edit) if name in about]:
            min(told, key=lambda change: not change.breaking).lines.append(edit.message)
        else:
            changes.append(_edited(action, edit, behaviour=edit.path[-1] == "default"))
    return changes


def _facts(difference: Difference) -> dict[str, str]:
    how = {"how": difference.how} if difference.how else {}
    return {"place": difference.place, **how, **dict(difference.facts)}


def _constrained(edit: Edit) -> list[str | None]:
    """The properties whose values an edit of a schema bears on. None: it cannot be placed."""
    name, keyword, steps = None, None, iter(edit.path[1:])
    for step in steps:
        keyword = step if isinstance(step, str) else keyword
        if step == "properties":
            name = next(steps, name)
        elif step == "$defs":
            next(steps, None)
    values = [each for each in (edit.old, edit.new) if each is not MISSING]
    if keyword == "required" and all(isinstance(each, list) for each in values):
        had, has = (set() if each is MISSING else set(map(str, each)) for each in (edit.old, edit.new))
        return [*sorted(had ^ has)]
    if edit.path[-1] == "properties" and all(isinstance(each, dict) for each in values):
        return [key for each in values for key in each]
    return [None if name is None else str(name)] if keyword is None or keyword in _CONSTRAINTS else []
