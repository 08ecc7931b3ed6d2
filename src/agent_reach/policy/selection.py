"""The part of a tenant's policy that names one action. A call's stack is built from it."""

from dataclasses import dataclass

from cachetools import LRUCache

from agent_reach.policy.document import PolicyDocument, Redaction, Rule, Trusted
from agent_reach.protocol.globs import any_of


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class ActionPolicy:
    # Those that name its action and effect. `apps` and `groups` are judged for each call.
    rules: tuple[Rule, ...]
    # The globs of every `after` that names it.
    watched_as: frozenset[str]
    trusted: tuple[Trusted, ...]
    redact: tuple[Redaction, ...]
    # Why the policy cannot be trusted with its calls, which are then refused. See `drift.py`.
    broken: str | None = None


class TenantPolicy:
    def __init__(self, document: PolicyDocument, salt: str) -> None:
        self.document = document
        self.salt = salt
        self._selected = LRUCache[tuple[str, str], ActionPolicy | None](100_000)

    def for_action(self, action: str, effect: str) -> ActionPolicy | None:
        """None if the policy does not name the action."""
        try:
            return self._selected[action, effect]
        except KeyError:
            found = self._selected[action, effect] = _select(self.document, action, effect)
            return found


def _select(document: PolicyDocument, action: str, effect: str) -> ActionPolicy | None:
    def names(globs: list[str]) -> bool:
        return any_of(globs).match(action)

    rules = (each for each in document.rules if not each.effects or effect in each.effects)
    parts = (
        tuple(each for each in rules if names(each.actions)),
        frozenset(glob for each in document.rules for glob in each.after or () if names([glob])),
        tuple(each for each in document.trusted if names(each.actions)),
        tuple(each for each in document.redact if names(each.actions)),
    )
    return ActionPolicy(*parts) if any(parts) else None
