"""No route of either port is open, serves the wrong role or tenant, or changes anything unaudited."""

import hmac
import itertools
import json
import re
import time

import pytest
import pytest_asyncio

from agent_reach.console.pages import PAGES
from tests.api.routes import (
    AUDITED_AS,
    CHANGES_NOTHING,
    CONSOLE,
    CONSOLE_OPEN,
    HEADERS,
    OPEN,
    OPERATIONS,
    OWN_TOKEN,
    REQUESTS,
    ROUTES,
    add_a_line,
)
from tests.api.world import ANY_SECRET, new_operator, new_world, send
from tests.console.visitor import Visitor, signed_in
from tests.support.gateway import Gateway

pytestmark = pytest.mark.asyncio(loop_scope="module")
SOURCES = itertools.count(1)
ROLES = ["viewer", "approver", "maintainer", "admin"]
# By what a route needs, the roles that it refuses.
TOO_LITTLE = {
    "any": [],
    "viewer": ["approver"],
    "approver": ["viewer"],
    "maintainer": ROLES[:2],
    "admin": ROLES[:3],
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def world(tmp_path_factory):
    # Its own gateway, since some routes act on every tenant.
    gateway = Gateway(
        tmp_path_factory.mktemp("gateway"), env={"AGENT_REACH_TRUSTED_PROXIES": "127.0.0.1"}
    ).start()
    try:
        async with new_world(gateway) as world:
            ours, theirs = world.ours, world.theirs
            world.staff = {role: await new_operator(ours, role) for role in ROLES}
            both = {"role": "maintainer", "tenants": [world.partner]}
            await ours.admin("POST", f"operators/{world.staff['maintainer']['name']}/grant", both)
            world.stranger = await new_operator(theirs, "maintainer")
            world.neighbour = await new_operator(theirs, "maintainer")
            grant = {"role": "viewer", "tenants": [ours.name]}
            await ours.admin("POST", f"operators/{world.neighbour['name']}/grant", grant)
            world.former = await new_operator(ours, "admin")
            await ours.admin("POST", f"operators/{world.former['name']}/revoke", {"admin": True})
            world.disabled = await new_operator(ours, "admin")
            await ours.admin("POST", f"operators/{world.disabled['name']}/disable")
            world.unscoped = await ours.new_app()
            world.disabled_app = await ours.new_app("*")
            await ours.admin("POST", f"apps/{world.disabled_app['app_id']}/disable")
            yield world
    finally:
        gateway.stop()


class Trial:
    """One request that would succeed, sent under one identity after another."""

    def __init__(self, world, route, request):
        self.world, self.route, self.request = world, route, request
        self.names_ours = any(each in json.dumps(request) for each in world.private)

    async def send(self, token, **query):
        gateway, request = self.world.ours.gateway, self.request
        url = (gateway.admin_url if self.route.admin_port else gateway.url) + request["path"]
        options = {"params": request["query"] | query, "json": request["json"]}
        # Said to be from a new address each time, or the many wrong tokens would be slowed.
        headers = HEADERS | {"X-Forwarded-For": f"2001:db8:{next(SOURCES):x}::1"}
        return await send(self.world.ours, token, self.route.method, url, headers, **options)

    async def unidentified(self, token):
        answer = await self.send(token)
        if answer.status != 401:
            problem = (
                f"{self.route} answered {answer.status} to no valid identity. Guard it, unless that is meant."
            )
            add_a_line(problem, "OPEN", f'"{self.route}",')

    async def outsider(self, token, **query):
        """They may have an answer about their own tenant, but nothing of ours."""
        answer = await self.send(token, **query)
        # Their own traces name the tool that their app was refused.
        asked = json.dumps([self.request, query, self.route.admin_port and self.world.things["tool"]])
        told = [each for each in self.world.private if each in answer.text and each not in asked]
        assert not told, f"{self.route} told an outsider of {told}. Filter by `warrant.tenants(tenant)`."
        if self.names_ours or self.world.ours.name in query.values():
            self.expect(answer, denied(answer), "must refuse an outsider")
        return answer

    def expect(self, answer, holds, what):
        problem = f"{self.route} {what}, but answered {answer.status} {answer.text[:400]}\nto {self.request}."
        if not holds and answer.status in (400, 404, 409, 422):
            line = f'"{self.route}": {{"path": {{...}}, "query": {{...}}, "json": {{...}}}},'
            add_a_line(f"{problem} It needs a request that succeeds.", "REQUESTS", line)
        assert holds, problem

    async def audited(self):
        """But for drafts that earlier tests left, which lapse at any moment."""
        entries = await self.world.ours.admin("GET", "audit", limit=20)
        return [each for each in entries if (each["actor"], each["change"]) != ("(gateway)", "draft.end")]


def denied(answer):
    # MCP refuses inside a 200.
    return answer.status in (403, 404) or any(
        f'"{code}"' in answer.text for code in ("unknown_action", "forbidden")
    )


@pytest.mark.parametrize("route", [each for each in ROUTES if str(each) not in OPEN], ids=str)
async def test_a_route_serves_only_its_own_role_and_tenant(world, route):
    anonymous = Trial(world, route, {"path": route.path, "query": {}, "json": None})
    await anonymous.unidentified(None)
    if str(route) in OWN_TOKEN:
        anonymous.request |= await world.fill({"path": route.path.replace("{task_id}", "<task>")})
        for token in (world.ours.app["api_key"], world.staff["admin"]["token"]):
            await anonymous.unidentified(token)
        return

    trial = Trial(world, route, await world.fill(route.template()))
    for token in (None, "ark_wrong", world.ours.app["app_secret"]):
        await trial.unidentified(token)
    await (try_operators if route.admin_port else try_apps)(world, route, trial)


async def try_apps(world, route, trial):
    for token in (world.staff["admin"]["token"], world.disabled_app["api_key"]):
        await trial.unidentified(token)
    for app in (world.theirs.app, world.unscoped):
        await trial.outsider(app["api_key"])
    answer = await trial.send(world.ours.app["api_key"])
    trial.expect(answer, answer.status < 300 and not denied(answer), "must serve its app")


async def try_operators(world, route, trial):
    changes = route.method != "GET" and str(route) not in CHANGES_NOTHING
    assert not (changes and route.role in ("any", "viewer")), "Ask for a higher role, or say `audited=False`."
    trail = await trial.audited()

    for token in (world.ours.app["api_key"], world.ours.app["app_secret"], world.disabled["token"]):
        await trial.unidentified(token)
    for role in TOO_LITTLE[route.role]:
        answer = await trial.send(world.staff[role]["token"])
        assert answer.status == 403, f"{route} answered {answer.status} to a {role}"
    takes_tenant = any(each["name"] == "tenant" and each["in"] == "query" for each in route.parameters)
    queries = [{}, {"tenant": world.ours.name}] if takes_tenant else [{}]
    if takes_tenant and "tenant" not in trial.request["query"]:
        queries.append({"tenant": world.theirs.name})
    for query in queries:
        await trial.outsider(world.former["token"], **query)
        answer = await trial.outsider(world.stranger["token"], **query)
        if trial.names_ours and route.role != "admin":
            assert answer.status == 404, "Another tenant's things must seem not to exist."
        if route.role in ("approver", "maintainer") and (
            trial.names_ours or world.ours.name in query.values()
        ):
            answer = await trial.send(world.neighbour["token"], **query)
            assert denied(answer), f"{route} served one who maintains only another tenant."
    assert [
        each for each in await trial.audited() if each not in trail and each["tenant"] == world.ours.name
    ] == []

    # Last, and with the same request, so that the refusals above are known to be for the identity alone.
    operator = world.staff["approver" if route.role == "any" else route.role]
    began, trail = time.time(), await trial.audited()
    answer = await trial.send(operator["token"])
    trial.expect(answer, answer.status < 300, f"must serve a {route.role}")
    entries = [each for each in await trial.audited() if each not in trail and each["actor"] != "(gateway)"]
    if route.method == "GET":
        assert not ANY_SECRET.search(answer.text)
    if operation := OPERATIONS.get(str(route)):
        assert route.misfits(answer.status, answer) == []
        names = {entry["change"] for entry in entries}
        if operation.audited:
            assert AUDITED_AS.get(operation.name, operation.name) in names, (
                "Keep an `Audit`, or say `audited=False`."
            )
        else:
            assert not names
    for entry in entries:
        assert entry["actor"] == operator["name"]
        assert began <= entry["created_at"] <= time.time()
        assert entry["before"] is not None or entry["after"] is not None
        assert not ANY_SECRET.search(json.dumps(entry))
        if route.role != "admin":
            assert entry["tenant"] in (world.ours.name, world.partner), "Give the `Audit` its tenant."


@pytest.mark.parametrize("route", [each for each in CONSOLE if str(each) not in CONSOLE_OPEN], ids=str)
async def test_a_console_route_needs_a_session_and_keeps_to_its_role_and_tenant(world, route):
    ours, nobody = world.ours, Visitor(world.ours.http, world.ours.gateway.admin_url)
    path = await world.fill(re.sub(r"(\w+)s/\{\w+\}", r"\1s/<\1>", route.path))
    for token in ("", ours.app["api_key"], world.staff["admin"]["token"]):
        seen = await nobody.request(route.method, path, {"Authorization": f"Bearer {token}"}, follow=False)
        assert (seen.status, seen.html) == (303, ""), f"{route} answered without a session."
        assert seen.location.startswith("/console/sign-in")

    viewer, stranger = [
        await signed_in(ours, each["token"]) for each in (world.staff["viewer"], world.stranger)
    ]
    if route.method == "GET":
        for query in ({}, {"tenant": ours.name}):
            seen = await stranger.request("GET", path, params=query)
            # Their own traces name the tool that their app was refused.
            asked = f"{path}{query}{world.things['tool']}"
            assert not [each for each in world.private if each in seen.html and each not in asked]
        assert not ANY_SECRET.search((await viewer.request("GET", path)).html)
        return
    if path.endswith("sign-out"):
        return
    admin = await signed_in(ours)
    assert (await admin.request("POST", path, data={"do": "create"})).status == 403, "It needs no CSRF token."
    trail = await ours.admin("GET", "audit", actor=world.staff["viewer"]["name"])
    # A viewer is offered no form, but can work out its token from their cookie.
    [secret] = [value for name, value in viewer.cookies.items() if "session" in name]
    form = {"csrf": hmac.new(secret.encode(), b"csrf", "sha256").hexdigest(), "id": "x", "name": "x"}
    form |= {"tenant": ours.name, "text": "x", "verdict": "approve", "confirmed": "on"}
    for verb in (verb for page in PAGES if f"/console{page.path}" == route.path for verb in page.actions):
        seen = await viewer.request("POST", path, data=form | {"do": verb})
        assert "earlier session" not in seen.problem
        assert seen.status == 403 or "needs the role" in seen.text, f"A viewer may {verb} at {route}."
    assert await ours.admin("GET", "audit", actor=world.staff["viewer"]["name"]) == trail


async def test_an_approver_may_do_nothing_else():
    theirs = {each.name for each in OPERATIONS.values() if each.role in ("any", "approver")}
    assert {name for name in theirs if not name.startswith("approval.")} == {"operator.whoami"}


async def test_the_tables_have_every_documented_route_and_no_other(world):
    known, gateway = set(map(str, ROUTES)), world.ours.gateway
    for url in (gateway.url, gateway.admin_url):
        paths = (await send(world.ours, None, "GET", f"{url}/openapi.json")).json["paths"]
        assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} <= known
    assert set(map(str, CONSOLE)) >= CONSOLE_OPEN
    assert {*OPEN, *OWN_TOKEN, *REQUESTS} <= known
