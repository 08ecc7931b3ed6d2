"""The files that a document's `$ref`s name. Only those under its own folder are ever read."""

import posixpath
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from agent_reach.manifest.documents import MAX_CHARACTERS, read_foreign_document
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.protocol import jsonio
from agent_reach.schema.references import objects_in

SUFFIXES = (".json", ".yaml", ".yml")
_ABSOLUTE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|[/\\]").match
_MAX_FILES = 10_000
_MAX_BYTES = 2 * MAX_CHARACTERS


class Unreadable(Exception):
    """Completes "the $ref ..."."""


def file_name(address: str) -> str:
    """The one spelling of a file's address."""
    return address if _ABSOLUTE(address) else posixpath.normpath(unquote(address))


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._read: dict[str, Any] = {}
        self._room = _MAX_BYTES

    def content(self, name: str) -> Any:
        """Its `$ref`s are rewritten to start from the folder, as the document's own do."""
        if name not in self._read:
            try:
                self._read[name] = _rebased(self._load(name), name)
            except Unreadable as problem:
                self._read[name] = problem
        if isinstance(found := self._read[name], Unreadable):
            raise Unreadable(*found.args)
        return found

    def _load(self, name: str) -> Any:
        if _ABSOLUTE(name) or name.partition("/")[0] == "..":
            raise Unreadable("is outside the document's folder; copy the file there, and refer to the copy")
        try:
            file = (self._path / name).resolve()
            if not file.is_relative_to(self._path):
                raise Unreadable("is a link out of the document's folder; copy the file there")
            # A document in a home folder must not reach the secrets that tools keep there.
            hidden = any(part.startswith(".") for part in file.relative_to(self._path).parts)
            if hidden or file.suffix.lower() not in SUFFIXES:
                raise Unreadable("is in a file that is hidden, or is not named .json, .yaml or .yml")
            if not file.is_file():
                raise Unreadable("is in a file that does not exist")
            size = file.stat().st_size
            if len(self._read) >= _MAX_FILES or size > self._room:
                raise Unreadable(f"is past the limit of {_MAX_FILES} files and {_MAX_BYTES >> 20} MiB in all")
            self._room -= size
            data = file.read_bytes()
            text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
            value = read_foreign_document(text, name)
            # YAML's aliases make a small file large.
            self._room -= max(len(jsonio.dumps(value)) - size, 0)
        except InvalidConnector as problem:
            raise Unreadable(f"is in a file that cannot be read ({problem})") from None
        except (OSError, ValueError, RuntimeError) as problem:
            why = getattr(problem, "strerror", None) or "its name or its text is not valid"
            raise Unreadable(f"is in a file that cannot be read ({why})") from None
        return value


def _rebased(content: Any, name: str) -> Any:
    def from_folder(reference: str) -> str:
        address, mark, fragment = reference.partition("#")
        if _ABSOLUTE(address):
            return reference
        path = posixpath.join(posixpath.dirname(name), unquote(address)) if address else name
        return quote(posixpath.normpath(path), errors="replace") + mark + fragment

    # An alias repeats an object, which must be rewritten once.
    nodes = {id(node): node for node in objects_in(content)}.values()
    tables = {}
    for node in nodes:
        if isinstance(node.get("$ref"), str):
            node["$ref"] = from_folder(node["$ref"])
        if "propertyName" in node and isinstance(node.get("mapping"), dict):
            tables[id(node["mapping"])] = node["mapping"]
    for table in tables.values():
        for tag, to in table.items():
            if isinstance(to, str) and ("#" in to or to.endswith(SUFFIXES)):
                table[tag] = from_folder(to)
    return content
