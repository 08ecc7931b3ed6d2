"""A page: what it shows, and what its forms do. A form posts to its own page, and names its verb in `do`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from agent_reach.console.visit import Visit

Context = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Done:
    """Go to a page, by default the same one, and say this there."""

    notice: str
    to: str | None = None


Loader = Callable[[Visit], Awaitable[Context]]
"""In its context, `error` is shown above the page, and `go` is an address to go to instead."""
Action = Callable[[Visit], Awaitable[Done | Context]]
"""A context is added to the page's own, for what is shown only once."""


@dataclass(frozen=True, slots=True)
class Page:
    path: str
    template: str
    load: Loader
    actions: dict[str, Action] = field(default_factory=dict)

    def does(self, *verbs: str) -> Callable[[Action], Action]:
        def add(action: Action) -> Action:
            self.actions.update(dict.fromkeys(verbs, action))
            return action

        return add


def page(path: str, template: str) -> Callable[[Loader], Page]:
    return lambda load: Page(path, template, load)
