"""Sends the planned calls to busy nodes while faults strike them, and gives the verdict."""

import asyncio
import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

import aiohttp
import psutil

from tests.crash.agents import Agent
from tests.crash.faults import Target, faults_for, processes_of, signal_all
from tests.crash.outside import outside_systems
from tests.crash.plan import MIX, STALL, STALLING, plan
from tests.crash.verdict import UNSETTLED, Story, harm, unfinished
from tests.server.nodes import caught_up, cluster, through
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.redis import redis_server
from tests.support.services import postgres_server
from tests.support.upstream import eventually, upstream_server

# The nodes' settings. The usual delays would keep a run waiting for minutes.
SETTINGS = {"AGENT_REACH_CALLBACK_DELAYS": "0.2,0.5,1,1,2,2,5,5", "AGENT_REACH_DRAIN_TIMEOUT": "1"}
# For everything to end after the last fault. Well above the longest lease.
PATIENCE = 120
# Never reached, but counted for every call, in Redis if there is one.
_LIMITS = {"rate": {"rate": 1_000_000}, "cap": {"concurrency": 5000}}
# Between two calls of a wave.
_GAP = 0.01
# Reads that are under way at each node while a fault is due, so that it finds work waiting in the loop.
_BUSY = 8


@dataclass(frozen=True)
class Result:
    # Broken promises: of safety, and of progress.
    harm: list[str]
    unfinished: list[str]
    figures: dict[str, int]
    stories: list[Story]

    def timelines(self, broken_only=False):
        named = {each.split()[0] for each in self.harm or self.unfinished}
        shown = [each for each in self.stories if not broken_only or each.call.ref in named]
        return [line for each in shown for line in each.timeline()]


def crash_test(
    folder,
    faults,
    *,
    calls,
    seed,
    nodes=1,
    workers=1,
    on_postgres=False,
    actions=tuple(MIX),
    env=None,
    stall=STALL,
    patience=PATIENCE,
):
    """`faults` are names, which strike in that order.

    The seed fixes the calls and the systems' conduct. It cannot fix how processes are scheduled.
    """
    with ExitStack() as stack:
        # The `sql` connector has a server of its own, which no fault strikes.
        orders = stack.enter_context(postgres_server())
        postgres = stack.enter_context(postgres_server()) if on_postgres or nodes > 1 else None
        redis = stack.enter_context(redis_server()) if nodes > 1 else None
        env = SETTINGS | (redis.env if redis else {}) | (env or {})
        started = stack.enter_context(cluster(folder, nodes, postgres, "--workers", str(workers), env=env))
        possible = faults_for(nodes, workers, postgres, redis, stall)

        async def run():
            async with prepared_run(
                started, orders, plan(calls, seed, actions), random.Random(seed), stall
            ) as prepared:
                return await prepared.result([possible[name] for name in faults], patience)

        return asyncio.run(run())


@asynccontextmanager
async def prepared_run(nodes, orders, calls, rng, stall):
    stories = [Story(call) for call in calls]
    async with (
        upstream_server() as upstream,
        new_tenant(nodes[0], upstream) as shop,
        outside_systems(shop, stories, nodes, orders, stall) as outside,
    ):
        # A connector of its own, whose system never fails.
        await shop.register(action("steady", "GET"), name="steady")
        await shop.admin("PUT", f"tenants/{shop.name}/limits", {"limits": _LIMITS})
        await caught_up(shop, nodes)
        yield _Run(nodes, shop, stories, outside, rng)


class _Run:
    def __init__(self, nodes, shop, stories, outside, rng):
        self._nodes, self.shop, self._stories, self._outside, self._rng = nodes, shop, stories, outside, rng
        self._agents = []
        self._calm = asyncio.Event()
        self._counts = Counter()
        self._failed_reads = []

    async def result(self, faults, patience):
        """It ends early once harm is done."""
        async with asyncio.TaskGroup() as self._tasks:
            for number, fault in enumerate(faults):
                await self._strike(fault, self._stories[number :: len(faults)])
                if await self._harm():
                    break
            if not faults:
                self._send(self._stories, _GAP)
            self._calm.set()
            give_up = time.monotonic() + patience
            while not await self._harm() and time.monotonic() < give_up:
                if all(agent.done() for agent in self._agents) and not await self._unfinished():
                    break
                await asyncio.sleep(0.5)
            result = Result(await self._harm(), await self._unfinished(), self._figures(), self._stories)
            for agent in self._agents:
                agent.cancel()
        return result

    def _send(self, stories, gap, first=None):
        async def act(agent, after):
            await asyncio.sleep(after)
            await agent.run(first)

        for place, story in enumerate(stories):
            agent = Agent(story, self.shop, self._nodes, self._calm, random.Random(self._rng.random()))
            self._agents.append(self._tasks.create_task(act(agent, gap * place)))

    async def _strike(self, fault, wave):
        """Half of the wave comes before the fault, a third as it strikes, and the rest while it lasts."""
        # One program hangs from the start, so that the fault finds it.
        first = next((each for each in wave if each.call.conduct == STALLING), None)
        wave = sorted(wave, key=lambda story: story is not first)
        half, most = len(wave) // 2, len(wave) * 5 // 6
        busy = [self._tasks.create_task(self._keep_busy(node)) for node in self._nodes * _BUSY]
        self._send(wave[:half], _GAP)
        await self._outside.arrival(half * 2 // 3, within=5)
        node, worker = self._aim()
        await self._catch_sending(node, wave[half:most])
        self._counts[f"faults: {fault.name}"] += 1
        self._counts["requests at the systems when a fault struck"] += self._outside.in_flight
        self._send(wave[most:], fault.lasts / (len(wave) - most or 1))
        for each in busy:
            each.cancel()
        await fault.strike(
            Target(self._nodes, node, worker, partial(self._keep_reading, fault), self.shop.admin)
        )
        # Or the repeats would pile up from fault to fault.
        with suppress(TimeoutError):
            await eventually(lambda: sum(bool(each.ending) for each in wave) >= len(wave) * 0.6, within=30)

    async def _catch_sending(self, node, burst):
        """Returns as a request of the node's arrives, with others about to leave it.

        Left to chance, a fault would nearly always find it waiting. So work piles up while the nodes are
        stopped for a moment, and this one goes on first.
        """
        others = [each for other in self._nodes if other is not node for each in processes_of(other)]
        own = processes_of(node)
        signal_all(others + own, signal.SIGSTOP)
        try:
            self._send(burst, 0, first=node)
            await asyncio.sleep(0.2)
            signal_all(own, signal.SIGCONT)
            await self._outside.arrival(self._rng.randint(1, len(burst) // 3 + 1), within=0.6)
        except BaseException:
            signal_all(own, signal.SIGCONT)
            raise
        finally:
            # Only once the fault has struck.
            asyncio.get_running_loop().call_soon(signal_all, others, signal.SIGCONT)

    def _aim(self):
        """At the process whose program began to hang last, as that must not outlive it. Else at any."""
        owners = {process: node for node in self._nodes for process in processes_of(node)}
        for pid in reversed(self._outside.stalled):
            with suppress(psutil.NoSuchProcess):
                for parent in psutil.Process(pid).parents():
                    if parent in owners:
                        return owners[parent], parent
        node = self._rng.choice(self._nodes)
        return node, processes_of(node)[-1]

    async def _keep_busy(self, node):
        with suppress(aiohttp.ClientError):
            while True:
                await through(self.shop, node).invoke("steady")
                self._counts["reads that kept the nodes busy"] += 1

    async def _keep_reading(self, fault, nodes):
        """For as long as the fault lasts. It is not mended before they answer, so none can wait it out."""
        until = time.monotonic() + fault.lasts

        async def read_from(node):
            shop = through(self.shop, node)
            while True:
                try:
                    async with asyncio.timeout(PATIENCE):
                        answers = (
                            (await shop.invoke("steady")).status,
                            (await shop.request("GET", "/readyz"))[0],
                        )
                except (TimeoutError, aiohttp.ClientError) as error:
                    answers = repr(error)
                self._counts["reads and readiness checks during a fault"] += 1
                if answers != ("success", 200):
                    self._failed_reads.append(f"during {fault.name}, a read and /readyz gave {answers}")
                if time.monotonic() > until:
                    return
                await asyncio.sleep(0.2)

        await asyncio.gather(asyncio.sleep(fault.lasts), *map(read_from, nodes))

    async def _harm(self):
        # A success that is heard while the database is read would find no row to bear it out.
        heard_by = time.time()
        await self._outside.read_database()
        found = self._each(lambda story: harm(story.as_of(heard_by)))
        found += [f"{ref}: a callback's signature was wrong" for ref in self._outside.bad_signatures]
        return found + self._failed_reads

    async def _unfinished(self):
        """The lists cover the tasks too whose id was lost with an answer."""
        turns = asyncio.Semaphore(16)

        async def look_up(story, task_id):
            async with turns:
                try:
                    story.states[task_id] = (await self.shop.admin("GET", f"tasks/{task_id}"))["state"]
                except AdminRefused as refusal:
                    if refusal.status != 404:
                        raise
                    story.states[task_id] = None

        ends = []
        asked = [("tasks", state) for state in UNSETTLED] + [("callbacks", "pending"), ("callbacks", "dead")]
        for path, state in asked:
            if left := await self.shop.admin("GET", path, tenant=self.shop.name, state=state):
                ends.append(f"{len(left)} {path} are left {state}")
        if self._outside.notices:
            ends.append(f"{len(self._outside.notices)} notices were never acknowledged")
        if self._outside.in_flight:
            ends.append(f"{self._outside.in_flight} requests are still at the systems")
        await asyncio.gather(
            *[
                look_up(story, task_id)
                for story in self._stories
                for task_id in {each.task_id for each in (*story.exchanges, *story.callbacks)} - {None}
            ]
        )
        await self._outside.read_database()
        return self._each(unfinished) + ends

    def _each(self, check):
        return [
            f"{story.call.ref} ({story.call.action}): {what}"
            for story in self._stories
            for what in dict.fromkeys(check(story))
        ]

    def _figures(self):
        stories = self._stories
        exchanges = [each for story in stories for each in story.exchanges]
        changes = Counter(each.by for story in stories for each in story.changes)
        endings = Counter(f"{story.call.action}: {story.ending or 'no end'}" for story in stories)
        return {
            "calls": len(stories),
            **dict(sorted(self._counts.items())),
            "repeats of a call": sum(len(story.requests()[1:]) for story in stories),
            "calls and polls cut off": sum(each.reply is None for each in exchanges),
            "calls and polls refused as unavailable": sum(each.code == "unavailable" for each in exchanges),
            "replies judged": sum(each.reply is not None for each in exchanges),
            "callbacks judged": sum(len(story.callbacks) for story in stories),
            "calls that were unknown for a time": sum(
                any(each.status == "unknown" for each in story.exchanges) for story in stories
            ),
            "writes done": changes[+1],
            "steps undone": changes[-1],
            "writes done twice": sum(story.twice() for story in stories),
            **dict(sorted(endings.items())),
        }
