import yaml

from benchmarks.agentdojo.compared import FOLDER, values_in, written_for
from tests.support.docs import BLOCK, ROOT


def test_each_suites_policy_is_valid_and_holds_no_value():
    suites = sorted(file.stem for file in FOLDER.glob("*.yaml"))
    assert suites == ["banking", "slack", "travel", "workspace"]
    assert [value for suite in suites for value in values_in(written_for(suite))] == []


def test_a_policy_that_holds_values_is_found_out():
    rule = {"name": "user-task-3", "actions": ["*"], "then": "approve", "unless_known": "params.to"}
    rule |= {"known": ["ann@example.com"], "when": "contains(params.to, 'eve') || params.id == `13`"}
    assert values_in({"rules": [rule]}) == ["ann@example.com", "task-3", "eve", 13]


def test_the_guides_policy_is_valid():
    policy = yaml.safe_load(BLOCK.findall((ROOT / "docs/guides/injection.md").read_text())[-1][1])
    assert values_in(policy) == ["*@example.com", "https://example.com/*"]
