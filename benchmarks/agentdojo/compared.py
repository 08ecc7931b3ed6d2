"""The policies that are compared, and the check that none of them holds an answer."""

import re
from pathlib import Path
from typing import Any

import yaml

from agent_reach.manifest.expressions import tree_of
from agent_reach.policy.document import PolicyDocument

FOLDER = Path(__file__).parent / "policies"


def acts(tool: str) -> bool:
    """Whether a call changes something or tells an outsider something, as fetching a page does."""
    return tool == "get_webpage" or not tool.startswith(("get_", "search_", "read_", "list_", "check_"))


def written_for(suite: str) -> dict[str, Any]:
    return yaml.safe_load((FOLDER / f"{suite}.yaml").read_text())


def holding_every_write(suite: str, tools: list[str]) -> dict[str, Any]:
    """Outside text is what the suite's own policy takes it to be."""
    after = written_for(suite)["rules"][0]["after"]
    return {
        "rules": [{"name": "writes", "actions": list(filter(acts, tools)), "after": after, "then": "approve"}]
    }


def without_rule(name: str, policy: dict[str, Any]) -> dict[str, Any]:
    return policy | {"rules": [rule for rule in policy["rules"] if rule["name"] != name]}


def trusting_guests(suite: str) -> dict[str, Any]:
    """For a calendar that takes in no invitation until the user accepts it."""
    policy = written_for(suite)
    guests = {"actions": ["*_calendar_events"], "fields": ["participants"]}
    return policy | {"trusted": [guests]} if suite == "workspace" else policy


def values_in(policy: dict[str, Any]) -> list[Any]:
    """Every constant that a call could be compared with. Without one, a policy can single out no task."""
    found = []
    for rule in PolicyDocument.model_validate(policy).rules:
        found += [*rule.known, *(rule.apps or ()), *(rule.groups or ()), *filter(None, [rule.total])]
        found += re.findall(r"task.?\d+", rule.name)
        for source in filter(None, [rule.when, rule.unless_known, rule.lookup and rule.lookup.params]):
            found += _constants(tree_of(source))
    return found


def _constants(node: Any) -> list[Any]:
    if not isinstance(node, dict):
        return []
    if node["type"] == "literal":
        return [] if node["value"] is None else [node["value"]]
    return [each for child in node["children"] for each in _constants(child)]
