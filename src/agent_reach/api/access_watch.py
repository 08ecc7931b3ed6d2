"""Telling requests that stay open, such as long polls and streams, when their caller loses its access."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from agent_reach.identity.apps import App
from agent_reach.identity.authentication import Principal
from agent_reach.protocol.requests import User

RECHECK = 0.5
# Thousands that were answered as fast as they can be woken would hold up every other call.
_AT_ONCE, _PAUSE = 16, 0.01


@dataclass(slots=True)
class _Caller:
    principal: Principal
    # The app as it was when its requests last looked at their scopes.
    checked: App | None
    requests: set[Callable[[], object]] = field(default_factory=set)


class AccessWatch:
    """An idle request costs nothing: each caller is checked once, however many requests it has open."""

    def __init__(self) -> None:
        self._callers: dict[tuple[str, str, str | None, User | None], _Caller] = {}

    @contextmanager
    def watching(self, principal: Principal, recheck: Callable[[], object]) -> Iterator[None]:
        """`recheck` is called when the caller has lost its access, or may have lost a scope."""
        key = principal.app.id, principal.proof, principal.address, principal.user
        if (caller := self._callers.get(key)) is None:
            caller = self._callers[key] = _Caller(principal, principal.app)
        elif caller.checked is not principal.app:
            caller.checked = None
        caller.requests.add(recheck)
        try:
            yield
        finally:
            caller.requests.remove(recheck)
            if not caller.requests:
                del self._callers[key]

    async def turn(self) -> None:
        due: list[Callable[[], object]] = []
        for caller in self._callers.values():
            principal = caller.principal
            app = principal.app_store.app_by_id(principal.app.id) if principal.app_store else None
            if app is not caller.checked or principal.refusal():
                caller.checked = app
                due += caller.requests
        for count, recheck in enumerate(due, 1):
            recheck()
            if count % _AT_ONCE == 0:
                await asyncio.sleep(_PAUSE)
