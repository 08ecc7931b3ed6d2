"""Reading what a connector's code did, in the same way in the sandbox and in its author's tests."""

import inspect
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from agent_reach.protocol.effects import Failure, failure_for_status
from agent_reach.sdk.connector import ActionResult, BaseConnector, Context

MAX_RESULT_BYTES = 16 * 1024 * 1024
# By name, so that neither aiohttp nor httpx is imported to find out.
_PASSING = {
    "ConnectionError",
    "TimeoutError",
    "ClientConnectionError",
    "ClientPayloadError",
    "TransportError",
}


class Unreadable(ValueError):
    """A result cannot be passed on. The message says why."""


async def execute(connector: BaseConnector, ctx: Context, params: dict[str, Any]) -> ActionResult:
    result: object = await connector.execute(ctx, params)
    # Never taken for a success: it may be {"error": ...}, or a `fail` that lacks its `return`.
    if not isinstance(result, ActionResult):
        raise TypeError(
            f"execute returned {'None' if result is None else 'a ' + type(result).__name__}; "
            "return ActionResult.success(data=...) or ActionResult.fail(status_code=..., message=...)"
        )
    return result


async def close(connector: BaseConnector) -> None:
    closing: object = connector.close()
    if inspect.isawaitable(closing):
        await closing


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "items"):
        return dict(value.items())
    for base in (str, int, float):
        if isinstance(value, base):
            return base(value)
    raise TypeError(f"it holds a {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def encode(data: Any) -> bytes:
    try:
        encoded = _encode(data)
    except RecursionError:
        raise Unreadable("the result is nested too deeply, or contains itself") from None
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        raise Unreadable(f"the result is not JSON: {error}") from None
    if len(encoded) > MAX_RESULT_BYTES:
        raise Unreadable("the result is larger than 16 MiB")
    return encoded


def failure_of_result(result: ActionResult, no_effect: Collection[int]) -> Failure:
    """`no_effect` lists the statuses that the class declares harmless."""
    failure = failure_for_status(
        result.status_code,
        result.message,
        no_effect=no_effect,
        retry_after=result.retry_after,
        details=result.details,
    )
    if result.no_effect and failure.certainty == "maybe_done":
        failure.certainty = "not_done"
    return failure


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error and what led to it. Bounded, as a chain can loop."""
    found = [error]
    for cause in found:
        yield cause
        if len(found) < 32:
            found += cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
            found += filter(None, [cause.__cause__ or cause.__context__])


def is_transient(error: BaseException) -> bool:
    return any(base.__name__ in _PASSING for base in type(error).__mro__)


def summary(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:  # noqa: BLE001 - the connector's own __str__
        return type(error).__name__


def failure_of_exception(cause: str, transient: bool) -> Failure:
    return Failure("maybe_done", "connector_error", f"The connector raised {cause.rstrip('.')}.", transient)
