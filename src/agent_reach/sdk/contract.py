"""Reading a connector class as the keys of a manifest, and naming its author's slips."""

import difflib
import inspect
import json
from typing import Any

from agent_reach.sdk.connector import BaseConnector

KEYS = tuple(inspect.get_annotations(BaseConnector))
# Keys that may be written as methods instead.
METHODS = ("reconcile", "compensate")
PROBE_KEYS = ("settle_after", "on_mismatch")
_EXAMPLES = {
    "name": '"stock_level"',
    "version": '"1.0.0"',
    "description": '"What it does, and what it is not for."',
    "input_schema": '{"type": "object", "properties": {}}',
}
# Accepting one of these would let its author count on a safeguard that is not there.
_NOT_ENFORCED = ("idempotency_header", "rate_limit")
_SYNONYMS = {
    "tags": "capability_tags",
    "scopes": "required_scopes",
    "retries": "retry",
    "parameters": "input_schema",
    "requires_approval": "approval",
    "needs_approval": "approval",
}


class ContractError(TypeError):
    """A class is not a usable connector. `attribute` is where to look."""

    def __init__(self, attribute: str, message: str) -> None:
        super().__init__(message)
        self.attribute = attribute


def contract_of(cls: type[BaseConnector]) -> dict[str, Any]:
    """The keys that the class sets, as plain JSON. Those that it has as methods are left out."""
    contract = {}
    for attribute, value in inspect.getmembers_static(cls):
        if attribute.startswith("_") or attribute.isupper():
            continue
        if attribute in _NOT_ENFORCED:
            raise ContractError(attribute, f"the gateway does not enforce `{attribute}` for code; remove it")
        if inspect.isroutine(value):
            for method in difflib.get_close_matches(attribute, METHODS, n=1, cutoff=0.85):
                if not hasattr(cls, method):
                    raise _ignored(attribute, method)
            continue
        if attribute in KEYS:
            contract[attribute] = _plain(attribute, value)
        elif meant := _meant(attribute):
            raise _ignored(attribute, meant)
    for key, example in _EXAMPLES.items():
        if key not in contract:
            raise ContractError(key, f"`{key}` is missing; add the class attribute {key} = {example}")
    for key in PROBE_KEYS:
        if key in contract and "reconcile" not in methods_of(cls):
            raise ContractError(
                key, f"`{key}` goes with a `reconcile` method; add one, or put it in the `reconcile` dict"
            )
    _check_methods(cls)
    return contract


def methods_of(cls: type[BaseConnector]) -> list[str]:
    """Which of `METHODS` the class has as methods."""
    return [name for name in METHODS if inspect.isroutine(inspect.getattr_static(cls, name, None))]


def _ignored(attribute: str, meant: str) -> ContractError:
    fix = f"write `{meant}`" if meant in KEYS else f"the gateway does not enforce `{meant}`"
    return ContractError(
        attribute, f"`{attribute}` would be ignored: {fix}. If it is your own, name it `_{attribute}`"
    )


def _plain(attribute: str, value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise ContractError(attribute, f"`{attribute}` must be a plain JSON value ({error})") from None


def _meant(attribute: str) -> str | None:
    close = difflib.get_close_matches(attribute.lower(), KEYS + _NOT_ENFORCED, n=1, cutoff=0.8)
    return close[0] if close else _SYNONYMS.get(attribute)


def _check_methods(cls: type[BaseConnector]) -> None:
    if cls.execute is BaseConnector.execute:
        raise ContractError("execute", "`execute` is missing; add `async def execute(self, ctx, params)`")
    for name in ("execute", *methods_of(cls)):
        method = getattr(cls, name)
        shape = f"`async def {name}(self, ctx, params{', data' if name in METHODS else ''})`"
        if not any(map(inspect.iscoroutinefunction, (method, inspect.unwrap(method)))):
            raise ContractError(
                name, f"`{name}` must be {shape}, with no `yield`. Put blocking code in asyncio.to_thread"
            )
        count = 2 if isinstance(inspect.getattr_static(cls, name), staticmethod | classmethod) else 3
        if not accepts(method, count) and not (name in METHODS and accepts(method, count + 1)):
            raise ContractError(name, f"`{name}` takes the wrong arguments; write {shape}")
    if (check := getattr(cls, "health_check", None)) is not None and not (
        inspect.iscoroutinefunction(inspect.unwrap(check)) and (accepts(check, 1) or accepts(check, 2))
    ):
        raise ContractError("health_check", "`health_check` must be `async def health_check(self, ctx)`")
    if not accepts(cls, 0):
        raise ContractError("__init__", "the class is made with no arguments; give each one a default")


def accepts(function: Any, count: int, *, follow_wrapped: bool = False) -> bool:
    try:
        inspect.signature(function, follow_wrapped=follow_wrapped).bind(*range(count))
    except TypeError:
        return False
    return True
