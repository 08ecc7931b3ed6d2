"""Puts a marker in the place of each value that a policy hides. Pure."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Self

from agent_reach.policy.document import Redaction
from agent_reach.schema.budget import OverBudget
from agent_reach.schema.patterns import pattern_of

if TYPE_CHECKING:
    from types import ModuleType

Span = tuple[int, int, str]

MARKER = re.compile(r"\[redacted:(?:phone|card|cn_id|email|iban|us_ssn|field|pattern|part)\]")
# How far back from a text's end an unfinished value is looked for.
REACH = 128
# The CPU time that patterns may take for one value: at first, and more for each text and character.
_SECONDS, _A_TEXT, _A_CHARACTER = 0.1, 5e-5, 5e-7

_SEPARATORS = re.compile(r"[\s_-]")
_REFERENCE = re.compile(r"reach://files/[0-9a-f]{32}")
_VALUE = re.compile(r"""\\".*?(?:\\"|\Z)|"(?:[^"\\]|\\.)*+"?|'[^']*+'?|(?:[^\n,;&<}]|,(?=\d))*+""", re.S)
_CELLS = [re.compile(rf'((?:\ufeff?"(?:[^"]|"")*+")?[^{each}\n]*+)({each}|\n|\Z)') for each in ",;\t"]
_OPEN_NUMBER = re.compile(r"(?:[+(]|[+(]{0,2}[0-9][0-9 ./()Xx-]{0,40})\Z")
_OPEN_IBAN = re.compile(r"(?<![0-9A-Za-z])[A-Za-z](?:[A-Za-z](?:[0-9](?:[0-9][0-9A-Za-z -]{0,38})?)?)?\Z")
_OPEN_EMAIL = re.compile(r"[0-9A-Za-zÀ-ɏ_.%+'@-]++\Z")


def marker(kind: str) -> str:
    return f"[redacted:{kind}]"


@dataclass(frozen=True)
class Redactor:
    kinds: frozenset[str]
    # Without case or separators.
    fields: frozenset[str]
    patterns: tuple[str, ...]

    @classmethod
    def of(cls, entries: Iterable[Redaction]) -> Self | None:
        kinds, fields, patterns = set[str](), set[str](), set[str]()
        for each in entries:
            kinds.update(each.kinds)
            fields.update(filter(None, map(_folded, each.fields)))
            patterns.update(each.patterns)
        if not (kinds or fields or patterns):
            return None
        return cls(frozenset(kinds), frozenset(fields), tuple(sorted(patterns)))

    @cached_property
    def named_in_text(self) -> re.Pattern[str] | None:
        """As in JSON, a query, XML or a line of a form."""
        names = "|".join("[ _-]?".join(map(re.escape, each)) for each in sorted(self.fields))
        source = rf"""(?<![0-9A-Za-z_/])(?:{names})(?:\\?["'])?[ \t]{{0,8}}[:=>]\s{{0,40}}"""
        return re.compile(source, re.I) if names else None

    def value(self, value: Any, *, cut: bool = False) -> Any:
        return Scan(self).value(value, cut=cut)


class Scan:
    """One pass over a result, in which patterns share a time bound. Methods raise `OverBudget`."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._kinds = _kinds()
        self._patterns = [pattern_of(each) for each in redactor.patterns]
        self._left = _SECONDS
        self._keys: dict[str, tuple[str, bool]] = {}
        # What it has hidden, by the markers' words.
        self.found: set[str] = set()

    def value(self, value: Any, label: str = "", *, cut: bool = False, texts: bool = True) -> Any:
        """A copy. `cut`: a text may have been cut at a `…`. Without `texts`, those are left as they are."""
        if isinstance(value, str):
            return self.text(value, label, cut=cut) if texts else value
        if isinstance(value, list | tuple):
            return [self.value(each, label, cut=cut, texts=texts) for each in value]
        if isinstance(value, dict):
            shown: dict[str, Any] = {}
            for key, child in value.items():
                name, hidden = self._keys.get(key) or self._key(key)
                if name in shown:
                    name = f"{name} {len(shown) + 1}"
                shown[name] = self.hide("field") if hidden else self.value(child, key, cut=cut, texts=texts)
            return shown
        if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            # As text, a fraction could pass for a phone in a numbered list.
            spelt = str(value)
            spans = [
                each for each in self.spans(spelt, label) if each[2] != "phone" or "." not in spelt[: each[0]]
            ]
            return self.hide(spans[0][2]) if spans else value
        return value

    def text(self, text: str, label: str = "", *, cut: bool = False) -> str:
        spans = self.spans(text, label)
        if cut and "…" in text:
            for end in (each.start() for each in re.finditer("…", text)):
                tail = text[max(end - REACH, 0) : end]
                if (start := self.open_from(tail)) < len(tail):
                    spans.append((end - len(tail) + start, end, "part"))
        return self.marked(text, spans) if spans else text

    def marked(self, text: str, spans: list[Span]) -> str:
        """Spans that overlap get one marker. One that began before the text gets none."""
        parts, at = [], 0
        for start, end, kind in sorted(spans, key=lambda each: (each[0], -each[1])):
            if start >= at:
                parts += [text[at:start], self.hide(kind)]
            at = max(at, end)
        return "".join(parts) + text[at:]

    def hide(self, kind: str) -> str:
        self.found.add(kind)
        return marker(kind)

    def spans(self, text: str, label: str = "") -> list[Span]:
        redactor = self._redactor
        if (len(text) < 3 and not self._patterns) or (len(text) == 46 and _REFERENCE.fullmatch(text)):
            return []
        plain = self._kinds.plain(text)
        spans: list[Span] = list(self._kinds.found_in(plain, redactor.kinds, label)) if redactor.kinds else []
        if redactor.fields and (":" in plain or "=" in plain or ">" in plain):
            spans += self._named(plain)
        if redactor.fields and "\n" in plain:
            spans += _columns(plain, redactor.fields)
        if self._patterns:
            for form in {text, plain}:
                spans += [(start, end, "pattern") for start, end in self._matches(form, False)]
        if spans and "[redacted:" in text:
            inside = {at for each in MARKER.finditer(text) for at in range(*each.span())}
            return [each for each in spans if not inside.issuperset(range(each[0], each[1]))]
        return spans

    def open_from(self, tail: str) -> int:
        """Where a value may have begun that more text would complete. The length if none has."""
        kinds, plain = self._redactor.kinds, self._kinds.plain(tail)
        shapes = (
            (kinds - {"email"}, _OPEN_NUMBER),
            ("iban" in kinds, _OPEN_IBAN),
            ("email" in kinds, _OPEN_EMAIL),
        )
        starts = [found.start() for wanted, shape in shapes if wanted and (found := shape.search(plain))]
        if self._patterns:
            for form in {tail, plain}:
                starts += [start for start, end in self._matches(form, True) if end == len(tail)]
        return min(starts, default=len(tail))

    def _key(self, key: str) -> tuple[str, bool]:
        known = self._keys[key] = self.text(key), _folded(key) in self._redactor.fields
        return known

    def _named(self, text: str) -> Iterator[Span]:
        names, end = self._redactor.named_in_text, 0
        # Most texts name none, and this is many times quicker than the search.
        bare = text.casefold().replace("_", "").replace("-", "").replace(" ", "")
        if names is None or not any(each in bare for each in self._redactor.fields):
            return
        while found := names.search(text, end):
            start = found.end()
            if (end := _end_of_value(text, found)) > start:
                quoted = end - start > 2 and text[start] == text[end - 1] == '"'
                yield start + quoted, end - quoted, "field"

    def _matches(self, text: str, partial: bool) -> list[tuple[int, int]]:
        found = []
        for pattern in self._patterns:
            self._left += _A_TEXT + _A_CHARACTER * len(text)
            if self._left <= 0:
                raise OverBudget
            began = time.thread_time()
            found += pattern.spans(text, self._left, partial=partial)
            self._left -= time.thread_time() - began
        return found


def _columns(text: str, fields: frozenset[str]) -> Iterator[Span]:
    """The cells below a first line that names a field, as in CSV."""
    header = _folded(text[: text.index("\n")])
    if not any(each in header for each in fields):
        return
    for cells in _CELLS:
        hidden, column, in_header = set[int](), 0, True
        for cell in cells.finditer(text):
            if in_header and _folded(cell[1].strip('\ufeff" \r')) in fields:
                hidden.add(column)
            elif column in hidden and (value := cell[1].rstrip("\r")):
                yield cell.start(), cell.start() + len(value), "field"
            column += 1
            if cell[2] == "\n":
                if not hidden:
                    break
                column, in_header = 0, False


def _end_of_value(text: str, name: re.Match[str]) -> int:
    """One whose end cannot be told takes the rest of the text."""
    start = name.end()
    if (tag := name[0].rstrip()).endswith(">") and text[name.start() - 1 : name.start()] == "<":
        return end if (end := text.find(f"</{tag}", start)) >= 0 else len(text)
    if text[start : start + 1] in ("{", "[") and not MARKER.match(text, start):
        try:
            return json.JSONDecoder().raw_decode(text, start)[1]
        except (ValueError, RecursionError):
            return len(text)
    return found.end() if (found := _VALUE.match(text, start)) else start


def _folded(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold()


@lru_cache(maxsize=1)
def _kinds() -> "ModuleType":
    """Its libraries are loaded only once a policy redacts."""
    from agent_reach.policy import redaction_kinds

    return redaction_kinds


def differences(true: Any, shown: Any) -> Any:
    """Where two values differ: True for all of it, or the same by key. A list's items share the key `[]`."""
    if true == shown:
        return None
    if isinstance(true, dict) and isinstance(shown, dict) and true.keys() == shown.keys():
        return {key: found for key in true if (found := differences(true[key], shown[key]))}
    if isinstance(true, list) and isinstance(shown, list) and len(true) == len(shown):
        places = None
        for pair in zip(true, shown, strict=True):
            places = _both(places, differences(*pair))
        return {"[]": places}
    return True


def _both(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _both(first.get(key), second.get(key)) for key in first | second}
    return True if first and second else first or second


def without(value: Any, places: Any, scan: Scan) -> Any:
    """`places` is as `differences` gives it."""
    if not places:
        return value
    if places is True:
        return scan.hide("field")
    if isinstance(value, list):
        return [without(each, places.get("[]"), scan) for each in value]
    if isinstance(value, dict):
        return {key: without(child, places.get(key), scan) for key, child in value.items()}
    return value
