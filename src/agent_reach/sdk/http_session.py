"""The session behind `ctx.http`."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aiohttp import ClientSession

trace_headers: ContextVar[dict[str, str] | None] = ContextVar("trace_headers", default=None)


class LazySession:
    """Opens a session on first use, as importing aiohttp costs more than the rest of a sandbox's start."""

    def __init__(self, new_session: Callable[[], "ClientSession"]) -> None:
        self._new_session = new_session
        self._session: ClientSession | None = None

    def session(self) -> "ClientSession":
        if self._session is None:
            self._session = self._new_session()
            for name in ("request", "get", "head", "options", "post", "put", "patch", "delete"):
                setattr(self._session, name, _with_defaults(getattr(self._session, name)))
            # `async with ctx.http` must not close it under the other calls.
            setattr(self._session, "close", _stay_open)  # noqa: B010
        return self._session

    async def close(self) -> None:
        if self._session is not None:
            await type(self._session).close(self._session)


async def _stay_open() -> None:
    pass


def _with_defaults(send: Callable[..., Any]) -> Callable[..., Any]:
    from multidict import CIMultiDict

    def request(*args: Any, headers: Any = None, **options: Any) -> Any:
        headers = CIMultiDict(headers or ())
        if "traceparent" not in headers:
            headers.update(trace_headers.get() or {})
        # A followed redirect takes headers such as X-Api-Key to another origin, and may repeat the body.
        options["allow_redirects"] = False
        return send(*args, headers=headers, **options)

    return request
