"""Asking the system what really happened."""

import pytest

from tests.support.gateway import AdminRefused, action
from tests.support.tasks import FOUND, NOT_FOUND, alert_kinds, once, register, shown
from tests.support.upstream import answer, eventually, hang_up


async def test_an_unknown_write_that_is_found_settles_at_once(each_shop, upstream):
    schema = {"type": "object", "properties": {"id": {"type": "string"}}}
    await register(each_shop, {"output_schema": schema}, settle_after=3600)
    upstream.on("/create", hang_up)
    upstream.on("/find", FOUND)
    app = await each_shop.new_app("create", callback_origins=[upstream.url])

    reply = await each_shop.invoke(
        "create", {"ref": "r"}, app=app, idempotency_key="k", callback_url=f"{upstream.url}/cb"
    )
    task = await once(each_shop, reply, lambda task: task["state"] == "SUCCEEDED")
    await eventually(lambda: [each.json["state"] for each in upstream.at("/cb")][-1:] == ["SUCCEEDED"])
    again = await each_shop.invoke("create", {"ref": "r"}, app=app, idempotency_key="k")

    assert reply.status == "unknown"
    assert [(check["finding"], check["data"]) for check in task["checks"]] == [("applied", FOUND)]
    assert (again.status, again.data, again.replayed) == ("success", {"id": "T-1"}, True)
    assert (len(upstream.at("/create")), upstream.at("/find")[0].query) == (1, {"ref": "r"})
    assert "private" not in str(await each_shop.request("GET", f"/v1/traces/{reply.trace_id}", app))


async def test_not_there_counts_only_after_the_settling_time(each_shop, upstream):
    await register(each_shop, settle_after=3600)
    upstream.on("/create", hang_up)
    upstream.on("/find", NOT_FOUND, FOUND)

    reply = await each_shop.invoke("create", {"ref": "r"})
    task = await once(each_shop, reply, lambda task: task["state"] != "UNKNOWN")

    assert (task["state"], [check["finding"] for check in task["checks"]]) == (
        "SUCCEEDED",
        ["not_applied", "applied"],
    )


async def test_a_write_that_never_arrived_fails_and_may_run_again(each_shop, upstream):
    await register(each_shop)
    upstream.on("/create", hang_up, {"id": "T-1"})
    upstream.on("/find", NOT_FOUND, FOUND)

    reply = await each_shop.invoke("create", {"ref": "r"}, idempotency_key="k")
    task = await once(each_shop, reply, lambda task: task["state"] == "FAILED")
    assert len(upstream.at("/create")) == 1
    again = await each_shop.invoke("create", {"ref": "r"}, idempotency_key="k")

    assert (task["result"]["status"], task["result"]["error"]["code"]) == ("system_error", "not_applied")
    assert (again.status, again.task_id) == ("success", reply.task_id)
    assert await alert_kinds(each_shop) == ["not_applied"]


@pytest.mark.parametrize("probe", [{"found": "no"}, {}, answer({}, 404), answer({}, 500)])
async def test_a_probe_that_gives_no_boolean_settles_nothing(shop, upstream, probe):
    await register(shop)
    upstream.on("/create", hang_up)
    upstream.on("/find", probe)

    reply = await shop.invoke("create", {"ref": "r"})
    task = await shop.admin("POST", f"tasks/{reply.task_id}/reconcile")

    assert (task["state"], task["checks"][0]["finding"]) == ("UNKNOWN", "inconclusive")
    assert await alert_kinds(shop) == ["unknown_write"]


async def test_a_probe_is_not_sent_without_its_filter(shop, upstream):
    await register(shop)
    upstream.on("/create", hang_up)

    reply = await shop.invoke("create", {})
    task = await shop.admin("POST", f"tasks/{reply.task_id}/reconcile")

    assert (task["state"], upstream.at("/find")) == ("UNKNOWN", [])
    assert "no value for ref" in task["checks"][0]["problem"]


async def test_a_404_means_not_there_where_the_manifest_says_so(shop, upstream):
    await register(shop, applied="error.details.status != `404`")
    upstream.on("/create", hang_up)
    upstream.on("/find", answer({}, 404))

    reply = await shop.invoke("create", {"ref": "r"})

    assert (await shop.admin("POST", f"tasks/{reply.task_id}/reconcile"))["state"] == "FAILED"


async def test_a_success_that_is_not_there_alerts_and_is_not_sent_again(each_shop, upstream):
    await register(each_shop)
    upstream.on("/find", NOT_FOUND)

    reply = await each_shop.invoke("create", {"ref": "r"})
    task = await once(each_shop, reply, lambda task: task["checks"])

    assert (task["state"], await alert_kinds(each_shop)) == ("SUCCEEDED", ["mismatch"])
    assert len(upstream.at("/create")) == 1


async def test_the_retry_policy_runs_an_idempotent_action_again(each_shop, upstream):
    await register(each_shop, {"idempotency_header": "Key"}, on_mismatch="retry")
    upstream.on("/find", NOT_FOUND, FOUND)

    reply = await each_shop.invoke("create", {"ref": "r"})
    task = await once(each_shop, reply, lambda task: len(task["checks"]) == 2)

    assert task["state"] == "SUCCEEDED"
    assert [each.headers["Key"] for each in upstream.at("/create")] == [reply.task_id] * 2


async def test_a_failure_that_took_effect_is_corrected_so_that_its_key_cannot_repeat_it(shop, upstream):
    await register(shop, {"no_effect": [503], "retry": {"max": 0}})
    upstream.on("/create", answer({}, 503))
    upstream.on("/find", FOUND)

    reply = await shop.invoke("create", {"ref": "r"}, idempotency_key="k")
    await once(shop, reply, lambda task: task["state"] == "SUCCEEDED")
    again = await shop.invoke("create", {"ref": "r"}, idempotency_key="k")

    assert (reply.status, again.status, again.data) == ("system_error", "success", None)
    assert (len(upstream.at("/create")), await alert_kinds(shop)) == (1, ["mismatch"])


@pytest.mark.parametrize(("undo", "kinds"), [({}, []), (answer({}, 409), ["compensation_failed"])])
async def test_the_compensate_policy_undoes_a_failure_that_took_effect_once(each_shop, upstream, undo, kinds):
    await register(each_shop, on_mismatch="compensate")
    upstream.on("/create", answer({}, 400))
    upstream.on("/find", FOUND)
    upstream.on("/delete", undo)

    reply = await each_shop.invoke("create", {"ref": "r"})
    task = await once(each_shop, reply, lambda task: task["checks"])
    await each_shop.task(task["result"]["error"]["details"]["task_id"], wait=30)
    await each_shop.admin("POST", f"tasks/{reply.task_id}/reconcile")

    assert (task["state"], task["result"]["error"]["code"]) == ("FAILED", "compensated")
    assert len(await each_shop.admin("GET", "tasks", tenant=each_shop.name, action="delete")) == 1
    assert [each.json for each in upstream.at("/delete")] == [{"id": "T-1"}]
    assert await alert_kinds(each_shop) == ["compensated", *kinds]


async def test_an_identical_writes_work_is_never_undone(shop, upstream):
    await register(shop, on_mismatch="compensate", settle_after=3600)
    upstream.on("/create", answer({}, 400), {"id": "T-1"})
    upstream.on("/find", FOUND)
    failed = await shop.invoke("create", {"ref": "r"})
    await shop.invoke("create", {"ref": "r"})

    assert await shop.admin("POST", "reconcile", tenant=shop.name) == {"queued": 2}
    task = await once(shop, failed, lambda task: task["checks"])

    assert (task["result"]["error"]["code"], upstream.at("/delete")) == ("upstream_rejected", [])


@pytest.mark.parametrize(("applied", "state"), [(True, "SUCCEEDED"), (False, "FAILED")])
async def test_with_no_probe_an_operator_settles_it(shop, upstream, applied, state):
    await shop.register(action("create"))
    upstream.on("/create", hang_up)
    reply = await shop.invoke("create", callback_url=f"{upstream.url}/cb")
    flag = "--applied" if applied else "--not-applied"
    assert await alert_kinds(shop) == ["unknown_write"]

    assert shop.gateway.cli("task", "resolve", reply.task_id, flag, "--reason", "Looked.").returncode == 0
    second = shop.gateway.cli("task", "resolve", reply.task_id, flag)

    task = await shown(shop, reply)
    assert (task["state"], task["checks"][0]["operator"], task["checks"][0]["reason"]) == (
        state,
        "admin",
        "Looked.",
    )
    assert (second.returncode, "Only an UNKNOWN task" in second.stderr) == (1, True)
    assert await alert_kinds(shop) == []
    await eventually(lambda: state in [each.json["state"] for each in upstream.at("/cb")])


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"on_mismatch": "retry"}, "idempotent"),
        ({"action": "fnd"}, "no such action"),
        ({"action": "delete"}, "must be a read"),
        ({"applied": "found"}, "there is no found"),
    ],
)
async def test_an_unsafe_or_misspelt_rule_is_refused(shop, rule, words):
    with pytest.raises(AdminRefused, match=words):
        await register(shop, **rule)
