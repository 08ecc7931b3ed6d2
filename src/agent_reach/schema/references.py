"""Following `$ref`s, and walking a schema. Nothing is ever fetched, and what is malformed is passed over."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

BRANCHES = ("allOf", "anyOf", "oneOf")
_BY_NAME = ("dependencies", "dependentSchemas")
# `referencing` takes every schema to be well formed, and raises any of these where one is not.
_NOT_FOUND = (Unresolvable, AttributeError, LookupError, TypeError, ValueError)
_NO_SCOPE = Registry[Any]().resolver()


class Resolver:
    """The `$ref`s of one schema document: pointers, anchors and the `$id`s within it."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        self._targets: dict[tuple[int, str], Any] = {}

    def target(self, schema: dict[str, Any]) -> Any:
        """What this part's `$ref` points to, or None if it has none."""
        return self.resolve(ref, schema) if isinstance(ref := schema.get("$ref"), str) else None

    def resolve(self, ref: str, holder: Any = None) -> Any:
        """One that leads nowhere in the document reads as True, the schema that allows everything."""
        plain = ref[:2] in ("#", "#/")
        # Indexing the document costs far more than a pointer does, and few documents need it.
        scopes = {} if plain and not self._has_inner_ids else self._scopes
        scope = scopes.get(id(holder)) or scopes.get(id(self.document))
        key = id(scope), ref
        if key not in self._targets:
            found = None
            if scope:
                with suppress(*_NOT_FOUND):
                    found = scope.lookup(ref).contents
            elif plain:
                found = at_pointer(self.document, ref[1:])
            self._targets[key] = True if found is None else found
        return self._targets[key]

    def included(self, schemas: Iterable[Any], keywords: Iterable[str] = BRANCHES) -> list[dict[str, Any]]:
        """These schemas and all that they bring in by `$ref` or these keywords: once each, nearest first."""
        found: dict[int, dict[str, Any]] = {}
        queue = list(schemas)
        for schema in queue:
            if isinstance(schema, dict) and id(schema) not in found:
                found[id(schema)] = schema
                queue.append(self.target(schema))
                for word in keywords:
                    held = schema.get(word)
                    if word in _BY_NAME and isinstance(held, dict):
                        held = list(held.values())
                    queue += held if isinstance(held, list) else [held]
        return list(found.values())

    def resources(self) -> Iterator[tuple[Any, Any]]:
        """Each subschema, with the nearest around it that has an `$id`, or else the document."""
        with suppress(*_NOT_FOUND):
            queue = [(Resource.from_contents(self.document, DRAFT202012), self.document)]
            for part, around in queue:
                yield part.contents, around
                queue += [(inner, inner.contents if inner.id() else around) for inner in part.subresources()]

    @cached_property
    def _has_inner_ids(self) -> bool:
        inner = objects_in(list(self.document.values()))
        return any(isinstance(node.get("$id", node.get("id")), str) for node in inner)

    @cached_property
    def _scopes(self) -> dict[int, Any]:
        """For each subschema, the resolver that starts from the `$id` around it."""
        try:
            root = Resource.from_contents(self.document, DRAFT202012)
            queue = [(root, Registry[Any]().with_resource("", root).crawl().resolver().in_subresource(root))]
            for resource, scope in queue:
                queue += [(inner, scope.in_subresource(inner)) for inner in resource.subresources()]
        except _NOT_FOUND:
            return {}
        return {id(resource.contents): scope for resource, scope in queue}


def at_pointer(document: Any, pointer: str) -> Any:
    """The value at a URL's fragment, such as `/$defs/Name`, or None."""
    try:
        return Resource.opaque(document).pointer(pointer, _NO_SCOPE).contents
    except _NOT_FOUND:
        return None


def objects_in(value: Any) -> Iterator[dict[str, Any]]:
    """Every object at any depth, whether or not it is a schema."""
    pending = [value]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending += node.values()
        elif isinstance(node, list):
            pending += node


def with_refs(node: Any, rewrite: Callable[[str], str]) -> Any:
    """A deep copy of a schema, with each `$ref` rewritten."""
    if isinstance(node, list):
        return [with_refs(child, rewrite) for child in node]
    if not isinstance(node, dict):
        return node
    return {
        key: rewrite(child) if key == "$ref" and isinstance(child, str) else with_refs(child, rewrite)
        for key, child in node.items()
    }


def without_keyword(node: Any, word: str) -> Any:
    """A deep copy of a schema. An object under that word stays: it is a property of that name."""
    if isinstance(node, list):
        return [without_keyword(child, word) for child in node]
    if not isinstance(node, dict):
        return node
    return {k: without_keyword(child, word) for k, child in node.items() if k != word or type(child) is dict}
