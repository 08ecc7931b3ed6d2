"""The official suite's scenarios for clients, with the gateway as the client of each one's server."""

import json
import re
from fnmatch import fnmatch
from pathlib import Path

from aiohttp import web

from tests.connectors.mcp_support import register
from tests.support.browser import browser
from tests.support.connections import AUTH, Person
from tests.support.gateway import AdminRefused, new_tenant
from tests.support.node import MCP_PEERS, node
from tests.support.services import free_port, program

SUITE = "node_modules/@modelcontextprotocol/conformance/dist/index.js"
PAGE = (Path(__file__).parents[2] / "docs/reference/mcp-sign-in.md").read_text()
LEFT = re.findall(r"`([^`]+)`", "".join(re.findall(r"^\|[^|]+", PAGE.partition("## Conformance")[2], re.M)))


async def sign_in(shop, url, context):
    client = {key: context[key] for key in ("client_id", "client_secret") if key in context}
    await shop.credential("crm", {"type": "oauth2_user", "resource": url} | client)
    ann = Person(shop, await shop.new_app("*", name="portal", vouch_for_users=True), "ann")
    keys = {"auth": AUTH, "pin_as": {"app": "portal", "user": "ann"}}
    try:
        await register(shop, {"base_url": url}, **keys)
    except AdminRefused as refusal:
        link = re.search(r"http\S+/me/connect/\w+", str(refusal))[0]
    async with browser() as theirs:
        page = await theirs.press(await theirs.open(link), "Connect")
    if page.status == 200:
        await ann.confirm(link, page.tree.get_element_by_id("code").text)
    return ann, keys


async def play(shop, scenario, url, context):
    caller, keys = await sign_in(shop, url, context) if scenario.startswith("auth/") else (shop, {})
    actions = (await register(shop, {"base_url": url}, **keys))["connectors"][0]["actions"]
    calls = [(f"up.{each['name']}", each["arguments"]) for each in context.get("toolCalls", [])]
    samples = {"up.add_numbers": {"a": 1, "b": 2}, "up.valid_tool": {"region": "north"}}
    if scenario == "json-schema-2020-12-preservation":
        listed = (await shop.request("GET", "/v1/tools"))[1]["tools"]
        [schema] = [each["input_schema"] for each in listed if each["action"].endswith("2020_12_tool")]
        calls = [("up.json_schema_echo", {"schema": schema})]
    for name, params in calls or [(each["name"], samples.get(each["name"], {})) for each in actions]:
        await caller.invoke(name, params)


async def test_the_scenarios_that_fit(gateway, upstream, tmp_path):
    played = {}

    async def as_the_client(request):
        form = await request.post()
        if not any(fnmatch(form["scenario"], pattern) for pattern in LEFT):
            played[form["scenario"]] = None
            async with new_tenant(gateway, upstream) as shop:
                try:
                    await play(shop, form["scenario"], form["url"], json.loads(form["context"] or "{}"))
                except AdminRefused as refusal:
                    # Some scenarios want one, and the suite's checks say which.
                    played[form["scenario"]] = str(refusal)
        return web.Response()

    app = web.Application()
    app.router.add_post("/", as_the_client)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port := free_port()).start()
    fields = {"scenario": "$MCP_CONFORMANCE_SCENARIO", "context": "$MCP_CONFORMANCE_CONTEXT", "url": "$1"}
    form = " ".join(f'--data-urlencode "{key}={value}"' for key, value in fields.items())
    (client := tmp_path / "client.sh").write_text(
        f"exec {program('curl')} -fsS {form} http://127.0.0.1:{port}/"
    )
    try:
        options = ("--suite", "all", "--timeout", "120000", "-o", tmp_path)
        await node(
            MCP_PEERS,
            "--import",
            "./loopback.js",
            SUITE,
            "client",
            "--command",
            f"sh {client}",
            *options,
            version=22,
        )
    finally:
        await runner.cleanup()

    failed = {}
    for scenario, refusal in played.items():
        [found] = tmp_path.glob(f"{scenario}-2???-*/checks.json")
        checks = json.loads(found.read_text())
        bad = [
            (each["id"], each.get("errorMessage"))
            for each in checks
            if each["status"] in ("FAILURE", "WARNING")
        ]
        if bad or not any(each["status"] == "SUCCESS" for each in checks):
            failed[scenario] = bad, refusal
    assert not failed, json.dumps(failed, indent=1)
    # A scenario whose server does not start never asks for its client.
    assert len(played) == 33
