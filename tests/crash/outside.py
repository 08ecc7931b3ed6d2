"""The system behind the gateway and the receiver of its callbacks. Their own counts are the truth."""

import asyncio
import random
from collections import Counter, defaultdict
from contextlib import suppress

import aiohttp
from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError
from yarl import URL

from tests.crash.plan import ACTIONS, steps_of
from tests.support.upstream import hang_up


class Outside:
    def __init__(self, shop, calls, nodes):
        self._shop = shop
        self._calls = {each.ref: each for call in calls for each in (call, *steps_of(call))}
        self._nodes = nodes
        self._keys = set()
        self._deliveries = Counter()
        self.requests = Counter()
        self.effects = Counter()
        self.undone = Counter()
        # Writes that were done while in place, or undone while not.
        self.twice = set()
        self.in_flight = 0
        self.notices = defaultdict(list)
        # For each call, the bodies that the receiver took.
        self.callbacks = defaultdict(list)
        self.bad_signatures = []
        for each in ACTIONS:
            shop.upstream.on(f"/{each['name']}", self._serve)
        shop.upstream.on("/find", self._find)
        shop.upstream.on("/undo", self._undo)
        shop.upstream.on("/callback", self._receive)

    def notifying(self):
        return [notice for notices in self.notices.values() for notice in notices if not notice.done()]

    def in_place(self, ref):
        return self.effects[ref] - self.undone[ref]

    async def _undo(self, received):
        ref = received.json["ref"]
        if self.in_place(ref) != 1:
            self.twice.add(ref)
        self.undone[ref] += 1
        await asyncio.sleep(self._calls[ref].delay)
        return {}

    async def _serve(self, received):
        call = self._calls[(received.query or received.json)["ref"]]
        earlier = self.requests[call.ref]
        self.requests[call.ref] += 1
        conduct = call.conduct[earlier] if earlier < len(call.conduct) else "done"
        self.in_flight += 1
        try:
            for step in conduct.split(", then "):
                if step == "done":
                    self._do(call, received)
                elif step == "slow":
                    await asyncio.sleep(call.delay)
                elif step == "hang up":
                    return hang_up(received) if received.request.transport else {}
                elif received.headers.get("Key") not in self._keys or step != "refuse":
                    return web.json_response({}, status=422 if step == "refuse" else int(step))
            return {"ref": call.ref}
        finally:
            self.in_flight -= 1

    def _do(self, call, received):
        key = received.headers.get("Key")
        if call.action == "read" or key in self._keys:
            return
        if key:
            self._keys.add(key)
        if self.in_place(call.ref):
            self.twice.add(call.ref)
        self.effects[call.ref] += 1
        if call.action == "deferred":
            self.notices[call.ref].append(asyncio.create_task(self._notify(call, received.json["notify"])))

    async def _notify(self, call, url):
        """Until it is acknowledged, and then never again. Some overtake the answer to their request."""
        await asyncio.sleep(call.delay / 2)
        rng = random.Random(call.ref)
        while True:
            # As through a balancer.
            url = URL(url).with_port(URL(rng.choice(self._nodes).url).port)
            with suppress(aiohttp.ClientError):
                async with self._shop.http.post(url, json={"data": {"ref": call.ref}}) as response:
                    if response.status == 200:
                        return
            await asyncio.sleep(0.2)

    def _find(self, received):
        ref = received.query["ref"]
        return {"found": self.in_place(ref) > 0, "ref": ref}

    async def _receive(self, received):
        call = self._calls[received.query["ref"]]
        try:
            body = Webhook(self._shop.app["webhook_secret"]).verify(received.body, dict(received.headers))
        except WebhookVerificationError:
            self.bad_signatures.append(call.ref)
            return web.Response(status=401)
        self._deliveries[call.ref] += 1
        rebuffed = self._deliveries[call.ref] <= call.rebuffs
        await asyncio.sleep(call.delay / 5)
        # A delivery that is cut off does not count, so the gateway must make it again.
        if rebuffed or received.request.transport is None:
            return web.Response(status=500)
        self.callbacks[call.ref].append(body)
        return {}
