"""Work in each state that a task can wait in. The release begins it, and today's gateway must end it."""

import json
from collections import Counter
from contextlib import suppress

from tests.support.gateway import AdminRefused, action
from tests.support.upstream import Gate, eventually, hang_up

# Tasks of one connector that a node of the release runs at once.
CONCURRENCY = 6
_STEPS = {"book": "write", "export": "deferred", "ship": "write"}


class Parked:
    """A call's name is also its key and its `ref`."""

    def __init__(self, shop):
        self._shop, self._upstream = shop, shop.upstream
        self._calls, self._gate = {}, Gate()

    async def begin(self, nodes):
        shop = self._shop
        await shop.register(
            action("write"),
            action("unanswered"),
            action("held", approval=True),
            action("deferred", deferred={"param": "notify"}),
            async_timeout=3600,
        )
        await shop.register(
            action("look", "GET"), action("queued"), name="slow", timeout=3600, async_timeout=3600
        )
        steps = [{"id": ref, "action": name, "params": f"{{ref: '{ref}'}}"} for ref, name in _STEPS.items()]
        flow = {
            "name": "flow",
            "description": "Takes steps.",
            "input_schema": {"type": "object"},
            "steps": steps,
        }
        flows = {"kind": "workflow", "name": "flows", "version": "1.0.0", "actions": [flow]}
        await shop.register_file("flows.json", json.dumps(flows))
        self._upstream.on("/unanswered", hang_up)
        self._upstream.on("/look", self._gate)

        await self._call("write", "SUCCEEDED")
        await self._call("unanswered", "UNKNOWN")
        await self._call("held", "AWAITING_APPROVAL")
        await self._call("deferred", "WAITING")
        await self._call("flow", "WAITING")
        await self._upstream.arrival(2, "/deferred")
        for number in range(CONCURRENCY * len(nodes)):
            await shop.invoke("look", {"number": number}, mode="async")
        await self._upstream.arrival(CONCURRENCY * len(nodes), "/look")
        await self._call("queued", "PENDING")

        await shop.register(action("tick"), name="clock")
        schedule = {"tenant": shop.name, "name": "tick", "app": "agent", "action": "tick"}
        await shop.admin(
            "POST", "schedules", schedule | {"cron": "* * * * * *", "slot_params": "{ref: slot.time}"}
        )
        await self._upstream.arrival(1, "/tick")

    def release_queue(self):
        assert not self._upstream.at("/queued")
        self._gate.open()

    async def finish(self, patience):
        """Gives the promises that were broken."""
        shop, broken, ticks = self._shop, [], len(self._upstream.at("/tick"))
        for name, state in (
            ("held", "AWAITING_APPROVAL"),
            ("deferred", "WAITING"),
            ("unanswered", "UNKNOWN"),
        ):
            if (found := await self._state(name)) != state:
                broken.append(f"{name}: it was {state}, and is now {found}")
        with suppress(AdminRefused):
            await shop.admin("POST", f"approvals/{self._calls['held']}/approve", {})
            await shop.admin("POST", f"tasks/{self._calls['unanswered']}/resolve", {"applied": True})
        for each in self._upstream.at("/deferred"):
            async with shop.http.post(each.json["notify"], json={"data": {}}) as response:
                if response.status != 200:
                    broken.append(f"{each.json['ref']}: its completion URL answered {response.status}")

        async def ended():
            states = {await self._state(name) for name in self._calls}
            return states == {"SUCCEEDED"} and len(self._upstream.at("/tick")) > ticks

        try:
            await eventually(ended, within=patience)
        except TimeoutError:
            broken.append("the parked tasks did not all succeed, or the schedule did not go on")
        for name, task_id in self._calls.items():
            reply = await shop.invoke(name, {"ref": name}, idempotency_key=name, wait=1)
            if (reply.status, reply.task_id) != ("success", task_id):
                broken.append(f"{name}: its key did not replay")
        done = Counter(each.json["ref"] for each in self._upstream.received if each.method == "POST")
        broken += [f"{ref}: it was done twice" for ref, count in done.items() if count > 1]
        return broken + [f"{ref}: it was lost" for ref in {*self._calls, *_STEPS} - {"flow", *done}]

    async def _call(self, name, state):
        reply = await self._shop.invoke(name, {"ref": name}, mode="async", idempotency_key=name)
        self._calls[name] = reply.task_id

        async def reached():
            return await self._state(name) == state

        await eventually(reached)

    async def _state(self, name):
        return (await self._shop.task(self._calls[name])).get("state")
