import json
import re
from collections import Counter
from pathlib import Path

import pytest

from agent_reach.connectors.kinds import load_manifest
from agent_reach.manifest.models import Manifest
from agent_reach.tools.lint import lint
from tests.support.gateway import AdminRefused, action

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "src/agent_reach/demo/connectors"
OUTPUT = {"type": "object", "properties": {"id": {"type": "string"}}}


def findings(*tools):
    actions = [{"output_schema": OUTPUT} | each for each in tools]
    return lint([Manifest(kind="http", name="crm", version="1.0.0", actions=actions)])["findings"]


def rules(*tools):
    return [finding["rule"] for finding in findings(*tools)]


@pytest.mark.parametrize(
    "text",
    [
        "Does stuff.",
        "Handles various data operations",
        "TODO",
        "Query customers",
        "处理相关数据",
        "查询客户",
        "…",
    ],
)
def test_a_vague_description(tool, text):
    assert rules(tool("customer.query", text)) == ["vague_description"]


@pytest.mark.parametrize("text", ["Look up a customer's level by id.", "按编号查询客户的姓名和等级。"])
def test_a_short_clear_description_passes(tool, text):
    assert rules(tool("customer.query", text)) == []


def test_undescribed_params_are_those_that_a_model_sees_and_must_guess(tool):
    line = {"properties": {"qty": {"type": "integer"}, "parts": {"$ref": "#/$defs/Line"}}}
    params = {
        "ref": {"type": "string"},
        "any": True,
        "size": {"enum": ["S", "L"]},
        "by": {"type": "string"},
        "day": {"anyOf": [{"$ref": "#/$defs/Day"}, {"type": "null"}]},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}},
    }
    order = tool("order.create", "Place an order with a supplier.", params, bind={"by": "caller.user_id"})
    order["input_schema"]["$defs"] = {"Line": line, "Day": {"description": "Such as 2026-01-31"}}
    assert [each["message"] for each in findings(order)] == ['No description for "ref", "any", "lines.qty".']


@pytest.mark.parametrize(
    ("name", "schema", "flagged"),
    [
        ("instruction", {"description": "Anything."}, True),
        ("指令", {"description": "任意内容"}, True),
        ("command", {}, True),
        ("text", {"description": "What to do, in natural language."}, True),
        ("text", {"description": "用自然语言描述的操作"}, True),
        ("command", {"enum": ["start", "stop"]}, False),
        ("delivery_instructions", {"description": "A note for the driver."}, False),
        ("query", {"description": "Words to search for."}, False),
    ],
)
def test_free_text_instructions(tool, name, schema, flagged):
    found = rules(tool("erp.do", "Change an order in the ERP.", {name: {"type": "string"} | schema}))
    assert ("free_text_param" in found) == flagged


@pytest.mark.parametrize(
    ("one", "other", "flagged"),
    [
        (
            "customer.get Get a customer's details by id.",
            "client.fetch Fetch customer information by id.",
            True,
        ),
        ("customer.get 根据编号查询客户信息", "client.fetch 通过编号获取客户详情", True),
        ("order.create Place an order for a buyer.", "order.delete Place an order for a buyer.", True),
        ("user.enable Enable a user's login account.", "user.disable Disable a user's login account.", False),
        ("order.get 根据编号查询一个订单", "order.delete 根据编号删除一个订单", False),
        ("order.get Get one order by its id.", "invoice.get Get one invoice by its id.", False),
        ("order.get Get an order by id.", "order.old Get an order by id, if order.get cannot.", False),
    ],
)
def test_confusable_pairs(tool, one, other, flagged):
    assert rules(tool(*one.split(" ", 1)), tool(*other.split(" ", 1))) == ["confusable_tools"] * flagged


@pytest.mark.parametrize("name", ["metatool", "acebench-zh"])
def test_well_described_public_tools_raise_few_findings(public_set, name):
    tools, _ = public_set(name)
    assert max(Counter(rules(*tools)).values(), default=0) <= 0.02 * len(tools)


def test_the_docs_example_needs_no_gateway_and_no_variables(gateway, tmp_path):
    blocks = dict(
        re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/reference/search.md").read_text(), re.S | re.M)
    )
    (tmp_path / "erp.yaml").write_text(blocks["yaml"], encoding="utf-8-sig")
    done = gateway.cli(*blocks["sh"].split()[1:], cwd=tmp_path, env={"AGENT_REACH_HOME": str(tmp_path)})
    assert (done.returncode, done.stdout) == (1, blocks["text"])


def test_the_demos_manifests_pass():
    files = [file for file in DEMO.glob("*.yaml") if "credential" not in file.name]
    texts = [file.read_text().replace("${BUSINESS_URL}", "http://127.0.0.1:9000") for file in files]
    assert lint([load_manifest(text.replace("${SMTP_PORT}", "25"), "demo.yaml") for text in texts]) == {
        "actions": 14,
        "findings": [],
    }


def test_the_demos_python_file_passes_and_a_broken_file_is_named(gateway, tmp_path):
    done = gateway.cli("connector", "lint", DEMO / "stock.py", "--json")
    assert (done.returncode, json.loads(done.stdout)) == (0, {"actions": 1, "findings": []})

    (tmp_path / "crm.yaml").write_text("kind: htp\n")
    done = gateway.cli("connector", "lint", tmp_path / "crm.yaml")
    assert done.returncode == 1
    assert "crm.yaml:1: there is no kind htp" in done.stderr


async def test_a_registered_connector_is_compared_with_the_rest_of_its_tenant(shop):
    said = "Look up a customer's level by id."
    await shop.register(action("customer.get", description=said))
    await shop.register(action("client.get", description=said, output_schema=OUTPUT), name="erp")

    done = shop.gateway.cli("connector", "lint", "erp", "--tenant", shop.name, "--json")
    [finding] = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["action"], finding["rule"]) == (1, "client.get", "confusable_tools")
    assert "customer.get" in finding["message"]

    report = await shop.admin("GET", "lint", tenant=shop.name)
    assert [each["rule"] for each in report["findings"]] == ["missing_output_schema", "confusable_tools"]
    for query, cause in (({}, "--tenant"), ({"tenant": shop.name, "connector": "x"}, "no connector x")):
        with pytest.raises(AdminRefused, match=cause):
            await shop.admin("GET", "lint", **query)


def test_base64_in_a_result_is_flagged_until_it_is_a_file():
    def rules(**keys):
        document = {"kind": "http", "name": "crm", "version": "1.0.0", "base_url": "http://127.0.0.1:9"}
        described = action("get", description="Fetch an invoice with its signed PDF.", **keys)
        manifest = load_manifest(json.dumps(document | {"actions": [described]}), "crm.json")
        return [each["rule"] for each in lint([manifest])["findings"]]

    schema = {"properties": {"pdf": {"type": "string", "format": "byte"}}}
    assert rules(output_schema=schema) == ["base64_result"]
    assert rules(output_schema=schema, response={"file": ["pdf"]}) == rules(response={"file": True}) == []


def test_a_select_that_lists_fields_needs_no_output_schema(tool):
    listing = ["{id: id}", "data.{id: id}", "orders[].{id: id}", "orders[?open].{id: id}", "a[0] | {id: id}"]
    for select in [*listing, "orders", "orders[].lines", "{a: a}.a"]:
        order = tool("order.get", "Look up an order's state by id.")
        found = rules(order | {"output_schema": None, "response": {"select": select}})
        assert found == ([] if select in listing else ["missing_output_schema"]), select
