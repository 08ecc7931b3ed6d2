"""JMESPath expressions, checked when a connector is registered so that they do not fail on a call."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from jmespath.exceptions import JMESPathError, LexerError
from pydantic import AfterValidator

from agent_reach.manifest.interpreter import FUNCTIONS, interpret, parse
from agent_reach.manifest.loose_types import loosened
from agent_reach.manifest.steps import OutOfSteps
from agent_reach.protocol import jsonio

# In these nodes only the first child reads the expression's own input; the others read that child's value.
CHAINS = {"subexpression", "index_expression", "projection", "value_projection", "filter_projection", "pipe"}
# The functions that read an HTTP answer's head, with the number of their arguments.
_OF_THE_HEAD = {"header": 1, "status": 0}


class ExpressionError(ValueError):
    """An expression could not be evaluated. The message never holds the data."""


class OverBudgetError(ExpressionError):
    """Nothing is wrong with the data's types, so no default value may stand in for the result."""


@lru_cache(maxsize=65536)
def _compile(source: str) -> Any:
    return parse(source)


@lru_cache(maxsize=65536)
def _loose_tree(source: str) -> dict[str, Any]:
    return loosened(_compile(source).parsed)


def evaluate(source: str, data: Any, *, loose: bool = False) -> Any:
    """With `loose`, a number or boolean equals the text that spells it."""
    return evaluate_tree(_loose_tree(source) if loose else _compile(source).parsed, source, data)


def evaluate_tree(tree: dict[str, Any], source: str, data: Any) -> Any:
    try:
        return interpret(tree, data)
    except (OutOfSteps, RecursionError):
        shown = source if len(source) <= 200 else f"{source[:199]}…"
        raise OverBudgetError(f"`{shown}` takes too many steps, or gives too much, for this data") from None
    except (JMESPathError, TypeError, ValueError, ArithmeticError):
        raise ExpressionError(f"`{source}` met a value of a type that it cannot use") from None


def json_of(source: str, facts: Any, *, loose: bool = False) -> Any:
    """JMESPath can give what cannot be stored, such as `&name`. Raises `ExpressionError`."""
    try:
        return jsonio.trusted_loads(jsonio.dumps(evaluate(source, facts, loose=loose)))
    except (TypeError, UnicodeError):
        raise ExpressionError(f"`{source}` does not give JSON") from None


def tree_of(source: str) -> dict[str, Any]:
    tree: dict[str, Any] = _compile(source).parsed
    return tree


def root_fields(source: str) -> set[str]:
    """The fields that the expression reads directly from its input."""
    return set(_roots(_compile(source).parsed))


def reads_input(source: str) -> bool:
    return any(True for _ in _below(_compile(source).parsed, None))


def head_functions(source: str) -> set[str]:
    """Which of `header` and `status` the expression calls."""
    nodes = _nodes(_compile(source).parsed)
    return {node["value"] for node in nodes if node["type"] == "function_expression"} & _OF_THE_HEAD.keys()


@lru_cache(maxsize=4096)
def params_read(source: str) -> frozenset[str]:
    """The names that the expression gives to `param`."""
    calls = (node for node in _nodes(_compile(source).parsed) if node["type"] == "function_expression")
    return frozenset(node["children"][0]["value"] for node in calls if node["value"] == "param")


def keys_given(source: str) -> list[str]:
    """The keys of the objects that the expression spells out as its result."""
    keys, pending = [], [_compile(source).parsed]
    while pending:
        node = pending.pop()
        if node["type"] == "multi_select_dict":
            keys += [pair["value"] for pair in node["children"]]
        elif node["type"] == "or_expression":
            pending += node["children"]
        elif node["type"] in ("and_expression", "subexpression", "pipe"):
            pending.append(node["children"][-1])
    return keys


def texts_in(source: str) -> set[str]:
    """Its constant texts, among which are the names that it gives to `header`."""
    nodes = _nodes(_compile(source).parsed)
    return {node["value"] for node in nodes if node["type"] == "literal" and isinstance(node["value"], str)}


def field_path(source: str) -> list[str] | None:
    """The names in an expression such as `a.b.c`, which is far cheaper to follow by hand. Else None."""
    tree = _compile(source).parsed
    steps = tree["children"] if tree["type"] == "subexpression" else [tree]
    return [step["value"] for step in steps] if all(step["type"] == "field" for step in steps) else None


def fields_below(source: str, root: str) -> set[str] | None:
    """The fields of `root` that the expression reads, or None if it takes `root` as a whole."""
    fields = set(_below(_compile(source).parsed, root))
    return None if None in fields else {name for name in fields if name is not None}


def expression(*roots: str, head: bool = False, paging: bool = False) -> AfterValidator:
    """Marks a manifest field as an expression that may read `roots`, or anything if none is given.

    With `head`, it may call `header()` and `status()`, and with `paging`, `param()` and `next_link()`.
    """
    return AfterValidator(lambda source: check_expression(source, roots, head=head, paging=paging))


def check_expression(source: str, roots: Collection[str], *, head: bool = False, paging: bool = False) -> str:
    try:
        nodes = list(_nodes(_compile(source).parsed))
    except (JMESPathError, RecursionError) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        fix = "Numbers go in backticks, and text in 'quotes'"
        if isinstance(error, LexerError) and not error.lexer_value.isascii():
            fix = _beyond_ascii(source, error.lexer_position) or fix
        elif {"and", "or", "not", "in", "="}.intersection(source.lower().split()):
            fix += ". Write && for and, || for or, ! for not, == for =, and contains(LIST, ITEM) for in"
        elif "params" in roots and (slot := re.search(r"\{ *(?:params\.)?([A-Za-z_]\w*) *\}", source)):
            fix = f"An expression has no {{…}} to fill in: write params.{slot[1]}"
        raise ValueError(f"not a JMESPath expression ({cause}). {fix}") from None
    for node in nodes:
        if node["type"] == "function_expression" and node["value"] in ("param", "next_link"):
            _check_page_function(node["value"], node["children"], paging)
        elif node["type"] == "function_expression":
            _check_function(node["value"], len(node["children"]), head)
        elif node["type"] == "field" and node["value"] in ("true", "false", "null"):
            raise ValueError(
                f"{node['value']} is read as a field's name; write `{node['value']}`, in backticks"
            )
        elif node["type"] == "comparator" and node["children"][1]["type"] == "field":
            name = node["children"][1]["value"]
            if f'"{name}"' in source:
                raise ValueError(f"\"{name}\" is read as a field's name; write '{name}' to compare with text")
    if roots and (strangers := root_fields(source).difference(roots)):
        name = min(strangers)
        raise ValueError(
            f"there is no {name} here; start from {' or '.join(roots)}, or write \"'{name}'\" for text"
        )
    return source


def _beyond_ascii(source: str, position: int) -> str | None:
    """The fix for the character at which the expression stops being readable."""
    character = source[position : position + 1]
    if character.isascii():
        return None
    if not character.isalnum() or unicodedata.normalize("NFKC", character).isascii():
        return f"Type the plain ASCII character in place of U+{ord(character):04X}. Text goes in 'quotes'"
    word = next(each[0] for each in re.finditer(r"\w+", source) if each.end() > position)
    return f"Put a name that is not ASCII in double quotes, as in \"{word}\", and text in 'single' ones"


def _check_page_function(name: str, arguments: list[dict[str, Any]], allowed: bool) -> None:
    if not allowed:
        raise ValueError(f"{name}() exists only in `response.next` and `response.total`")
    given = [(each["type"], type(each.get("value"))) for each in arguments]
    if given != ([("literal", str)] if name == "param" else []):
        raise ValueError("write next_link(), or param('name') with the name in single quotes")


def _check_function(name: str, given: int, head: bool) -> None:
    if name in _OF_THE_HEAD:
        if not head:
            raise ValueError(f"{name}() exists only in `response` and `deferred`")
        if given != _OF_THE_HEAD[name]:
            raise ValueError("write status(), or header('Name')")
        return
    function = FUNCTIONS.get(name)
    if function is None:
        raise ValueError(f"JMESPath has no function {name}()")
    signature = function["signature"]
    if given < len(signature) or (given > len(signature) and not signature[-1].get("variadic")):
        raise ValueError(f"{name}() takes {len(signature)} arguments, not {given}")


def _children(node: dict[str, Any]) -> list[dict[str, Any]]:
    return [child for child in node["children"] if isinstance(child, dict)]


def _nodes(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield node
    for child in _children(node):
        yield from _nodes(child)


def _roots(node: dict[str, Any]) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] != "expref":
        for child in _children(node)[: 1 if node["type"] in CHAINS else None]:
            yield from _roots(child)


def _below(node: dict[str, Any], root: str | None) -> Iterator[str | None]:
    """With `root` None, the node's input is already the root. A None in the result stands for all of it."""
    children = _children(node)
    if node["type"] in ("current", "identity"):
        yield None
    elif node["type"] == "field":
        if root is None:
            yield node["value"]
        elif node["value"] == root:
            yield None
    elif (
        node["type"] in ("subexpression", "pipe")
        and children[0]["type"] == "field"
        and children[0]["value"] == root
    ):
        yield from _below(children[1], None)
    elif node["type"] != "expref":
        for child in children[: 1 if node["type"] in CHAINS else None]:
            yield from _below(child, root)
