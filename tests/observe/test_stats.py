import asyncio
import json

import pytest

from agent_reach.observe.reports import Reports
from agent_reach.observe.tally import Tally
from agent_reach.observe.targets import Targets
from agent_reach.observe.trace_rows import TraceEntry
from tests.support.gateway import AdminRefused, action
from tests.support.upstream import Gate, answer, eventually, hang_up
from tests.workflows.flows import end_of, flow, step, task_in


async def totals(shop, calls):
    async def counted():
        report = await shop.admin("GET", "stats/overview", tenant=shop.name, period="1h")
        return report if report["totals"]["calls"] >= calls else None

    return await eventually(counted)


async def test_each_call_counts_once_whichever_way_it_ends(each_shop):
    shop, gate = each_shop, Gate()
    await shop.register(action("look", "GET"), *map(action, ("save", "slow", "no", "lost")))
    shop.upstream.on("/slow", gate)
    shop.upstream.on("/no", answer({}, 400))
    shop.upstream.on("/lost", hang_up)
    await shop.invoke("look")
    await shop.invoke("save", idempotency_key="k")
    assert (await shop.invoke("save", idempotency_key="k")).replayed
    await shop.invoke("no")
    await shop.invoke("nonsense")
    lost = await shop.invoke("lost")
    await shop.admin("POST", f"tasks/{lost.task_id}/resolve", {"applied": True})
    slow = [await shop.invoke("slow", {"n": 1}, wait=0), await shop.invoke("slow", {"n": 2}, mode="async")]
    await asyncio.sleep(0.21)
    gate.open()
    for reply in slow:
        assert (await shop.task(reply.task_id, 30))["state"] == "SUCCEEDED"

    report = await totals(shop, 8)
    expected = {"calls": 8, "success": 4, "replayed": 1, "business_error": 1, "rejected": 1, "unknown": 1}
    assert {name: report["totals"][name] for name in expected} == expected
    assert report["targets"]["success_rate"] == {"value": 0.8, "target": 0.995, "met": False}
    assert report["totals"]["p95_async"] > 0.2
    assert sum(point["calls"] for point in report["series"]) == 8
    for period in ("6h", "24h", "7d", "30d", "90d"):
        other = await shop.admin("GET", "stats/overview", tenant=shop.name, period=period)
        assert other["totals"] == other["tenants"][0]["totals"] == report["totals"]
    [crm] = (await shop.admin("GET", "stats/connectors", tenant=shop.name))["connectors"]
    assert [(each["version"], each["calls"]) for each in crm["versions"]] == [("1.0.0", 7)]
    usage = {
        row["action"]: row for row in (await shop.admin("GET", "stats/usage", tenant=shop.name))["usage"]
    }
    assert usage.keys() == {"look", "save", "slow", "no", "lost", None}
    assert (usage["save"]["app"], usage["save"]["bytes"]) == ("agent", 2 * len('{"ok":true}'))


async def test_a_call_that_falls_back_is_a_failure_whose_bytes_count_once(shop):
    shop.upstream.on("/down", answer({}, 500))
    await shop.register(action("spare", "GET"), action("held", approval=True), name="office")
    await shop.register(
        action("look", "GET", "/down", retry={"max": 0}, fallback={"action": "spare"}),
        action("ask", "POST", "/down", fallback={"action": "held"}),
        breaker={"failures": 1, "cooldown": 600},
    )
    assert (await shop.invoke("look")).degraded
    assert (await shop.invoke("ask", wait=0)).status == "accepted"
    usage = (await shop.admin("GET", "stats/usage", tenant=shop.name))["usage"]
    assert {row["action"]: (row["calls"], row["failed"], row["bytes"]) for row in usage} == {
        "look": (1, 1, len('{"ok":true}')),
        "spare": (1, 0, 0),
        "ask": (1, 1, len("null")),
    }


async def test_a_run_that_is_reopened_counts_once(shop):
    await shop.register(
        action("seen", "GET"),
        action("pay", reconcile={"action": "seen", "applied": "data.seen", "settle_after": 3600}),
    )
    await flow(shop, step("pay"))
    shop.upstream.on("/pay", hang_up)
    run = await shop.invoke("flow", mode="async")
    lost = await task_in(shop, "UNKNOWN")
    await shop.admin("POST", f"tasks/{lost}/resolve", {"applied": False})
    assert (await end_of(shop, run))["status"] == "system_error"
    shop.upstream.on("/seen", {"seen": True})
    await shop.admin("POST", f"tasks/{lost}/reconcile")

    async def reopened():
        return (await end_of(shop, run))["status"] == "partial"

    await eventually(reopened)
    usage = (await shop.admin("GET", "stats/usage", tenant=shop.name))["usage"]
    assert {row["action"]: row["calls"] for row in usage} == {"flow": 1, "pay": 1}


async def test_a_missed_target_alerts(shop):
    await shop.register(action("look", "GET", retry={"max": 0}))
    await shop.admin("PATCH", f"tenants/{shop.name}", {"success_target": 0.9})
    with pytest.raises(AdminRefused, match="success_target"):
        await shop.admin("PATCH", f"tenants/{shop.name}", {"success_target": 99.5})
    shop.upstream.on("/look", *[{}, {}, {}, answer({}, 500)] * 5)
    for _ in range(20):
        await shop.invoke("look")

    async def raised():
        alerts = await shop.admin("GET", "alerts", tenant=shop.name)
        return [each["message"] for each in alerts if each["subject"] == "success_rate"]

    [message] = await eventually(raised)
    assert "5 of 20 calls failed. The target is 90% success" in message


async def test_the_command_line_shows_figures_and_pages_traces(shop):
    await shop.register(action("look", "GET"))
    first, _ = await shop.invoke("look"), await shop.invoke("look")
    assert "100.00%" in shop.gateway.cli("stats", "overview", "--tenant", shop.name).stdout
    [last] = await shop.admin("GET", "traces", tenant=shop.name, limit=1)
    wanted = ("--connector", "crm", "--status", "success", "--status", "unknown", "--since", "1h")
    page = shop.gateway.cli("trace", "list", "--tenant", shop.name, *wanted, "--before", last["id"], "--json")
    assert [each["trace_id"] for each in json.loads(page.stdout)] == [first.trace_id]


async def test_a_target_inside_a_bucket_is_judged_exactly(database):
    tally = Tally(database)
    tally.targets = lambda: {name: Targets(sync_p95_target=1.4) for name in ("quick", "slow")}
    blank = TraceEntry._make([None] * len(TraceEntry._fields))
    call = blank._replace(counts_as="success", size=0, started_at=await database.now() - 2)
    for _ in range(20):
        tally.count(call._replace(tenant="quick", duration_ms=1330))
        tally.count(call._replace(tenant="slow", duration_ms=1410))
    for period in ("1h", "24h", "30d"):
        report = await Reports(database, tally, tally.targets).overview(period, None)
        found = [each["targets"]["p95_sync"] for each in (report, *report["tenants"])]
        counts = [(each["met"], each["slower"], each["slower_at_most"], each["calls"]) for each in found]
        assert counts == [(False, 20, 20, 40), (True, 0, 0, 20), (False, 20, 20, 20)]
