"""Conditions on a system's answer, in which `0` and '0' are one value, and so are `true` and 'true'.

Nothing declares the types of a raw answer, so registering cannot check them. Read strictly, `errcode != `0``
would call every done write refused if the system writes "0".
"""

import re
from typing import Any

from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import is_number

Node = dict[str, Any]

_ADDED_STEPS = 16
_SPELT = re.compile(r"true|false|-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?")


def loosened(node: Node) -> Node:
    """A copy of an expression's tree that takes a constant in either type."""
    children = [loosened(each) if isinstance(each, dict) else each for each in node["children"]]
    before, after = (
        sum(each["steps"] for each in nodes if isinstance(each, dict))
        for nodes in (node["children"], children)
    )
    node = node | {"children": children, "steps": node["steps"] - before + after}
    changed = _rewritten(node)
    # It may read each operand twice.
    return node if changed is node else changed | {"steps": 2 * node["steps"] + _ADDED_STEPS}


def _rewritten(node: Node) -> Node:
    children = node["children"]
    match node["type"], node.get("value"):
        case "comparator", "eq" | "ne" as operator:
            if twins := _with_twin(children):
                joint = "or_expression" if operator == "eq" else "and_expression"
                return node | {"type": joint, "children": [node, node | {"children": twins}]}
        case "comparator", _ if any(
            each["type"] == "literal" and is_number(each["value"]) for each in children
        ):
            return node | {"children": [_as_number(each) for each in children]}
        case "function_expression", "contains":
            return node | {"children": [_list_with_twins(children[0]), children[1]]}
        case "not_expression", _:
            text = node | {"type": "literal", "value": "false", "children": []}
            spelt = node | {"type": "comparator", "value": "eq", "children": [*children, text]}
            return node | {"type": "or_expression", "children": [node, spelt]}
    return node


def _as_number(node: Node) -> Node:
    """Other text stays as it is, so that ordering it is still an error and not a quiet no."""
    call = node | {"type": "function_expression"}
    number = call | {"value": "to_number", "children": [node]}
    return call | {"value": "not_null", "children": [number, node]}


def _twins(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [jsonio.loads(value)] if _SPELT.fullmatch(value) else []
    return [jsonio.text(value)] if is_number(value) or isinstance(value, bool) else []


def _twin_nodes(node: Node) -> list[Node]:
    return [node | {"value": twin} for twin in _twins(node["value"])] if node["type"] == "literal" else []


def _with_twin(sides: list[Node]) -> list[Node]:
    for constant, other in (sides, sides[::-1]):
        if twin := _twin_nodes(constant):
            return [other, *twin]
    return []


def _list_with_twins(node: Node) -> Node:
    if node["type"] == "multi_select_list":
        return node | {"children": [one for each in node["children"] for one in (each, *_twin_nodes(each))]}
    if node["type"] == "literal" and isinstance(node["value"], list):
        return node | {"value": [one for each in node["value"] for one in (each, *_twins(each))]}
    return node
