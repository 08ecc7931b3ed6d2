"""Typing mistakes that would otherwise pass unnoticed, or be blamed on something else."""

import pytest

from agent_reach.cli.apps import create_app, grant
from agent_reach.cli.output import CommandError
from agent_reach.connectors.kinds import load_manifest
from agent_reach.identity.tenants import no_such_tenant
from agent_reach.importers.writing import yaml_text
from agent_reach.manifest.documents import read_document, read_foreign_document
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.expressions import check_expression
from agent_reach.policy.files import read_policy


def load(field):
    head = "kind: http\nname: crm\nversion: 1.0.0\nbase_url: http://127.0.0.1:9000\nactions:\n"
    action = "- name: pay\n  description: Pay.\n  request: {method: POST, path: /pay}\n"
    return load_manifest(f"{head}{action}  input_schema: {{properties: {{a: {field}}}}}", "m.yaml")


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ("{maximun: 100}", "did you mean maximum?"),
        ("{max: 100}", "did you mean maximum?"),
        ("{items: {anyOf: [{requried: [b]}]}}", "did you mean required?"),
        ("{min_length: 1}", "did you mean minLength?"),
        ("{sensitive: true}", "did you mean x-sensitive?"),
        ("{type:string}", "colon and a space"),
        ("{type：string}", "ASCII colon"),
        ("{description: A city, such as Oslo}", "put quotes around"),
        ("{type: object, b: {type: string}}", "under `properties`"),
        ("{enum: [北京，上海]}", "the list enum has a fullwidth comma"),
        ("{required: [a, b、c]}", "the list required has an ideographic comma"),
        ("{description: 备注，type: string}", "Line 9 has a fullwidth comma"),
    ],
)
def test_a_slip_in_a_schema_is_refused_with_its_line(field, cause):
    with pytest.raises(InvalidConnector, match=r"^m\.yaml:9: ") as refusal:
        load(field)
    assert cause in str(refusal.value)


def test_what_only_looks_like_a_slip_passes():
    load("{nullable: true, x-unit: {type: a}, example: {type: a}, default: null, const: {maximun: 1}}")
    load("{x-format: money, x-enum: [a], discriminator: null}")
    load("{properties: {maximun: {}, max: {}}, description: 好，很好, enum: [是，已付, 否]}")


def test_a_rule_is_not_lost_to_a_chinese_comma():
    rule = "rules:\n- name: r\n  actions: [pay]\n  then: deny\n  groups: "
    with pytest.raises(InvalidConnector, match=r"p\.yaml:5: the list groups has a fullwidth comma"):
        read_policy(rule + "[财务，销售]", "p.yaml")
    for one in ("['财务，销售']", "\n  - 财务，销售"):
        assert read_policy(rule + one, "p.yaml").rules[0].groups == ["财务，销售"]


def test_an_import_keeps_an_item_with_a_chinese_comma():
    imported = read_foreign_document("enum: [是，已付]", "api.yaml")
    assert read_document(yaml_text(imported), "m.yaml") == {"enum": ["是，已付"]}


@pytest.mark.parametrize(
    ("source", "fix"),
    [("params.vip等级 > `1`", 'as in "vip等级"'), ("params.a == “甲”", "201C"), ("params.a ＞ `1`", "FF1E")],
)
def test_an_expression_says_how_to_write_what_is_not_ascii(source, fix):
    with pytest.raises(ValueError, match=fix):
        check_expression(source, ["params"])


@pytest.mark.parametrize(("command", "scope"), [(create_app, "a.get,b.*"), (grant, "a.get，b.*")])
def test_scopes_are_not_joined_by_commas(command, scope):
    with pytest.raises(CommandError, match=r"--scope a\.get --scope 'b\.\*'"):
        command("bot", "shop", [scope])


def test_a_mistyped_tenant_is_looked_for_before_it_is_made():
    message = str(no_such_tenant("shpo"))
    assert message.index("tenant list") < message.index("tenant create")
