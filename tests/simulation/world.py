"""One run: a calm, a storm, the time to recover from it, and a calm again."""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass

from agent_reach.protocol.ids import new_id
from tests.simulation.agents import Agent, mix_of, plan, settle_by_hand
from tests.simulation.checker import UNFINISHED, Checker
from tests.simulation.clock import Clock, Loop, scheduler
from tests.simulation.nodes import Machine, Node, length
from tests.simulation.system import System
from tests.simulation.weather import Weather

STORM = 30.0
# Far longer than any lease, pause or gap between checks that a storm can have begun.
RECOVERY = 900.0
HOUR = 3600.0


@dataclass(slots=True)
class Result:
    seed: int
    calls: int
    digest: str
    faults: dict
    # For each broken check: how often, and of the first time the call, what was seen and its history.
    violations: list


class World:
    def __init__(self, seed, store, folder, faults=None):
        random.seed(seed)
        self.seed, self.store, self.folder = seed, store, folder
        self.dice = random.Random(f"world {seed}")
        self.weather = Weather(self.dice, faults)
        self.checker = Checker()
        self.system = System(self.weather, self.checker, self._post_notice)
        self.loop = Loop(Clock(), self._own_fault)
        self.nodes = []
        self.machines = []
        # When the last fault that has begun is over.
        self.calm_from = 0.0
        # The gateway's polls come no oftener than this. At their own pace they would take most of the time.
        self.slowest_poll = self.dice.choice((0.25, 0.5, 1.0))
        self._mix = mix_of(self.dice)
        self._work = {}
        store.watch(self.checker.moved)

    def run(self, calls):
        scheduler.run(self._run(calls), self.loop)
        checker = self.checker
        checker.close(self.weather, [kind for (kind,) in self.store.sqlite.execute("SELECT kind FROM alert")])
        checker.check_total(self.store.total())
        first = {check: (name, what) for check, name, what in reversed(checker.violations)}
        times = Counter(check for check, _, _ in checker.violations)
        found = [
            (check, times[check], name, what, checker.story(name)) for check, (name, what) in first.items()
        ]
        return Result(self.seed, len(checker.calls), checker.digest(), dict(self.weather.struck), found)

    @property
    def is_calm(self):
        return not self.weather.stormy and scheduler.now > self.calm_from

    async def _run(self, calls):
        for _ in range(self.dice.randint(1, 3)):
            self._start(self._new_machine())
        if len(self.nodes) == 1 or self.dice.random() < 0.2:
            self._start(self.machines[0])
        await asyncio.sleep(2)
        await self._load(calls // 20, 1.0, calm=True)
        if not await self._quiet(60):
            return

        self.weather.stormy = True
        self.checker.note(None, "the storm begins")
        self.spawn(self._storm())
        await self._load(calls * 17 // 20, STORM, calm=False)
        self.weather.stormy = False
        self.calm_from = max(self.calm_from, scheduler.now)
        self.checker.note(None, "the storm ends")
        for node in self.nodes:
            node.freeze_at_send, node.loop.fuse = None, 0
        if not await self._quiet():
            return

        # An open breaker lets one call through at a time, until one has been answered.
        await asyncio.sleep(3)
        await asyncio.gather(*(node.ask(_one_read) for node in self.nodes))
        await self._load(calls - len(self.checker.calls), 1.0, calm=True)
        await self._quiet()
        # The checks that come an hour later must change nothing for the worse.
        await asyncio.sleep(3)
        self.store.clock.wall += HOUR + 60
        await asyncio.sleep(5)
        await self._quiet()

    async def _load(self, calls, seconds, calm):
        known = self.checker.calls
        goal, gap = len(known) + calls, 2 * seconds / max(calls, 1)
        while len(known) < goal:
            # In bursts, so that a fault finds many calls under way, and commits are shared.
            burst = min(self.dice.choice((1, 2, 5, 40)), goal - len(known))
            for _ in range(burst):
                for call in plan(f"c{len(known)}", self.dice.choice(self._mix), self.dice, calm):
                    known[call.name] = call
                    self.spawn(Agent(self, call).run())
            await asyncio.sleep(self.dice.random() * gap * burst)

    async def _quiet(self, patience=RECOVERY):
        """Whether everything came to its end."""
        give_up = scheduler.now + patience
        while scheduler.now < give_up:
            await asyncio.sleep(1)
            # Not before the nodes have had a moment to record what they know.
            if scheduler.now > self.calm_from + 5 and all(node.serving for node in self.nodes):
                await settle_by_hand(self)
            busy = self._work or self.system.jobs_running or not self.is_calm
            busy = busy or not all(node.serving for node in self.nodes)
            if not busy and not any(
                task.state in (*UNFINISHED, "UNKNOWN") for task in self.checker.tasks.values()
            ):
                return True
        return False

    def spawn(self, coroutine):
        task = self.loop.create_task(coroutine)
        self._work[task] = None
        task.add_done_callback(self._ended)
        if asyncio._get_running_loop() is not self.loop:
            scheduler.after(0, self.loop.turn)

    def _ended(self, task):
        del self._work[task]
        task.result()

    def _own_fault(self, message, error):
        raise RuntimeError(f"the simulation itself failed: {message}") from error

    async def any_node(self):
        """A frozen one too, as nobody outside can tell."""
        while not (serving := [node for node in self.nodes if node.serving]):
            await asyncio.sleep(0.5)
        return self.dice.choice(serving)

    async def _insist(self, work):
        """On one node after another, until one has answered."""
        while True:
            answer = (await self.any_node()).ask(work)
            scheduler.after(5, self.loop.answer, answer, None)
            if await answer:
                return
            await asyncio.sleep(1)

    def _post_notice(self, request, notice, taken):
        async def post():
            self.checker.note(request.params["ref"], f"the system posts {notice}")
            await self._insist(lambda gateway: gateway.notify(request.params["notify"], notice))
            taken(request)

        self.spawn(post())

    # Faults.

    async def _storm(self):
        dice, weather = self.dice, self.weather
        gap = dice.choice((1, 2, 5))
        while weather.stormy:
            node = dice.choice(self.nodes)
            if weather.events and dice.random() < 0.1 / gap:
                self._strike(dice.choice(weather.events), node)
            elif node.loop.fuse <= 0:
                # Otherwise no input or timer would ever come between two callbacks that are ready.
                node.soon(lambda node=node: node.freeze(dice.random() * 0.05), within=100)
            await asyncio.sleep(0.1)

    def _strike(self, event, node):
        dice, weather = self.dice, self.weather
        weather.struck[event] += 1
        seconds = length(dice, 1, 100 if event.startswith("freeze") else 15)
        match event:
            case "freeze":
                node.soon(lambda: node.freeze(seconds))
            case "freeze in the act of sending":
                node.freeze_at_send = seconds
            case "kill" if node.loop.frozen:
                self.kill(node)
            case "kill":
                node.soon(lambda: self.kill(node))
            case "stop":
                node.stop(drain_timeout=dice.choice((0, 0.1, 1, 5)))
            case "machine vanishes":
                node.soon(lambda: self._vanish(node.machine))
            case "node cut off from the store":
                node.database.cut_off_until = self._lasts(f"{node.name} is cut off from the store", seconds)
            case "store away":
                weather.store_away_until = self._lasts("the store is away", seconds / 2)
            case "store read-only":
                weather.store_read_only_until = self._lasts("the store is read-only", seconds / 2)
            case "store's clock steps" | "machine's clock steps":
                clock = self.store.clock if event.startswith("store") else node.machine.clock
                step = dice.choice((-1, 1)) * length(dice, 1, 120)
                clock.wall += step
                self.checker.note(None, f"{event} by {step:+.3f} s")

    def _lasts(self, what, seconds):
        self.checker.note(None, f"{what} for {seconds:.3f} s")
        self.calm_from = max(self.calm_from, scheduler.now + seconds)
        return scheduler.now + seconds

    def kill(self, node):
        if not node.loop.dead:
            node.kill(children_too=self.dice.random() < 0.3)
            self.spawn(self._replace(node, node.machine))

    def _vanish(self, machine):
        self.checker.note(None, f"machine {machine.name} vanishes")
        self.machines.remove(machine)
        for node in machine.nodes:
            if not node.loop.dead:
                node.kill(children_too=False)
                self.spawn(self._replace(node, machine))
        self.spawn(self._retire(machine))

    async def _replace(self, node, machine):
        await asyncio.sleep(length(self.dice, 0.1, 10))
        self.nodes.remove(node)
        self._start(machine if machine in self.machines else self._new_machine())

    async def _retire(self, machine):
        """An admin says that it is dead, and is right."""
        await asyncio.sleep(length(self.dice, 5, 30))
        for node in machine.nodes:
            for child in list(node.children):
                child.kill()
        self.checker.note(None, f"an admin retires machine {machine.name}")
        for node in (each for each in machine.nodes if each.id):
            await self._insist(lambda gateway, node=node: gateway.retire(node.id))

    def _new_machine(self):
        self.machines.append(Machine(f"m{new_id()[-3:]}-", self.dice))
        return self.machines[-1]

    def _start(self, machine):
        self.nodes.append(Node(self, machine))


def _one_read(gateway):
    return gateway.invoke("order.find", {"ref": "nothing"}, "sync", {})
