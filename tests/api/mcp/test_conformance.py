"""The official conformance suite. Whatever does not pass must be on the docs' list of what does not apply."""

import json
import re
from fnmatch import fnmatch
from pathlib import Path

from aiohttp import web

from tests.api.mcp.clients import NEW, OLD
from tests.support.gateway import action
from tests.support.node import MCP_PEERS, node
from tests.support.upstream import answer

PAGE = (Path(__file__).parents[3] / "docs/mcp.md").read_text()
SUITE = "node_modules/@modelcontextprotocol/conformance/dist/index.js"
ONLY_IN = {
    OLD: {"server-initialize", "ping"},
    NEW: {"server-stateless", "http-header-validation", "caching", "server-sse-multiple-streams"},
}
IN_BOTH = {
    "tools-list",
    "tools-call-simple-text",
    "tools-call-error",
    "json-schema-2020-12",
    "dns-rebinding-protection",
}
TEXT = {"type": "string"}
# The keywords that the suite looks for, under the names that it gives them.
CONTACT = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"city": TEXT}}},
    "properties": {
        "address": {"$ref": "#/$defs/address"},
        "contactMethod": TEXT,
        "phone": TEXT,
        "email": TEXT,
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


def with_key(shop):
    """The suite cannot send a key, so it goes through this relay, which changes nothing else."""

    async def relay(received):
        headers = received.headers.copy()
        headers["Authorization"] = f"Bearer {shop.app['api_key']}"
        url, options = f"{shop.gateway.url}/mcp", {"skip_auto_headers": ["Accept", "Content-Type"]}
        async with shop.http.request(
            received.method, url, headers=headers, data=received.body, **options
        ) as got:
            return web.Response(status=got.status, body=await got.read(), headers=got.headers)

    return relay


def does_not_apply(name):
    rows = re.findall(r"^\| (`.*?) \|", PAGE.partition("### What does not apply")[2], re.M)
    return any(fnmatch(name, pattern) for pattern in re.findall(r"`(.*?)`", " ".join(rows)))


async def test_the_scenarios_that_apply_pass(shop, era, tmp_path):
    shop.upstream.on("/mcp", with_key(shop))
    shop.upstream.on("/test_error_handling", answer({"message": "No."}, 400))
    await shop.register(
        action("test_simple_text", "GET"),
        action("test_error_handling", "GET"),
        action("json_schema_2020_12_tool", input_schema=CONTACT),
    )
    options = ["--url", f"{shop.upstream.url}/mcp", "--suite", "all", "--spec-version", era, "-o", tmp_path]
    done = await node(MCP_PEERS, SUITE, "server", *options, version=22)
    results = {
        re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]: json.loads(file.read_text())
        for file in tmp_path.glob("*/checks.json")
    }
    applying = IN_BOTH | ONLY_IN[era]
    assert applying <= results.keys(), done.stderr
    assert [name for name in results.keys() - applying if not does_not_apply(name)] == []
    for scenario in applying:
        checks = [check for check in results[scenario] if not does_not_apply(check["id"])]
        assert [check for check in checks if check["status"] in ("FAILURE", "WARNING")] == []
        assert any(check["status"] == "SUCCESS" and "wire" not in check["id"] for check in checks), scenario
        assert f"`{scenario}`" in PAGE
