"""Each user's own accounts. The OpenID provider signs people in, and is also the system's OAuth server."""

import asyncio
import json
import sqlite3
from contextlib import closing

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from agent_reach import Client
from tests.api.world import new_operator, send
from tests.connectors import mcp_support
from tests.support.browser import browser
from tests.support.connections import (
    AUTH,
    TYPED,
    Person,
    callback_of,
    code_for,
    connect_gitea,
    customers,
    employees,
    gitea_credential,
    provider_credential,
)
from tests.support.gateway import AdminRefused, Tenant, action, new_tenant
from tests.support.upstream import answer, eventually, hang_up
from tests.workflows import flows

PEEK = """
from agent_reach import ActionResult, BaseConnector

class Peek(BaseConnector):
    name = "peek"
    version = "1.0.0"
    description = "Asks for the credential."
    input_schema = {"type": "object"}

    async def execute(self, ctx, params):
        return ActionResult.success({"lent": await ctx.get_credential("crm") is not None})
"""

OWN = """
from agent_reach import ActionResult, BaseConnector

class Own(BaseConnector):
    name = "own"
    version = "1.0.0"
    description = "Acts as the user."
    input_schema = {"type": "object"}
    personal_credentials = ["crm"]

    async def execute(self, ctx, params):
        token = await ctx.get_credential("crm")
        if "revoked" in token:
            return ActionResult.fail(status_code=401, message="Who is that?")
        return ActionResult.success({"of": token[-3:], "token": token})
"""


async def at_provider(shop, idp, *actions, count=1, **keys):
    provider = await provider_credential(shop, idp)
    await shop.register(action("get", "GET"), *actions, auth=AUTH, **keys)
    return provider, *await employees(shop, idp, count)


def token_in(received):
    return received.headers["Authorization"].removeprefix("Bearer ")


async def whose(shop, idp, token):
    async with shop.http.get(f"{idp.issuer}/me", headers={"Authorization": f"Bearer {token}"}) as response:
        return (await response.json()).get("sub")


async def revoke(shop, provider, token):
    """The provider ends the whole grant with its access token."""
    auth = {"Authorization": aiohttp.encode_basic_auth(provider["client_id"], provider["client_secret"])}
    async with shop.http.post(
        provider["revoke_url"], data={"token": token}, headers=auth, raise_for_status=True
    ):
        pass


def refusing(*tokens):
    return lambda received: web.json_response({}, status=401 if token_in(received) in tokens else 200)


async def test_two_people_open_issues_in_gitea_under_their_own_names(shop, idp, gitea):
    await gitea_credential(shop, gitea)
    accounts = [gitea.new_user(), gitea.new_user()]
    repository = gitea.repository(accounts[0], "plans")
    gitea.call("PUT", f"{repository}/collaborators/{accounts[1].name}", {"permission": "write"})
    auth = {"type": "bearer", "credential": "gitea"}
    await shop.register(action("open", path=f"/api/v1{repository}/issues"), base_url=gitea.url, auth=auth)
    for person, account in zip(await employees(shop, idp, 2), accounts, strict=True):
        call = {"name": "open", "params": {"title": person.id}, "idempotency_key": person.id}
        refused = await person.invoke(**call)
        assert (refused.status, refused.error.details["credential"]) == ("rejected", "gitea")
        async with browser(person.id) as theirs:
            await connect_gitea(theirs, refused.error.details["url"], account)
        assert (await person.invoke(**call)).data["user"]["login"] == account.name
    assert len(gitea.call("GET", f"{repository}/issues").json()) == 2


async def test_a_call_without_a_user_or_a_grant_is_refused_before_anybody_is_asked(shop):
    ann, _ = await customers(shop, action("pay", approval=True))
    assert (await shop.invoke("get", user_id="ann")).error.code == "forbidden"
    reply = await ann.invoke("pay")
    assert (reply.status, reply.error.code, reply.task_id) == ("rejected", "connection_required", None)
    assert (
        reply.error.details["url"] in reply.error.message and reply.error.details["url"] == await ann.link()
    )
    assert not shop.upstream.received and not await shop.admin("GET", "tasks", tenant=shop.name)


async def test_a_forwarded_link_or_address_connects_nobody(shop, idp):
    _, ann, bob = await at_provider(shop, idp, count=2)
    link, back = await ann.link(), callback_of(shop, "crm")
    async with browser(ann.id) as hers, browser(bob.id) as his:
        assert (await his.open(link)).status == 403
        page = await hers.open(link)
        assert "crm" in page.text and "helper" in page.text
        assert "连接你的 crm 账号" in (await hers.open(link, headers={"Accept-Language": "zh"})).text
        assert (await hers.press(page, "Connect", csrf="forged")).status == 403
        authorize = (await hers.press(page, "Connect", stop_at="http://localhost")).url
        assert (await his.open(authorize)).status == 403

        own = (await hers.press(page, "Connect", stop_at=back)).url
        other = (await his.press(await his.open(await bob.link()), "Connect", stop_at=back)).url
        assert (await his.open(own)).status == 403
        assert (await his.open(own.update_query(state=other.query["state"]))).status == 502
        assert await ann.link() and await bob.link()

        own = (await hers.press(page, "Connect", stop_at=back)).url
        assert (await hers.open(own.update_query(iss="http://127.0.0.1:1"))).status == 403
        assert (await hers.open(own.without_query_params("iss"))).status == 403
        assert (await hers.open(str(own).replace("/crm/", "/other/"))).status == 403
        assert (await hers.open(own)).status == 200
        assert (await hers.open(own)).status == 403 and (await hers.open(link)).status == 404
    assert (await ann.invoke("get")).ok and await bob.link()
    assert await whose(shop, idp, token_in(shop.upstream.received[0])) == ann.id


async def test_a_vouched_user_is_connected_only_when_their_own_app_says_it_was_them(shop):
    ann, bob = await customers(shop)
    link, other_app = await ann.link(), await shop.new_app("*", vouch_for_users=True)
    code = await code_for(link, "the-token-of-bob")
    assert await ann.link()
    assert (await ann.confirm(link, "guessed"))[0] == 403
    assert (await Person(shop, other_app, "ann").confirm(link, code))[0] == 404
    assert (await Person(shop, shop.app, "ann").confirm(link, code))[0] == 403
    assert (await bob.confirm(link, code))[0] == 403
    assert (await ann.confirm(link, code))[0] == 403
    code = await code_for(link, "the-token-of-ann")
    assert await ann.confirm(link, code) == (200, {"credential": "crm", "user_id": "ann"})
    assert (await ann.confirm(link, code))[0] == 200 and (await bob.confirm(link, code))[0] == 404
    assert (await ann.invoke("get")).ok and token_in(shop.upstream.received[0]) == "the-token-of-ann"
    assert await bob.link()
    assert (await Person(shop, other_app, "ann").invoke("get")).status == "rejected"


async def test_the_code_goes_back_to_the_apps_own_page(shop):
    home = "http://127.0.0.1:1/back"
    ann, _ = await customers(shop, provider=TYPED | {"return_urls": {"portal": home}})
    link = await ann.link()
    async with browser() as hers:
        page = await hers.open(f"{link}?state=s1")
        assert (await hers.press(page, "Connect", secret="short")).status == 400
        query = (await hers.press(page, "Connect", secret="the-token-of-ann", stop_at=home)).url.query
    assert (query["connection_id"], query["state"]) == (URL(link).name, "s1")
    assert (await ann.confirm(link, query["code"]))[0] == 200


async def test_tokens_are_scrubbed_and_cached_reads_stay_with_their_account(shop):
    ann, bob = await customers(shop, action("mine", "GET", cache_ttl=60))
    shop.upstream.on(
        "/mine", lambda got: web.json_response({"echo": token_in(got), "of": token_in(got)[-3:]})
    )
    await ann.enter("the-token-of-ann"), await bob.enter("the-token-of-bob")
    for person in (ann, bob, ann):
        reply = await person.invoke("mine")
        assert reply.data == {"echo": "[redacted]", "of": person.id}
    assert len(shop.upstream.received) == 2
    shop.upstream.on("/get", answer(status=401))
    await ann.enter("her-other-one", await ann.link())
    assert (await ann.invoke("mine")).data["of"] == "one"
    assert "the-token-of" not in shop.gateway.log + json.dumps(await shop.trace(reply.trace_id))


async def test_a_revoked_grant_asks_again_and_harms_nobody_else(shop, idp):
    keys = {"breaker": {"failures": 1}, "health_check": {"path": "/get"}}
    provider, ann, bob = await at_provider(shop, idp, action("add"), action("shut", "GET"), count=2, **keys)
    await ann.connect(), await bob.connect()
    await ann.invoke("get")
    await revoke(shop, provider, token := token_in(shop.upstream.received[-1]))
    shop.upstream.on("/add", refusing(token))
    shop.upstream.on("/shut", answer(status=403))
    reply = await ann.invoke("add", idempotency_key="k")
    assert (reply.status, reply.error.code) == ("rejected", "connection_required")
    assert (await ann.task(reply.task_id))["state"] == "FAILED"
    assert (await ann.invoke("get")).status == "rejected"
    assert (await bob.invoke("shut")).error.code == "upstream_auth"
    assert (await bob.invoke("get")).ok
    await ann.connect(link=reply.error.details["url"])
    assert (await ann.invoke("add", idempotency_key="k")).ok
    assert not await shop.admin("GET", "alerts", tenant=shop.name)


async def test_two_nodes_refresh_once_and_both_honour_a_disconnect(
    postgres_gateway, own_gateway, upstream, idp
):
    second = own_gateway(env=postgres_gateway.env | {"AGENT_REACH_ADMIN_TOKEN": postgres_gateway.admin_token})
    async with new_tenant(postgres_gateway, upstream) as shop:
        _, ann = await at_provider(shop, idp)
        await ann.connect()
        there = Tenant(second, upstream, shop.http)

        async def served():
            return (await ann.invoke("get", on=there)).ok

        await eventually(served)
        seen = {token_in(upstream.received[-1])}
        # A refresh token that is used twice, or is not the newest, ends the grant.
        for count in (2, 3):
            upstream.on("/get", refusing(*seen))
            replies = await asyncio.gather(*(ann.invoke("get", on=node) for node in (shop, there) * 4))
            seen = set(map(token_in, upstream.received))
            assert all(each.ok for each in replies) and len(seen) == count
        last = token_in(upstream.received[-1])
        upstream.on("/get", lambda _: web.json_response({"echo": last}))
        assert (await ann.invoke("get", on=there)).data == {"echo": "[redacted]"}
        assert await whose(shop, idp, last) == ann.id
        assert "Withdraw" not in (await ann.disconnect()).text
        assert await whose(shop, idp, last) is None

        async def refused():
            return (await ann.invoke("get", on=there)).status == "rejected"

        await eventually(refused)


async def test_grants_go_to_no_new_endpoint_and_end_with_their_credential(shop, idp):
    provider, ann = await at_provider(shop, idp)
    await ann.connect()
    for change in (
        {"token_url": f"{shop.upstream.url}/token"},
        {"revoke_url": shop.upstream.url},
        {"client_id": "x"},
    ):
        await shop.credential("crm", provider | change)
        assert await ann.link()
    assert not shop.upstream.received
    await shop.credential("crm", provider | {"scope": "openid email"})
    assert (await ann.invoke("get")).ok
    await shop.admin("DELETE", "credentials/crm", tenant=shop.name)
    await shop.credential("crm", provider)
    assert await ann.link()


async def test_a_write_in_doubt_is_settled_only_under_the_account_that_sent_it(shop, idp):
    rule = {"action": "get", "params": "{id: params.id}", "applied": "data.there"}
    _, ann = await at_provider(
        shop, idp, action("add", reconcile=rule), action("put", "PUT", effect="idempotent")
    )
    await ann.connect()
    for path in ("/add", "/put"):
        shop.upstream.on(path, hang_up)
    shop.upstream.on("/get", answer(status=500))
    write, repeatable = await ann.invoke("add", {"id": 1}), await ann.invoke("put", idempotency_key="k")
    assert write.status == repeatable.status == "unknown"

    async def reconnected_as(account):
        await ann.disconnect()
        shop.upstream.on("/get", answer({"there": True}))
        shop.upstream.on("/put", answer({}))
        await ann.connect(account)
        await shop.admin("POST", f"tasks/{write.task_id}/reconcile")
        again = await ann.invoke("put", idempotency_key="k")
        return (await ann.task(write.task_id))["state"], again.status

    sent = len(shop.upstream.at("/put"))
    assert await reconnected_as(await idp.person(shop.http)) == ("UNKNOWN", "unknown")
    assert len(shop.upstream.at("/put")) == sent
    assert await reconnected_as(ann.id) == ("SUCCEEDED", "success")


@pytest.mark.parametrize("reconnects", [False, True])
async def test_a_queued_task_whose_grant_has_gone_fails_unsent(shop, reconnects):
    ann, _ = await customers(shop, action("pay", approval=True))
    await ann.enter("the-token-of-ann")
    held = await ann.invoke("pay")
    shop.upstream.on("/get", answer(status=401))
    link = await ann.link()
    if reconnects:
        await ann.enter("her-other-one", link)
    await shop.admin("POST", f"approvals/{held.task_id}/approve", {})
    result = (await ann.task(held.task_id, 20))["result"]
    code = "connection_changed" if reconnects else "connection_required"
    assert (result["status"], result["error"]["code"]) == ("system_error", code)
    assert not shop.upstream.at("/pay")


async def test_a_workflow_waits_for_each_connection_and_undoes_under_the_users_account(shop):
    ann, _ = await customers(
        shop, action("add", compensate={"action": "drop"}), action("drop"), action("fail")
    )
    steps = [{"id": "a", "action": "add"}, {"id": "b", "action": "fail", "needs": ["a"]}]
    run = {"name": "both", "description": "Does both.", "input_schema": {"type": "object"}, "steps": steps}
    flow = {"kind": "workflow", "name": "flows", "version": "1.0.0", "actions": [run]}
    await shop.register_file("flows.json", json.dumps(flow))
    shop.upstream.on("/add", refusing("a-revoked-token"))
    shop.upstream.on("/fail", answer(status=422))
    task_id, used = (await ann.invoke("both", wait=0)).task_id, []

    async def new_link():
        result = (await ann.task(task_id))["result"]
        url = (result["meta"] or {}).get("connection", {}).get("url")
        return url not in used and url and url in result["warnings"][0] and not used.append(url)

    for secret in ("a-revoked-token", "the-token-of-ann"):
        await eventually(new_link)
        await ann.enter(secret, used[-1])
    assert (await ann.task(task_id, 20))["state"] == "FAILED"
    sent = [(each.path, token_in(each)) for each in shop.upstream.received]
    assert sent == [
        ("/add", "a-revoked-token"),
        *((path, "the-token-of-ann") for path in ("/add", "/fail", "/drop")),
    ]


@pytest.mark.parametrize("undo", ["drop", "undoing"])
async def test_a_write_is_not_undone_under_another_account(shop, undo):
    def flow(name, *steps):
        run = {"name": name, "description": "Runs.", "input_schema": {"type": "object"}, "steps": steps}
        return shop.register_file(
            "flow.json", json.dumps({"kind": "workflow", "name": name, "version": "1.0.0", "actions": [run]})
        )

    ann, _ = await customers(shop, action("drop"), action("pay", approval=True))
    await flow("undoing", {"id": "a", "action": "drop"})
    await shop.register(action("add", compensate={"action": undo}), name="adder", auth=AUTH)
    await flow("both", {"id": "a", "action": "add"}, {"id": "b", "action": "pay", "needs": ["a"]})
    await ann.enter("the-token-of-ann")
    task_id = (await ann.invoke("both", wait=0)).task_id
    [held] = await eventually(lambda: shop.admin("GET", "approvals", tenant=shop.name))
    shop.upstream.on("/get", answer(status=401))
    await ann.enter("her-other-one")
    await shop.admin("POST", f"approvals/{held['task_id']}/reject", {"reason": "No."})
    assert (await ann.task(task_id, 20))["result"]["status"] == "partial"
    assert not shop.upstream.at("/drop")


async def test_a_link_expires(shop):
    ann, _ = await customers(shop)
    link = await ann.link()
    code = await code_for(link, "the-token-of-ann")
    with closing(sqlite3.connect(shop.gateway.home / "gateway.db", timeout=30)) as database, database:
        database.execute("UPDATE connection_link SET expires_at = 1 WHERE id = ?", [URL(link).name])
    async with browser() as hers:
        assert (await hers.open(link)).status == 404
    assert (await ann.confirm(link, code))[0] == 404 and await ann.link() != link


async def test_a_maintainer_who_replaces_an_admins_credential_gets_no_grants(shop):
    ann, _ = await customers(shop)
    await ann.enter("the-token-of-ann")
    token, url = (
        (await new_operator(shop, "maintainer"))["token"],
        f"{shop.gateway.admin_url}/admin/v1/credentials",
    )
    body = {"tenant": shop.name, "name": "crm", "connectors": ["*"], "provider": TYPED}
    assert (await send(shop, token, "POST", url, json=body)).status == 200
    assert await ann.link()


async def test_a_schedule_runs_under_its_users_account(shop):
    ann, bob = await customers(shop, action("add"))
    await ann.enter("the-token-of-ann"), await bob.enter("the-token-of-bob")
    [user] = await eventually(lambda: shop.admin("GET", "users", tenant=shop.name, q="bob"))
    order = {"tenant": shop.name, "name": "yearly", "app": "portal", "action": "add", "cron": "0 0 1 1 *"}
    await shop.admin("POST", "schedules", order | {"user_key": user["key"]})
    await shop.admin("POST", "schedules/yearly/run", tenant=shop.name)
    await shop.upstream.arrival()
    assert token_in(shop.upstream.received[0]) == "the-token-of-bob"


async def test_a_python_connector_is_lent_no_users_token_that_it_does_not_list(shop):
    ann, _ = await customers(shop)
    await ann.enter("the-token-of-ann")
    await shop.register_file("peek.py", PEEK)
    assert (await ann.invoke("peek")).data == {"lent": False}


async def test_a_connector_that_keeps_its_login_gets_no_users_token(shop):
    mail = {"kind": "smtp", "name": "mail", "version": "1.0.0", "host": "127.0.0.1", "port": 1}
    mail |= {"from": "a@example.com", "auth": {"credential": "crm"}}
    mail["actions"] = [{"name": "send", "description": "Sends.", "input_schema": {"type": "object"}}]
    mail["actions"][0]["message"] = {"to": "'b@example.com'", "subject": "'Hello'", "text": "'Hello'"}
    await customers(shop)
    with pytest.raises(AdminRefused, match="would keep one user's"):
        await shop.register_file("mail.json", json.dumps(mail))


async def test_each_user_has_their_own_session_with_an_mcp_server(shop, tmp_path):
    async with mcp_support.http_server(tmp_path) as server:
        await shop.credential("crm", "the-operators-token")
        await mcp_support.register(shop, server.where, auth=AUTH)
        assert (await shop.invoke("up.act")).ok
        ann, bob = await customers(shop)
        for person in (ann, bob):
            await person.enter(f"the-token-of-{person.id}")
        for number, person in enumerate((ann, bob, ann, bob)):
            assert (await person.invoke("up.act", {"say": str(number)})).ok
    used = {
        (each["Mcp-Session-Id"], each["Authorization"])
        for each in server.requests
        if "Mcp-Session-Id" in each
    }
    assert len(used) == len(dict(used)) == 4


async def test_an_operator_disconnects_a_user(shop):
    ann, bob = await customers(shop)
    await ann.enter("the-token-of-ann"), await bob.enter("the-token-of-bob")

    async def is_listed():
        return len(await shop.admin("GET", "users", tenant=shop.name)) == 2

    await eventually(is_listed)
    done = shop.gateway.cli("user", "disconnect", "ann", "--tenant", shop.name, "--json")
    assert json.loads(done.stdout)["disconnected"] == [{"credential": "crm", "revoked": False}], done.stderr
    assert await ann.link() and (await bob.invoke("get")).ok


async def test_the_sdk_confirms_a_connection(shop):
    ann, _ = await customers(shop)
    link = await ann.link()
    async with Client(
        shop.gateway.url, app_id=ann.app["app_id"], app_secret=ann.app["app_secret"], default_tenant=shop.name
    ) as reach:
        code = await code_for(link, "the-token-of-ann")
        assert (await reach.confirm_connection(URL(link).name, user_id="ann", code=code))[
            "credential"
        ] == "crm"
    assert (await ann.invoke("get")).ok


@pytest.mark.parametrize("name", ["get", "add", "put"])
async def test_a_revocation_that_a_call_finds_is_refused_and_traced_as_a_first_call_is(shop, name):
    ann, _ = await customers(shop, action("add"), action("put", "PUT", effect="idempotent"))
    await ann.enter("a-revoked-token")
    shop.upstream.on(f"/{name}", answer(status=401))
    status, reply = await shop.request("POST", "/v1/invoke", ann.app, ann.proof, json={"action": name})
    assert (status, reply["status"], reply["error"]["code"]) == (403, "rejected", "connection_required")

    async def traced():
        listed = await shop.admin("GET", "traces", tenant=shop.name)
        return [each["status"] for each in listed if each["trace_id"] == reply["trace_id"]]

    assert await eventually(traced) == ["rejected"]


async def test_a_revocation_after_an_attempt_in_doubt_is_no_refusal(shop):
    ann, _ = await customers(shop, action("put", "PUT", effect="idempotent", retry={"max": 3}))
    await ann.enter("the-token-of-ann")
    shop.upstream.on("/put", lambda _: web.Response(status=500 if len(shop.upstream.received) == 1 else 401))
    reply = await ann.invoke("put")
    assert (reply.status, reply.error.code) == ("unknown", "connection_required")


async def test_a_python_connector_that_lists_the_credential_runs_under_each_users_own(shop):
    ann, bob = await customers(shop)
    await shop.register_file("own.py", OWN)
    await ann.enter("the-token-of-ann", await ann.link("own")), await bob.enter("a-revoked-token")
    assert (await ann.invoke("own")).data == {"of": "ann", "token": "[redacted]"}
    assert (await shop.invoke("own")).error.code == "forbidden"
    reply = await bob.invoke("own")
    assert (reply.status, reply.error.code) == ("rejected", "connection_required")


async def test_a_command_runs_under_each_users_own(shop):
    ann, bob = await customers(shop)
    run = {"name": "own", "description": "Runs.", "input_schema": {"type": "object"}}
    run["run"] = ["sh", "-c", 'printf %s "${TOKEN##*-}"']
    manifest = {"kind": "command", "name": "tool", "version": "1.0.0", "credentials": {"TOKEN": "crm"}}
    await shop.register_file("tool.json", json.dumps(manifest | {"actions": [run]}))
    for person in (ann, bob):
        await person.enter(f"the-token-of-{person.id}", await person.link("own"))
        assert (await person.invoke("own")).data == person.id


@pytest.mark.parametrize("awaited", ["connection", "approval"])
async def test_a_workflow_that_needs_its_user_gives_the_link_before_the_wait_ends(shop, idp, awaited):
    await shop.credential("crm", TYPED)
    [ann] = await employees(shop, idp)
    if awaited == "connection":
        await shop.register(action("add"), auth=AUTH)
    else:
        await shop.register(action("add", approval={"approvers": ["caller"]}))
    run = {"name": "flow", "description": "Runs.", "input_schema": {"type": "object"}}
    flow = {"kind": "workflow", "name": "flows", "version": "1.0.0"}
    flow["actions"] = [run | {"steps": [{"id": "a", "action": "add"}]}]
    await shop.register_file("flows.json", json.dumps(flow))
    reply = await asyncio.wait_for(ann.invoke("flow", wait=60), 30)
    assert reply.status == "accepted" and reply.meta[awaited]["url"] in reply.warnings[0]


@pytest.mark.parametrize(("first", "last"), [("get", "add"), ("getting", "add"), ("get", "adding")])
async def test_a_workflow_does_not_go_on_under_another_account(shop, first, last):
    ann, _ = await customers(shop, action("add"))
    await shop.register(action("pause", approval=True), name="shared")
    await flows.flow(shop, flows.step("get"), name="getting")
    await flows.flow(shop, flows.step("add"), name="adding")
    await flows.flow(
        shop, flows.step(first), flows.step("pause", needs=[first]), flows.step(last, needs=["pause"])
    )
    await ann.enter("the-token-of-ann")
    task_id = (await ann.invoke("flow", wait=0)).task_id
    [held] = await eventually(lambda: shop.admin("GET", "approvals", tenant=shop.name))
    shop.upstream.on("/get", answer(status=401))
    await ann.enter("her-other-one")
    await shop.admin("POST", f"approvals/{held['task_id']}/approve", {})
    result = (await ann.task(task_id, 20))["result"]
    assert not shop.upstream.at("/add")
    assert "another account" in result["error"]["message"]


@pytest.mark.parametrize("order", [("add", "pause", "flaky"), ("flaky", "pause", "add")])
async def test_a_steps_fallback_and_the_other_steps_are_held_to_one_account(shop, order):
    ann, _ = await customers(shop, action("add"), action("spare"))
    await shop.register(
        action("pause", approval=True),
        action("flaky", fallback={"action": "spare"}),
        name="shared",
        retry={"max": 0},
    )
    shop.upstream.on("/flaky", answer(status=429))
    await flows.flow(shop, *map(flows.step, order))
    await ann.enter("the-token-of-ann")
    task_id = (await ann.invoke("flow", wait=0)).task_id
    [held] = await eventually(lambda: shop.admin("GET", "approvals", tenant=shop.name))
    shop.upstream.on("/get", answer(status=401))
    await ann.enter("her-other-one")
    await shop.admin("POST", f"approvals/{held['task_id']}/approve", {})
    assert (await ann.task(task_id, 20))["state"] == "FAILED"
    assert [token_in(each) for each in shop.upstream.at("/add") + shop.upstream.at("/spare")] == [
        "the-token-of-ann"
    ]


async def test_a_job_is_polled_under_its_own_account_or_not_at_all(shop):
    poll = {"action": "status", "done": "data.done", "interval": 0.1}
    ann, bob = await customers(shop, action("job", deferred={"poll": poll}), action("status", "GET"))
    await ann.enter("the-token-of-ann"), await bob.enter("the-token-of-bob")
    shop.upstream.on(
        "/status",
        lambda got: web.json_response({"done": True}, status=401 if "ann" in token_in(got) else 200),
    )
    hers, his = [(await person.invoke("job", wait=0)).task_id for person in (ann, bob)]
    assert (await bob.task(his, 20))["state"] == "SUCCEEDED"
    await eventually(lambda: "the-token-of-ann" in map(token_in, shop.upstream.at("/status")))
    await ann.enter("her-other-one", await ann.link("status"))

    async def refused():
        return "connection_changed" in json.dumps(await shop.admin("GET", f"tasks/{hers}"))

    await eventually(refused)
    assert (await ann.task(hers))["state"] == "WAITING"
    assert "her-other-one" not in map(token_in, shop.upstream.received)


async def test_a_fallback_runs_under_the_users_own_account_or_not_at_all(shop):
    ann, bob = await customers(shop)
    await shop.register(action("down", "GET", fallback={"action": "get"}), name="shared", retry={"max": 0})
    shop.upstream.on("/down", answer(status=500))
    await ann.enter("the-token-of-ann")
    assert (await ann.invoke("down")).degraded
    reply = await bob.invoke("down")
    assert reply.status == "system_error" and "connection_required" in reply.warnings[0]
    assert [token_in(each) for each in shop.upstream.at("/get")] == ["the-token-of-ann"]
