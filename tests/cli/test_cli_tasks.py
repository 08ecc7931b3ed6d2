"""`task`, `callback` and `alert`, run as an operator runs them."""

import asyncio
import json

import pytest

from tests.support.gateway import action
from tests.support.upstream import answer, eventually, hang_up, silence


@pytest.fixture
def run(gateway):
    """What the command printed: its output, or its error if it is to fail."""

    async def run(line, *more, exits=0):
        done = await asyncio.to_thread(gateway.cli, *line.split(), *more)
        assert done.returncode == exits, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if exits else done.stdout

    return run


def fields(printed):
    return dict(line.split(maxsplit=1) for line in printed.splitlines())


async def test_cancel_says_what_became_of_the_task(shop, upstream, run):
    await shop.register(action("look", "GET"), action("pay"), action("quick"))
    upstream.on("/look", silence)
    upstream.on("/pay", silence)
    replies = [await shop.invoke(name, mode="async") for name in ("look", "pay")]
    replies.append(await shop.invoke("quick"))
    await upstream.arrival(3)

    read, write, ended = [fields(await run("task cancel", each.task_id)) for each in replies]

    assert (read["state"], write["state"], ended["state"]) == ("CANCELLED", "UNKNOWN", "SUCCEEDED")
    assert "note" not in read
    assert "task resolve" in write["note"]
    assert "nothing was cancelled" in ended["note"]


async def test_an_operator_follows_an_alert_to_a_settled_task(shop, upstream, run):
    await shop.register(action("pay"))
    upstream.on("/pay", hang_up)
    task_id = (await shop.invoke("pay", idempotency_key="k")).task_id

    listed = (await run(f"alert list --tenant {shop.name}")).splitlines()
    assert max(map(len, listed)) <= 120 and listed[-1].endswith("`task resolve`.")
    _, _, alert_id, _, kind, *_ = listed[1].split()
    assert kind == "unknown_write"
    assert "task resolve" in await run("task reconcile", task_id, exits=1)
    assert alert_id in await run("alert ack", alert_id)
    settled = await run(f"task resolve {task_id} --applied --reason 对账单", "--data", '{"id": "单-1"}')
    assert "is SUCCEEDED" in await run(f"task resolve {task_id} --not-applied", exits=1)

    assert (fields(settled)["state"], fields(settled)["data"]) == ("SUCCEEDED", '{"id": "单-1"}')
    assert (await shop.invoke("pay", idempotency_key="k")).data == {"id": "单-1"}
    assert (await shop.admin("GET", f"tasks/{task_id}"))["checks"][0]["reason"] == "对账单"
    assert await shop.admin("GET", "alerts", tenant=shop.name) == []
    assert "ACKNOWLEDGED_AT" in await run(f"alert list --all --tenant {shop.name}")


async def test_a_mistaken_resolve_settles_nothing(shop, upstream, run):
    await shop.register(action("pay"))
    upstream.on("/pay", hang_up)
    task_id = (await shop.invoke("pay")).task_id

    assert "--applied or --not-applied" in await run(f"task resolve {task_id}", exits=2)
    assert "not valid JSON" in await run(f"task resolve {task_id} --applied --data {{id:1}}", exits=1)
    assert "Leave out --data" in await run(f"task resolve {task_id} --not-applied --data 1", exits=1)
    assert (await shop.task(task_id))["state"] == "UNKNOWN"


async def test_reconcile_says_what_the_probe_found(shop, upstream, run):
    rule = {"action": "find", "applied": "data.found", "settle_after": 3600}
    await shop.register(action("pay", reconcile=rule), action("find", "GET"))
    upstream.on("/pay", hang_up)
    upstream.on("/find", answer({"message": "No such ledger"}, 400))
    task_id = (await shop.invoke("pay")).task_id

    broken = fields(await run("task reconcile", task_id))
    upstream.on("/find", {"found": False})
    early = fields(await run("task reconcile", task_id))
    upstream.on("/find", {"found": True})
    assert "Checks queued: 1." in await run(f"task reconcile --tenant {shop.name}")

    assert (broken["state"], broken["finding"]) == ("UNKNOWN", "inconclusive")
    assert "No such ledger" in broken["note"]
    assert (early["state"], early["finding"]) == ("UNKNOWN", "not_applied")
    assert "settle_after" in early["note"]
    await eventually(lambda: shop.admin("GET", "tasks", tenant=shop.name, state="SUCCEEDED"))


async def test_dead_callbacks_are_replayed_or_dropped(shop, upstream, run):
    async def listed(state, count):
        found = await shop.admin("GET", "callbacks", tenant=shop.name, state=state)
        return len(found) == count and [each["id"] for each in found]

    await shop.register(action("job"))
    upstream.on("/cb", answer({}, 410))
    for number in range(3):
        await shop.invoke("job", {"n": number}, callback_url=f"{upstream.url}/cb")
    first, *others = await eventually(lambda: listed("dead", 3))
    upstream.on("/cb", {})

    assert (await run(f"callback list --tenant {shop.name} --state DEAD")).count("answered 410") == 3
    assert "--all" in await run(f"callback drop --tenant {shop.name}", exits=1)
    assert "empty" in await run(f"callback drop --tenant {shop.name}", "", exits=2)
    assert "queued again: 1." in await run("callback replay", first)
    assert json.loads(await run(f"callback drop --all --tenant {shop.name} --json")) == {"count": 2}

    assert await eventually(lambda: listed("delivered", 1)) == [first]
    assert await listed("dropped", 2) == others
    assert [each.headers["webhook-id"] for each in upstream.at("/cb")[3:]] == [first]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("task cancel nothing", "task list"),
        ("task list --state done", "SUCCEEDED"),
        ("callback replay nothing", "callback list --state dead"),
        ("alert ack nothing", "alert list"),
    ],
)
async def test_a_wrong_name_says_where_to_find_the_right_one(run, line, advice):
    assert advice in await run(line, exits=1)


async def test_a_new_tenant_is_told_with_its_rules_and_the_next_steps(shop, run):
    name = f"{shop.name}-new"
    assert (await run(f"tenant create {name} --reviews 2")).splitlines() == [
        f"Made the tenant {name}.",
        "A changed contract is served only after a review by 2 of the other operators.",
        f"Connect a system to it:  agent-reach connector register FILE --tenant {name}",
        f"Give an agent a key:     agent-reach app create NAME --tenant {name} --scope ACTION",
    ]
