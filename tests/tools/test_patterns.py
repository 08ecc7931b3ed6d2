"""A pattern that a provider cannot compile would fail the model's whole request."""

import json

from agent_reach.api.mcp.schemas import travels_well
from agent_reach.tools.export.patterns import is_portable
from tests.importers.openapi.documents import content, document, fields, refused, sent, serve

BRACKET = r"^[a-zA-Z0-9@#%^&*()_+\-=[\]{}|;:,.<>?~`]*$"
LOOKAHEAD = r"^(?!\.)[a-z.]+$"


def test_only_what_every_engine_reads_is_portable():
    common = [
        "",
        r"^\d{4}-\d{2,}$",
        r"^(?:a|b)+?\.[^\s/\]]*$",
        r"[a-z_-]\b",
        r"\(\?=",
        "^[一-龥]+$",
        r"[+*?{]",
    ]
    rare = [BRACKET, LOOKAHEAD, "(?<=a)b", r"(a)\1", r"\p{L}", "(?<n>a)", "(?i)a", "a++", "(?>a)", "a{1001}"]
    rare += ["[^]", r"[\w-.]", "[a&&b]", r"a\Z", r"\u00e9", "{a}", "(a"]
    assert [each for each in common + rare if is_portable(each)] == common


async def test_it_is_left_out_of_tool_lists_and_still_enforced(shop):
    rules = {"a": BRACKET, "b": LOOKAHEAD, "c": "^c+$"}
    schema = fields(**{name: {"type": "string", "pattern": rule} for name, rule in rules.items()})
    await serve(shop, document(requestBody=content(schema)))
    for format in ("openai", "openai-responses", "anthropic", "gemini", "openapi"):
        listing = json.dumps((await shop.request("GET", f"/v1/tools?format={format}"))[1])
        assert listing.count('"pattern":') == 1 and '"pattern": "^c+$"' in listing, format
    assert not travels_well(schema) and travels_well(fields(c=schema["properties"]["c"]))
    assert (await sent(shop, {"a": "x[1]", "b": "a.b"})).json == {"a": "x[1]", "b": "a.b"}
    assert await refused(shop, {"a": "a b"}) and await refused(shop, {"b": ".a"})
