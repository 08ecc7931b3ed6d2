"""A fault is an async function of the nodes and the run's randomness. It returns once it has mended them."""

import asyncio
from contextlib import suppress

import psutil


async def sigkill(nodes, rng):
    """Kill one node with all its workers, and start it again."""
    node = rng.choice(nodes)
    workers = psutil.Process(node.process.pid).children()
    node.process.kill()
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    await asyncio.to_thread(lambda: (node.kill(), node.start()))
