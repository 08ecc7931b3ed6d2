"""The official conformance suite, with a server behind the gateway. The docs name all that is left."""

import itertools
import json
import re
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from aiohttp import web

from tests.api.mcp.suite_server import TOOLS, serving_suite
from tests.connectors.mcp_support import register
from tests.support.node import MCP_PEERS, node

PAGE = (Path(__file__).parents[3] / "docs/reference/mcp.md").read_text().partition("\n## Conformance")[2]
SUITE = "node_modules/@modelcontextprotocol/conformance/dist/index.js"


def with_key(shop):
    """The suite cannot send a key, so it goes through this relay, which changes nothing else."""

    async def relay(received):
        headers = received.headers.copy()
        headers["Authorization"] = f"Bearer {shop.app['api_key']}"
        url, options = f"{shop.gateway.url}/mcp", {"skip_auto_headers": ["Accept", "Content-Type"]}
        async with shop.http.request(
            received.method, url, headers=headers, data=received.body, **options
        ) as got:
            response = web.StreamResponse(status=got.status, headers=got.headers)
            await response.prepare(received.request)
            with suppress(ConnectionError):
                async for chunk in got.content.iter_any():
                    await response.write(chunk)
            return response

    return relay


async def behind_the_gateway(shop, server):
    """Its tools keep their own names. So do prompts and resources, which no other connector has."""
    overrides = {"*": {"effect": "read"}} | {name: {"name": name} for name in TOOLS}
    await register(shop, server.where, overrides=overrides, resources=True, prompts=["test_*"])
    await register(shop, server.where, name="extra", tools=["greet"], prompts=["extra"])
    switches = itertools.cycle(["disable", "enable"])
    server.on_trigger = lambda _: shop.admin(
        "POST", f"connectors/extra/{next(switches)}", {}, tenant=shop.name
    )


def left_out(heading):
    """The patterns in the first column of that table."""
    table = PAGE.partition(f"| {heading} | Why |")[2].partition("\n\n")[0]
    return re.findall(r"`(.*?)`", " ".join(re.findall(r"^\| (`.*?) \|", table, re.M)))


def is_among(name, heading):
    return any(fnmatch(name, pattern) for pattern in left_out(heading))


def faults_in(checks):
    failed = [each for each in checks if each["status"] in ("FAILURE", "WARNING")]
    return {
        each["id"]: each.get("errorMessage") for each in failed if not is_among(each["id"], "Single checks")
    }


async def run(shop, folder, *options):
    url = f"{shop.upstream.url}/mcp"
    done = await node(MCP_PEERS, SUITE, "server", "--url", url, *options, "-o", folder, version=22)
    results = {
        re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]: json.loads(file.read_text())
        for file in folder.glob("*/checks.json")
    }
    assert results, done.stdout + done.stderr
    return results


async def test_every_scenario_passes_but_those_that_the_docs_name(shop, era, tmp_path):
    shop.upstream.on("/mcp", with_key(shop))
    async with serving_suite() as server:
        await behind_the_gateway(shop, server)
        results = await run(shop, tmp_path, "--requirements", era)
        # Some checks allow an answer only 0.6 s, which a busy machine can miss.
        if faults_in(results.get(scenario := "server-stateless", ())):
            results |= await run(shop, tmp_path / "again", "--scenario", scenario, "--spec-version", era)
    wrong, passed = {}, 0
    for scenario, checks in results.items():
        ran = any(each["status"] == "SUCCESS" and "wire" not in each["id"] for each in checks)
        if is_among(scenario, "Scenarios"):
            if ran and not faults_in(checks):
                wrong[scenario] = "It passes, so take it off the docs' list."
        elif unnamed := faults_in(checks):
            wrong[scenario] = unnamed
        elif not ran:
            wrong[scenario] = "None of its checks ran."
        else:
            passed += 1
    assert not wrong, json.dumps(wrong, indent=1)
    assert f"| {era} | {passed} of {len(results)} |" in PAGE
