"""Machines, the gateway's processes on them, their children, and what befalls them."""

import asyncio
import math
from contextlib import suppress

from agent_reach.protocol.replies import Refusal
from agent_reach.store.database import StoreUnavailable
from tests.simulation.clock import EPOCH, Clock, Loop, scheduler
from tests.simulation.gateway import Gateway
from tests.simulation.store import SimulatedDatabase

# A commit that a killed process had sent may still arrive.
_LAST_COMMIT = 2.0


class Machine:
    def __init__(self, name, dice):
        self.name = name
        self.clock = Clock(EPOCH + dice.uniform(-2, 2), dice.uniform(10, 100_000))
        self.nodes = []
        # What its home folder holds: the lock files, by their nodes' ids, and the mark.
        self.lock_files = {}
        self.mark = None


class Locks:
    """Stands in for `NodeLocks`."""

    def __init__(self, node):
        self._node, self._machine = node, node.machine
        self.held = False

    def hold(self, node_id):
        self._node.id, self._machine.lock_files[node_id], self.held = node_id, self._node, True
        return f"file of {node_id}"

    def let_go(self):
        self.held = False

    def is_free(self, node_id, identity):
        owner = self._machine.lock_files.get(node_id)
        return owner is not None and not owner.locks.held and not owner.children

    def remove(self, node_id):
        self._machine.lock_files.pop(node_id, None)

    def read_mark(self):
        return self._machine.mark

    def write_mark(self, mark):
        self._machine.mark = mark


class Child:
    """It is not frozen or killed with its parent, whose lock it holds."""

    def __init__(self, node, request, takes):
        self.alive = True
        self.exited = node.loop.create_future()
        self._node = node
        scheduler.after(takes, self._send, request)

    def kill(self):
        if self.alive:
            self.alive = False
            self._node.children.remove(self)
            scheduler.after(0, self._node.loop.answer, self.exited, None)

    def _send(self, request):
        if self.alive:
            self._node.world.system.send(request)
            self.kill()


class Node:
    """One process of the gateway, from its start to its death."""

    def __init__(self, world, machine):
        self.world, self.machine = world, machine
        machine.nodes.append(self)
        self.name = f"{machine.name}{len(machine.nodes)}"
        self.loop = Loop(machine.clock, world.checker.crashed)
        self.loop.node = self
        self.database = SimulatedDatabase(world.store, world.weather, self.loop)
        self.children = []
        self.locks = Locks(self)
        self.gateway = Gateway()
        self.serving = False
        # The next request that it sends stays in its hands for so long.
        self.freeze_at_send = None
        # The name under which the ledger knows it.
        self.id = None
        self._requests = {}
        scheduler.after(0, self.loop.deliver, self.loop.create_task, self._start())

    async def _start(self):
        try:
            await self.gateway.start(self)
        except StoreUnavailable:
            self.world.kill(self)
        else:
            self.serving = True
            self._tell("is ready")

    def stop(self, drain_timeout):
        async def stop():
            await self.gateway.stop(drain_timeout)
            self.world.kill(self)

        if self.serving:
            self.serving = False
            self._tell("is told to stop")
            scheduler.after(0, self.loop.deliver, self.loop.create_task, stop())

    def ask(self, work, submission=None):
        """A request to it. The answer is `work(gateway)`, or None if the process dies or has no database."""
        answer = self.world.loop.create_future()
        self._requests[answer] = submission

        async def serve():
            result = None
            try:
                with suppress(StoreUnavailable, Refusal):
                    result = await work(self.gateway)
            except Exception as error:  # noqa: BLE001 - a finding
                self.world.checker.crashed("a request failed", error)
            self._hang_up(answer, result, 0)

        scheduler.after(0, self.loop.deliver, lambda: asyncio.ensure_future(serve()))
        return answer

    def _hang_up(self, answer, result, lasts):
        if submission := self._requests.pop(answer):
            submission.end = scheduler.now + lasts
        scheduler.after(0, self.world.loop.answer, answer, result)

    def hand_to_socket(self, request):
        """No check of a deadline covers the moment between itself and the system call that sends."""
        if self.freeze_at_send is None or request.action == "order.find":
            self.world.system.send(request)
            return
        seconds, self.freeze_at_send = self.freeze_at_send, None
        self.world.checker.note(request.params["ref"], "its sender freezes in the act of sending")
        self.freeze(seconds, lambda: self.world.system.send(request))

    def spawn(self, request, takes):
        self.children.append(Child(self, request, takes))
        return self.children[-1]

    def soon(self, fault, within=600):
        """After some more callbacks, which makes a busy moment the likeliest."""
        self.loop.fuse, self.loop.charge = self.world.dice.randint(1, within), fault

    def freeze(self, seconds, then=None):
        if self.loop.frozen:
            return
        self.loop.freeze()
        if seconds > 0.1:
            self._tell(f"freezes for {seconds:.3f} s")
        self.world.calm_from = max(self.world.calm_from, scheduler.now + seconds)
        scheduler.after(seconds, self._thaw, then)

    def _thaw(self, then):
        if not self.loop.dead:
            if then:
                then()
            self.loop.thaw(timers_first=self.world.dice.random() < 0.5)

    def kill(self, children_too):
        self.loop.kill()
        self.locks.let_go()
        self.serving = False
        for child in list(self.children) if children_too else ():
            child.kill()
        self._tell(f"is dead, and leaves {len(self.children)} children")
        for answer in list(self._requests):
            self._hang_up(answer, None, _LAST_COMMIT)

    def _tell(self, what):
        self.world.checker.note(None, f"{self.name} {what}")


def length(dice, shortest, longest):
    """As often within each tenfold range as within any other."""
    return math.exp(dice.uniform(math.log(shortest), math.log(longest)))
