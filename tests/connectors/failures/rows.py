"""A kind's failure table: each way in which a write can end, what that counts as, and why."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from agent_reach import Reply

STATUS = {
    "business": "business_error",
    "not_done": "system_error",
    "maybe_done": "unknown",
    "success": "success",
    "partial": "partial",
}


@dataclass(frozen=True)
class Row:
    # The first column of the table on the kind's docs page. Several rows may share one.
    way: str
    # A key of `STATUS`.
    counts_as: str
    # The error's code, or None for a success.
    code: str | None
    # Registers a connector in `scene.shop`, and makes one write fail in this way. It gives the reply,
    # and how many times the write took effect in the system.
    provoke: Callable[["Scene"], Awaitable[tuple[Reply, int]]]
    # For `business` and `not_done`: what shows that nothing was changed.
    proof: str = ""
    # Default: none where nothing was changed, and otherwise one.
    effects: int | None = None

    @property
    def changes_nothing(self):
        return self.counts_as in ("business", "not_done")


class Scene:
    """What a row has to work with."""

    def __init__(self, shop, request, stack, shared):
        self.shop, self.upstream = shop, shop.upstream
        # Gives a fixture that is not async, such as `tmp_path` or `postgres`.
        self.fixture = request.getfixturevalue
        # An `AsyncExitStack` that closes when the row ends.
        self.stack = stack
        # `shared(start)` enters the context manager `start()` once for all rows, and gives its value.
        self.shared = shared
