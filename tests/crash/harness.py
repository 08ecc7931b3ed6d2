"""Sends the planned calls to nodes that share a database, while faults strike them."""

import asyncio
import random
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress

import aiohttp

from tests.crash.outside import Outside
from tests.crash.plan import ACTIONS, WITH_PROBE, plan
from tests.crash.verdict import UNFINISHED, Story, broken_promises
from tests.support.gateway import AdminRefused, new_tenant
from tests.support.upstream import eventually, upstream_server

# The nodes' settings. The usual delays would keep a run waiting for minutes.
SETTINGS = {"AGENT_REACH_CALLBACK_DELAYS": "0.2,0.5,1,1,2,2,5,5"}
# For an answer to a call, and for everything to settle after the last fault. Above the longest lease.
PATIENCE = 120
_AGENTS = 64


async def crash_test(nodes, fault, *, calls, faults, seed, patience=PATIENCE):
    """The promises that were broken, and counts of what happened.

    A node is anything with `url`, `admin_url` and `admin_token`. The seed fixes the calls, the system's
    conduct and when each fault is due. It cannot fix how processes are scheduled.
    """
    async with _prepared(nodes, plan(calls, seed)) as run:
        await run.send_under_fire(fault, faults, random.Random(seed))
        give_up = time.monotonic() + patience
        while True:
            stories = await run.stories()
            # A promise that is only not kept yet is looked at again, until the time is up.
            broken = [f"{each.call.ref}: {what}" for each in stories for what in broken_promises(each)]
            broken += await run.loose_ends()
            past_mending = any(each.effects > 1 for each in stories)
            if not broken or past_mending or time.monotonic() > give_up:
                return broken, run.figures(stories)
            await asyncio.sleep(0.5)


@asynccontextmanager
async def _prepared(nodes, calls):
    async with upstream_server() as upstream, new_tenant(nodes[0], upstream) as shop:
        await shop.register(*ACTIONS)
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
        self.outside = Outside(shop, calls)

    async def send_under_fire(self, fault, faults, rng):
        """Each fault strikes a wave of calls, once the system has received a part of it."""
        async with asyncio.TaskGroup() as agents:
            waves = max(faults, 1)
            for number in range(waves):
                wave = self._calls[number::waves]
                due = self.outside.requests.total() + rng.uniform(0.1, 0.9) * len(wave)
                asking = [
                    agents.create_task(self._agent(call, 0.01 * place, random.Random(rng.random())))
                    for place, call in enumerate(wave)
                ]
                if faults:
                    with suppress(TimeoutError):
                        await eventually(lambda due=due: self.outside.requests.total() >= due, within=10)
                    self._counts["faults"] += 1
                    self._counts["requests at the system when a fault struck"] += self.outside.in_flight
                    await fault(self._nodes, rng)
                # Or the repeats alone would bring on the next fault, and might never get through.
                await asyncio.gather(*asking)
                await asyncio.sleep(rng.uniform(0, 0.5))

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
            # Another node may not have heard of the new app yet.
            if (reply["error"] or {}).get("code") not in ("unavailable", "unauthenticated", "unknown_action"):
                self._replies[call.ref] = reply
                return
        await asyncio.sleep(0.2)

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
        return [
            Story(
                call=call,
                sent=self._sent[call.ref],
                reply=self._replies.get(call.ref),
                states={name: task and task["state"] for name, task in tasks[call.ref].items()},
                effects=outside.effects[call.ref],
                callbacks=[(body["task_id"], body["state"]) for body in outside.callbacks[call.ref]],
            )
            for call in self._calls
        ]

    async def loose_ends(self):
        """These cover the tasks too whose id was lost with an answer."""
        ends = [f"{ref}: a callback's signature was wrong" for ref in self.outside.bad_signatures]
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
            **self._counts,
            "requests at the system": self.outside.requests.total(),
            "writes done": self.outside.effects.total(),
            "writes done twice": sum(count > 1 for count in self.outside.effects.values()),
            "probes": len(upstream.at("/find")),
            "callbacks taken": sum(len(each.callbacks) for each in stories),
            "callbacks sent": len(upstream.at("/callback")),
            **dict(sorted(Counter(_endings(stories)).items())),
        }


def _endings(stories):
    return [f"{each.call.action}: {state}" for each in stories for state in each.states.values()]
