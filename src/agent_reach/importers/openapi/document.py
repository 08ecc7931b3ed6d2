"""An API's document: its operations, and what its `$ref`s point at. Nothing is ever fetched."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from agent_reach.manifest.documents import read_foreign_document
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.schema.references import at_pointer, objects_in

Json = dict[str, Any]

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
_MAX_HOPS = 32
_MARKUP = re.compile(r"</?(?:a|b|br|code|div|em|h\d|i|li|ol|p|pre|span|strong|ul)(?: [^<>]*)?/?>", re.I)
_SENTENCE = re.compile(r".*(?:[.!?](?= )|[。！？])")


class Unusable(Exception):
    """Why an operation cannot be imported."""


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def is_set(value: Any) -> bool:
    return value is True or value == "true"


def prose(value: Any, most: int) -> str:
    """One line of at most `most` characters, which ends with a sentence if one ends late enough."""
    text = " ".join(_MARKUP.sub(" ", value[: most * 8]).split()) if isinstance(value, str) else ""
    if len(text) <= most:
        return text
    whole = _SENTENCE.match(text, 0, most)
    return whole[0] if whole and whole.end() > most // 3 else text[: most - 1] + "…"


@dataclass
class Operation:
    method: str
    path: str
    spec: Json
    path_item: Json
    # What a person should check, each said once.
    notes: dict[str, None] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def id(self) -> str:
        return prose(self.spec.get("operationId"), 300)

    @property
    def tags(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (prose(tag, 100) for tag in listed(self.spec.get("tags"))))))

    def note(self, text: str) -> None:
        self.notes[text] = None


class Document:
    def __init__(self, text: str, filename: str) -> None:
        self.root = mapping(read_foreign_document(text, filename))
        version = str(self.root.get("openapi") or self.root.get("swagger"))
        if not re.match(r"[23](\.|$)", version):
            raise InvalidConnector(
                f"{filename}:1: this is not a Swagger 2.0 or OpenAPI 3 document; "
                "it needs a key such as `openapi: 3.1.0` or `swagger: '2.0'`"
            )
        self.target = cache(self._target)
        self.is_swagger = version[0] == "2"
        # From 3.1 on, a schema is plain JSON Schema.
        self.is_modern = bool(re.match(r"3\.[1-9]", version))

    def operations(self) -> Iterator[Operation]:
        """A path that cannot be read gives one operation with the method `*`."""
        for path, written in mapping(self.root.get("paths")).items():
            if path.startswith("x-"):
                continue
            try:
                item = self.follow(written)
            except Unusable:
                yield Operation("*", path, written, {})
                continue
            for method, spec in item.items():
                if method.lower() in _METHODS:
                    yield Operation(method.upper(), path, mapping(spec), item)

    def follow(self, node: Any) -> Json:
        """The object at the end of any `$ref`s, under the keys that stand beside them."""
        node = mapping(node)
        for _ in range(_MAX_HOPS):
            if not isinstance(reference := node.get("$ref"), str):
                return mapping(node)
            beside = {key: value for key, value in node.items() if key != "$ref"}
            target = mapping(self.target(reference))
            node = target | beside if beside else target
        raise Unusable(f"the $ref {reference} leads back to itself")

    def _target(self, reference: str) -> Any:
        address, _, pointer = reference.partition("#")
        node = self._named.get(address) if address else self.root
        if node is None:
            raise Unusable(f"the $ref {reference} is in another file; bundle the document into one")
        if pointer and "/" not in pointer:
            node, pointer = self._named.get(f"#{pointer}"), ""
        if pointer:
            # Some documents leave out the first slash, or do not escape a `%`.
            pointer = "/" + pointer.removeprefix("/")
            found = at_pointer(node, pointer)
            node = at_pointer(node, pointer.replace("%", "%25")) if found is None else found
        if node is None:
            raise Unusable(f"the $ref {reference} points at nothing")
        return node

    def server(self, operation: Operation | None = None) -> str:
        """The address that the document gives, which may be relative or empty."""
        if self.is_swagger:
            host, schemes = self.root.get("host"), listed(self.root.get("schemes"))
            origin = f"{'http' if schemes == ['http'] else 'https'}://{host}" if host else ""
            return f"{origin}{self.root.get('basePath') or ''}".rstrip("/")
        owners = (operation.spec, operation.path_item, self.root) if operation else (self.root,)
        server = next((mapping(each) for owner in owners for each in listed(owner.get("servers"))), {})
        url = prose(server.get("url"), 500)
        for name, variable in mapping(server.get("variables")).items():
            url = url.replace(f"{{{name}}}", str(mapping(variable).get("default", name)))[:500]
        return url.rstrip("/")

    @cached_property
    def _named(self) -> Json:
        """Schemas by `$id`, by `#anchor`, and by the bare name that early Swagger allowed."""
        named = dict(mapping(self.root.get("definitions")))
        for node in objects_in(self.root):
            for key, prefix in (("$id", ""), ("$anchor", "#")):
                if isinstance(node.get(key), str):
                    named[prefix + node[key]] = node
        return named
