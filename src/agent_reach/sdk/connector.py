"""What the author of a Python connector writes against."""

import logging
import time
from collections.abc import Awaitable, Callable, Generator, MutableMapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from agent_reach.protocol.requests import Caller
from agent_reach.sdk.connector_files import ConnectorFiles

if TYPE_CHECKING:
    from aiohttp import ClientSession

    _Adapter = logging.LoggerAdapter[logging.Logger]
else:
    _Adapter = logging.LoggerAdapter

LOGGER_NAME = "agent_reach.connector"


@dataclass(frozen=True, slots=True, kw_only=True)
class ActionResult:
    """What `execute` returns. Make one with `success`, `pending` or `fail`."""

    ok: bool
    data: Any = None
    status_code: int = 200
    message: str = ""
    no_effect: bool = False
    retry_after: float | None = None
    details: Any = None
    deferred: bool = False

    @classmethod
    def success(cls, data: Any = None) -> Self:
        """It is done. `data` is JSON, and may also hold dates, decimals, dataclasses and pydantic models."""
        return cls(ok=True, data=data)

    @classmethod
    def pending(cls, data: Any = None) -> Self:
        """The system took the request, and will post its end to `ctx.completion_url`.

        `data`, such as a job's id, is kept for `reconcile`. The agent does not see it.
        """
        return cls(ok=True, data=data, deferred=True)

    @classmethod
    def fail(
        cls,
        status_code: int = 500,
        message: str = "",
        *,
        no_effect: bool = False,
        retry_after: float | None = None,
        details: Any = None,
    ) -> Self:
        """It is not done. `status_code` is read as an upstream's HTTP status.

        A 4xx says that the system refused. In a write a 5xx is `unknown`, unless `no_effect` vouches that
        nothing changed, which also lets the gateway try again.
        """
        if not isinstance(status_code, int) or not 100 <= status_code <= 599:
            raise ValueError(
                f"status_code must be an HTTP status, not {status_code!r}; "
                "write ActionResult.fail(status_code=400, message='...')"
            )
        return cls(
            ok=False,
            status_code=int(status_code),
            message=str(message) or f"The connector answered {status_code}.",
            no_effect=bool(no_effect),
            retry_after=None if retry_after is None else float(retry_after),
            details=details,
        )


class _Log(_Adapter):
    """A standard logger that also takes fields as keywords, and can be called for `info`."""

    def __call__(self, message: object, *args: object, **fields: Any) -> None:
        self.info(message, *args, **fields)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        own = {key: kwargs.pop(key) for key in ("exc_info", "stack_info", "stacklevel") if key in kwargs}
        fields = {**(kwargs.pop("extra", None) or {}), **kwargs}
        return msg, {**own, "extra": {"fields": fields}}


class _Turn:
    """Lets other calls run if it is awaited. Unlike a coroutine, it does not mind if it is not."""

    def __await__(self) -> Generator[None, None, None]:
        yield


@dataclass(slots=True, kw_only=True, repr=False)
class Context:
    """One call, as `execute` sees it. The gateway makes it, and in tests `agent_reach.testing` does."""

    caller: Caller
    trace_id: str
    # The same on every attempt at a write, so fit to send upstream. None for a read.
    idempotency_key: str | None
    # Where the system posts the end of a call that returns `ActionResult.pending`. It holds a secret.
    completion_url: str
    files: ConnectorFiles
    _emit: Callable[[Any], None] | None
    _deadline: float
    _credential: Callable[[str, str | None], Awaitable[str | None]]
    _http: Callable[[], "ClientSession"]

    log = _Log(logging.getLogger(LOGGER_NAME))

    @property
    def time_left(self) -> float:
        """Seconds until this attempt is cancelled."""
        return max(0.0, self._deadline - time.monotonic())

    @property
    def http(self) -> "ClientSession":
        """A pooled session that sends `traceparent`, keeps no cookies and follows no redirects."""
        return self._http()

    def emit(self, chunk: Any) -> Awaitable[None]:
        """Send JSON to the caller now, if it is streaming. Awaiting this is optional."""
        if self._emit is not None:
            self._emit(chunk)
        return _Turn()

    async def get_credential(self, name: str, scope: str | None = None) -> str | None:
        """The secret, or None if this connector cannot have it now. The gateway's log says why."""
        if not isinstance(name, str) or not isinstance(scope, str | None) or len(name + (scope or "")) > 4096:
            raise TypeError("get_credential takes a credential's name and a scope, each as a short string")
        return await self._credential(name, scope)


class BaseConnector:
    """One connector with one action, both called `name`. One instance serves many calls at once.

    The annotations below are the whole contract: each means what the key of a manifest's action means.
    """

    name: str
    version: str
    description: str
    input_schema: dict[str, Any]

    output_schema: dict[str, Any] | None
    capability_tags: list[str]
    required_scopes: list[str] | None
    effect: str | None
    no_effect: list[int]
    aliases: dict[str, list[str]]
    bind: dict[str, str]
    response: dict[str, str] | None
    timeout: float | None
    attempt_timeout: float | None
    async_timeout: float | None
    retry: dict[str, int] | None
    max_response_bytes: int | None
    duplicate_window: float | None
    undone_by: list[str]
    settled_by: str
    idempotency_window: float | None
    min_interval: float | None
    cache_ttl: float | None
    deferred: dict[str, Any] | None
    approval: dict[str, Any] | bool
    fallback: dict[str, Any] | None
    breaker: dict[str, float] | bool
    # The credentials of which it is lent the user's own.
    personal_credentials: list[str]
    # Each is a dict as in a manifest, or `async def NAME(self, ctx, params[, data])`.
    reconcile: Any
    compensate: Any
    # These two go with a `reconcile` method.
    settle_after: float
    on_mismatch: str

    async def execute(self, ctx: Context, params: dict[str, Any]) -> ActionResult:
        """Do the action. `params` already fit `input_schema`."""
        raise NotImplementedError

    async def close(self) -> None:
        """Release what the instance holds. It has a few seconds, and does not run after a crash."""
