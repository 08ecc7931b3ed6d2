"""A shop whose writes `a`, `b` and `c` can be undone, and workflows over them."""

import json

from tests.support.gateway import action
from tests.support.upstream import eventually


def undoable(name, **keys):
    return [
        action(name, compensate={"action": f"un{name}", "params": "{id: data.id}"}, **keys),
        action(f"un{name}"),
    ]


def step(name, **keys):
    return {"id": name, "action": name, **keys}


async def open_shop(shop, *more, **keys):
    """`keys` gives further keys for a, b or c."""
    for name in "abc":
        shop.upstream.on(f"/{name}", {"id": name.upper()})
    writes = [each for name in "abc" for each in undoable(name, **keys.get(name, {}))]
    await shop.register(*writes, *more, retry={"max": 0})


async def flow(shop, *steps, name="flow", version="1.0.0", **keys):
    spec = {"name": name, "description": "Does it all.", "input_schema": {"type": "object"}, "steps": steps}
    manifest = {"kind": "workflow", "name": name, "version": version, "actions": [spec | keys]}
    return await shop.register_file("flow.json", json.dumps(manifest))


def paths(shop):
    return [each.path[1:] for each in shop.upstream.received]


async def task_in(shop, state):
    [task] = await eventually(lambda: shop.admin("GET", "tasks", tenant=shop.name, state=state))
    return task["task_id"]


async def end_of(shop, reply):
    return (await shop.task(reply.task_id, wait=60))["result"]
