"""`scopes: own` and `require`: what an app can do through a workflow, and all that it still cannot."""

import json

import pytest

from agent_reach.files.file import PREFIX
from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.upstream import answer
from tests.workflows.flows import flow, open_shop, paths, step, task_in


async def listed(shop, app, path="/v1/tools"):
    _, found = await shop.request("GET", path, app)
    return json.dumps(found)


async def test_an_app_gets_the_workflow_and_nothing_of_its_steps(shop):
    shop.upstream.on("/peek", {"owner": "ann", "margin": "hidden-margin"})
    strict = {"type": "object", "properties": {"n": {"enum": [1]}}}
    more = action("peek", "GET"), action("strict", input_schema=strict)
    await open_shop(shop, *more, b={"fallback": {"action": "c"}})
    shop.upstream.on("/b", answer(status=429))
    await flow(shop, step("a"), step("b"), name="inner")
    last = step("strict", when="params.strict", params="{n: steps.peek.margin}")
    await flow(shop, step("peek"), step("inner"), last, scopes="own", output="{owner: steps.peek.owner}")
    await flow(shop, step("flow"), name="outer")
    app = await shop.new_app("flow", "outer")

    reply = await shop.invoke("flow", app=app, wait=60)

    assert (reply.data, paths(shop)) == ({"owner": "ann"}, ["peek", "a", "b", "c"])
    for path in ("/v1/tools", "/v1/tools/search?q=flow+outer+inner+peek"):
        tools = await listed(shop, app, path)
        assert [name for name in ("flow", "outer", "inner", "peek") if f'"{name}"' in tools] == [
            "flow",
            "outer",
        ]
    for name in ("peek", "inner", "c"):
        assert (await shop.invoke(name, app=app)).error.code == "forbidden"
    tasks = {each["task_id"] for each in await shop.admin("GET", "tasks", tenant=shop.name)} - {reply.task_id}
    assert len(tasks) == 5
    for task in tasks:
        assert (await shop.request("GET", f"/v1/tasks/{task}", app))[0] == 404
        assert (await shop.request("POST", f"/v1/tasks/{task}/cancel", app))[0] == 404
    _, trace = await shop.request("GET", f"/v1/traces/{reply.trace_id}", app)
    assert {each["action"] for each in trace["calls"]} == {"flow"}
    assert {"flow", "peek", "c"} < {each["action"] for each in await shop.trace(reply.trace_id)}

    refused = await shop.invoke("flow", {"strict": True}, app=app, wait=60)
    assert refused.error.code == "invalid_params"
    assert "hidden-margin" not in refused.error.message
    assert (await shop.invoke("outer", app=app, wait=60)).data == {"flow": {"owner": "ann"}}


async def test_a_steps_file_is_named_to_the_app_only_by_the_output(shop):
    shop.upstream.on("/export", {"rows": 1})
    await shop.register(action("export", "GET", response={"file": True}))
    check = {"id": "check", "require": "params.ok"}
    await flow(shop, step("export"), check, scopes="own", output="params.show && steps.export.file")
    app = await shop.new_app("flow")

    for params, shown in (({"ok": False}, False), ({"ok": True}, False), ({"ok": True, "show": True}, True)):
        reply = await shop.invoke("flow", params, app=app, wait=60)
        own = f"/v1/tasks/{reply.task_id}", f"/v1/traces/{reply.trace_id}"
        assert (PREFIX in str([reply, *[await listed(shop, app, path) for path in own]])) is shown


async def test_only_true_meets_a_requirement_and_what_came_before_is_undone(shop):
    await shop.register(action("unx"), action("b"), name="base")
    await flow(shop, step("unx"), name="undo")
    await shop.register(action("x", compensate={"action": "undo"}))
    check = {
        "id": "check",
        "require": "params.ok || (params.n && abs(params.n) > `0`) || steps.x.owner == caller.user_id",
        "message": "Not for you.",
    }
    await flow(shop, step("x"), check, step("b"), scopes="own")
    app = await shop.new_app("flow")

    for params in ({"ok": "true"}, {"n": 0}, {"n": "no number"}):  # The second compares two nulls.
        reply = await shop.invoke("flow", params, app=app, wait=60)
        assert (reply.status, reply.error.code) == ("business_error", "requirement_not_met")
        assert reply.error.message.startswith("Not for you. These steps were undone: x.")
    assert paths(shop) == ["x", "unx"] * 3
    assert list((await shop.invoke("flow", {"ok": True}, app=app, wait=60)).data) == ["b"]


async def test_a_wrong_requirement_is_refused_at_registration(shop):
    shown = {"type": "object", "properties": {"owner": {"type": "string"}}}
    await shop.register(action("peek", "GET", output_schema=shown))
    for keys, said in [
        ({"require": "steps.peek.ownr == 'ann'"}, "ownr"),
        ({"require": "steps.peak.owner == 'ann'"}, "no step"),
        ({"require": "steps.peek.owner == 'ann'", "needs": []}, "may not have run"),
        ({"require": "`true`", "action": "peek"}, "either `action` or `require`"),
        ({"require": "`true`", "params": "params"}, "calls nothing"),
        ({"action": "peek", "message": "No."}, "goes with `require`"),
    ]:
        with pytest.raises(AdminRefused, match=said):
            await flow(shop, step("peek"), {"id": "check", **keys})
    with pytest.raises(AdminRefused, match="no step has an `action`"):
        await flow(shop, {"id": "check", "require": "`true`"})


async def test_the_policy_holds_on_lent_steps_and_its_lookup_is_hidden(shop):
    await open_shop(shop, action("peek", "GET"))
    shop.upstream.on("/peek", {"open": False})
    await flow(shop, step("a"), step("b"), scopes="own")
    rule = {"name": "closed", "actions": ["b"], "lookup": {"action": "peek"}, "when": "!lookup.open"}
    await shop.admin("PUT", f"tenants/{shop.name}/policy", {"rules": [rule | {"then": "deny"}]})
    app = await shop.new_app("flow")

    reply = await shop.invoke("flow", app=app, wait=60)

    assert (reply.error.code, paths(shop)) == ("denied", ["a", "peek", "una"])
    _, trace = await shop.request("GET", f"/v1/traces/{reply.trace_id}", app)
    assert {each["action"] for each in trace["calls"]} == {"flow"}


async def test_a_held_step_runs_on_lent_scopes_until_the_workflows_own_is_revoked(shop):
    await open_shop(shop, a={"approval": True})
    await flow(shop, step("a"), scopes="own")
    app = await shop.new_app("flow")
    accepted = await shop.invoke("flow", app=app, wait=0)
    held = await task_in(shop, "AWAITING_APPROVAL")

    await shop.admin("POST", f"apps/{app['app_id']}/revoke", {"scopes": ["flow"]})
    with pytest.raises(AdminRefused, match="may no longer call"):
        await shop.admin("POST", f"approvals/{held}/approve", {})
    await shop.admin("POST", f"apps/{app['app_id']}/grant", {"scopes": ["flow"]})
    await shop.admin("POST", f"approvals/{held}/approve", {})

    _, task = await shop.request("GET", f"/v1/tasks/{accepted.task_id}?wait=60", app)
    assert (task["state"], paths(shop)) == ("SUCCEEDED", ["a"])


async def test_it_lends_what_was_reviewed_whatever_its_steps_become(shop):
    shop.upstream.on("/a", answer(status=429))
    await shop.register(action("a"), action("b"), retry={"max": 0})
    await flow(shop, step("a"), scopes="own", lends={"b": ["b"]})
    app = await shop.new_app("flow")
    [entry] = await shop.admin("GET", "audit", tenant=shop.name, change="connector.lend")
    assert entry["after"] == {"version": "1.0.0", "lends": {"flow": {"a": ["a"]}}}

    await shop.register(action("a", fallback={"action": "b"}), action("b"), version="1.1.0", retry={"max": 0})
    assert (await shop.invoke("flow", app=app, wait=60)).status == "system_error"
    await shop.register(action("a", required_scopes=["root"]), action("b"), version="2.0.0")
    assert "does not lend" in (await shop.invoke("flow", app=app)).error.message
    assert '"flow"' not in await listed(shop, app)
    assert paths(shop) == ["a"]

    with pytest.raises(AdminRefused, match="scopes that its steps need"):
        await flow(shop, step("a"), scopes="own")
    with pytest.raises(AdminRefused, match="would break callers"):
        await flow(shop, step("a"), version="1.1.0")
    await shop.admin("PATCH", f"tenants/{shop.name}", {"reviews": 1})
    await flow(shop, step("a"), scopes="own", version="1.1.0")
    diff = await shop.admin("GET", "connectors/flow/diff", tenant=shop.name)
    assert [(each["key"], each["new"], each["lost_guard"]) for each in diff["connectors"][0]["changes"]] == [
        ("lends.a", '["root"]', "lends")
    ]
    assert (await shop.invoke("flow", app=app)).error.code == "forbidden"


async def test_a_shared_one_lends_only_its_owners_actions_and_with_each_tenants_say(shop, gateway):
    await shop.register(action("a"))
    await flow(shop, step("a"), scopes="own")
    body = {"name": f"m{shop.name}", "role": "maintainer", "tenants": [shop.name]}
    owners = {"Authorization": f"Bearer {(await shop.admin('POST', 'operators', body))['token']}"}

    async def released_by_the_owner(version):
        spec = {"name": "flow", "description": "Does it all.", "input_schema": {"type": "object"}}
        spec |= {"scopes": "own", "steps": [step("a")]}
        text = json.dumps({"kind": "workflow", "name": "flow", "version": version, "actions": [spec]})
        sent = {"tenant": shop.name, "filename": "flow.json", "text": text}
        async with shop.http.post(
            f"{gateway.admin_url}/admin/v1/connectors", json=sent, headers=owners
        ) as got:
            return got.status

    assert await released_by_the_owner("1.1.0") < 300
    async with new_tenant(gateway, shop.upstream) as other:
        await other.register(action("a"), name="own")
        await shop.admin("POST", "connectors/flow/share", {"tenant": other.name}, tenant=shop.name)

        assert (await other.invoke("flow", app=await other.new_app("flow"), wait=60)).status == "system_error"
        assert paths(shop) == []
        assert await released_by_the_owner("1.2.0") == 403
        assert len(await shop.admin("GET", "audit", tenant=other.name, change="connector.lend")) == 2


async def test_a_lent_job_is_polled_and_each_version_lends_only_its_own_steps(shop):
    shop.upstream.on("/export", answer({"id": 7}, 202))
    shop.upstream.on("/status", {"done": True, "rows": 52})
    poll = {"action": "status", "done": "data.done", "result": "{rows: data.rows}", "interval": 0.1}
    await shop.register(action("export", deferred={"poll": poll}), action("status", "GET"), action("b"))
    await flow(shop, step("export"), scopes="own")
    app = await shop.new_app("flow")

    async def run():
        return await shop.invoke("flow", app=app, wait=60, allow_duplicate=True)

    first = await run()
    assert first.data == {"export": {"rows": 52}}
    _, trace = await shop.request("GET", f"/v1/traces/{first.trace_id}", app)
    assert {each["action"] for each in trace["calls"]} == {"flow"}

    spec = {"name": "flow", "description": "Does it all.", "input_schema": {"type": "object"}}
    spec |= {"scopes": "own", "steps": [step("b")]}
    text = json.dumps({"kind": "workflow", "name": "flow", "version": "2.0.0", "actions": [spec]})
    body = {"tenant": shop.name, "filename": "flow.json", "text": text, "canary_percent": 100}
    await shop.admin("POST", "connectors", body)
    assert list((await run()).data) == ["b"]
    await shop.admin("POST", "connectors/flow/rollback", tenant=shop.name)
    assert list((await run()).data) == ["export"]
    assert [(await shop.invoke(name, app=app)).error.code for name in ("b", "status")] == ["forbidden"] * 2
