"""Killing the gateway at every boundary of a run, its undos included."""

import asyncio
from collections import Counter

from aiohttp import web

from tests.support.gateway import action, new_tenant
from tests.support.upstream import answer, eventually, silence
from tests.workflows.flows import flow, step

ORDER = ["a", "b", "c", "unb", "una"]


def write(name, **keys):
    probe = {"action": "seen", "params": f"{{what: '{name}', run: params.run}}", "applied": "data.seen"}
    return action(name, reconcile=probe | {"settle_after": 0.5}, **keys)


async def test_each_effect_is_done_once_and_undone_once(own_gateway, upstream):
    """At each kill, one run's request is with the system, and another run's next step is yet to be sent."""
    gateway, effects = await asyncio.to_thread(own_gateway), Counter()
    held = {}

    def system(name):
        async def handle(received):
            run = received.json["run"]
            effects[run, name] += name != "c"
            if (run, name) not in held:
                held[run, name] = asyncio.Event()
                await held[run, name].wait()
            return web.json_response({}, status=400 if name == "c" else 200)

        return handle

    for name in ORDER:
        upstream.on(f"/{name}", system(name))
    upstream.on("/seen", lambda asked: {"seen": bool(effects[asked.query["run"], asked.query["what"]])})
    async with new_tenant(gateway, upstream) as shop:
        undos = {name: {"action": f"un{name}", "params": "{run: params.run}"} for name in "ab"}
        await shop.register(
            *(write(name, **({"compensate": undos[name]} if name in undos else {})) for name in ORDER),
            action("seen", "GET"),
            async_timeout=60,
        )
        await flow(shop, *(step(name, params="{run: params.run}") for name in "abc"))
        runs = {run: await shop.invoke("flow", {"run": run}, mode="async") for run in ("during", "after")}

        for name in ORDER:
            await eventually(lambda name=name: all((run, name) in held for run in runs), within=60)
            held["after", name].set()
            await asyncio.sleep(0.005)
            gateway.kill()
            await asyncio.to_thread(gateway.start)

        for run, accepted in runs.items():
            details = (await shop.task(accepted.task_id, wait=60))["result"]["error"]["details"]
            assert ([each["step"] for each in details["undone"]], details["left"]) == (["b", "a"], [])
            assert [effects[run, name] for name in ORDER] == [1, 1, 0, 1, 1]


async def test_a_step_that_had_fallen_back_is_not_done_as_well(own_gateway, upstream):
    gateway = await asyncio.to_thread(own_gateway)
    upstream.on("/order", answer(status=403), {})
    upstream.on("/note", silence)
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("order", effect="idempotent", fallback={"action": "note"}), action("note"))
        await flow(shop, step("order"))
        accepted = await shop.invoke("flow", mode="async")
        await upstream.arrival(path="/note")

        gateway.kill()
        await asyncio.to_thread(gateway.start)

        assert (await shop.task(accepted.task_id, wait=60))["result"]["status"] == "partial"
        assert [each.path for each in upstream.received] == ["/order", "/note"]
