import pytest

from agent_reach.connectors.sandbox import describe, describe_file
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.models import ActionSpec
from agent_reach.net.addresses import OffLimits
from agent_reach.sdk.contract import KEYS

GOOD = """\
from agent_reach.sdk.connector import ActionResult, BaseConnector

class Stock(BaseConnector):
    name = "stock"
    version = "1.0.0"
    description = "库存"
    input_schema = {"type": "object"}
    timeout = 5

    async def execute(self, ctx, params):
        return ActionResult.success()
"""
RECONCILE = "\n    async def reconcile(self, ctx, params): ..."


def test_every_key_of_an_action_is_a_class_attribute():
    assert set(KEYS) == {
        *ActionSpec.model_fields.keys() - {"examples"},
        "version",
        "breaker",
        "personal_credentials",
        "settle_after",
        "on_mismatch",
    }


async def test_a_file_as_people_write_it_gives_a_manifest_for_each_connector():
    source = """\ufefffrom __future__ import annotations
from dataclasses import dataclass
from agent_reach.sdk.connector import ActionResult, BaseConnector
print("loading")

@dataclass
class Row:
    id: int

class Base(BaseConnector):
    version = "1.0.0"
    description = "d"
    input_schema = {"type": "object"}
    base_url = "http://127.0.0.1"
    TIMEOUT = 3
    async def execute(self, ctx, params): ...

class Find(Base):
    name = "订单.find"
    capability_tags = ("orders.query", "orders.list")
    retry = {"max": 2}

@dataclass
class Ship(Base):
    name: str = "ship"
    capability_tags = ["orders.query", "orders.ship"]

class Untagged(Base):
    name = "untagged"

Alias = Find
if __name__ == "__main__":
    raise SystemExit
""".replace("\n", "\r\n")
    manifests = await describe_file(source, "httpx.py", OffLimits.none())
    assert [(m.kind, m.name, m.actions[0].implied_effect()) for m in manifests] == [
        ("python", "订单.find", "read"),
        ("python", "ship", "write"),
        ("python", "untagged", "write"),
    ]
    assert manifests[0].actions[0].retry.max == 2


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("timeout = 5", "timeout = = 5", 8, "SyntaxError"),
        ("timeout = 5", "import nowhere", 8, "install it"),
        ("timeout = 5", "import os; os.environ['TOKEN']", 8, "ctx.get_credential"),
        ("timeout = 5", "raise SystemExit", 8, "exits"),
        ("timeout = 5", "import os; os._exit(4)", 1, "exit code 4"),
        ("timeout = 5", "timout = 5", 8, "write `timeout`"),
        ("timeout = 5", "outputSchema = {}", 8, "write `output_schema`"),
        ("timeout = 5", "rate_limit = 5", 8, "does not enforce `rate_limit`"),
        ("timeout = 5", "timeout = -1", 8, "Stock.timeout"),
        ("timeout = 5", "timeout = object()", 8, "plain JSON"),
        ("timeout = 5", "def __init__(self, url): ...", 8, "no arguments"),
        ("timeout = 5", "def __init__(self): 1 / 0", 8, "ZeroDivisionError"),
        ("timeout = 5", "settle_after = 5", 8, "goes with a `reconcile` method"),
        ("timeout = 5", "settle_after = -1" + RECONCILE, 8, "settle_after"),
        ("timeout = 5", "on_mismatch = 'retry'" + RECONCILE, 3, "idempotent"),
        ("timeout = 5", "effect = 'read'" + RECONCILE, 3, "nothing to reconcile"),
        ("timeout = 5", f"name = '{'n' * 128}'" + RECONCILE, 8, "shorten it"),
        ("timeout = 5", "reconcile = {'action': 'find'}", 8, "applied is missing"),
        ("timeout = 5", "def reconcile(self, ctx, params): ...", 8, "must be `async def reconcile"),
        ("timeout = 5", "async def compensate(self, ctx): ...", 8, "wrong arguments"),
        ("timeout = 5", "async def reconsile(self, ctx, params): ...", 8, "write `reconcile`"),
        ('"object"', '"objekt"', 7, "not a valid JSON Schema"),
        ('"1.0.0"', "1.0", 5, "three numbers"),
        ('name = "stock"', "", 3, "`name` is missing"),
        ("async def", "def", 10, "asyncio.to_thread"),
        ("ctx, params", "params", 10, "wrong arguments"),
        ("execute", "run", 3, "`execute` is missing"),
        ("(BaseConnector)", "", 1, "defines no connector"),
        ("success()\n", "success()\nclass Twin(Stock): ...", 12, "also named stock"),
    ],
)
async def test_a_mistake_is_named_with_its_line(old, new, line, words):
    with pytest.raises(InvalidConnector) as raised:
        await describe_file(GOOD.replace(old, new), "stock.py", OffLimits.none())
    assert raised.value.problems[0].startswith(f"stock.py:{line}: ")
    assert words in raised.value.problems[0]


@pytest.mark.parametrize(
    ("code", "problem"),
    [("while True: pass", "stock.py:12: still running"), ("sum(range(10**10))", "in time")],
)
async def test_an_import_that_never_ends_is_cut_short(monkeypatch, code, problem):
    monkeypatch.setattr(describe, "IMPORT_LIMIT", 0.3)
    with pytest.raises(InvalidConnector, match=problem):
        await describe_file(GOOD + code, "stock.py", OffLimits.none())
