"""Workflows, watched from the systems that their steps reach."""

import asyncio
import re

import pytest

from tests.support.gateway import AdminRefused, action
from tests.support.upstream import Gate, answer, hang_up
from tests.workflows.flows import end_of, flow, open_shop, paths, step, task_in

ABC = [step("a"), step("b"), step("c")]


def named(reply, part):
    return [each["step"] for each in reply.error.details[part]]


async def test_steps_use_earlier_results_conditions_and_lists(each_shop):
    shop = each_shop
    shop.upstream.on("/list", {"people": ["张三", "Bo", "Bo"], "secret": 1})
    shop.upstream.on("/greet", lambda received: {"said": received.json["to"]})
    people = {"type": "object", "properties": {"people": {"type": "array"}}}
    await open_shop(shop, action("list", "GET", output_schema=people), action("greet"))
    registered = await flow(
        shop,
        step("list"),
        step("a", when="params.go"),
        step("greet", for_each="steps.list.people", params="{to: item, by: caller.user_id}"),
        output="{said: steps.greet[].said, a: steps.a, shown: keys(steps.list)}",
    )

    reply = await shop.invoke("flow", {"go": False}, user_id="u1", idempotency_key="k", wait=60)
    again = await shop.invoke("flow", {"go": False}, user_id="u1", idempotency_key="k")

    assert registered["connectors"][0]["actions"][0]["effect"] == "write"
    assert reply.data == again.data == {"said": ["张三", "Bo", "Bo"], "a": None, "shown": ["people"]}
    assert paths(shop) == ["list", "greet", "greet", "greet"]
    assert shop.upstream.received[-1].json["by"] == "u1"


async def test_independent_steps_run_at_once_and_one_trace_shows_the_run(shop):
    await open_shop(shop)
    shop.upstream.on("/a", gate := Gate())
    shop.upstream.on("/b", gate)
    await flow(shop, step("a"), step("b", needs=[]), step("c", needs=["a", "b"]))

    accepted = await shop.invoke("flow", wait=0)
    await shop.upstream.arrival(2)
    assert (await shop.invoke("flow")).error.code == "duplicate_write"
    gate.open()

    assert (await end_of(shop, accepted))["status"] == "success"
    assert paths(shop)[2:] == ["c"]
    runs = [each for each in await shop.trace(accepted.trace_id) if each["kind"] == "run"]
    parents = {each["action"]: each["parent"] and each["parent"]["task_id"] for each in runs}
    assert parents == {"flow": None} | dict.fromkeys("abc", accepted.task_id)


async def test_a_failed_step_has_the_others_undone_in_reverse(each_shop):
    shop = each_shop
    await open_shop(shop)
    shop.upstream.on("/c", answer({"message": "No stock."}, 400))
    await flow(shop, *ABC)

    reply = await shop.invoke("flow", wait=60)

    assert (reply.status, reply.error.details["failed"]["step"]) == ("business_error", "c")
    assert "No stock." in reply.error.message
    assert [named(reply, part) for part in ("done", "undone", "left")] == [["a", "b"], ["b", "a"], []]
    assert paths(shop) == ["a", "b", "c", "unb", "una"]
    assert shop.upstream.at("/unb")[0].json == {"id": "B"}
    shown = await asyncio.to_thread(shop.gateway.cli, "trace", "show", reply.trace_id, env=shop.gateway.env)
    tree = [re.sub(r"  \d+ ms.*", "", line) for line in shown.stdout.splitlines()]
    assert tree[0].startswith("flow  business_error")
    assert tree[1:3] + tree[4:6] == [
        "  a: a  success",
        "  b: b  success",
        "  undo b: unb  success",
        "  undo a: una  success",
    ]


async def test_what_cannot_be_undone_is_partial_and_alerts(shop):
    await open_shop(shop, action("mail"))
    shop.upstream.on("/c", answer(status=400))
    shop.upstream.on("/unb", answer(status=409))
    await flow(shop, step("a"), step("mail"), step("b"), step("c"))

    reply = await shop.invoke("flow", wait=60)

    assert (reply.status, named(reply, "undone"), named(reply, "left")) == ("partial", ["a"], ["b", "mail"])
    assert (await shop.task(reply.task_id))["state"] == "FAILED"
    kinds = {each["kind"] for each in await shop.admin("GET", "alerts", tenant=shop.name)}
    assert kinds == {"compensation_failed", "partial"}
    assert (await shop.invoke("flow")).error.code == "duplicate_write"


async def test_an_undo_that_did_not_happen_is_tried_again_and_the_key_runs_the_flow_anew(shop):
    await open_shop(shop)
    shop.upstream.on("/b", answer(status=429), {"id": "B"})
    shop.upstream.on("/una", answer(status=429), {})
    await flow(shop, step("a"), step("b"))

    first = await shop.invoke("flow", idempotency_key="k", wait=60)
    second = await shop.invoke("flow", idempotency_key="k", wait=60)

    assert (first.status, second.status, second.task_id) == ("system_error", "success", first.task_id)
    assert paths(shop) == ["a", "b", "una", "una", "a", "b"]
    assert await shop.admin("GET", "alerts", tenant=shop.name) == []


@pytest.mark.parametrize(
    ("applied", "rest", "status"), [(True, "c", "success"), (False, "una", "system_error")]
)
async def test_an_unknown_step_pauses_the_run_until_it_is_settled(shop, applied, rest, status):
    await open_shop(shop)
    shop.upstream.on("/b", hang_up)
    await flow(shop, *ABC)

    accepted = await shop.invoke("flow", mode="async")
    unknown = await task_in(shop, "UNKNOWN")
    assert (await shop.task(accepted.task_id, wait=0.3))["state"] == "WAITING"
    await shop.admin("POST", f"tasks/{unknown}/resolve", {"applied": applied})

    assert (await end_of(shop, accepted))["status"] == status
    assert paths(shop) == ["a", "b", rest]


async def test_cancelling_lets_a_sent_write_end_and_then_undoes_it(shop):
    await open_shop(shop)
    shop.upstream.on("/b", gate := Gate(answer({"id": "B"})))
    await flow(shop, *ABC)
    accepted = await shop.invoke("flow", mode="async", callback_url=f"{shop.upstream.url}/told")
    await shop.upstream.arrival(2)

    await shop.request("POST", f"/v1/tasks/{accepted.task_id}/cancel")
    gate.open()

    await shop.upstream.arrival(path="/told")
    assert paths(shop) == ["a", "b", "unb", "una", "told"]
    assert shop.upstream.at("/told")[0].json["state"] == "CANCELLED"


async def test_a_run_past_its_time_is_undone(shop):
    await open_shop(shop)
    await flow(shop, *ABC)

    reply = await shop.invoke("flow", timeout=1e-6, wait=60)

    assert (reply.status, reply.error.code, paths(shop)) == ("system_error", "timeout", [])


async def test_each_step_is_authorised_as_the_app(shop):
    await open_shop(shop)
    await flow(shop, step("a"), step("b", when="`true`"))
    without_a, without_b = await shop.new_app("flow", "b"), await shop.new_app("flow", "a")

    assert (await shop.invoke("flow", app=without_a)).error.code == "forbidden"
    assert [tool["action"] for tool in (await shop.request("GET", "/v1/tools", without_a))[1]["tools"]] == [
        "b"
    ]
    reply = await shop.invoke("flow", app=without_b, wait=60)

    assert (reply.status, reply.error.code, paths(shop)) == ("business_error", "forbidden", ["a", "una"])


async def test_a_list_past_its_bound_starts_nothing_and_a_limit_only_slows_it(shop):
    await open_shop(shop, a={"min_interval": 0.2})
    await flow(shop, step("a", for_each="params.all", max_items=2, params="{n: item}"))

    assert "at most 2" in (await shop.invoke("flow", {"all": [1, 2, 3]}, wait=60)).error.message
    assert paths(shop) == []
    assert (await shop.invoke("flow", {"all": [1, 2]}, wait=60)).data == {"a": [{"id": "A"}] * 2}


async def test_a_workflow_can_be_a_step(shop):
    await open_shop(shop)
    shop.upstream.on("/c", answer(status=400))
    await flow(shop, step("b"), step("c"), name="inner")
    await flow(shop, step("a"), step("inner"))

    reply = await shop.invoke("flow", wait=60)

    assert (reply.status, paths(shop)) == ("business_error", ["a", "b", "c", "unb", "una"])
    with pytest.raises(AdminRefused, match="call each other"):
        await flow(shop, step("flow"), name="inner", version="2.0.0")


async def test_a_sensitive_result_stays_masked_in_later_steps(shop):
    marked = {"type": "object", "properties": {"id": {"type": "string", "x-sensitive": True}}}
    await open_shop(shop, a={"output_schema": marked})
    shop.upstream.on("/a", {"id": "DE89370400440532013000"})
    await flow(shop, step("a"), step("b", params="{iban: steps.a.id}"), output="{iban: steps.a.id}")

    reply = await shop.invoke("flow", wait=60)

    assert reply.data == shop.upstream.at("/b")[0].json == {"iban": "DE89370400440532013000"}
    shown = [await shop.trace(reply.trace_id), await shop.admin("GET", f"tasks/{reply.task_id}")]
    assert "DE8937" not in str(shown)


@pytest.mark.parametrize(
    ("steps", "keys", "said"),
    [
        ([step("a", needs=["b"]), step("b")], {}, "need each other"),
        ([step("a"), step("a")], {}, "two steps"),
        ([step("a", needs=["z"])], {}, "no step"),
        ([step("a"), step("b", needs=[], params="{x: steps.a.id}")], {}, "add it to `needs`"),
        ([step("a", params="{x: item}")], {}, "for_each"),
        ([step("a")], {"output": "steps.z"}, "no step"),
        (
            [step("a", params="{x: params.y}")],
            {"input_schema": {"type": "object", "properties": {}}},
            "params has no y",
        ),
        ([step("z")], {}, "no such action"),
        ([step("flow")], {}, "call each other"),
        ([step("a")], {"effect": "read"}, "is a write"),
        ([step("a")], {"retry": {"max": 1}}, "does not apply"),
    ],
)
async def test_mistakes_are_refused_at_registration(shop, steps, keys, said):
    await open_shop(shop)
    with pytest.raises(AdminRefused, match=said):
        await flow(shop, *steps, **keys)
