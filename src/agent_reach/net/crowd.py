"""Under load, calls take each step together: all are read, then all are checked, and so on.

One call's code is far more than a CPU's caches hold, and a step's is not. Code that is still in them runs
several times faster, which outweighs the turn of the event loop that each step costs.
"""

import asyncio
import time
import types
from collections.abc import Generator

# With fewer calls under way than this, one that gave way would only wait.
CROWD = 4
# A gate opens after so many turns of the loop, which pass at once if it is idle, or after so many seconds.
_TURNS, _LONGEST = 5, 0.01


@types.coroutine
def give_way() -> Generator[None, None, None]:
    """Ends a step. It is `asyncio.sleep(0)`, less a frame."""
    yield


class Gate:
    """Lets calls that arrive in different turns go on as one group, where each would be a step apart."""

    def __init__(self) -> None:
        self._waiting: list[asyncio.Future[None]] = []

    def join(self) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._turn, loop, _TURNS, time.monotonic() + _LONGEST)
        self._waiting.append(waiter := loop.create_future())
        return waiter

    def _turn(self, loop: asyncio.AbstractEventLoop, left: int, latest: float) -> None:
        if left > 1 and time.monotonic() < latest:
            loop.call_soon(self._turn, loop, left - 1, latest)
            return
        waiting, self._waiting = self._waiting, []
        for waiter in waiting:
            if not waiter.cancelled():
                waiter.set_result(None)
