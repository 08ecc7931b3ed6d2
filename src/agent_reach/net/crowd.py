"""Under load, calls take each step together: all are read, then all are checked, and so on.

One call's code is far more than a CPU's caches hold, and a step's is not. Code that is still in them runs
several times faster, which outweighs the turn of the event loop that each step costs.
"""

import types
from collections.abc import Generator

# With fewer calls under way than this, one that gave way would only wait.
CROWD = 4


@types.coroutine
def give_way() -> Generator[None, None, None]:
    """Ends a step. It is `asyncio.sleep(0)`, less a frame."""
    yield
