"""Sends the planned calls to nodes that share a database, while faults strike them."""

import asyncio
import json
import random
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress
from functools import partial

import aiohttp

from tests.cluster.nodes import caught_up, through
from tests.crash.outside import Outside
from tests.crash.plan import ACTIONS, STEPS, WITH_PROBE, WORKFLOW, plan, steps_of
from tests.crash.verdict import UNFINISHED, Story, broken_promises
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.upstream import eventually, upstream_server

# The nodes' settings. The usual delays would keep a run waiting for minutes.
SETTINGS = {"AGENT_REACH_CALLBACK_DELAYS": "0.2,0.5,1,1,2,2,5,5"}
# For an answer to a call, and for everything to settle after the last fault. Above the longest lease.
PATIENCE = 120
_AGENTS = 256
# Never reached, but counted for every call, in Redis if there is one.
_LIMITS = {"rate": {"rate": 1_000_000}, "cap": {"concurrency": 5000}}


async def crash_test(nodes, faults, *, calls, seed, patience=PATIENCE):
    """The promises that were broken, and counts of what happened.

    The seed fixes the calls, the system's conduct, and when and where each of the faults strikes. It cannot
    fix how processes are scheduled.
    """
    async with _prepared(nodes, plan(calls, seed)) as run:
        await run.send_under_fire(faults, random.Random(seed))
        give_up = time.monotonic() + patience
        while True:
            stories = await run.stories()
            # A promise that is only not kept yet is looked at again, until the time is up.
            broken = [f"{each.call.ref}: {what}" for each in stories for what in broken_promises(each)]
            broken += await run.loose_ends()
            past_mending = run.outside.twice or run.failed_reads
            if not broken or past_mending or time.monotonic() > give_up:
                return broken, run.figures(stories)
            await asyncio.sleep(0.5)


@asynccontextmanager
async def _prepared(nodes, calls):
    async with upstream_server() as upstream, new_tenant(nodes[0], upstream) as shop:
        await shop.register(*ACTIONS)
        flows = {"kind": "workflow", "name": "flows", "version": "1.0.0", "actions": [WORKFLOW]}
        await shop.register_file("flows.json", json.dumps(flows))
        # A connector of its own, whose system never fails.
        await shop.register(action("steady", "GET"), name="steady")
        await shop.admin("PUT", f"tenants/{shop.name}/limits", {"limits": _LIMITS})
        await caught_up(shop, nodes)
        run = _Run(nodes, shop, calls)
        try:
            yield run
        finally:
            for notice in (unheard := run.outside.notifying()):
                notice.cancel()
            await asyncio.gather(*unheard, return_exceptions=True)


class _Run:
    def __init__(self, nodes, shop, calls):
        self._nodes, self._shop, self._calls = nodes, shop, calls
        self._agents = asyncio.Semaphore(_AGENTS)
        self._replies = {}
        self._sent = Counter()
        self._counts = Counter()
        self.outside = Outside(shop, calls, nodes)
        self.failed_reads = []

    async def send_under_fire(self, faults, rng):
        """Each fault strikes a wave of calls, once the system has received a part of it."""
        async with asyncio.TaskGroup() as agents:

            def send(calls, gap):
                return [
                    agents.create_task(self._agent(call, gap * place, random.Random(rng.random())))
                    for place, call in enumerate(calls)
                ]

            for number, fault in enumerate(faults or [None]):
                wave = self._calls[number :: len(faults) or 1]
                # The rest of the wave arrives while the fault lasts.
                early = wave[: len(wave) * 2 // 3] if fault and fault.lasts else wave
                late = wave[len(early) :]
                due = self.outside.requests.total() + rng.uniform(0.1, 0.9) * len(early)
                asking = send(early, 0.01)
                if fault:
                    with suppress(TimeoutError):
                        await eventually(lambda due=due: self.outside.requests.total() >= due, within=10)
                    self._counts[f"faults: {fault.name}"] += 1
                    self._counts["requests at the system when a fault struck"] += self.outside.in_flight
                    asking += send(late, fault.lasts / max(len(late), 1))
                    await fault.strike(self._nodes, rng, partial(self._keep_reading, fault))
                # Or the repeats alone would bring on the next fault, and might never get through.
                await asyncio.gather(*asking)
                await asyncio.sleep(rng.uniform(0, 0.5))

    async def _keep_reading(self, fault, nodes):
        """For as long as the fault lasts. It is not mended before they answer, so none can wait it out."""
        until = time.monotonic() + fault.lasts

        async def read_from(node):
            shop = through(self._shop, node)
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
                    self.failed_reads.append(f"during {fault.name}, a read and /readyz gave {answers}")
                if time.monotonic() > until:
                    return
                await asyncio.sleep(0.2)

        await asyncio.gather(asyncio.sleep(fault.lasts), *map(read_from, nodes))

    async def _agent(self, call, after, rng):
        """Repeats its call until it has an answer, as an agent with no other way to know would."""
        metadata = {"wait": call.wait} if call.mode == "sync" else {}
        if call.keyed:
            metadata["idempotency_key"] = call.ref
        if call.callback:
            metadata["callback_url"] = f"{self._shop.upstream.url}/callback?ref={call.ref}"
        body = {"action": call.action, "params": {"ref": call.ref}, "mode": call.mode, "metadata": metadata}
        headers = {"Authorization": f"Bearer {self._shop.app['api_key']}"}
        await asyncio.sleep(after)
        with suppress(TimeoutError):
            async with self._agents, asyncio.timeout(PATIENCE):
                while call.ref not in self._replies:
                    await self._ask(call, f"{rng.choice(self._nodes).url}/v1/invoke", body, headers)

    async def _ask(self, call, url, body, headers):
        try:
            async with self._shop.http.post(url, json=body, headers=headers) as response:
                reply = await response.json()
        except aiohttp.ClientConnectorError:
            pass
        except aiohttp.ClientError:
            self._sent[call.ref] += 1
            self._counts["calls cut off, and repeated"] += 1
        else:
            self._sent[call.ref] += 1
            if (reply["error"] or {}).get("code") != "unavailable":
                self._replies[call.ref] = reply
                return
            self._counts["calls refused as unavailable, and repeated"] += 1
        await asyncio.sleep(0.5)

    async def stories(self):
        """The system's counts are read after the tasks, so that they are never the older of the two."""
        outside, tasks = self.outside, defaultdict(dict)

        async def look_up(ref, task_id):
            async with self._agents:
                try:
                    tasks[ref][task_id] = await self._shop.admin("GET", f"tasks/{task_id}")
                except AdminRefused as refusal:
                    if refusal.status != 404:
                        raise
                    tasks[ref][task_id] = None

        named = {(ref, reply["task_id"]) for ref, reply in self._replies.items() if reply.get("task_id")}
        named |= {(ref, body["task_id"]) for ref, bodies in outside.callbacks.items() for body in bodies}
        await asyncio.gather(*[look_up(*each) for each in named])
        steps = {
            call.ref: tuple(step.ref for step in steps_of(call) if outside.in_place(step.ref))
            for call in self._calls
        }
        return [
            Story(
                call=call,
                sent=self._sent[call.ref],
                reply=self._replies.get(call.ref),
                states={name: task and task["state"] for name, task in tasks[call.ref].items()},
                effects=1 if len(steps[call.ref]) == len(STEPS) else outside.effects[call.ref],
                steps_in_place=steps[call.ref],
                callbacks=[(body["task_id"], body["state"]) for body in outside.callbacks[call.ref]],
            )
            for call in self._calls
        ]

    async def loose_ends(self):
        """These cover the tasks too whose id was lost with an answer."""
        ends = [f"{ref}: a callback's signature was wrong" for ref in self.outside.bad_signatures]
        ends += [f"{ref}: it was done or undone twice" for ref in sorted(self.outside.twice)]
        ends += self.failed_reads
        asked = [("tasks", {"state": state}) for state in UNFINISHED]
        asked += [("tasks", {"state": "UNKNOWN", "action": name}) for name in WITH_PROBE]
        asked += [("callbacks", {"state": state}) for state in ("pending", "dead")]
        for path, query in asked:
            if left := await self._shop.admin("GET", path, tenant=self._shop.name, **query):
                ends.append(f"{len(left)} {path} are left with {query}")
        if unheard := self.outside.notifying():
            ends.append(f"{len(unheard)} notices were never acknowledged")
        return ends

    def figures(self, stories):
        upstream = self._shop.upstream
        return {
            "calls": len(stories),
            **dict(sorted(self._counts.items())),
            "requests at the system": self.outside.requests.total(),
            "writes done": self.outside.effects.total(),
            "writes done twice": len(self.outside.twice),
            "steps undone": self.outside.undone.total(),
            "probes": len(upstream.at("/find")),
            "callbacks taken": sum(len(each.callbacks) for each in stories),
            "callbacks sent": len(upstream.at("/callback")),
            **dict(sorted(Counter(_endings(stories)).items())),
        }


def _endings(stories):
    return [f"{each.call.action}: {state}" for each in stories for state in each.states.values()]
