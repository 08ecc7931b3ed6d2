"""Under load, calls take each step together: all are admitted, then all are sent, and so on.

One call's code is more than a CPU's caches hold, and a step's is not. So a call that gives way between its
steps costs less than one that runs through. With few calls under way it would only wait.
"""

import types
from collections.abc import Generator

# Calls under way, from which they take turns.
CROWD = 4


@types.coroutine
def give_way() -> Generator[None, None, None]:
    """`asyncio.sleep(0)`, less a frame."""
    yield
