"""A write is never sent twice and never misreported."""

import asyncio
import signal

import pytest

from tests.support.gateway import Tenant, action, new_tenant
from tests.support.upstream import Gate, answer, eventually, hang_up

SUM = {"type": "object", "properties": {"sum": {"type": "number"}, "order_id": {"type": "string"}}}


async def test_a_hundred_concurrent_calls_with_one_key_cause_one_effect(each_shop, upstream):
    await each_shop.register(action("pay"))
    upstream.on("/pay", {"id": "P-1"})

    replies = await asyncio.gather(
        *[each_shop.invoke("pay", {"sum": 5}, idempotency_key="k", wait=30) for _ in range(100)]
    )

    assert len(upstream.received) == 1
    assert {(reply.status, reply.data["id"], reply.task_id) for reply in replies} == {
        ("success", "P-1", replies[0].task_id)
    }
    assert sum(not reply.replayed for reply in replies) == 1


async def test_a_write_whose_reply_is_lost_is_unknown_and_was_sent_once(each_shop, upstream):
    await each_shop.register(action("pay"))
    upstream.on("/pay", hang_up)

    first = await each_shop.invoke("pay", {"sum": 5}, idempotency_key="k")
    again = await each_shop.invoke("pay", {"sum": 5}, idempotency_key="k")
    new_key = await each_shop.invoke("pay", {"sum": 5}, idempotency_key="other")

    assert (first.status, first.error.retryable) == ("unknown", False)
    assert (again.status, again.replayed, again.task_id) == ("unknown", True, first.task_id)
    assert (new_key.error.code, new_key.task_id) == ("duplicate_write", first.task_id)
    assert (await each_shop.task(first.task_id))["state"] == "UNKNOWN"
    assert len(upstream.received) == 1


async def test_a_write_cut_short_by_a_crash_is_unknown(own_gateway, database_env, upstream):
    gateway = own_gateway(env=database_env)
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("pay"))
        upstream.on("/pay", Gate())
        lost = asyncio.create_task(shop.invoke("pay", idempotency_key="k"))
        await upstream.arrival()

        gateway.kill()
        await asyncio.gather(lost, return_exceptions=True)
        gateway.start()
        reply = await shop.invoke("pay", idempotency_key="k", wait=30)

        assert (reply.status, reply.error.code, reply.replayed) == ("unknown", "interrupted", True)
        assert len(upstream.received) == 1


@pytest.mark.parametrize(
    ("step", "status", "state"),
    [({"id": "P-1"}, "success", "SUCCEEDED"), (answer({"message": "No"}, 402), "business_error", "FAILED")],
)
async def test_a_key_replays_its_reply_however_the_call_is_spelt(each_shop, upstream, step, status, state):
    await each_shop.register(action("order.pay", input_schema=SUM))
    upstream.on("/order.pay", step)

    first = await each_shop.invoke("order.pay", {"sum": 5, "order_id": "订单"}, idempotency_key="k")
    again = await each_shop.invoke(
        "order__pay", {"orderId": "订单", "sum": "5"}, headers={"Idempotency-Key": "k"}, session_id="later"
    )
    task = await each_shop.task(first.task_id)

    assert (first.status, first.replayed, again.status, again.replayed) == (status, False, status, True)
    assert (again.task_id, again.data, again.error) == (first.task_id, first.data, first.error)
    assert (task["state"], task["result"]) == (state, first.to_dict())
    assert len(upstream.received) == 1


@pytest.mark.parametrize(
    ("name", "params", "user"),
    [
        ("refund", {"sum": 5}, "u"),
        ("pay", {"sum": 6}, "u"),
        ("pay", {"sum": []}, "u"),
        ("pay", {"sum": 5}, "v"),
    ],
)
async def test_a_key_used_for_another_call_is_a_conflict(each_shop, upstream, name, params, user):
    await each_shop.register(action("pay", input_schema=SUM), action("refund"))
    await each_shop.invoke("pay", {"sum": 5}, idempotency_key="k", user_id="u")

    reply = await each_shop.invoke(name, params, idempotency_key="k", user_id=user)

    assert (reply.status, reply.error.code) == ("rejected", "idempotency_conflict")
    assert len(upstream.received) == 1


async def test_a_key_and_its_task_belong_to_their_app(each_shop, upstream):
    await each_shop.register(action("pay"))
    other = await each_shop.new_app("*")

    mine = await each_shop.invoke("pay", idempotency_key="k")
    theirs = await each_shop.invoke("pay", idempotency_key="k", app=other)
    status, _ = await each_shop.request("GET", f"/v1/tasks/{mine.task_id}", other)

    assert (theirs.status, theirs.replayed, len(upstream.received), status) == ("success", False, 2, 404)


async def test_a_refusal_does_not_use_up_its_key(each_shop):
    await each_shop.register(action("pay", input_schema=SUM))

    refused = await each_shop.invoke("pay", {"sum": "much"}, idempotency_key="k")
    mended = await each_shop.invoke("pay", {"sum": 5}, idempotency_key="k")

    assert (refused.error.code, refused.task_id) == ("invalid_params", None)
    assert (mended.status, mended.replayed) == ("success", False)


async def test_a_sync_read_ignores_its_key(shop, upstream):
    await shop.register(action("find", "GET"))
    upstream.on("/find", {"n": 1}, {"n": 2})

    replies = [await shop.invoke("find", idempotency_key="k") for _ in range(2)]

    assert [(reply.data["n"], reply.replayed, reply.task_id) for reply in replies] == [
        (1, False, None),
        (2, False, None),
    ]


@pytest.mark.parametrize(
    ("keys", "step", "status"),
    [({}, answer({}, 429), "system_error"), ({"idempotency_header": "Request-Id"}, hang_up, "unknown")],
)
async def test_a_safe_failure_runs_again_once_as_the_same_task(each_shop, upstream, keys, step, status):
    await each_shop.register(action("pay", retry={"max": 0}, **keys))
    upstream.on("/pay", step, {"id": "P-1"})

    first = await each_shop.invoke("pay", idempotency_key="k")
    repeats = await asyncio.gather(
        *[each_shop.invoke("pay", idempotency_key="k", wait=30) for _ in range(20)]
    )

    assert (first.status, first.error.retryable) == (status, True)
    assert {(reply.status, reply.task_id) for reply in repeats} == {("success", first.task_id)}
    assert [each.headers.get("Request-Id") for each in upstream.received] == [
        first.task_id if keys else None
    ] * 2


@pytest.mark.parametrize("status", [409, 429])
async def test_a_refused_repeat_does_not_prove_that_the_first_run_failed(each_shop, upstream, status):
    await each_shop.register(action("pay", effect="idempotent", retry={"max": 0}))
    upstream.on("/pay", hang_up, answer({}, status))

    replies = [await each_shop.invoke("pay", idempotency_key="k") for _ in range(2)]

    assert ([reply.status for reply in replies], len(upstream.received)) == (["unknown", "unknown"], 2)


async def test_an_unfinished_write_blocks_its_twins_and_nothing_else(each_shop, upstream):
    await each_shop.register(action("pay", input_schema=SUM))
    upstream.on("/pay", gate := Gate(), {"id": "other"})
    first = asyncio.create_task(each_shop.invoke("pay", {"sum": 5}, idempotency_key="k", wait=30))
    await upstream.arrival()

    twins = [await each_shop.invoke("pay", {"Sum": "5"}, **key) for key in ({}, {"idempotency_key": "new"})]
    differences = [{"user_id": "u"}, {"session_id": "s"}, {"allow_duplicate": True}]
    others = [await each_shop.invoke("pay", {"sum": 5}, **each) for each in differences]
    others.append(await each_shop.invoke("pay", {"sum": 5}, app=await each_shop.new_app("*")))
    others.append(await each_shop.invoke("pay", {"sum": 6}))
    gate.open()
    done = await first

    assert {(twin.error.code, twin.task_id) for twin in twins} == {("duplicate_write", done.task_id)}
    assert [reply.status for reply in others] == ["success"] * 5
    assert len(upstream.received) == 6


@pytest.mark.parametrize(
    ("metadata", "blocked"),
    [
        ({}, True),
        ({"idempotency_key": "new", "from_model": True}, True),
        ({"idempotency_key": "new"}, False),
        ({"allow_duplicate": True}, False),
    ],
)
async def test_a_recent_success_blocks_a_twin_that_shows_no_intent(each_shop, upstream, metadata, blocked):
    await each_shop.register(action("pay"))
    first = await each_shop.invoke("pay")

    twin = await each_shop.invoke("pay", **metadata)

    assert len(upstream.received) == (1 if blocked else 2)
    if blocked:
        assert (twin.error.code, twin.task_id) == ("duplicate_write", first.task_id)
        assert " s ago, at " in twin.error.message


async def test_the_window_ends_for_a_success_but_not_for_an_unknown(each_shop, upstream):
    await each_shop.register(action("pay", duplicate_window=0.3), action("lose", duplicate_window=0.3))
    upstream.on("/lose", hang_up)
    await each_shop.invoke("lose")
    await each_shop.invoke("pay")

    async def paid_again():
        return (await each_shop.invoke("pay")).ok

    await eventually(paid_again)

    assert (await each_shop.invoke("lose")).error.code == "duplicate_write"
    assert (len(upstream.at("/pay")), len(upstream.at("/lose"))) == (2, 1)


async def test_a_write_that_the_system_refused_blocks_nothing(each_shop, upstream):
    await each_shop.register(action("pay"))
    upstream.on("/pay", answer({}, 402), {"id": "P-1"})

    assert [(await each_shop.invoke("pay")).status for _ in range(2)] == ["business_error", "success"]


async def test_keys_and_duplicates_hold_across_workers(own_gateway, database_env, upstream):
    async with new_tenant(own_gateway("--workers", "2", env=database_env), upstream) as shop:
        await shop.register(action("keyed"), action("keyless"))

        for order in range(5):
            keyed, keyless = await asyncio.gather(
                asyncio.gather(
                    *[
                        shop.invoke("keyed", {"n": order}, idempotency_key=f"k{order}", wait=30)
                        for _ in range(20)
                    ]
                ),
                asyncio.gather(*[shop.invoke("keyless", {"n": order}, wait=30) for _ in range(20)]),
            )

            assert {(reply.status, reply.task_id) for reply in keyed} == {("success", keyed[0].task_id)}
            assert [reply.error.code for reply in keyless if not reply.ok] == ["duplicate_write"] * 19
            assert len({reply.task_id for reply in keyless}) == 1

        assert (len(upstream.at("/keyed")), len(upstream.at("/keyless"))) == (5, 5)


async def test_a_write_outlives_its_caller(each_shop, upstream):
    await each_shop.register(action("pay"))
    upstream.on("/pay", gate := Gate(answer({"id": "P-1"})))
    caller = asyncio.create_task(each_shop.invoke("pay", idempotency_key="k"))
    await upstream.arrival()

    caller.cancel()
    await asyncio.gather(caller, return_exceptions=True)
    [running] = await each_shop.admin("GET", "tasks", tenant=each_shop.name)
    gate.open()
    ended = await each_shop.task(running["task_id"], wait=30)
    again = await each_shop.invoke("pay", idempotency_key="k")

    assert (running["state"], ended["state"]) == ("EXECUTING", "SUCCEEDED")
    assert (again.data, again.replayed, len(upstream.received)) == ({"id": "P-1"}, True, 1)


async def test_a_late_answer_settles_a_write_whose_lease_lapsed(own_gateway, postgres, upstream):
    # On SQLite, a process that is frozen in a commit would keep the other one out.
    env = {"AGENT_REACH_DATABASE_URL": postgres.new_database(), "AGENT_REACH_MASTER_KEY": "k" * 32}
    env["AGENT_REACH_ADMIN_TOKEN"] = "t" * 32
    frozen = own_gateway(env=env)
    async with new_tenant(frozen, upstream) as shop:
        await shop.register(action("pay", timeout=120))
        elsewhere = Tenant(own_gateway(env=env), upstream, shop.http)
        elsewhere.app = shop.app
        upstream.on("/pay", gate := Gate(answer({"id": "P-1"})))
        first = asyncio.create_task(shop.invoke("pay", idempotency_key="k", wait=120))
        await upstream.arrival()

        frozen.process.send_signal(signal.SIGSTOP)
        try:
            gate.open()
            meanwhile = await elsewhere.invoke("pay", idempotency_key="k", wait=60)
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        late = await first
        settled = await elsewhere.invoke("pay", idempotency_key="k")

        assert (meanwhile.status, meanwhile.error.retryable) == ("unknown", False)
        assert (late.status, settled.status, settled.data) == ("success", "success", {"id": "P-1"})
        assert len(upstream.received) == 1


async def test_a_number_written_another_way_is_the_same_write(shop, upstream):
    await shop.register(action("pay", input_schema=SUM))
    upstream.on("/pay", hang_up)

    await shop.invoke("pay", {"sum": 5})
    await shop.invoke("pay", {"sum": 5.0})

    assert len(upstream.received) == 1


async def test_a_keyless_repeat_of_an_unknown_call_does_not_get_a_new_upstream_key(shop, upstream):
    await shop.register(action("pay", idempotency_header="Request-Id", retry={"max": 0}))
    upstream.on("/pay", hang_up, {"id": "P-2"})

    await shop.invoke("pay", {"sum": 5})
    await shop.invoke("pay", {"sum": 5})

    assert len({each.headers["Request-Id"] for each in upstream.received}) == 1


async def test_an_unknown_write_still_blocks_its_twin_once_the_action_is_idempotent(shop, upstream):
    await shop.register(action("pay"))
    upstream.on("/pay", hang_up, {"id": "P-2"})
    await shop.invoke("pay", {"sum": 5}, idempotency_key="k")

    await shop.register(action("pay", idempotency_header="Request-Id"), version="2.0.0")
    await shop.invoke("pay", {"sum": 5}, idempotency_key="new")

    assert len(upstream.received) == 1


async def test_a_key_replays_after_a_new_version_drops_its_action(shop):
    await shop.register(action("pay"))
    first = await shop.invoke("pay", idempotency_key="k")

    await shop.register(action("payment.create"), version="2.0.0")
    again = await shop.invoke("pay", idempotency_key="k")

    assert (again.status, again.task_id) == ("success", first.task_id)


async def test_an_unknown_task_runs_again_with_the_params_that_it_began_with(shop, upstream):
    bound = action(
        "pay", idempotency_header="Request-Id", bind={"chat": "caller.session_id"}, retry={"max": 0}
    )
    await shop.register(bound)
    upstream.on("/pay", hang_up, {"id": "P-1"})

    await shop.invoke("pay", idempotency_key="k", session_id="first")
    await shop.invoke("pay", idempotency_key="k", session_id="second")

    assert [each.json for each in upstream.received] == [{"chat": "first"}] * 2
