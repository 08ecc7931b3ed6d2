"""Putting layers together, and those of `stack.py` that `connector try` runs too, with no gateway."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

from agent_reach.calls.context import Attempt, AttemptLayer, Handler
from agent_reach.calls.layers.blobs import search_blobs
from agent_reach.calls.layers.file_fields import file_fields
from agent_reach.calls.layers.interpret import interpret
from agent_reach.calls.layers.paging import paging
from agent_reach.files.store import FileStore
from agent_reach.manifest.models import ActionSpec

H = TypeVar("H", Handler, Attempt)


def stacked(*layers: tuple[Any, Callable[[H], H]], inner: H) -> H:
    """Each layer comes with whether it applies."""
    return reduce(lambda wrapped, each: each[1](wrapped) if each[0] else wrapped, reversed(layers), inner)


def reading(spec: ActionSpec, file_store: FileStore) -> list[tuple[Any, AttemptLayer]]:
    """They make a result of what the system answered."""
    return [
        (spec.response or spec.head_rules, paging),  # Inside `credentials`, whose loan it asks.
        (spec.gives_blobs, search_blobs),  # Inside `credentials` too, before scrubbing breaks them.
        (spec.file_fields, file_fields(file_store)),
        (spec.response or spec.deferred, interpret),  # Inside scrubbing, since it quotes the system.
    ]
