"""One action's input schema, whole and of bounded size.

A named schema that is used once, or is small, is written in place. The others, and so all recursion, go in
`$defs`. Nothing large is written twice, so `$ref`s cannot multiply.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator

from agent_reach.importers.openapi.document import Json, Operation
from agent_reach.importers.openapi.schemas import BELOW, DEFS, IN_PLACE, LOOSE, UNIONS, Schemas
from agent_reach.protocol import jsonio

_SMALL = 200
_MAX_INLINE_DEPTH = 8
_LISTS = (*UNIONS, "allOf", "prefixItems")
_MAPS = ("properties", "patternProperties")
_ANNOTATIONS = ("description", "default")


class Bundler:
    def __init__(self, schemas: Schemas, budget: int) -> None:
        """`budget` is how many bytes of named schemas one action may hold."""
        self._schemas = schemas
        self._budget = budget
        self._measured: dict[str, tuple[int, list[str]]] = {}

    def bundle(self, root: Json, operation: Operation) -> Json:
        uses, kept = self._reach(root)
        defs: Json = {}
        pending: deque[str] = deque()
        loosened = 0

        def write(schema: Json, depth: int) -> Json:
            nonlocal loosened
            before = loosened
            result = _mapped(schema, lambda inner: write(inner, depth + 1))
            name = result.get("$ref", "").removeprefix(DEFS)
            if name and name not in kept:
                del result["$ref"]
                outline = self._schemas.definition(name)
                result = {key: outline[key] for key in ("type", "description") if key in outline} | result
                result[LOOSE] = "the params' schema is too large to hold in full"
            elif name and depth < _MAX_INLINE_DEPTH and self._fits_in_place(name, uses[name], result):
                del result["$ref"]
                result = write(self._schemas.definition(name), depth + 1) | result
            elif name and name not in defs:
                defs[name] = {}
                pending.append(name)
            if LOOSE in result:
                operation.note(f"Some values are not checked, because {result.pop(LOOSE)}.")
                loosened += 1
            if loosened > before or (len(kept) < len(uses) and "oneOf" in result):
                _stay_loose(result)
            return result

        whole = write(root, 0)
        while pending:
            name = pending.popleft()
            defs[name] = write(self._schemas.definition(name), 0)
        return whole | {"$defs": defs} if defs else whole

    def _reach(self, root: Json) -> tuple[Counter[str], set[str]]:
        """How often each name is used, and those nearest to the root that fit in the budget."""
        uses = Counter(_names(root))
        pending, kept, room = deque(uses), set(), self._budget
        while pending:
            name = pending.popleft()
            size, names = self._measure(name)
            if size <= room:
                room -= size
                kept.add(name)
                pending += (inner for inner in dict.fromkeys(names) if inner not in uses)
                uses.update(names)
        return uses, kept

    def _measure(self, name: str) -> tuple[int, list[str]]:
        if name not in self._measured:
            schema = self._schemas.definition(name)
            self._measured[name] = len(jsonio.dumps(schema)), list(_names(schema))
        return self._measured[name]

    def _fits_in_place(self, name: str, uses: int, beside: Json) -> bool:
        size, names = self._measure(name)
        alone = beside.keys() <= {"$ref", *_ANNOTATIONS}
        return alone and (uses == 1 or (size <= _SMALL and not names))


def _stay_loose(schema: Json) -> None:
    """A part that now takes more values must not make the whole take fewer."""
    if "oneOf" in schema:
        schema.setdefault("anyOf", schema.pop("oneOf"))
    for key in (*IN_PLACE, "unevaluatedProperties"):
        schema.pop(key, None)


def _mapped(schema: Json, change: Callable[[Json], Json]) -> Json:
    """A copy, with each schema directly inside it changed."""
    result = dict(schema)
    for key, value in schema.items():
        if key in _MAPS:
            result[key] = {name: change(inner) for name, inner in value.items()}
        elif key in _LISTS:
            result[key] = [change(inner) for inner in value]
        elif (key in BELOW or key in IN_PLACE) and isinstance(value, dict):
            result[key] = change(value)
    return result


def _names(schema: Json) -> Iterator[str]:
    pending = deque([schema])

    def principal(inner: Json) -> Json:
        pending.append(inner)
        return inner

    while pending:
        if reference := _mapped(pending.popleft(), principal).get("$ref"):
            yield reference.removeprefix(DEFS)
