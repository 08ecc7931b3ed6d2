"""Agents that want their call done, and repeat it wherever the reply allows."""

import asyncio
import time
from contextlib import suppress

import aiohttp

from tests.crash.plan import SETTLE_AFTER, TIMEOUT, WITHOUT_PROBE
from tests.crash.verdict import Exchange
from tests.support.gateway import AdminRefused

# Then an agent turns to another node. What the first one says in the end is still judged.
_WAIT_FOR_A_NODE = TIMEOUT + 1
# It grows, or on a slow machine the repeats alone would keep the nodes from catching up.
_PAUSE, _LONGEST_PAUSE = 0.4, 2


class Agent:
    """`calm` is set once the faults are over."""

    def __init__(self, story, shop, nodes, calm, rng):
        self._story, self._call = story, story.call
        self._shop, self._nodes, self._calm, self._rng = shop, nodes, calm, rng
        self._open, self._ended = {}, asyncio.Queue()

    async def run(self, first=None):
        """`first` is the node to begin at. Any other request goes to a random one."""
        async with asyncio.TaskGroup() as self._exchanges:
            task_id, pause = None, _PAUSE
            while True:
                exchange = await self._ask(task_id, first)
                first = None
                if exchange.status in ("success", "business_error", "partial"):
                    self._story.ending = exchange.status
                    return
                task_id = _task_to_follow(exchange, task_id)
                if task_id and exchange.status == "unknown" and self._call.action in WITHOUT_PROBE:
                    await self._have_it_settled(task_id)
                if exchange.status != "accepted":
                    await asyncio.sleep(pause)
                    pause = min(pause * 1.2, _LONGEST_PAUSE)

    async def _ask(self, task_id, node):
        """Polls the task, or with none sends the call. Gives the next exchange to end, however old."""
        while self._ended.empty():
            if free := [each for each in self._nodes if each not in self._open]:
                node, exchange = (
                    node or self._rng.choice(free),
                    Exchange("poll" if task_id else "call", time.time()),
                )
                self._story.exchanges.append(exchange)
                self._open[node] = self._exchanges.create_task(self._exchange(exchange, node, task_id))
            # Two nodes that are both silent are more likely slow, and a third request would add to that.
            wait = _WAIT_FOR_A_NODE * len(self._open) ** 2
            await asyncio.wait(self._open.values(), timeout=wait, return_when=asyncio.FIRST_COMPLETED)
            node = None
        return self._ended.get_nowait()

    async def _exchange(self, exchange, node, task_id):
        method, path = ("GET", f"tasks/{task_id}?wait=2") if task_id else ("POST", "invoke")
        headers = {"Authorization": f"Bearer {self._shop.app['api_key']}"}
        body = None if task_id else body_of(self._call, self._shop)
        try:
            async with self._shop.http.request(
                method, f"{node.url}/v1/{path}", json=body, headers=headers
            ) as got:
                answer = await got.json()
            exchange.reply, exchange.answered = answer.get("result", answer), time.time()
        except aiohttp.ClientConnectorError:
            self._story.exchanges.remove(exchange)
        except aiohttp.ClientError:
            pass
        finally:
            del self._open[node]
            self._ended.put_nowait(exchange)

    async def _have_it_settled(self, task_id):
        """With no probe, an operator looks in the system, once nothing can still be on its way."""
        await self._calm.wait()
        await asyncio.sleep(SETTLE_AFTER)
        applied = self._story.done()
        if applied and self._call.action == "deferred":
            return  # The system's notice must settle it.
        with suppress(AdminRefused):
            task = await self._shop.admin("GET", f"tasks/{task_id}")
            if task["state"] == "UNKNOWN" and applied == self._story.done():
                finding = {"applied": applied, "reason": "Looked in the system"}
                await self._shop.admin("POST", f"tasks/{task_id}/resolve", finding)


def body_of(call, shop):
    metadata = {"wait": call.wait} if call.mode == "sync" else {}
    if call.keyed:
        metadata["idempotency_key"] = call.ref
    if call.callback:
        metadata["callback_url"] = f"{shop.upstream.url}/callback?ref={call.ref}"
    params = {"ref": call.ref}
    if call.action == "sql":
        params |= {"delay": call.delay, "refused": call.refused}
    return {"action": call.action, "params": params, "mode": call.mode, "metadata": metadata}


def _task_to_follow(exchange, followed):
    """None: send the call again."""
    if exchange.reply is None or (exchange.status, exchange.code) == ("rejected", "unavailable"):
        return followed
    # A refused repeat leaves the first run in doubt, and each further one would put off the probe's verdict.
    if (exchange.status, exchange.code) == ("unknown", "upstream_rejected"):
        return exchange.task_id
    if exchange.status == "system_error" or (
        exchange.status == "unknown" and exchange.reply["error"]["retryable"]
    ):
        return None
    return exchange.task_id
