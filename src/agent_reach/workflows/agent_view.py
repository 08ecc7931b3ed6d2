"""The results of a run's steps as an agent may see them. Pure."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agent_reach.calls.present import present_to_steps
from agent_reach.calls.redacted import redacted
from agent_reach.catalog.versions import Action
from agent_reach.policy.redaction import Redactor
from agent_reach.protocol.jsonio import map_leaves
from agent_reach.protocol.replies import Reply

_WORD = re.compile(r"\w+(?:[.-]\w+)*", re.ASCII)
# A shorter value would be met again by chance.
_SHORTEST = 4
# So many hidden texts of several words are looked for inside others. Further ones are found only whole.
_MAX_PHRASES = 200


class AgentView:
    """Raises `OverBudget`."""

    def __init__(
        self, done: Mapping[str, tuple[Reply, Action]], redactors: Mapping[str, Redactor | None]
    ) -> None:
        self.done: dict[str, tuple[Reply, Action]] = {}
        self._hidden: set[str] = set()
        for place, (reply, action) in done.items():
            shown = true = replace(reply, data=present_to_steps(reply, action))
            if redactor := redactors[place]:
                shown = redacted(true, redactor)
                self._hidden |= _leaves(true.data) - _leaves(shown.data)
            self.done[place] = shown, action
        self._phrases = sorted(each for each in self._hidden if not _WORD.fullmatch(each))[:_MAX_PHRASES]

    def without_echoes(self, value: Any) -> Any:
        """A later step may give back, under another name, a value that it was passed."""
        return map_leaves(value, lambda leaf: None if self._is_echo(str(leaf)) else leaf)

    def _is_echo(self, text: str) -> bool:
        whole = text.removesuffix(".0")
        if not self._hidden.isdisjoint([text, whole, *_WORD.findall(whole)]):
            return True
        return any(each in text for each in self._phrases)


def _leaves(value: Any) -> set[str]:
    found: list[Any] = []
    map_leaves(value, found.append)
    return {str(each) for each in found if not isinstance(each, bool | None) and len(str(each)) >= _SHORTEST}
