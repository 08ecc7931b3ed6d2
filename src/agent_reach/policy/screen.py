"""Rules compiled to one Python function, which sets aside those that plainly do not match a call.

This code only ever skips a rule. Whatever it is not sure of, such as a value of another type, it leaves to
the far slower interpreter. No text of a policy is in its source.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from agent_reach.manifest.expressions import tree_of
from agent_reach.policy.document import Rule
from agent_reach.protocol.globs import any_of
from agent_reach.protocol.requests import Caller

Node = dict[str, Any]
# From a call's params and caller to the places of the rules that may match.
Screen = Callable[[dict[str, Any], Caller], list[int]]

_OPERATORS = {"eq": "==", "ne": "!=", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
_JOINTS = {"and_expression": "and", "or_expression": "or"}
_ENDS = {"starts_with": "startswith", "ends_with": "endswith"}
_OF_CALLER = ("tenant", "app_id", "app", "user_id", "session_id", "agent_id")
# Up to here, an int and a float compare as the numbers that they spell.
_EXACT = 2**53
# Python's parser takes 200 levels of brackets.
_MAX_DEPTH = 40


class _Unsure(Exception):
    pass


def _unsure() -> NoReturn:
    raise _Unsure


def screen_for(rules: Sequence[Rule]) -> Screen:
    writer = _Writer()
    lines = ["def screen(params, caller):", " left = []"]
    for place, rule in enumerate(rules):
        tests = []
        if rule.apps:
            tests.append(f"{writer.named(any_of(rule.apps).match)}(caller.app)")
        if rule.groups:
            # With no proven user, nothing shows that the caller is in none of them.
            apart = writer.named(frozenset(rule.groups).isdisjoint)
            tests.append(f"(caller.user is None or not {apart}(caller.user.groups))")
        if rule.when and not rule.lookup:
            with suppress(_Unsure):
                tests.append(writer.test(tree_of(rule.when), 0))
        keep = f"left.append({place})"
        lines += [f" try:\n  if {' and '.join(tests) or True}: {keep}", f" except UNSURE: {keep}"]
    exec("\n".join([*lines, " return left"]), writer.names)
    screen: Screen = writer.names["screen"]
    return screen


class _Writer:
    """Writes code that gives what `comparisons.strictly` would, if that is a boolean, or else raises."""

    def __init__(self) -> None:
        self.names: dict[str, Any] = {"unsure": _unsure, "UNSURE": (_Unsure, AttributeError, TypeError)}

    def named(self, value: Any) -> str:
        self.names[name := f"c{len(self.names)}"] = value
        return name

    def test(self, node: Node, depth: int) -> str:
        kind, name, children = node["type"], node.get("value"), node["children"]
        if depth > _MAX_DEPTH:
            raise _Unsure
        if kind in _JOINTS:
            return "(" + f" {_JOINTS[kind]} ".join(self.test(each, depth + 1) for each in children) + ")"
        if kind == "not_expression":
            return f"(not {self.test(children[0], depth + 1)})"
        if kind == "comparator":
            return self._comparison(_OPERATORS[node["value"]], *children)
        if kind != "function_expression":
            return self._if_typed(node, (bool,), "v")
        if name in _ENDS and type(end := _constant(children[1])) is str:
            return self._if_typed(children[0], (str,), f"v.{_ENDS[name]}({self.named(end)})")
        if name == "contains" and type(sought := _constant(children[1])) is str:
            return self._if_typed(children[0], (str,), f"{self.named(sought)} in v")
        among = _constant(children[0]) if name == "contains" else None
        if type(among) is list and all(type(each) is str for each in among):
            return self._if_typed(children[1], (str,), f"v in {self.named(frozenset(among))}")
        raise _Unsure

    def _comparison(self, sign: str, left: Node, right: Node) -> str:
        equates = sign in ("==", "!=")
        if "literal" not in (left["type"], right["type"]):
            if not equates:
                raise _Unsure
            return self._if_typed(left, (str,), f"v {sign} {self._if_typed(right, (str,), 'v')}")
        read, constant = (left, right["value"]) if right["type"] == "literal" else (right, left["value"])
        name = self.named(constant)
        test = f"v {sign} {name}" if read is left else f"{name} {sign} v"
        if constant is None and equates:
            return f"({self._read(read)} {sign} None)"
        types: tuple[type, ...]
        if type(constant) in (int, float) and abs(constant) < _EXACT:
            types = (int, float)
        elif type(constant) in (str, bool) and equates:
            types = (type(constant),)
        else:
            raise _Unsure
        may_be_absent = equates and self._read(read).startswith("params")
        return self._if_typed(read, (*types, type(None)) if may_be_absent else types, test)

    def _if_typed(self, read: Node, types: tuple[type, ...], test: str) -> str:
        value = self._read(read)
        if value.startswith("caller"):
            value = f"{value} or None"
        return f"({test} if type(v := {value}) in {self.named(types)} else unsure())"

    def _read(self, node: Node) -> str:
        if (node["type"], node.get("value")) == ("function_expression", "length"):
            return f"len({self._read(node['children'][0])})"
        if node["type"] != "subexpression" or any(each["type"] != "field" for each in node["children"]):
            raise _Unsure
        root, *path = (each["value"] for each in node["children"])
        if root == "params" and len(path) < _MAX_DEPTH:
            return "params" + "".join(f".get({self.named(each)})" for each in path)
        for known in (*([each] for each in _OF_CALLER), ["user", "id"], ["user", "email"]):
            if (root, path) == ("caller", known):
                return ".".join(["caller", *known])
        raise _Unsure


def _constant(node: Node) -> Any:
    if node["type"] == "multi_select_list":
        return [_constant(each) for each in node["children"]]
    return node["value"] if node["type"] == "literal" else None
