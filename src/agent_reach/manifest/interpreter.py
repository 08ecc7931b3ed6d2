"""JMESPath with exact numbers and a budget.

The library alone rounds literals, its functions refuse a `Decimal`, and nothing bounds its work.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from decimal import Context, Decimal, Inexact, InvalidOperation, Overflow
from functools import reduce
from typing import Any, ClassVar

from jmespath.functions import Functions, signature
from jmespath.parser import Parser
from jmespath.visitor import Options, TreeInterpreter

from agent_reach.manifest.steps import CHARACTERS_A_STEP, OutOfSteps, Steps, steps
from agent_reach.protocol import jsonio
from agent_reach.protocol.links import addresses_in, links_in, name_and_address
from agent_reach.protocol.numbers import UNROUNDED, Number, as_decimal, fits_double, is_number, read_number

_LITERAL = re.compile(r"`((?:\\.|[^`\\])*)`", re.DOTALL)
# An average may have no last digit. This is twice what the widest decimal of most databases holds.
_AVERAGES = Context(prec=76)
# What `add` and `multiply` cannot give exactly in as many digits is an error, so no chain of them grows.
_ARITHMETIC = Context(prec=76, Emax=76, Emin=-76, traps=[Inexact, InvalidOperation, Overflow])
# By their time, or by the memory that they take. Any other node is one step.
_STEPS = {"function_expression": 8, "comparator": 4, "multi_select_dict": 6, "multi_select_list": 3}
_STEPS |= dict.fromkeys(("projection", "filter_projection", "value_projection", "flatten"), 8)
# Characters, for `addresses` and `links`.
_MAX_SEARCHED = 100_000
_BUILDERS = ("function_expression", "multi_select_dict", "multi_select_list")
# Functions whose work does not depend on their arguments, and those that pass over only the top level.
_CONSTANT = frozenset({"length", "not_null", "to_array", "type", "status"})
_SHALLOW = frozenset({"keys", "values", "merge", "reverse", "map", "sort_by", "min_by", "max_by"})

# The status and headers of the HTTP answer that is being read, for `status()` and `header()`.
answer_head: ContextVar[tuple[int, Mapping[str, str]] | None] = ContextVar("answer_head", default=None)
# The params of the call that it answers and its link to the next page, for `param()` and `next_link()`.
page_facts: ContextVar[tuple[Mapping[str, Any], Any]] = ContextVar("page_facts")


def parse(source: str) -> Any:
    """The expression, with its tree in `parsed`."""
    expression: Any = _Parser(source).parse(source)
    _price(expression.parsed)
    return expression


def _price(node: dict[str, Any]) -> None:
    """Notes what one visit costs, but for loops, and whether it can give more than it was given."""
    node["steps"], node["builds"] = _STEPS.get(node["type"], 1), node["type"] in _BUILDERS
    for child in node["children"]:
        if isinstance(child, dict):
            _price(child)
            node["steps"] += child["steps"]
            node["builds"] |= child["builds"]


class _Parser(Parser):
    # The library's own cache holds trees whose literals are rounded.
    _CACHE: ClassVar[dict[str, Any]] = {}

    def __init__(self, source: str) -> None:
        super().__init__()
        self._source = source

    def _token_nud_literal(self, token: dict[str, Any]) -> dict[str, Any]:
        value = token["value"]
        if not isinstance(value, str) and (written := _LITERAL.match(self._source, token["start"])):
            with suppress(jsonio.JsonError):
                value = jsonio.loads(written[1].replace("\\`", "`"))
        return {"type": "literal", "value": value, "children": []}


def _by_value(value: Any) -> Any:
    if isinstance(value, dict | list):
        return jsonio.map_leaves(value, _by_value)
    return as_decimal(value) if isinstance(value, float) else value


def _as_float(value: Any) -> Any:
    return 0.0 if isinstance(value, Decimal) else value


def _total(numbers: list[Number]) -> Decimal:
    return reduce(UNROUNDED.add, map(as_decimal, numbers), Decimal(0))


def _calculated(operation: Callable[[Decimal, Decimal], Decimal], *operands: Number | str) -> Number:
    """Text counts as the number that it spells: headers, XML and gRPC's 64-bit numbers are text."""
    result = operation(*(Decimal(each) if isinstance(each, str) else as_decimal(each) for each in operands))
    if not result.is_finite():
        raise ValueError
    return int(result) if result == result.to_integral_value() else read_number(str(result))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(each)


def _searched(value: Any) -> str:
    """Every text in the value, as one. Searching part of it would hide a link, so too much is an error."""
    if len(text := "\n".join(_texts(value))) > _MAX_SEARCHED:
        raise OutOfSteps
    steps.get().take(len(text))
    return text


def _replacing(method: Any) -> Any:
    """Gives the method the signature of the library's function, without which it would not be listed."""
    method.signature = getattr(Functions, method.__name__).signature
    return method


_LIBRARY: Any = Functions


class _Functions(Functions):
    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        if function_name not in _CONSTANT:
            left = steps.get()
            each = 1 + sum(one.expression["steps"] + 4 for one in resolved_args if hasattr(one, "expression"))
            for argument in resolved_args:
                if function_name in _SHALLOW and isinstance(argument, list | dict):
                    left.take(len(argument) * each)
                else:
                    left.read(argument, 4)
        return super().call_function(function_name, resolved_args)

    def _type_check_single(self, current: Any, types: list[str], function_name: str) -> None:
        if "array-number" in types and isinstance(current, list):
            current = [_as_float(each) for each in current]
        _LIBRARY._type_check_single(self, _as_float(current), types, function_name)

    def _convert_to_jmespath_type(self, name: str) -> Any:
        return _LIBRARY._convert_to_jmespath_type(self, "float" if name == "Decimal" else name)

    def _create_key_func(self, *arguments: Any) -> Callable[[Any], Any]:
        key = _LIBRARY._create_key_func(self, *arguments)
        left = steps.get()
        return lambda item: _by_value(left.read(key(item)))

    @signature()
    def _func_status(self) -> int | None:
        head = answer_head.get()
        return head[0] if head else None

    @signature({"types": ["string"]})
    def _func_header(self, name: str) -> str | None:
        head = answer_head.get()
        value = head[1].get(name) if head else None
        # Bytes that are not UTF-8 arrive as surrogates, and could hide a secret from the scrubber.
        return value if value is None or value.replace("\t", " ").isprintable() else None

    @signature({"types": ["string"]})
    def _func_param(self, name: str) -> Any:
        return page_facts.get()[0].get(name)

    @signature()
    def _func_next_link(self) -> Any:
        return page_facts.get()[1]

    @signature({"types": ["number", "string"]}, {"types": ["number", "string"]})
    def _func_add(self, one: Number | str, other: Number | str) -> Number:
        return _calculated(_ARITHMETIC.add, one, other)

    @signature({"types": ["number", "string"]}, {"types": ["number", "string"]})
    def _func_multiply(self, one: Number | str, other: Number | str) -> Number:
        return _calculated(_ARITHMETIC.multiply, one, other)

    @signature({"types": []})
    def _func_addresses(self, value: Any) -> list[str]:
        return addresses_in(_searched(value))

    @signature({"types": []})
    def _func_links(self, value: Any) -> list[str]:
        return links_in(_searched(value))

    @signature({"types": []})
    def _func_recipients(self, value: Any) -> Any:
        if isinstance(value, str):
            return name_and_address(value)
        if not isinstance(value, list):
            return value
        steps.get().take(len(value))
        return [
            part for each in value for part in (name_and_address(each) if isinstance(each, str) else [each])
        ]

    @signature({"types": ["array"]}, {"types": ["array"]})
    def _func_without(self, items: list[Any], others: list[Any]) -> list[Any]:
        dropped = set(map(jsonio.canonical, others))
        return [each for each in items if jsonio.canonical(each) not in dropped]

    @_replacing
    def _func_type(self, value: Any) -> Any:
        return _LIBRARY._func_type(self, _as_float(value))

    @_replacing
    def _func_abs(self, number: Number) -> Number:
        return number.copy_abs() if isinstance(number, Decimal) else abs(number)

    @_replacing
    def _func_sum(self, numbers: list[Number]) -> Number:
        if all(isinstance(each, int) for each in numbers):
            return int(_total(numbers))
        return read_number(str(_total(numbers)))

    @_replacing
    def _func_avg(self, numbers: list[Number]) -> Number | None:
        if not numbers:
            return None
        average = _AVERAGES.divide(_total(numbers), len(numbers))
        return float(average) if all(map(fits_double, numbers)) else read_number(str(average))

    @_replacing
    def _func_join(self, separator: str, texts: list[str]) -> str:
        steps.get().take(len(separator) * len(texts) // CHARACTERS_A_STEP)
        return separator.join(texts)

    @_replacing
    def _func_max(self, values: list[Any]) -> Any:
        return max(values, key=_by_value, default=None)

    @_replacing
    def _func_min(self, values: list[Any]) -> Any:
        return min(values, key=_by_value, default=None)

    @_replacing
    def _func_sort(self, values: list[Any]) -> list[Any]:
        return sorted(values, key=_by_value)

    @_replacing
    def _func_contains(self, subject: Any, sought: Any) -> bool:
        return sought in subject if isinstance(sought, str) else _by_value(sought) in _by_value(subject)

    @_replacing
    def _func_to_string(self, value: Any) -> str:
        return value if isinstance(value, str) else jsonio.styled(value, default=str, separators=(",", ":"))

    @_replacing
    def _func_to_number(self, value: Any) -> Any:
        number = value if is_number(value) else _LIBRARY._func_to_number(self, value)
        if isinstance(value, str) and isinstance(number, float):
            with suppress(ValueError):
                return read_number(value.replace("_", ""))
        return number


FUNCTIONS: Mapping[str, Any] = _Functions.FUNCTION_TABLE


def _exactly(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def compare_values(left: Any, right: Any) -> Any:
        if right is None or (isinstance(right, str) and len(right) < 256):
            return compare(left, right)
        if isinstance(left, list | dict) and not (left and right and type(left) is type(right)):
            # Such as `items == `[]``, which the first level settles.
            return compare(left, right)
        read = steps.get().read
        return compare(_by_value(read(left, 3)), _by_value(read(right, 3)))

    return compare_values


class _Interpreter(TreeInterpreter):
    COMPARATOR_FUNC = {name: _exactly(each) for name, each in TreeInterpreter.COMPARATOR_FUNC.items()}

    def _project(self, items: Any, right: Any, condition: Any = None) -> list[Any]:
        visit: Callable[[Any, Any], Any] = self.visit
        steps.get().take(len(items) * (right["steps"] + (condition["steps"] if condition else 0)))
        if condition:
            items = [item for item in items if not _is_false(visit(condition, item))]
        return [found for item in items if (found := visit(right, item)) is not None]

    def visit_native(self, node: Any, value: Any) -> Any:
        """A function of Python's, which a rewritten tree has in the place of a comparison."""
        return node["value"](*[self.visit(child, value) for child in node["children"]])

    def visit_projection(self, node: Any, value: Any) -> Any:
        left, *rest = node["children"]
        base = self.visit(left, value)
        return self._project(base, *rest) if isinstance(base, list) else None

    visit_filter_projection = visit_projection

    def visit_value_projection(self, node: Any, value: Any) -> Any:
        left, right = node["children"]
        base = self.visit(left, value)
        return self._project(base.values(), right) if isinstance(base, dict) else None

    def visit_flatten(self, node: Any, value: Any) -> Any:
        base = self.visit(node["children"][0], value)
        if not isinstance(base, list):
            return None
        steps.get().take(len(base) + sum(len(item) for item in base if isinstance(item, list)))
        return [inner for item in base for inner in (item if isinstance(item, list) else (item,))]


def _is_false(value: Any) -> bool:
    return value is None or value is False or (not value and isinstance(value, str | list | dict))


# It keeps nothing of a tree or its data, so one serves every call.
_visit: Callable[[Any, Any], Any] = _Interpreter(Options(custom_functions=_Functions())).visit


def interpret(tree: Any, data: Any) -> Any:
    """Raises `OutOfSteps`, and the library's errors."""
    if (shared := steps.get(None)) is not None:
        shared.take(tree["steps"])
        return shared.give(_visit(tree, data))
    own = Steps(data)
    with own:
        own.take(tree["steps"])
        result = _visit(tree, data)
    # A result may hold one value many times over, which costs nothing until it is written out.
    return own.give(result) if tree["builds"] else result
