"""Telling requests that stay open when what their app is offered has changed."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from agent_reach.catalog.catalog import Catalog
from agent_reach.identity.app_store import AppStore
from agent_reach.identity.apps import App
from agent_reach.ledger.capacity import Capacity
from agent_reach.protocol.replies import Refusal

LOOK = 0.25
# A client that is told of a change asks any process for its list. By then, each must have loaded that change.
_SETTLING = 0.35
# Turns between two signs of life, which keep a proxy from closing a quiet stream.
_QUIET_TURNS = 100
# Thousands that were woken in one turn of the event loop would hold up every other call.
_PER_TURN = 32

# A digest of each list, by the list's name.
Marks = dict[str, str]
MarksOf = Callable[[App, str | None], Awaitable[Marks]]


@dataclass(slots=True, eq=False)
class Listener:
    app: App
    session: str | None
    marks_of: MarksOf
    # Set when its lists may have changed, when a sign of life is due, and when this process stops.
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    outdated: bool = True


@dataclass(slots=True)
class _Audience:
    """One app's listeners."""

    # All that their lists are made from. A change replaces these objects.
    sources: tuple[object, ...]
    listeners: set[Listener] = field(default_factory=set)
    marks: dict[tuple[object, ...], Marks] = field(default_factory=dict)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class ListWatch:
    """An idle listener costs nothing: each app is checked once, and like sessions share one list."""

    def __init__(self, catalog: Catalog, app_store: AppStore) -> None:
        self._catalog, self._app_store = catalog, app_store
        self._audiences: dict[str, _Audience] = {}
        self._capacity = Capacity("listeners")
        self._turns = 0
        self.released = False

    @contextmanager
    def watching(self, listener: Listener) -> Iterator[None]:
        """Raises `Refusal` if there are too many."""
        app = listener.app
        lane = f"{app.tenant}/{app.id}"
        if self.released or not self._capacity.fits(lane):
            cause = "is stopping" if self.released else "has too many listeners of this app"
            raise Refusal("unavailable", f"The gateway {cause}. Try again shortly.")
        audience = self._audiences.setdefault(app.id, _Audience(self._sources(app.id)))
        audience.listeners.add(listener)
        self._capacity.enter(lane)
        try:
            yield
        finally:
            self._capacity.leave(lane)
            audience.listeners.remove(listener)
            if not audience.listeners:
                del self._audiences[app.id]

    async def marks(self, listener: Listener) -> Marks:
        audience = self._audiences[listener.app.id]
        listener.outdated = False
        async with audience.turn:
            app = self._app_store.app_by_id(listener.app.id) or listener.app
            canaries = (offer for offer in self._catalog.offers_to(app) if offer.canary)
            key = (
                listener.marks_of,
                *(each.version_for(app, listener.session) is each.canary for each in canaries),
            )
            # What is kept may be from before a change that is still settling.
            kept = audience.marks if _same(audience.sources, self._sources(app.id)) else {}
            if key not in kept:
                kept[key] = await listener.marks_of(app, listener.session)
            return kept[key]

    async def turn(self) -> None:
        changed: list[_Audience] = []
        for app_id, audience in self._audiences.items():
            if not _same(audience.sources, sources := self._sources(app_id)):
                audience.sources, audience.marks = sources, {}
                changed.append(audience)
        if changed:
            await asyncio.sleep(_SETTLING)
            await _wake(changed, outdated=True)
        self._turns += 1
        if self._turns % _QUIET_TURNS == 0:
            await _wake(list(self._audiences.values()), outdated=False)

    def release(self) -> None:
        """End every stream, because this process is stopping."""
        self.released = True
        for audience in self._audiences.values():
            for listener in audience.listeners:
                listener.woken.set()

    def _sources(self, app_id: str) -> tuple[object, ...]:
        if (app := self._app_store.app_by_id(app_id)) is None:
            return ()
        down = sorted(version for tenant, version in self._catalog.unhealthy if tenant == app.tenant)
        return app, self._catalog.offers_to(app) or None, down


def _same(old: tuple[object, ...], new: tuple[object, ...]) -> bool:
    return old[2:] == new[2:] and all(one is other for one, other in zip(old[:2], new[:2], strict=True))


async def _wake(audiences: list[_Audience], *, outdated: bool) -> None:
    for count, listener in enumerate([each for audience in audiences for each in audience.listeners], 1):
        listener.outdated |= outdated
        listener.woken.set()
        if count % _PER_TURN == 0:
            await asyncio.sleep(0)
