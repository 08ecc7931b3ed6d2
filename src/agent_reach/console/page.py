"""A page: what it shows, and what its forms do. A form posts to its own page, and names its verb in `do`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from agent_reach.console.request import PageRequest

Context = dict[str, Any]
ROWS = 50


@dataclass(frozen=True, slots=True)
class Done:
    """Go to a page, by default the same one, and say this there."""

    notice: str
    to: str | None = None


Loader = Callable[[PageRequest], Awaitable[Context]]
"""In its context, `error` is shown above the page, and `go` is an address to go to instead."""
FormHandler = Callable[[PageRequest], Awaitable[Done | Context]]
"""A context is added to the page's own, for what is shown only once."""


@dataclass(frozen=True, slots=True)
class Page:
    path: str
    template: str
    load: Loader
    actions: dict[str, FormHandler] = field(default_factory=dict)

    def does(self, *verbs: str) -> Callable[[FormHandler], FormHandler]:
        def add(action: FormHandler) -> FormHandler:
            self.actions.update(dict.fromkeys(verbs, action))
            return action

        return add


def page(path: str, template: str) -> Callable[[Loader], Page]:
    return lambda load: Page(path, template, load)


@dataclass(frozen=True, slots=True)
class Slice:
    items: list[Any]
    # Addresses, where there is such a page.
    back: str | None = None
    on: str | None = None


def slice_of(request: PageRequest, items: list[Any], name: str = "page", size: int = ROWS) -> Slice:
    """For a list that the API gives whole."""
    asked, last = request.query[name], max(len(items) - 1, 0) // size
    number = min(int(asked), last) if asked.isdecimal() and len(asked) < 9 else 0
    back = request.here(**{name: number - 1}) if number else None
    on = request.here(**{name: number + 1}) if number < last else None
    return Slice(items[number * size : (number + 1) * size], back, on)


async def newest(request: PageRequest, path: str, **query: Any) -> Slice:
    """For a route that takes the last entry's id as `before`."""
    before = request.query["before"]
    items = await request.admin.get(path, limit=ROWS + 1, before=before, **query)
    on = request.here(before=items[ROWS - 1]["id"]) if len(items) > ROWS else None
    return Slice(items[:ROWS], request.here(before=None) if before else None, on)
