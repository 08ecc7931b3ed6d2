import json
import time
from contextlib import contextmanager

import pytest
from sqlalchemy import create_engine, select, update

from agent_reach.server.home import Home
from agent_reach.store.tables import schedule
from tests.support.gateway import AdminRefused, Gateway, action, new_tenant
from tests.support.upstream import Gate, answer, eventually

EVERY_SECOND, YEARLY = "* * * * * *", "0 0 1 1 *"


async def create(shop, name="job", **keys):
    body = {"tenant": shop.name, "name": name, "app": "agent", "action": "send", "cron": YEARLY}
    return await shop.admin("POST", "schedules", body | keys)


async def do(shop, verb, name="job"):
    return await shop.admin("POST", f"schedules/{name}/{verb}", tenant=shop.name)


async def shown(shop, name="job"):
    return await shop.admin("GET", f"schedules/{name}", tenant=shop.name)


async def alert(shop, kind):
    async def found():
        return [each for each in await shop.admin("GET", "alerts", tenant=shop.name) if each["kind"] == kind]

    return (await eventually(found))[0]


@contextmanager
def database_of(gateway):
    url = gateway.env.get("AGENT_REACH_DATABASE_URL", "").replace("postgresql:", "postgresql+psycopg:")
    engine = create_engine(url or f"sqlite:///{Home(gateway.home).database}")
    with engine.begin() as connection:
        yield connection
    engine.dispose()


def leave_row(shop, **columns):
    """Puts the schedule as an outage, or a process that died, would have left it."""
    with database_of(shop.gateway) as database:
        database.execute(update(schedule).where(schedule.c.tenant == shop.name).values(columns))


async def test_two_processes_run_each_slot_once_and_one_goes_on_alone(own_gateway, database_env, upstream):
    first = own_gateway(env=database_env)
    second = Gateway(first.home.parent, env=database_env).start()
    names = [f"job{n}" for n in range(6)]

    def sent():
        return [(each.json["job"], each.json["slot"]) for each in upstream.received]

    try:
        async with new_tenant(second, upstream) as shop:
            await shop.register(action("send"))
            for name in names:
                await create(
                    shop, name, cron=EVERY_SECOND, params={"job": name}, slot_params="{slot: slot.unix}"
                )
            await eventually(lambda: all([job for job, _ in sent()].count(name) >= 2 for name in names), 60)
            first.kill()
            killed_at = time.time()
            await eventually(lambda: {job for job, slot in sent() if slot > killed_at} == set(names), 60)
    finally:
        second.stop()
    assert len(sent()) == len(set(sent()))


# Turn 0 stands for a first holder that stalled, and reaches admission after another has run the slot.
@pytest.mark.parametrize(("stored", "turn"), [(False, 1), (True, 1), (True, 0)])
async def test_a_dead_process_s_claim_gets_one_task_even_if_that_failed(each_shop, upstream, stored, turn):
    shop = each_shop
    upstream.on("/send", answer(status=401))
    await shop.register(action("send"))
    await create(shop)
    key = "schedule:left"
    if stored:
        reply = await shop.invoke("send", idempotency_key=key)
        assert reply.status == "system_error"
    leave_row(shop, claim={"slot": 1000, "key": key, "since": 1000, "turn": turn}, lease_until=1008)
    failed = await alert(shop, "schedule_failed")
    (task,) = await shop.admin("GET", "tasks", tenant=shop.name)
    assert failed["details"]["task_id"] == task["task_id"] == (await shown(shop))["last_task_id"]
    assert (task["attempt"], len(upstream.received)) == (1, 1)


async def test_of_missed_slots_only_the_latest_runs(shop, upstream):
    await shop.register(action("send"))
    await create(shop, slot_params="{day: today}")
    leave_row(shop, next_at=1577836800)
    await upstream.arrival()
    assert (await alert(shop, "schedule_missed"))["details"] == {"slot_at": 1577836800}
    year = time.gmtime().tm_year
    assert [each.json for each in upstream.received] == [{"day": f"{year}-01-01"}]
    assert (await shown(shop))["next_run"] == f"{year + 1}-01-01T00:00:00+00:00"


async def test_a_slot_is_skipped_while_the_last_run_is_going(shop, upstream):
    upstream.on("/send", gate := Gate())
    await shop.register(action("send"))
    await create(shop, cron=EVERY_SECOND)
    await alert(shop, "schedule_skipped")
    assert (await do(shop, "pause"))["next_at"] is None
    with pytest.raises(AdminRefused, match="has not ended"):
        await do(shop, "run")
    assert len(await shop.admin("GET", "tasks", tenant=shop.name)) == 1
    gate.open()
    assert (await do(shop, "resume"))["next_at"]
    await upstream.arrival(2)
    await shop.admin("DELETE", "schedules/job", tenant=shop.name)
    assert await shop.admin("GET", "schedules", tenant=shop.name) == []
    changes = {each["change"] for each in await shop.admin("GET", "audit", tenant=shop.name)}
    assert changes >= {f"schedule.{verb}" for verb in ("create", "pause", "resume", "delete")}


@pytest.mark.parametrize(("verb", "body"), [("disable", None), ("revoke", {"scopes": ["*"]})])
async def test_an_app_that_lost_its_right_is_refused_with_an_alert(shop, upstream, verb, body):
    await shop.register(action("send"))
    await create(shop)
    await shop.admin("POST", f"apps/agent/{verb}", body, tenant=shop.name)
    leave_row(shop, next_at=1577836800)
    assert (await alert(shop, "schedule_refused"))["details"]["code"] == "forbidden"
    assert (await shown(shop))["last_run"]["outcome"] == "refused"
    with pytest.raises(AdminRefused, match="403"):
        await do(shop, "run")
    assert upstream.received == []


async def test_a_run_that_is_refused_for_a_while_is_offered_again(shop, upstream):
    await shop.register(action("send"))
    await create(shop)
    await shop.admin("POST", "connectors/crm/disable", {}, tenant=shop.name)
    leave_row(shop, next_at=1577836800)

    async def last_run():
        return (await shown(shop))["last_run"]

    assert (await eventually(last_run))["outcome"] == "retrying"
    await shop.admin("POST", "connectors/crm/enable", {}, tenant=shop.name)
    leave_row(shop, lease_until=0)
    await upstream.arrival()


async def test_a_run_waits_for_approval(shop, upstream):
    await shop.register(action("send", approval=True))
    await create(shop)
    ran = await do(shop, "run")
    assert (ran["last_task_state"], upstream.received) == ("AWAITING_APPROVAL", [])
    await shop.admin("POST", f"approvals/{ran['last_task_id']}/approve", {"reason": "Expected."})
    await upstream.arrival()


async def test_a_schedule_that_could_not_run_is_not_made(shop):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    await shop.register(action("send", input_schema=schema), action("mine", bind={"by": "caller.user_id"}))
    await shop.new_app("other", name="weak")
    await create(shop, "taken", action="mine", user_id="u-1")
    for keys, cause in [
        ({"name": "taken"}, "already exists"),
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "0 0 30 2 *"}, "day-of-month"),
        ({"cron": "0 0 */31 2 MON#5"}, "No date matches"),
        ({"timezone": "Mars/Olympus"}, "no time zone"),
        ({"action": "nothing"}, "404"),
        ({"action": "mine"}, "user_id"),
        ({"app": "weak"}, "403"),
        ({"params": {"n": "many"}}, "422"),
        ({"params": {"n": "x" * 70_000}}, "bytes"),
        ({"slot_params": "{n: today}"}, "422"),
        ({"slot_params": "{n: tomorrow}"}, "no tomorrow"),
        ({"slot_params": "{n: last_week.first}"}, "last_week has no first"),
        ({"slot_params": "{n: `null`}"}, "no null"),
        ({"slot_params": "today"}, "an object"),
    ]:
        with pytest.raises(AdminRefused, match=cause):
            await create(shop, **keys)
    assert [each["name"] for each in await shop.admin("GET", "schedules", tenant=shop.name)] == ["taken"]


async def test_sensitive_params_reach_the_system_alone(shop, upstream):
    marked = {"type": "string", "x-sensitive": True}
    schema = {"type": "object", "properties": {"card": marked, "pin": marked, "note": {"type": "string"}}}
    await shop.register(action("send", input_schema=schema))
    made = await create(
        shop, params={"card": "E12345678", "note": "发票"}, slot_params="{pin: join('-', ['Z987654', today])}"
    )
    assert (made["params"], made["slot_params"]) == ({"card": "[sensitive]", "note": "发票"}, "[sensitive]")
    ran = await do(shop, "run")
    await upstream.arrival()
    assert upstream.received[0].json["card"] == "E12345678"
    seen = [ran, await shop.admin("GET", f"tasks/{ran['last_task_id']}")]
    seen += [await shop.admin("GET", part, tenant=shop.name) for part in ("audit", "traces")]
    await shop.admin("POST", "apps/agent/revoke", {"scopes": ["*"]}, tenant=shop.name)
    with database_of(shop.gateway) as database:
        text = f"{seen} {await shown(shop)} {database.execute(select(schedule)).all()} {shop.gateway.log}"
    assert "E12345678" not in text
    assert "Z987654" not in text


async def test_the_commands(shop):
    await shop.register(action("send"))
    await create(shop, "周报")

    def cli(verb, *more):
        return shop.gateway.cli("schedule", verb, "周报", "--tenant", shop.name, *more).stdout

    assert "paused" in cli("pause")
    assert json.loads(cli("delete", "--json"))["deleted"]


async def edit(shop, **changes):
    return await shop.admin("PATCH", "schedules/job", changes, tenant=shop.name)


async def test_an_edit_keeps_its_history_and_what_is_masked(each_shop, upstream):
    shop, hidden = each_shop, "[sensitive]"
    counted = {"type": "object", "properties": {"password": {"enum": ["other"]}}}
    await shop.register(action("send"), action("count", input_schema=counted))
    people = [{"to": "a", "password": "first-word"}, {"to": "b", "password": "second-word"}]
    await create(shop, params={"n": 1, "password": "open-sesame", "people": people}, user_id="ann")
    first = (await do(shop, "run"))["last_task_id"]
    await shop.task(first, 30)
    params = (await do(shop, "pause"))["params"]
    assert params["password"] == hidden
    assert (await edit(shop, params=params, app="agent"))["changed"] == []

    edited = await edit(shop, params=params | {"n": 2}, timezone="Asia/Shanghai", user_id=None)
    assert edited["changed"] == ["timezone", "params", "user_id"]
    assert (edited["last_task_id"], edited["paused"]) == (first, True)
    await shop.task((await do(shop, "run"))["last_task_id"], 30)
    assert upstream.received[-1].json == {"n": 2, "password": "open-sesame", "people": people}

    # The second would get the first one's password.
    with pytest.raises(AdminRefused, match=r"params\.people was changed"):
        await edit(shop, params=params | {"people": params["people"][1:]})
    with pytest.raises(AdminRefused, match="masked params anew") as refused:
        await edit(shop, action="count")
    assert "sesame" not in repr(vars(refused.value)) + str(refused.value)
    await do(shop, "resume")
    assert (await edit(shop, cron="30 9 2 2 *"))["next_run"].endswith("-02-02T09:30:00+08:00")


async def test_an_edit_keeps_a_credential_that_is_shown_redacted(shop, upstream):
    await shop.register(action("send"))
    await shop.credential("feed", "Zq81-xW7-4f9a-feed")
    source = "https://feed.example/Zq81-xW7-4f9a-feed/rows"
    params = (await create(shop, params={"n": 1, "source": source}))["params"]
    assert params["source"] == "https://feed.example/[redacted]/rows"

    assert (await edit(shop, params=params, cron="0 0 2 2 *"))["changed"] == ["cron"]
    await edit(shop, params=params | {"n": 2})
    with pytest.raises(AdminRefused, match=r"params\.source was changed but still holds \[redacted\]"):
        await edit(shop, params=params | {"source": params["source"] + "?all"})

    await shop.task((await do(shop, "run"))["last_task_id"], 30)
    assert upstream.received[0].json == {"n": 2, "source": source}


async def test_it_is_not_edited_while_a_run_is_being_started(shop):
    await shop.register(action("send"))
    await create(shop)
    leave_row(shop, claim={"slot": 1000, "key": "k", "since": 1000}, lease_until=time.time() + 3600)
    with pytest.raises(AdminRefused, match="being started"):
        await edit(shop, params={"n": 1})
