"""Reading a connector class as the keys of a manifest, and naming its author's slips."""

import difflib
import inspect
import json
from typing import Any

from agent_reach.sdk.connector import BaseConnector

KEYS = tuple(inspect.get_annotations(BaseConnector))
_EXAMPLES = {
    "name": '"stock_level"',
    "version": '"1.0.0"',
    "description": '"What it does, and what it is not for."',
    "input_schema": '{"type": "object", "properties": {}}',
}
# Accepting one of these would let its author count on a safeguard that is not there.
_NOT_ENFORCED = (
    "approval",
    "async_timeout",
    "compensate",
    "idempotency_header",
    "min_interval",
    "rate_limit",
    "reconcile",
)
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
    """The keys that the class sets, as plain JSON."""
    contract = {}
    for attribute, value in inspect.getmembers_static(cls):
        if attribute.startswith("_") or attribute.isupper():
            continue
        if attribute in _NOT_ENFORCED:
            raise ContractError(attribute, f"this release does not enforce `{attribute}`; remove it")
        if inspect.isroutine(value):
            continue
        if attribute in KEYS:
            contract[attribute] = _plain(attribute, value)
        elif meant := _meant(attribute):
            fix = f"write `{meant}`" if meant in KEYS else f"this release does not enforce `{meant}`"
            raise ContractError(
                attribute,
                f"`{attribute}` would be ignored: {fix}. If it is your own, name it `_{attribute}`",
            )
    for key, example in _EXAMPLES.items():
        if key not in contract:
            raise ContractError(key, f"`{key}` is missing; add the class attribute {key} = {example}")
    _check_methods(cls)
    return contract


def _plain(attribute: str, value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise ContractError(attribute, f"`{attribute}` must be a plain JSON value ({error})") from None


def _meant(attribute: str) -> str | None:
    close = difflib.get_close_matches(attribute.lower(), KEYS + _NOT_ENFORCED, n=1, cutoff=0.8)
    return close[0] if close else _SYNONYMS.get(attribute)


def _check_methods(cls: type[BaseConnector]) -> None:
    shape = "`async def execute(self, ctx, params)`"
    if cls.execute is BaseConnector.execute:
        raise ContractError("execute", f"`execute` is missing; add {shape}")
    if not any(map(inspect.iscoroutinefunction, (cls.execute, inspect.unwrap(cls.execute)))):
        raise ContractError(
            "execute", f"`execute` must be {shape}, with no `yield`. Put blocking code in asyncio.to_thread"
        )
    is_bound = isinstance(inspect.getattr_static(cls, "execute"), staticmethod | classmethod)
    if not _accepts(cls.execute, 2 if is_bound else 3):
        raise ContractError("execute", f"`execute` takes the wrong arguments; write {shape}")
    if not _accepts(cls, 0):
        raise ContractError("__init__", "the class is made with no arguments; give each one a default")


def _accepts(function: Any, count: int) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    return True
