"""JSON Schema, drafts 4 to 2020-12, checked in steps between which the budget can end the work.

It gives the native validator's verdicts, which a test holds it to. The schema must have passed registration.
"""

import operator
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from agent_reach.protocol.numbers import UNROUNDED, as_decimal, is_number
from agent_reach.schema.budget import OverBudget, spend
from agent_reach.schema.compiling import compile_schema
from agent_reach.schema.patterns import pattern_of
from agent_reach.schema.references import BRANCHES, Resolver, objects_in

Schema = dict[str, Any]
# By name, where dynamic references lead. `$recursiveRef` has the empty name.
Anchors = dict[str, Schema]

_DRAFTS = {"draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019}
_SINCE = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    "if": 7,
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains"), 2019),
    **dict.fromkeys(("unevaluatedProperties", "unevaluatedItems", "$recursiveRef"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}
_TYPES: dict[str, type] = {"string": str, "boolean": bool, "null": type(None), "array": list, "object": dict}
_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_SIZES = {
    f"{end}{word}": (kind, compare)
    for end, compare in (("min", operator.ge), ("max", operator.le))
    for word, kind in (("Length", str), ("Items", list), ("Properties", dict))
}
_REFS = ("$ref", "$dynamicRef", "$recursiveRef")
_MAX_REMEMBERED = 100_000


class StepwiseValidator:
    """Of one document. Each part is compiled when a value first reaches it."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._dialect = {word: rule for word, rule in resolver.document.items() if word == "$schema"}
        named = str(self._dialect.get("$schema"))
        self.draft = next((draft for name, draft in _DRAFTS.items() if name in named), 2020)
        self._rules: dict[int, dict[str, _Rule]] = {}

    def accepts(self, schema: Any, value: Any, keyword: str = "") -> bool:
        """By a part of the document, or by one of that part's keywords. Raises `OverBudget`."""
        run = _Pass(self)
        run.enter(self._resolver.document)
        try:
            if not keyword:
                return run.accepts(schema, value)
            rule = self.rules(schema).get(keyword)
            run.enter(schema)
            return rule is None or rule(value, run)
        except RecursionError:
            raise OverBudget from None

    def rules(self, schema: Schema) -> "dict[str, _Rule]":
        if (rules := self._rules.get(id(schema))) is None:
            known = self.known(schema)
            # What is unevaluated is costly to find, and cheaper keywords may settle the matter.
            words = sorted(known, key=lambda word: (word != "type", word.startswith("unevaluated")))
            made = {word: self._rule(word, known, schema) for word in words}
            rules = self._rules[id(schema)] = {word: rule for word, rule in made.items() if rule}
        return rules

    def known(self, schema: Schema) -> Schema:
        """Without the keywords that count for nothing in this draft."""
        if self.draft <= 7 and "$ref" in schema:
            return {"$ref": schema["$ref"]}
        return {word: rule for word, rule in schema.items() if _SINCE.get(word, 0) <= self.draft}

    def target(self, schema: Schema, word: str, scope: Anchors) -> Any:
        target = self._resolver.resolve(schema[word], schema)
        if word == "$dynamicRef" and isinstance(target, dict):
            name = schema[word].partition("#")[2]
            return scope.get(name, target) if target.get("$dynamicAnchor") == name else target
        if word == "$recursiveRef" and isinstance(target, dict) and target.get("$recursiveAnchor"):
            return scope.get("", target)
        return target

    @cached_property
    def anchors(self) -> dict[int, Anchors]:
        """For each subschema, those of its resource. Empty if the document has no dynamic reference."""
        nodes = objects_in(self._resolver.document)
        if not any("$dynamicRef" in node or "$recursiveRef" in node for node in nodes):
            return {}
        found: dict[int, Anchors] = {}
        for part, resource in self._resolver.resources():
            if isinstance(part, dict):
                own = found[id(part)] = found.setdefault(id(resource), {})
                if self.draft >= 2020 and isinstance(name := part.get("$dynamicAnchor"), str):
                    own[name] = part
                elif self.draft == 2019 and part is resource and part.get("$recursiveAnchor"):
                    own[""] = part
        return found

    def _rule(self, word: str, schema: Schema, original: Schema) -> "_Rule | None":
        rule = schema[word]
        if word in _REFS:
            target = self.target(original, word, {})
            if target is True and "json-schema.org/" in rule:
                return self._natively({"$ref": rule})
            if word != "$ref":
                return lambda value, run: run.follows(self.target(original, word, run.scope), value)
            return lambda value, run: run.follows(target, value)
        if word in ("format", "contentEncoding", "contentMediaType"):
            # Later drafts only describe with these.
            words = ["format"] if word == "format" else ["contentEncoding", "contentMediaType"]
            return self._natively({w: schema[w] for w in words if w in schema}) if self.draft <= 7 else None
        if word == "type":
            return _type_rule([rule] if isinstance(rule, str) else rule, self.draft)
        if word.startswith("unevaluated"):
            kind = dict if word == "unevaluatedProperties" else list
            return lambda value, run: not isinstance(value, kind) or run.rest_fits(original, rule, value)
        return (
            _value_rule(word, schema)
            or _branch_rule(word, schema)
            or _object_rule(word, schema)
            or _array_rule(word, schema)
        )

    def _natively(self, schema: Schema) -> "_Rule":
        is_valid = compile_schema(self._dialect | schema).is_valid
        return lambda value, _: is_valid(value)


class _Pass:
    """One walk over one value."""

    def __init__(self, validator: StepwiseValidator) -> None:
        self._validator = validator
        self._rules = validator.rules
        # Each holds its value too, so that no other can get the same `id`.
        self._verdicts: dict[tuple[int, int, int], tuple[bool, Any]] = {}
        # Of the resources through which the walk came here. The outermost with a name has it.
        self.scope: Anchors = {}
        self._anchors = validator.anchors
        # Kept, so that a scope can be known by its `id`.
        self._scopes: dict[tuple[int, int], Anchors] = {(0, 0): self.scope}

    def enter(self, schema: Any) -> None:
        own, outer = self._anchors.get(id(schema)), self.scope
        if own is None:
            return
        if (key := (id(outer), id(own))) not in self._scopes:
            if len(self._scopes) * (len(outer) + len(own)) > _MAX_REMEMBERED * 10:
                raise OverBudget
            # A resource without `$recursiveAnchor` hides those around it.
            inner = own if "" in outer and not own else own | outer
            self._scopes[key] = outer if inner.keys() == outer.keys() else inner
        self.scope = self._scopes[key]

    def accepts(self, schema: Any, value: Any) -> bool:
        spend()
        if not isinstance(schema, dict):
            return schema is not False
        outer = self.scope
        if self._anchors:
            self.enter(schema)
        for rule in self._rules(schema).values():
            if not rule(value, self):
                self.scope = outer
                return False
        self.scope = outer
        return True

    def follows(self, target: Any, value: Any) -> bool:
        """Remembered, or a recursive union would take exponential time."""
        key = id(target), id(value), id(self.scope)
        if known := self._verdicts.get(key):
            return known[0]
        if len(self._verdicts) > _MAX_REMEMBERED:
            self._verdicts.clear()
        self._verdicts[key] = True, value  # Ends a `$ref` that leads back to itself.
        verdict = self.accepts(target, value)
        self._verdicts[key] = verdict, value
        return verdict

    def rest_fits(self, schema: Schema, rest: Any, value: Any) -> bool:
        left = dict(value if isinstance(value, dict) else enumerate(value))
        word = "unevaluatedProperties" if isinstance(value, dict) else "unevaluatedItems"
        outer = self.scope
        for part in self._applied(schema, value):
            known = self._validator.known(part)
            if word in known and part is not schema:
                self.scope = outer
                return True
            left = {step: child for step, child in left.items() if not self._evaluates(known, step, child)}
        self.scope = outer
        return all(self.accepts(rest, child) for child in left.values())

    def _applied(self, schema: Schema, value: Any) -> Iterator[Schema]:
        """The schema, and those that it brings in and that the value fits. `scope` is that of each."""
        queue, seen = [(schema, self.scope)], {(id(schema), id(self.scope))}
        for part, scope in queue:
            self.scope = scope
            self.enter(part)
            yield part
            more = [self._validator.target(part, word, self.scope) for word in _REFS if word in part]
            more += [branch for word in BRANCHES for branch in part.get(word, ())]
            if "if" in part:
                more += [part["if"], part.get("then" if self.follows(part["if"], value) else "else")]
            if isinstance(value, dict):
                more += [sub for name, sub in part.get("dependentSchemas", {}).items() if name in value]
            for sub in more:
                key = id(sub), id(self.scope)
                if isinstance(sub, dict) and key not in seen and self.follows(sub, value):
                    seen.add(key)
                    queue.append((sub, self.scope))

    def _evaluates(self, schema: Schema, step: str | int, child: Any) -> bool:
        spend()
        if isinstance(step, str):
            return "additionalProperties" in schema or _is_declared(schema, step)
        leading, rest = _layout(schema)
        counts = "contains" in schema and self._validator.draft >= 2020
        contained = counts and self.accepts(schema["contains"], child)
        return rest is not None or step < len(leading) or contained


_Rule = Callable[[Any, _Pass], bool]


def _type_rule(names: list[str], draft: int) -> _Rule:
    plain = tuple(_TYPES[name] for name in names if name in _TYPES)
    if "number" in names:
        return lambda value, _: isinstance(value, plain) or is_number(value)
    if "integer" not in names:
        return lambda value, _: isinstance(value, plain)

    def is_whole(value: Any) -> bool:
        return draft > 4 and is_number(value) and value == int(value)

    return lambda value, _: type(value) is int or isinstance(value, plain) or is_whole(value)


def _value_rule(word: str, schema: Schema) -> _Rule | None:
    rule = schema[word]
    if word in ("enum", "const"):
        allowed = set(map(_identity, rule if word == "enum" else [rule]))
        return lambda value, _: _identity(value) in allowed
    if word in _SIZES:
        kind, fits = _SIZES[word]
        return lambda value, _: not isinstance(value, kind) or fits(len(value), rule)
    if word == "pattern":
        matches = pattern_of(rule).matches
        return lambda value, _: not isinstance(value, str) or matches(value)
    if word in _BOUNDS and not isinstance(rule, bool):
        exclusive = f"exclusive{word.title()}"
        within, bound = _BOUNDS[exclusive if schema.get(exclusive) is True else word], as_decimal(rule)
        return lambda value, _: not is_number(value) or within(as_decimal(value), bound)
    if word == "multipleOf":
        unit = as_decimal(rule)
        return lambda value, _: not is_number(value) or not UNROUNDED.remainder(as_decimal(value), unit)
    return None


def _identity(value: Any) -> Hashable:
    """Equal for equal JSON values. A number is given as text, since numbers with one hash are easily made."""
    if isinstance(value, str | bool | None):
        return value
    spend()
    if isinstance(value, dict):
        return frozenset((key, _identity(child)) for key, child in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_identity, value))
    return str(as_decimal(value).normalize(UNROUNDED) if value else 0).encode()


def _branch_rule(word: str, schema: Schema) -> _Rule | None:
    rule = schema[word]
    match word:
        case "allOf":
            return lambda value, run: all(run.accepts(sub, value) for sub in rule)
        case "anyOf":
            return lambda value, run: any(run.accepts(sub, value) for sub in rule)
        case "oneOf":
            return lambda value, run: len([*islice((1 for sub in rule if run.accepts(sub, value)), 2)]) == 1
        case "not":
            return lambda value, run: not run.accepts(rule, value)
        case "if":
            then, otherwise = schema.get("then"), schema.get("else")
            return lambda value, run: run.accepts(then if run.accepts(rule, value) else otherwise, value)
    return None


def _object_rule(word: str, schema: Schema) -> _Rule | None:
    rule = schema[word]

    def properties(value: Schema, run: _Pass) -> bool:
        return all(run.accepts(rule[key], child) for key, child in value.items() if key in rule)

    def patterned(value: Schema, run: _Pass) -> bool:
        pairs = ((sub, value[key]) for key in value for each, sub in rule.items() if _matches(each, key))
        return all(run.accepts(sub, child) for sub, child in pairs)

    def others(value: Schema, run: _Pass) -> bool:
        return all(run.accepts(rule, child) for key, child in value.items() if not _is_declared(schema, key))

    def dependents(value: Schema, run: _Pass) -> bool:
        needs = (rule[key] for key in value if key in rule)
        return all(run.accepts(n, value) if not isinstance(n, list) else _has_all(value, n) for n in needs)

    checks: dict[str, _Rule] = {
        "properties": properties,
        "patternProperties": patterned,
        "additionalProperties": others,
        "required": lambda value, _: _has_all(value, rule),
        "propertyNames": lambda value, run: all(run.accepts(rule, key) for key in value),
        **dict.fromkeys(("dependencies", "dependentRequired", "dependentSchemas"), dependents),
    }
    check = checks.get(word)
    return check and (lambda value, run: not isinstance(value, dict) or check(value, run))


def _has_all(value: Schema, names: list[str]) -> bool:
    spend()
    return all(map(value.__contains__, names))


def _matches(pattern: str, key: str) -> bool:
    return pattern_of(pattern).matches(key)


def _is_declared(schema: Schema, key: str) -> bool:
    return key in schema.get("properties", ()) or any(
        _matches(pattern, key) for pattern in schema.get("patternProperties", ())
    )


def _layout(schema: Schema) -> tuple[list[Any], Any]:
    """The schemas of the leading items, and that of the rest or None."""
    if isinstance(items := schema.get("items"), list):
        return items, schema.get("additionalItems")
    return schema.get("prefixItems", []), items


def _array_rule(word: str, schema: Schema) -> _Rule | None:
    leading, rest = _layout(schema)

    def items(value: list[Any], run: _Pass) -> bool:
        later = () if rest is None else islice(value, len(leading), None)
        return all(map(run.accepts, leading, value)) and all(run.accepts(rest, child) for child in later)

    def contains(value: list[Any], run: _Pass) -> bool:
        count = sum(run.accepts(schema["contains"], child) for child in value)
        return bool(schema.get("minContains", 1) <= count <= schema.get("maxContains", count))

    checks: dict[str, _Rule] = {
        "items" if "items" in schema else "prefixItems": items,
        "contains": contains,
        "uniqueItems": lambda value, _: not schema[word] or len(set(map(_identity, value))) == len(value),
    }
    check = checks.get(word)
    return check and (lambda value, run: not isinstance(value, list | tuple) or check(value, run))
