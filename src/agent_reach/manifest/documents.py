"""Reading a YAML 1.2 or JSON file into plain JSON values, and finding the line that a value came from."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any

from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import Number, read_number

# A gateway reads its stored connectors as JSON, and needs the parser only when it is given a file.
if TYPE_CHECKING:
    from ruamel.yaml import YAML

MAX_CHARACTERS = 16 * 1024 * 1024
_MAX_REPEATED = 4 * 1024 * 1024
_MAX_BRACKETS = 400_000
_MAX_VALUES = 1_000_000
_LARGE = 32 * 1024
JSON_STRING = r'"(?:[^"\\\n]++|\\.)*+"'

Path = Sequence[str | int]

_TOO_DEEP = f"nested more than {jsonio.MAX_DEPTH} levels deep; flatten it"
_TOO_MANY = f"the file has more than {_MAX_VALUES:,} values or {_MAX_BRACKETS:,} opening brackets; split it"
_JSON_TOKEN = re.compile(rf'{JSON_STRING}|[{{}}\[\]\n]|[^\s"{{}}\[\],:]+')
# What a web page or a Chinese keyboard puts where YAML needs a space or a colon.
_LOOKALIKE = re.compile(r"[ -]*+(?:[\w.$-]++:?)?([\xa0\u3000：])")
WIDE_COMMA = re.compile("[，、]")
_WIDE_COMMA_BEFORE_KEY = re.compile(r"([，、]) *+[A-Za-z_$-]++: ")
# Lists in which two items that are read as one would match nothing, with no error.
_LISTS_OF_NAMES = ("enum", "fields", "groups", "known", "required", "required_scopes", "scopes")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
_WORDS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?[0-9]+|(0o[0-7]+|0x[0-9a-fA-F]+)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?(\.(inf|Inf|INF|nan|NaN|NAN)|Infinity)|NaN")
_TAG = "tag:yaml.org,2002:"
_TAGS = {None, "!", *(_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq"))}


def read_document(text: str, filename: str) -> dict[str, Any]:
    """The file's one mapping. Raises `InvalidConnector`."""
    text = checked_text(text, filename)
    value = _quick_json(text)
    if value is None:
        value = _tree(text, filename).value
    if not isinstance(value, dict):
        raise invalid(f"{filename}:1: the file must hold keys with values, and not a list or a text")
    return value


def read_foreign_document(text: str, filename: str) -> Any:
    """Like `read_document`, for a file that the user did not write and should not have to mend.

    The last of two equal keys wins, tags are passed over, and a number that JSON cannot hold is text.
    """
    text = _UNPRINTABLE.sub(" ", checked_text(text, filename))
    with suppress(ValueError, RecursionError):
        value = json.loads(text, strict=False, parse_constant=str, parse_float=_number_or_text)
        jsonio.check_depth(value)
        return value
    try:
        return _yaml_tree(text, filename, _ForeignYamlTree).value
    except _Flaw as flaw:
        raise invalid(f"{filename}:{flaw}") from None


def _number_or_text(text: str) -> Number | str:
    try:
        return read_number(text)
    except ValueError:
        return text


class Lines:
    """Where the values of a readable document are. Costs a second reading, so it is made only for errors."""

    def __init__(self, text: str, filename: str) -> None:
        self._root = _tree(checked_text(text, filename), filename)

    def of(self, path: Path) -> int:
        """The line of the value at `path`, or of the nearest thing around it."""
        node, line = self._root, self._root.line
        for step in path:
            if step not in node.children:
                break
            line, node = node.children[step]
        return line


def invalid(*problems: str) -> Exception:
    # Imported late: it brings pydantic, which a command that only reads a file should not wait for.
    from agent_reach.manifest.errors import InvalidConnector

    return InvalidConnector(*problems)


def checked_text(text: str, filename: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise invalid(f"{filename}:1: the file is larger than 16 MiB; split it")
    # Parsing JSON holds the GIL, so the values are counted by their marks before that.
    if text.count("{") + text.count("[") > _MAX_BRACKETS or text.count(",") > _MAX_VALUES:
        raise invalid(f"{filename}:1: {_TOO_MANY}")
    return text.removeprefix("\ufeff")


def is_json(filename: str) -> bool:
    return filename.lower().endswith(".json")


def yaml_reader() -> "YAML":
    from ruamel.yaml import YAML

    return YAML(typ="safe", pure=True)


@contextmanager
def yaml_errors(text: str, filename: str) -> Iterator[None]:
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

    try:
        yield
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        cause = str(error.problem)
        if error.context and error.context_mark and error.context_mark.line + 1 != line:
            cause += f", {error.context} from line {error.context_mark.line + 1}"
        fix = "Check the indentation, and put quotes around text that holds any of : # { } [ ] ` @ *"
        if "'\\t'" in cause:
            fix = "Use spaces, not tabs"
        for number, nearby in list(enumerate(text.split("\n", line)[:line], 1))[-2:]:
            in_braces = nearby.partition("{")[2] if number == line else ""
            if found := _LOOKALIKE.match(nearby) or _WIDE_COMMA_BEFORE_KEY.search(in_braces):
                fix = f"Line {number} has {_retype(found[1])}"
        raise invalid(f"{filename}:{line}: not valid YAML ({cause}). {fix}") from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise invalid(
            f"{filename}:{line}: the character U+{error.character:04X} is not allowed; "
            "remove it, and save the file as UTF-8"
        ) from None
    # The parser lets these out for an escape beyond Unicode and for an unknown `%YAML` version.
    except (ValueError, OverflowError, AssertionError) as error:
        raise invalid(f"{filename}:1: not valid YAML ({error})") from None


def _retype(character: str) -> str:
    name = unicodedata.name(character).lower()
    return f"{'an' if name[0] in 'aeiou' else 'a'} {name} (U+{ord(character):04X}); type the plain ASCII one"


def _quick_json(text: str) -> Any:
    """None unless it is flawless JSON. Fifty times quicker than `_tree`, which then says what is wrong."""
    try:
        value = jsonio.loads(text)
        json.loads(text, object_pairs_hook=_refuse_duplicates)
    except ValueError:
        return None
    return value


def _refuse_duplicates(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) != len(pairs):
        raise ValueError


class _Flaw(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"{line}: {cause}")


@dataclass(slots=True)
class _Node:
    value: Any
    line: int
    # Each child with the line of its key, which is not the child's own line for a block or an alias.
    children: dict[str | int, tuple[int, "_Node"]] = field(default_factory=dict)
    height: int = 0
    # Roughly its length as JSON with every alias written out.
    size: int = 4
    # The first Chinese comma in an unquoted text, or in such an item of a list in brackets.
    wide_comma: str = ""

    def add(self, key: str | int, line: int, child: "_Node") -> None:
        if key in self.children:
            raise _Flaw(line, f"the key {key} is already on line {self.children[key][0]}; remove one")
        self.children[key] = (line, child)
        self.height = max(self.height, child.height + 1)
        self.size += child.size + len(str(key))

    def settle(self, *, mapping: bool) -> "_Node":
        values = {key: child.value for key, (_, child) in self.children.items()}
        self.value = values if mapping else list(values.values())
        return self


def _tree(text: str, filename: str) -> _Node:
    try:
        if is_json(filename) or _quick_json(text) is not None:
            return _json_tree(text)
        return _yaml_tree(text, filename, _YamlTree)
    except _Flaw as flaw:
        raise invalid(f"{filename}:{flaw}") from None


def _yaml_tree(text: str, filename: str, tree: type["_YamlTree"]) -> _Node:
    from ruamel.yaml import events as ruamel_events

    if len(text) > _LARGE:
        import yaml

        # libyaml is ten times quicker, but refuses some YAML 1.2. The other parser has the last word.
        with suppress(yaml.YAMLError, UnicodeError):
            return tree(yaml.parse(text, yaml.CBaseLoader), yaml.events).read()
    with yaml_errors(text, filename):
        return tree(yaml_reader().parse(text), ruamel_events).read()


def _json_tree(text: str) -> _Node:
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        raise _Flaw(
            error.lineno,
            f"not valid JSON ({error.msg}, column {error.colno}). "
            "JSON needs double quotes, and allows no comments and no comma before a closing bracket",
        ) from None
    except RecursionError:
        pass  # The walk below stops at the line that goes too deep.
    tokens = _json_tokens(text)
    return _json_node(*next(tokens), tokens, 1)


def _json_tokens(text: str) -> Iterator[tuple[str, int]]:
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        if match[0] == "\n":
            line += 1
        else:
            yield match[0], line


def _json_node(token: str, line: int, tokens: Iterator[tuple[str, int]], depth: int) -> _Node:
    if token[0] == '"':
        return _Node(_text(json.loads(token), line), line)
    if token not in ("{", "["):
        if _NOT_FINITE.fullmatch(token):
            raise _not_finite(token, line)
        return _Node(_plain(token, line), line)
    if depth > jsonio.MAX_DEPTH:
        raise _Flaw(line, _TOO_DEEP)
    node = _Node(None, line, height=1)
    for item, at in tokens:
        if item in ("}", "]"):
            break
        if token == "{":
            node.add(_text(json.loads(item), at), at, _json_node(*next(tokens), tokens, depth + 1))
        else:
            node.add(len(node.children), at, _json_node(item, at, tokens, depth + 1))
    return node.settle(mapping=token == "{")


class _YamlTree:
    """Builds values from the parser's events, so that depth and size are bounded while reading."""

    def __init__(self, events: Iterator[Any], kinds: ModuleType) -> None:
        self._events = events
        self._kinds = kinds
        self._anchors: dict[str, _Node] = {}
        self._repeated = self._values = 0

    def read(self) -> _Node:
        root = _Node(None, 1)
        for event in self._events:
            if isinstance(event, self._kinds.NodeEvent):
                node = self._node(event, 1)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    raise _Flaw(node.line, "a second document starts here; put each in its own file")
        return root

    def _node(self, event: Any, depth: int) -> _Node:
        line = event.start_mark.line + 1
        self._values += 1
        if self._values > _MAX_VALUES:
            raise _Flaw(line, _TOO_MANY)
        if isinstance(event, self._kinds.AliasEvent):
            if event.anchor not in self._anchors:
                raise _Flaw(line, f"*{event.anchor} needs a complete &{event.anchor} above it, or quotes")
            if depth + self._anchors[event.anchor].height - 1 > jsonio.MAX_DEPTH:
                raise _Flaw(line, _TOO_DEEP)
            self._repeated += self._anchors[event.anchor].size
            if self._repeated > _MAX_REPEATED:
                raise _Flaw(line, "the aliases expand to more than 4 MiB; use fewer")
            return self._anchors[event.anchor]
        if event.tag not in _TAGS:
            self._unknown_tag(event.tag, line)
        if isinstance(event, self._kinds.ScalarEvent):
            quoted = event.tag in ("!", _TAG + "str") or (event.style and event.tag is None)
            value = _text(event.value, line) if quoted else self._unquoted(event.value, line)
            node = _Node(value, line, size=4 + len(event.value))
            if not quoted and (comma := WIDE_COMMA.search(event.value)):
                node.wide_comma = comma[0]
        elif depth > jsonio.MAX_DEPTH:
            raise _Flaw(line, _TOO_DEEP)
        elif isinstance(event, self._kinds.MappingStartEvent):
            node = self._mapping(line, depth)
        else:
            node = _Node(None, line, height=1)
            for index, item in enumerate(self._items()):
                node.add(index, item.start_mark.line + 1, self._node(item, depth + 1))
            node.settle(mapping=False)
            if event.flow_style:
                commas = (item.wide_comma for _, item in node.children.values())
                node.wide_comma = next(filter(None, commas), "")
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _items(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), self._kinds.CollectionEndEvent):
            yield event

    def _mapping(self, line: int, depth: int) -> _Node:
        node = _Node(None, line, height=1)
        merged: dict[int, _Node] = {}
        for key in self._items():
            at = key.start_mark.line + 1
            if not isinstance(key, self._kinds.ScalarEvent):
                raise _Flaw(at, "a key must be text; put quotes around a value that starts with { or [")
            if not key.style and key.value.startswith(("\xa0", "\u3000")):
                raise _Flaw(at, f"the line is indented with {_retype(key.value[0])}")
            child = self._node(next(self._events), depth + 1)
            if key.value != "<<" or key.style:
                self._put(node, _text(key.value, at), at, child)
                continue
            listed = isinstance(child.value, list)
            for source in [item for _, item in child.children.values()] if listed else [child]:
                if not isinstance(source.value, dict):
                    raise _Flaw(at, "<< merges a mapping or a list of mappings, as in `<<: *defaults`")
                merged[id(source)] = source
        for source in merged.values():
            for name, (at, child) in source.children.items():
                if name not in node.children:
                    node.add(name, at, child)
        return node.settle(mapping=True)

    def _unknown_tag(self, tag: str, line: int) -> None:
        raise _Flaw(line, f"the tag {tag} is not supported; put text that starts with ! in quotes")

    def _unquoted(self, text: str, line: int) -> Any:
        return _plain(text, line)

    def _put(self, mapping: _Node, key: str, line: int, child: _Node) -> None:
        listed = key in _LISTS_OF_NAMES and isinstance(child.value, list)
        # The choices of an enum may be phrases, if ASCII commas part them.
        if listed and child.wide_comma and (key != "enum" or len(child.value) == 1):
            fix = f"{_retype(child.wide_comma)} between items, or put quotes around an item that holds it"
            raise _Flaw(line, f"the list {key} has {fix}")
        mapping.add(key, line, child)


class _ForeignYamlTree(_YamlTree):
    def _unknown_tag(self, tag: str, line: int) -> None:
        pass

    def _unquoted(self, text: str, line: int) -> Any:
        try:
            return _plain(text, line)
        except _Flaw:
            return text

    def _put(self, mapping: _Node, key: str, line: int, child: _Node) -> None:
        mapping.children.pop(key, None)
        mapping.add(key, line, child)


def _plain(text: str, line: int) -> Any:
    """An unquoted scalar by YAML 1.2's core schema, in which `no` and dates are text."""
    if text in _WORDS:
        return _WORDS[text]
    if match := _INTEGER.fullmatch(text):
        if len(text) > 1000:
            raise _Flaw(line, "this number is too long; put it in quotes")
        return int(text, 0 if match[1] else 10)
    if _FLOAT.fullmatch(text):
        with suppress(ValueError):
            return read_number(text)
        raise _not_finite(text, line)
    if "." in text and _NOT_FINITE.fullmatch(text):
        raise _not_finite(text, line)
    return text


def _not_finite(text: str, line: int) -> _Flaw:
    return _Flaw(line, f"{text[:40]} is not a finite number; write one, or put it in quotes if it is text")


def _text(text: str, line: int) -> str:
    """Joins the two `\\u` escapes in which JSON writes an emoji."""
    try:
        return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise _Flaw(line, "this text holds half of a character; write the character itself") from None
