"""Each page and form, over plain HTTP, judged by what the admin API and the upstream then say."""

import json
import re
import subprocess
import sys

import pytest

from agent_reach.console import charts
from tests.api.world import new_operator
from tests.console.visitor import signed_in
from tests.support.gateway import action, new_tenant
from tests.support.tasks import silent_node
from tests.support.upstream import answer, hang_up

MARKUP = '<img src=x class="injected">'


@pytest.fixture
async def keeper(shop):
    """A maintainer of the test's tenant alone."""
    operator = await new_operator(shop, "maintainer")
    visitor = await signed_in(shop, operator["token"])
    visitor.name = operator["name"]
    return visitor


async def crawl(visitor):
    """One page of each shape that links lead to."""
    ahead, pages = ["/console/"], {}
    while ahead:
        path = ahead.pop()
        shape = re.sub(r"(?<=id=)[^&]+|(?<=\?)(?!state|action|id|edit).*", "", path.partition("#")[0])
        if shape.rstrip("?") not in pages:
            pages[shape.rstrip("?")] = page = await visitor.request("GET", path.partition("#")[0])
            assert page.status == 200, (path, page.problem)
            ahead += [each for each in page.tree.xpath("//a/@href") if re.match("/console/(?!prefer)", each)]
    return pages


async def test_every_link_leads_to_a_page_where_markup_is_text(each_shop):
    shop, odd = each_shop, "查<i>/询?#"
    schema = {"type": "object", "properties": {MARKUP: {"enum": [MARKUP], "description": MARKUP}}}
    flow = {"name": "flow", "description": MARKUP, "input_schema": {"type": "object"}}
    flow["steps"] = [{"id": "first", "action": "find"}]
    outer = flow | {"name": "outer", "steps": [{"id": "inner", "action": "flow"}]}
    shop.upstream.on("/find", {"said": MARKUP})
    shop.upstream.on("/lost", hang_up)
    shop.upstream.on("/gone", answer({}, 410))
    await shop.register(
        action(odd, "GET", "/find", description=MARKUP, input_schema=schema),
        *(action("find", "GET"), action("lost"), action("held", approval=True)),
    )
    await shop.register_file(
        "flows.json",
        json.dumps({"kind": "workflow", "name": "flows", "version": "1.0.0", "actions": [flow, outer]}),
    )
    about = {"session_id": MARKUP, "user_id": MARKUP, "reason": MARKUP}
    for name in (odd, "lost", "held", MARKUP):
        await shop.invoke(name, {MARKUP: MARKUP}, wait=30 * (name != "held"), **about)
    await shop.invoke("find", mode="async", callback_url=f"{shop.upstream.url}/gone")
    run = await shop.invoke("outer", wait=30)
    await shop.request("POST", "/v1/invoke", data="not JSON")
    await shop.credential("crm", "a-secret-value")
    canary = {
        "kind": "http",
        "name": "crm",
        "version": "2.0.0",
        "base_url": shop.upstream.url,
        "actions": [action("find", "GET")],
    }
    await shop.admin(
        "POST",
        "connectors",
        {"tenant": shop.name, "filename": "crm.json", "text": json.dumps(canary), "canary_percent": 1},
    )
    timetable = {
        "name": "yearly",
        "app": "agent",
        "action": "find",
        "cron": "0 0 1 1 *",
        "params": {"a": MARKUP},
    }
    await shop.admin("POST", "schedules", {"tenant": shop.name, **timetable})

    viewer = await signed_in(shop, (await new_operator(shop, "viewer"))["token"])
    pages = await crawl(viewer)
    assert len(pages) > 30
    assert sum(MARKUP in page.text for page in pages.values()) >= 8
    for page in pages.values():
        assert not page.tree.xpath("//*[@class='injected' or @style] | //style | //script[not(@src)]"), (
            page.path
        )
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert "unsafe" not in page.headers["Content-Security-Policy"]
        assert page.headers["Cache-Control"] == "no-store"
        assert "a-secret-value" not in page.html
        assert not page.tree.xpath("//main//form[@method='post']//button"), page.path

    assert f"agent {shop.name} lost 1" in (await viewer.open("connectors/crm/diff")).text

    def tree(page):
        rows = page.tree.xpath("//td[a[@class='mono']]")
        return {(len(row.find_class("indent")), row.find("a").text) for row in rows}

    assert tree(await viewer.open(f"traces/{run.trace_id}")) == {(0, "outer"), (1, "flow"), (2, "find")}
    assert tree(await viewer.open(f"tasks/{run.task_id}")) == {(0, "flow"), (1, "find")}


async def test_a_shared_connector_shows_nothing_of_its_owners_calls(shop, keeper):
    async with new_tenant(shop.gateway, shop.upstream) as owner:
        await owner.register(action("查询", "GET", "/find"), name="会员")
        await owner.admin("POST", "connectors/会员/share", {"tenant": shop.name}, tenant=owner.name)
        theirs = await owner.invoke("查询", session_id="chat", user_id="their-user")
    page = await keeper.open("connectors/会员")
    assert f"shared by {owner.name}" in page.text
    assert page.tree.xpath("//main//*[@name='do']/@value") == ["doctor"]
    assert (await keeper.submit(page, "doctor", do="disable")).status in (403, 404)
    assert "Success" in (await keeper.do("connectors/会员/call", "call")).text
    assert "their-user" not in (await keeper.open("session", id="chat")).html
    for path in (f"traces/{theirs.trace_id}", f"apps/{owner.app['app_id']}", f"usage?tenant={owner.name}"):
        assert (await keeper.open(path)).status == 404, path


async def test_empty_pages_say_what_to_do_in_the_browsers_language(shop, keeper):
    for name in ("traces", "usage", "approvals", "tasks", "callbacks", "schedules", "alerts", "connectors"):
        page = await keeper.request("GET", f"/console/{name}", {"Accept-Language": "zh-CN"})
        assert re.search(r"[\u4e00-\u9fff]", page.tree.find_class("empty")[0].find("p").text), name
    page = await keeper.open("prefer", language="zh", theme="dark", next="/console/")
    assert (page.tree.get("lang"), page.tree.get("data-theme")) == ("zh-CN", "dark")
    assert "注册连接器" in page.text


async def test_roles_are_those_of_the_api_and_changes_are_audited_by_name(shop, keeper):
    await keeper.do("apps", "create", name="second")
    [entry] = await shop.admin("GET", "audit", tenant=shop.name, subject="second")
    assert entry["actor"] == keeper.name
    assert (await keeper.open("operators")).status == 403

    page = await keeper.open("apps")
    await shop.admin("POST", f"operators/{keeper.name}/grant", {"role": "viewer", "tenants": [shop.name]})
    refused = await keeper.submit(page, "create", name="third")
    assert (refused.status, "needs the role maintainer" in refused.problem) == (403, True)


async def test_a_refused_form_keeps_its_input_except_secrets(shop, keeper):
    page = await keeper.submit(
        await keeper.open("apps"),
        "create",
        name='two "words"',
        scopes="crm.*",
        require_signature="on",
    )
    assert (page.status, "a name has up to 128" in page.problem) == (400, True)
    kept = dict(page.form("create").form_values())
    assert (kept["name"], kept["scopes"], kept["require_signature"]) == ('two "words"', "crm.*", "on")

    for kind, secret in (("static", {"value": "hunter22"}), ("other", {"provider": '{"value": "hunter22"'})):
        page = await keeper.submit(
            await keeper.open("credentials"), "set", kind, name="a b", connectors="crm", **secret
        )
        assert (page.status, page.form("set", kind).fields["name"], "hunter22" in page.html) == (
            400,
            "a b",
            False,
        )


async def test_odd_addresses_get_a_page_that_explains(keeper):
    for path, status in {
        "nowhere": 404,
        "traces/%00": 400,
        "traces?since=soon": 400,
        "traces?status=odd": 400,
        "traces?id=a/b": 404,
        "?period=never": 400,
        "apps?tenant=absent": 404,
        "connectors/absent/call": 404,
    }.items():
        page = await keeper.open(path)
        assert (page.status, bool(page.problem)) == (status, True), path
    keeper.cookies["reach-zone"] = "../nowhere"
    assert (await keeper.open("apps", page="9" * 5000)).status == 200


async def test_an_apps_snippet_runs_and_its_rights_are_changed(shop, keeper):
    await shop.register(action("find", "GET"))
    page = await keeper.do("apps", "create", name="second")
    app_id = page.tree.xpath("//*[@id='app_id']//pre")[0].text
    assert "api_key" not in (await keeper.open("apps")).text
    await keeper.do("permissions", "grant", app_id, scopes="find")
    [snippet] = page.tree.xpath("//details[summary='Python']//pre/text()")
    assert (
        "'find'"
        in subprocess.run(
            [sys.executable, "-c", snippet], capture_output=True, text=True, env={"no_proxy": "*"}
        ).stdout
    )

    keeper.cookies["reach-zone"] = "Asia/Shanghai"
    await keeper.do("permissions", "revoke", app_id, scopes="find")
    await keeper.do(f"apps/{app_id}", "grant", "scopes", scopes="a, b")
    await keeper.do(f"apps/{app_id}", "revoke", "a")
    await keeper.do(f"apps/{app_id}", "set", allow_from="10.0.0.0/8", expires_at="2100-01-01T08:00")
    assert "api_key" in (await keeper.do(f"apps/{app_id}", "rotate", overlap="60")).text
    await keeper.do(f"apps/{app_id}", "revoke", "old")
    await keeper.do(f"apps/{app_id}", "disable")
    app = await shop.admin("GET", f"apps/{app_id}")
    expected = {
        "scopes": ["b"],
        "allow_from": ["10.0.0.0/8"],
        "expires_at": 4102444800,
        "old_keys_end_at": None,
        "disabled": True,
    }
    assert {name: app[name] for name in expected} == expected


async def test_credentials_limits_and_schedules_are_set_and_deleted(shop, keeper):
    await shop.register(action("find", "GET"), auth={"type": "bearer", "credential": "crm"})
    await keeper.do("credentials", "set", "static", name="crm", connectors="crm", value="a-secret-value")
    await keeper.do("limits", "set", name="calm", calls="5", per="session")
    await keeper.do(
        "schedules", "create", name="yearly", app="agent", action="find", cron="0 0 1 1 *", params='{"a": 1}'
    )
    assert "Paused" in (await keeper.do("schedules/yearly", "pause")).text
    await keeper.do("schedules/yearly", "run")
    await shop.upstream.arrival()
    assert shop.upstream.received[0].headers["Authorization"] == "Bearer a-secret-value"
    assert (await shop.admin("GET", "limits", tenant=shop.name))[0]["rate"] == 5
    for path in ("credentials", "limits", "schedules/yearly"):
        await keeper.do(path, "delete")
        assert await shop.admin("GET", path.partition("/")[0], tenant=shop.name) == []


async def test_an_admin_manages_tenants_and_operators(shop):
    admin, name = await signed_in(shop), f"0{shop.name}"
    await admin.do("tenants", "create", name=name)
    await admin.do(f"tenants?edit={name}", "set", success_target="0.9")
    page = await admin.do("operators", "create", name=name, role="viewer", tenants=name)
    await admin.do(f"operators?edit={name}", "grant", role="maintainer", tenants=shop.name)
    await admin.do(f"operators?edit={name}", "revoke", name)
    await admin.do(f"tenants?edit={name}", "set", reviews="2")
    [tenant] = [each for each in await shop.admin("GET", "tenants") if each["name"] == name]
    assert (tenant["success_target"], tenant["reviews"]) == (0.9, 2)
    newcomer = await signed_in(shop, page.tree.xpath("//*[@id='token']//pre")[0].text)
    assert (await newcomer.open("tenants")).tree.xpath("//a[@class='name']/text()") == [shop.name]


def test_a_chart_breaks_its_line_where_nothing_was_measured():
    chart = charts.line([1.0, 0.5, None, 2.0], 1.0, str)
    assert (chart.lines, chart.dots, chart.target) == (["12.5,50.0 37.5,75.0"], [(87.5, 0)], 50)
    for worst in (0.0, 0.37, 0.99, 1.0):
        [(_, y)] = charts.line([worst], 0.995, str, share=True).dots
        assert 0 <= y <= 100


async def test_an_admin_retires_a_silent_node(shop):
    node = await silent_node(shop)

    await (await signed_in(shop)).do("nodes", "retire", node)

    assert {each["id"]: each["state"] for each in await shop.admin("GET", "nodes")}[node] == "retired"
