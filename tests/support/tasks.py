"""A write that has a probe and an undo, and ways to watch its task."""

import uuid
from contextlib import asynccontextmanager

from sqlalchemy import insert

from agent_reach.server.home import Home
from agent_reach.store import tables
from agent_reach.store.database import Database
from tests.support.gateway import action
from tests.support.sealing import open_keys
from tests.support.upstream import eventually

FOUND, NOT_FOUND = {"found": True, "id": "T-1", "private": "x"}, {"found": False}


async def register(shop, write=None, **rule):
    reconcile = {"action": "find", "params": "{ref: params.ref}", "applied": "data.found", "settle_after": 0}
    compensate = {"action": "delete", "params": "{id: data.id}"}
    create = action("create", reconcile=reconcile | rule, compensate=compensate, **(write or {}))
    await shop.register(create, action("find", "GET"), action("delete"))


async def shown(shop, reply):
    return await shop.admin("GET", f"tasks/{reply.task_id}")


async def once(shop, reply, check):
    async def ready():
        task = await shown(shop, reply)
        return check(task) and task

    return await eventually(ready)


async def alert_kinds(shop):
    return sorted(each["kind"] for each in await shop.admin("GET", "alerts", tenant=shop.name))


@asynccontextmanager
async def database_of(shop):
    database = Database(shop.gateway.env.get("AGENT_REACH_DATABASE_URL") or Home(shop.gateway.home).database)
    try:
        await open_keys(
            database,
            shop.gateway.env.get("AGENT_REACH_MASTER_KEY") or Home(shop.gateway.home).master_key.read_text(),
        )
        yield database
    finally:
        await database.close()


async def silent_node(shop):
    """The id of a node on a machine that was lost long ago."""
    row = {"id": uuid.uuid4().hex[:12], "beats": 1, "started_at": 1.0, "seen_at": 1.0}
    async with database_of(shop) as database:
        await database.transact(lambda tx: tx.change(insert(tables.node), row))
    return row["id"]
