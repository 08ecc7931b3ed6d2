"""An API's document: its operations, and what its `$ref`s point at. Nothing is ever fetched."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from agent_reach.importers.openapi.folder import Folder, Unreadable, file_name
from agent_reach.manifest.documents import read_foreign_document
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.schema.references import at_pointer, objects_in

Json = dict[str, Any]

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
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
    def __init__(self, text: str, filename: str, folder: Path | None = None) -> None:
        """Without `folder`, no file is read."""
        self._filename, self._folder = filename, Folder(folder) if folder else None
        self._names: dict[int, Json] = {}
        # For each thing that the manifest does not carry over, the operations in which it was met.
        self.left_out: dict[str, dict[str, None]] = {}
        self.reading = ""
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
        self.address = prose(self.root.get("$self"), 2000).partition("#")[0]

    def leave_out(self, what: str) -> None:
        self.left_out.setdefault(what, {})[self.reading] = None

    def operations(self) -> Iterator[Operation]:
        """An operation that cannot be read has the method `*`."""
        try:
            paths = self.follow(self.root.get("paths"))
        except Unusable as problem:
            raise InvalidConnector(f"{self._filename}: paths: {problem}") from None
        for path, written in paths.items():
            if path.startswith("x-"):
                continue
            try:
                item = self.follow(written)
            except Unusable:
                yield Operation("*", path, written, {})
                continue
            usual = [(method, spec) for method, spec in item.items() if method.lower() in METHODS]
            for method, spec in (*usual, *mapping(item.get("additionalOperations")).items()):
                try:
                    yield Operation(method.upper(), path, self.follow(spec), item)
                except Unusable:
                    yield Operation("*", path, spec, item)

    def follow(self, node: Any) -> Json:
        """The object at the end of any `$ref`s, under the keys that stand beside them."""
        found = self._end_of(node)
        content = mapping(found.get("content"))
        if any("$ref" in mapping(each) for each in content.values()):
            return found | {"content": {media: self._end_of(each) for media, each in content.items()}}
        return found

    def responses(self, operation: Operation) -> list[Json]:
        """The successful ones that can be read."""
        found = []
        for status, written in mapping(operation.spec.get("responses")).items():
            try:
                if status.startswith("2"):
                    found.append(self.follow(written))
            except Unusable as problem:
                operation.note(f"Its answer is not described, because {problem}.")
        return found

    def _end_of(self, node: Any) -> Json:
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
        try:
            node = self._file(address) if address else self.root
        except Unreadable as problem:
            raise Unusable(f"the $ref {reference} {problem}") from None
        if pointer and "/" not in pointer:
            node, pointer = self._named(node).get(f"#{pointer}"), ""
        if pointer:
            # Some documents leave out the first slash, or do not escape a `%`.
            pointer = "/" + pointer.removeprefix("/")
            found = at_pointer(node, pointer)
            node = at_pointer(node, pointer.replace("%", "%25")) if found is None else found
        if node is None:
            raise Unusable(f"the $ref {reference} points at nothing")
        return node

    def _file(self, address: str) -> Any:
        if (named := self._named(self.root).get(address)) is not None:
            return named
        # What is beside the address that the document gives itself is beside it here.
        home, slash, own_name = self.address.rpartition("/")
        name = file_name(address.removeprefix(home + slash))
        if name in (self._filename, own_name):
            return self.root
        if self._folder is None:
            raise Unreadable("is in another file, which only `connector import-openapi` reads")
        return self._folder.content(name)

    def _named(self, file: Any) -> Json:
        """Schemas by `$id`, by `#anchor`, and by the bare name that early Swagger allowed."""
        if id(file) not in self._names:
            named = self._names[id(file)] = dict(mapping(mapping(file).get("definitions")))
            for node in objects_in(file):
                for key, prefix in (("$id", ""), ("$anchor", "#")):
                    if isinstance(node.get(key), str):
                        named[prefix + node[key]] = node
        return self._names[id(file)]
