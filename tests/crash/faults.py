"""What can befall the nodes, and the servers that they share."""

import asyncio
import shutil
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from tests.crash.plan import STALL
from tests.support.services import frozen
from tests.support.upstream import eventually


@dataclass(frozen=True)
class Target:
    nodes: list
    # The node to strike, and the process in it that takes calls.
    node: object
    worker: psutil.Process
    # Is awaited with the nodes that must go on serving reads, and takes as long as the fault lasts.
    endure: Callable
    # Makes an admin request, as `Tenant.admin` does.
    admin: Callable


@dataclass(frozen=True)
class Fault:
    name: str
    # Does the harm to a `Target`, and returns once it has mended it.
    strike: Callable
    lasts: float = 0.0


def processes_of(node):
    """The gateway's own, without the programs that it runs."""
    main = psutil.Process(node.process.pid)
    found = [main]
    for child in main.children():
        with suppress(psutil.NoSuchProcess):
            found += [child] if "--multiprocessing-fork" in child.cmdline() else []
    return found


def signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


async def kill_and_restart(node):
    """Its programs are left to their watchdogs."""
    signal_all(processes_of(node), signal.SIGKILL)
    await asyncio.to_thread(lambda: (node.kill(), node.start()))


async def _vanish(target):
    """Its machine is lost, and another takes its address. Only an admin can tell that it is dead."""
    node, main = target.node, psutil.Process(target.node.process.pid)
    # Or it could start a program between the listing and the kill.
    signal_all(processes_of(node), signal.SIGSTOP)
    family = [main, *main.children(recursive=True)]
    signal_all(family, signal.SIGKILL)
    await asyncio.to_thread(lambda: (node.kill(), shutil.rmtree(node.home), node.start()))

    async def all_retired():
        pids = {each.pid for each in family}
        lost = [each for each in await target.admin("GET", "nodes") if each["pid"] in pids]
        for each in lost:
            if each["state"] == "silent":
                await target.admin("POST", f"nodes/{each['id']}/retire")
        await asyncio.sleep(0.5)
        return all(each["state"] != "running" for each in lost)

    await eventually(all_retired, within=60)


async def _kill_worker(target):
    signal_all([target.worker], signal.SIGKILL)
    await asyncio.sleep(2)


async def _freeze_node(target):
    with frozen(target.node.process.pid):
        await target.endure([other for other in target.nodes if other is not target.node])


async def _freeze_worker(target):
    with frozen(target.worker.pid):
        await target.endure([])


def _restart(server):
    async def strike(target):
        await asyncio.to_thread(server.stop)
        try:
            await target.endure(target.nodes)
        finally:
            await asyncio.to_thread(server.start)

    return strike


def _freeze(server):
    async def strike(target):
        with server.frozen():
            await target.endure(target.nodes)

    return strike


def faults_for(nodes, workers, postgres, redis, stall=STALL):
    """Those that can befall such a set-up, by name."""
    # Past the lease, the time limit and `settle_after` together, and until a hanging program has acted.
    freeze = stall + 1
    faults = [
        Fault("kill", lambda target: kill_and_restart(target.node)),
        Fault("freeze", _freeze_node, freeze),
    ]
    if nodes > 1:
        faults += [Fault("vanish", _vanish)]
    if workers > 1:
        faults += [Fault("worker-kill", _kill_worker), Fault("worker-freeze", _freeze_worker, freeze)]
    if postgres:
        # The freeze is past the lease, and past a connection's patience.
        faults += [
            Fault("postgres-restart", _restart(postgres), 1),
            Fault("postgres-freeze", _freeze(postgres), 14),
        ]
    if redis:
        faults += [Fault("redis-restart", _restart(redis), 2), Fault("redis-freeze", _freeze(redis), 3)]
    return {fault.name: fault for fault in faults}
