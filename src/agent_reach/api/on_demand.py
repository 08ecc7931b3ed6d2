"""Routes that are built when first needed. A hundred at once would be half of a start's own work."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi.routing import APIRoute
from starlette.routing import Match, compile_path
from starlette.types import Scope


def built_on_demand(base: type[APIRoute]) -> type[APIRoute]:
    """For an app that is not mounted under a path."""

    class OnDemand(base):  # type: ignore[misc,valid-type]
        def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
            self._pattern = compile_path(path)[0]
            self._build = partial(super().__init__, path, endpoint, **options)

        def __getattr__(self, name: str) -> Any:
            if build := self.__dict__.pop("_build", None):
                build()
            return object.__getattribute__(self, name)

        def matches(self, scope: Scope) -> tuple[Match, Scope]:
            return super().matches(scope) if self._pattern.match(scope["path"]) else (Match.NONE, {})

    return OnDemand
