"""Reading what a connector's code did, in the same way in the sandbox and in its author's tests."""

import inspect
import logging
from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec

from agent_reach.protocol import jsonio
from agent_reach.protocol.effects import Failure, failure_for_status
from agent_reach.protocol.numbers import ExactNumber
from agent_reach.sdk.connector import LOGGER_NAME, ActionResult, BaseConnector, Context
from agent_reach.sdk.contract import accepts

MAX_RESULT_BYTES = 16 * 1024 * 1024
MAX_CHUNK_BYTES = 1024 * 1024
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


async def run(connector: BaseConnector, method: str, ctx: Context, params: dict[str, Any]) -> ActionResult:
    """For `reconcile` and `compensate`, `params` holds the write's own `params` and its `data`."""
    function = getattr(connector, method)
    if method == "execute":
        return _checked(method, await function(ctx, params))
    if method == "health_check":
        return _health(await (function(ctx) if accepts(function, 1, follow_wrapped=True) else function()))
    # A decorator's `*args` takes anything, so the function inside it has a say too.
    takes_data = accepts(function, 3) and accepts(function, 3, follow_wrapped=True)
    result = await function(ctx, params.get("params") or {}, *([params.get("data")] if takes_data else []))
    return _verdict(result) if method == "reconcile" else _checked(method, result)


def _checked(method: str, result: object) -> ActionResult:
    # Never taken for a success: it may be {"error": ...}, or a `fail` that lacks its `return`.
    if not isinstance(result, ActionResult):
        raise TypeError(
            f"{method} returned {'None' if result is None else 'a ' + type(result).__name__}; "
            "return ActionResult.success(data=...) or ActionResult.fail(status_code=..., message=...)"
        )
    return result


def _health(result: object) -> ActionResult:
    if result is None or result is True:
        return ActionResult.success()
    if result is False:
        return ActionResult.fail(status_code=503, message="Its health_check returned False.")
    return _checked("health_check", result)


def _verdict(result: object) -> ActionResult:
    """What `reconcile` returned, in the one shape that the manifest's expressions read."""
    if isinstance(result, ActionResult):
        if not result.ok:
            return result
        if not result.deferred and not isinstance(result.data, bool):
            return ActionResult.success({"applied": True, "result": result.data})
        result = None if result.deferred else result.data
    # Truthiness is no evidence: {"found": False} is true.
    if not isinstance(result, bool | None):
        raise TypeError(
            f"reconcile returned a {type(result).__name__}; "
            "return True, False, None if you cannot tell, or ActionResult.success(data=...)"
        )
    return ActionResult.success({"applied": result, "result": None})


def emit(send: Callable[[bytes], None], chunk: Any) -> None:
    """A bad chunk is dropped. Raising would turn a write into `unknown`, and only when it is streamed."""
    try:
        encoded = encode(chunk)
        if len(encoded) > MAX_CHUNK_BYTES:
            raise Unreadable("it is larger than 1 MiB")
        jsonio.loads(encoded)
    except (Unreadable, jsonio.JsonError) as error:
        logging.getLogger(LOGGER_NAME).warning("ctx.emit dropped a chunk: %s", error)
    else:
        send(encoded)


async def close(connector: BaseConnector) -> None:
    closing: object = connector.close()
    if inspect.isawaitable(closing):
        await closing


def _plain(value: Any) -> Any:
    if isinstance(value, ExactNumber):
        return msgspec.Raw(str(value))
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "items"):
        return dict(value.items())
    for base in (str, int, float):
        if isinstance(value, base):
            return base(value)
    raise TypeError(f"it holds a {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def _mended(value: Any) -> Any:
    """Without the half characters that `json.loads` lets through from a system's answer."""
    if isinstance(value, dict):
        return {_mended(key): _mended(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_mended(child) for child in value]
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


def encode(data: Any) -> bytes:
    try:
        try:
            encoded = _encode(data)
        except UnicodeEncodeError:
            encoded = _encode(_mended(data))
    except RecursionError:
        raise Unreadable("the result is nested too deeply, or contains itself") from None
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        raise Unreadable(f"the result is not JSON: {error}") from None
    if len(encoded) > MAX_RESULT_BYTES:
        raise Unreadable("the result is larger than 16 MiB")
    return encoded


def failure_of_result(result: ActionResult, no_effect: Collection[int]) -> Failure:
    """`no_effect` lists the statuses that the class declares harmless."""
    details = result.details
    if result.status_code == 409 and isinstance(details, dict | None):
        # The ledger must know that the record was there already, and is not this write's to undo.
        details = {**(details or {}), "status": 409}
    failure = failure_for_status(
        result.status_code,
        result.message,
        no_effect=no_effect,
        retry_after=result.retry_after,
        details=details,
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
