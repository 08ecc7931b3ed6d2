"""What can befall the nodes, and the servers that they share."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from agent_reach.ledger.task import LEASE
from tests.support.services import frozen


@dataclass(frozen=True)
class Fault:
    name: str
    # Is given the nodes, the run's randomness, and `endure`. It does the harm, awaits `endure` with the
    # nodes that must go on serving reads, and returns once it has mended the harm.
    strike: Callable
    # How long `endure` takes.
    lasts: float = 0.0


async def sigkill(nodes, rng, _endure=None):
    """Kill one node with all its workers, and start it again."""
    node = rng.choice(nodes)
    workers = psutil.Process(node.process.pid).children()
    node.process.kill()
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    await asyncio.to_thread(lambda: (node.kill(), node.start()))


async def _freeze_node(nodes, rng, endure):
    node = rng.choice(nodes)
    with frozen(node.process.pid):
        await endure([other for other in nodes if other is not node])


def _restart(server):
    async def strike(nodes, _rng, endure):
        await asyncio.to_thread(server.stop)
        try:
            await endure(nodes)
        finally:
            await asyncio.to_thread(server.start)

    return strike


def _freeze(server):
    async def strike(nodes, _rng, endure):
        with server.frozen():
            await endure(nodes)

    return strike


KILL = Fault("kill", sigkill)


def cluster_faults(postgres, redis):
    faults = [
        KILL,
        # Long enough for the others to take up its tasks, and short enough for it to go on with some.
        Fault("freeze", _freeze_node, LEASE + 2),
        Fault("postgres-restart", _restart(postgres), 1),
        Fault("redis-restart", _restart(redis), 2),
        # Past the lease, and past a connection's patience.
        Fault("postgres-freeze", _freeze(postgres), 14),
        Fault("redis-freeze", _freeze(redis), 3),
    ]
    return {fault.name: fault for fault in faults}
