"""A system that counts its effects, and an agent that repeats its key, for the cases beside this file."""

import asyncio
import time

from tests.support.gateway import action

FIND = action("find", "GET")


def probe(**keys):
    return {
        "action": "find",
        "params": "{ref: params.ref}",
        "applied": "data.found",
        "settle_after": 1,
    } | keys


class Books:
    """`/pay` enters its `ref` in `paid`, and `/find` looks there."""

    def __init__(self, upstream):
        self.paid = []
        upstream.on("/pay", self.pay)
        upstream.on("/find", self.find)

    def pay(self, asked):
        self.paid.append(asked.json["ref"])
        return {"id": len(self.paid)}

    def find(self, asked):
        return {"found": asked.query["ref"] in self.paid}


async def insist(shop, ref, seconds):
    """Repeats a payment under its key until it succeeds or the time is up. Gives every reply."""
    replies, end = [], time.monotonic() + seconds
    while True:
        replies.append(await shop.invoke("pay", {"ref": ref}, idempotency_key=ref, wait=0.5))
        if replies[-1].ok or time.monotonic() > end:
            return replies
        await asyncio.sleep(0.2)


async def reaches(shop, task_id, *states, within=30):
    end = time.monotonic() + within
    while (task := await shop.task(task_id))["state"] not in states:
        assert time.monotonic() < end, task
        await asyncio.sleep(0.1)
    return task


async def alerts_on(shop, task_id):
    alerts = await shop.admin("GET", "alerts", tenant=shop.name)
    return [each for each in alerts if each["details"].get("task_id") == task_id]
