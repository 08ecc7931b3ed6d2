"""Whether a value fits its schema, in bounded time.

The native validator is twenty times quicker, but nothing can stop it. So it gets only a value for which its
worst case is short, and any other is checked step by step, under the budget.
"""

import marshal
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

from agent_reach.protocol import jsonio
from agent_reach.schema.budget import spend
from agent_reach.schema.compiling import compile_schema
from agent_reach.schema.patterns import pattern_of
from agent_reach.schema.references import BRANCHES, Resolver, objects_in
from agent_reach.schema.stepwise import StepwiseValidator

# Work is counted for each byte of the value, in units of about 15 ns.
_NATIVE_WORK = 2_000_000
# With no more than this, checking costs less than reading the value did, whatever its size.
_LIGHT = 48
# The native validator works out numbers of many digits as fractions.
_WORK = dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), 20) | {
    "multipleOf": 300,
    "unevaluatedProperties": math.inf,
    "unevaluatedItems": math.inf,
    "$dynamicRef": math.inf,
    "$recursiveRef": math.inf,
}
# It compares large numbers in pairs, to find equal items.
_MAX_WITH_UNIQUE = 4096
# Each takes about 20 ms to compile.
_MAX_OBJECTS = 4000
_MAX_STATES = 4000
_ALSO = ("not", "if", "then", "else", "contains", "propertyNames")


class Validator:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._schema = schema
        self._resolver = Resolver(schema)
        self._works: dict[int, float] = {}
        self._states = 0
        self._has_unique = False

    def is_valid(self, value: Any) -> bool:
        """Raises `OverBudget`."""
        spend()
        valid = self.at_once(value)
        return self._stepwise.accepts(self._schema, value) if valid is None else valid

    def at_once(self, value: Any) -> bool | None:
        """Whether it is valid, or None if finding out needs a budget."""
        try:
            # The quickest way to a size. It also refuses a `Decimal`, which costs natively up to 0.3 ms.
            size = len(marshal.dumps(value, 2))
        except ValueError:
            return None
        return self._native(value) if size <= self._largest_native else None

    @cached_property
    def _native(self) -> Callable[[Any], bool]:
        return compile_schema(self._schema).is_valid

    @cached_property
    def _stepwise(self) -> StepwiseValidator:
        return StepwiseValidator(self._resolver)

    @cached_property
    def _largest_native(self) -> float:
        if any(count > _MAX_OBJECTS for count, _ in enumerate(objects_in(self._schema))):
            return 0
        try:
            work = self._work(self._schema)
        except (RecursionError, TypeError, AttributeError):
            # A keyword that the schema's draft does not have may hold anything.
            return 0
        largest = math.inf if work <= _LIGHT else _NATIVE_WORK / work
        if self._states > _MAX_STATES:
            return 0
        return min(largest, _MAX_WITH_UNIQUE) if self._has_unique else largest

    def _work(self, schema: Any) -> float:
        """The most that any one part of a value can cost. A schema that leads back to itself has no bound."""
        if not isinstance(schema, dict):
            return 1
        if id(schema) in self._works:
            return self._works[id(schema)]
        self._works[id(schema)] = math.inf
        self._has_unique |= bool(schema.get("uniqueItems"))
        work = 1 + sum(_WORK[word] for word in schema.keys() & _WORK.keys())
        work += len(schema.get("required", ())) / 16
        listed = [
            each for each in schema.get("enum", [schema.get("const")]) if not isinstance(each, str | None)
        ]
        if compared := [*listed, *(schema[w] for w in ("dependentRequired", "dependencies") if w in schema)]:
            work += 20 * len(listed) + len(jsonio.dumps(compared))
        patterned = schema.get("patternProperties", {})
        for pattern in map(pattern_of, [*patterned, *([schema["pattern"]] if "pattern" in schema else ())]):
            self._states += pattern.states + 10
            work += pattern.states if pattern.is_native else math.inf

        together = [schema[word] for word in _ALSO if word in schema]
        together += [branch for word in BRANCHES for branch in schema.get(word, ())]
        for word in ("patternProperties", "dependentSchemas", "dependencies"):
            together += schema.get(word, {}).values()
        if "$ref" in schema:
            target = self._resolver.target(schema)
            work += math.inf if target is True else self._work(target)
        items = schema.get("items")
        apart = [*schema.get("properties", {}).values(), *schema.get("prefixItems", ())]
        apart += [*(items if isinstance(items, list) else [items])]
        apart += [schema.get("additionalProperties"), schema.get("additionalItems")]
        work += sum(map(self._work, together)) + max(map(self._work, apart))
        self._works[id(schema)] = work
        return work
