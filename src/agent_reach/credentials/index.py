"""A set of secrets that is searched for at a cost which does not grow with it, and changed one at a time.

A secret has a few forms: itself, and what stays the same of it in base64. An entry is a form and then one
byte for its kind. Entries are kept sorted, and a filter of their first bytes says where to look them up.
"""

import base64
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from sortedcontainers import SortedList

from agent_reach.credentials.readings import BLOCK, encoded, is_plain, readings
from agent_reach.protocol.globs import Globs

if TYPE_CHECKING:
    from agent_reach.credentials.heads import HeadFilter

# No UTF-8 has these bytes, so an entry sorts after every longer one that starts with its form.
TEXT, BASE64, OPEN_BASE64, WORD, BASE64_WORD, NUMBER = range(0xF8, 0xFE)
_BEFORE_KINDS, _AFTER_KINDS = b"\xf7", b"\xff"
# A shorter secret occurs inside other words by chance, so it counts only as a whole word.
SHORT = 6
_HEAD = 8
# Up to this many entries, searching for each is faster than the filter.
_FEW = 24
# Searching a block for one entry costs about as much as this many look-ups.
_LOOKUPS_PER_SEARCH = 16
_URL_SAFE = bytes.maketrans(b"+/", b"-_")

Connectors = Globs | None


def entries_of(secret: str) -> set[bytes]:
    secret = secret.strip()
    user, colon, password = secret.partition(":")
    # Some systems take an API key as the user, with an empty or token password.
    key_as_user = colon and len(password) < SHORT and len(user) >= 16
    parts = (secret, password, user if key_as_user else "")
    return {form + bytes([kind]) for part in parts if part for form, kind in _forms(encoded(part)) if form}


def _forms(raw: bytes) -> Iterator[tuple[bytes, int]]:
    texts = [raw]
    if not is_plain(raw):
        # Undoing a text's escapes also undoes what looks like one in the secret.
        others = (each.data for each in readings(raw))
        texts += (each for each in others if len(each) >= 4 and max(each) < _BEFORE_KINDS[0])
    if not raw.isascii():
        texts += _misread(raw)
    for text in texts:
        kind = WORD if len(text) < SHORT else TEXT
        yield from ((text, kind), (text.replace(b" ", b"+"), kind))
    if raw.isdigit() and raw.startswith(b"0"):
        yield raw.lstrip(b"0"), NUMBER
    if len(raw) < SHORT:
        cores = [(base64.b64encode(raw).rstrip(b"="), BASE64_WORD)]
    else:
        cores = []
        for offset in range(3):
            # Only the characters whose six bits all come from the secret are the same in any surroundings.
            start, end = offset * 8, (offset + len(raw)) * 8
            core = base64.b64encode(bytes(offset) + raw)[-(-start // 6) : end // 6]
            cores.append((core, OPEN_BASE64 if end % 6 else BASE64))
    for core, kind in cores:
        yield from ((core, kind), (core.translate(_URL_SAFE), kind))


def _misread(raw: bytes) -> Iterator[bytes]:
    """As it comes out of a wrong charset, in an answer that is otherwise good enough to pass on."""
    text = raw.decode(errors="replace")
    yield from (raw.decode(charset, "replace").encode() for charset in ("cp1252", "latin-1"))
    if len(text.encode("ascii", "ignore")) >= SHORT:
        for charset in ("cp1252", "gb18030", "ascii"):
            yield text.encode(charset, "replace").decode(errors="replace").encode()


class SecretIndex:
    """It counts: what was added twice is removed twice. Other threads may search it while it changes."""

    def __init__(self, entries: Iterable[bytes] = ()) -> None:
        self._lock = threading.RLock()
        self._entries = SortedList(entries)
        self._widths = Counter(min(len(entry) - 1, _HEAD) for entry in self._entries)
        # Bounds on the entries' lengths, which a removal does not tighten.
        self._longest = max(map(len, self._entries), default=0)
        self._shortest = min(map(len, self._entries), default=sys.maxsize)
        # For the entries that count only in some connectors' answers.
        self._only_for: dict[bytes, Counter[Globs]] = {}
        self._filter: HeadFilter | None = None
        self.few: tuple[bytes, ...] | None = None
        """All its forms, if it is quickest to search for each."""
        self._changed()

    def __len__(self) -> int:
        return len(self._entries)

    def __reduce__(self) -> tuple[Any, ...]:
        assert not self._only_for
        return SecretIndex, (list(self._entries),)

    def add(self, entries: Iterable[bytes], connectors: Connectors = None) -> None:
        with self._lock:
            for entry in entries:
                self._entries.add(entry)
                self._widths[min(len(entry) - 1, _HEAD)] += 1
                self._longest, self._shortest = (
                    max(self._longest, len(entry)),
                    min(self._shortest, len(entry)),
                )
                if connectors:
                    self._only_for.setdefault(entry, Counter())[connectors] += 1
                if self._filter and self._filter.room:
                    self._filter.add(entry[:-1])
                else:
                    self._filter = None
            self._changed()

    def remove(self, entries: Iterable[bytes], connectors: Connectors = None) -> None:
        with self._lock:
            for entry in entries:
                self._entries.remove(entry)
                self._widths[min(len(entry) - 1, _HEAD)] -= 1
                if connectors:
                    self._only_for[entry] -= Counter([connectors])
                    if not self._only_for[entry]:
                        del self._only_for[entry]
            self._changed()

    def counts_for(self, entry: bytes, connector: str | None) -> bool:
        """None stands for any connector."""
        if connector is None or entry not in self._only_for:
            return True
        with self._lock:
            only = self._only_for.get(entry, Counter())
            return self._entries.count(entry) > only.total() or any(each.match(connector) for each in only)

    def find(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Where each entry's form starts. One that overlaps itself may be given only end to end."""
        few = None
        with self._lock:
            if self.few is not None:
                few = set(self._entries)
        for start in range(0, len(data), BLOCK):
            if few is not None:
                yield from _searched(data, start, few)
                continue
            for head, places in self._places(data, start).items():
                if (searches := len(places) // _LOOKUPS_PER_SEARCH) and len(
                    under := self._under(head, searches + 1)
                ) <= searches:
                    yield from _searched(data, start, under)
                else:
                    for at in places:
                        yield from ((at, entry) for entry in self._at(data, at, len(head)))

    def begun(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Where the rest of `data` starts a longer form, earliest first, with some of those entries."""
        start = max(len(data) - self._longest, 0)
        if (few := self.few) is not None:
            heads = {form[:_HEAD] for form in few}
            places = {at for head in heads for at in _occurrences(data, head, start, len(data), 1)}
        else:
            blocks = (self._places(data, block) for block in range(start, len(data), BLOCK))
            places = {at for block in blocks for each in block.values() for at in each}
        for at in sorted(places.union(range(max(len(data) - _HEAD, start), len(data)))):
            for entry in self._under(data[at:], _FEW):
                if len(entry) - 1 > len(data) - at:
                    yield at, entry

    def _changed(self) -> None:
        small = len(self._entries) <= _FEW
        self.few = tuple({entry[:-1] for entry in self._entries}) if small else None

    def _places(self, data: bytes, start: int) -> dict[bytes, list[int]]:
        with self._lock:
            if self._filter is None:
                # NumPy takes a tenth of a second to load, and many processes never need it.
                from agent_reach.credentials.heads import HeadFilter

                whole = all(width == _HEAD for width in +self._widths)
                self._filter = HeadFilter(
                    [*self._entries] if whole else [each[:-1] for each in self._entries]
                )
            heads, widths = self._filter, [width for width, count in self._widths.items() if count]
        return heads.places(data, start, start + BLOCK, widths)

    def _under(self, start: bytes, most: int) -> list[bytes]:
        with self._lock:
            return list(islice(self._entries.irange(start, start + _AFTER_KINDS), most))

    def _at(self, data: bytes, at: int, shortest: int) -> list[bytes]:
        """The entries whose forms start here, longest first."""
        found, text = [], data[at : at + self._longest]
        key, size, shortest = text, len(text) + 1, max(shortest, self._shortest - 1)
        with self._lock:
            while size > shortest and (entry := next(self._entries.irange(key), None)):
                if len(entry) - 1 < size and text.startswith(entry[:-1]):
                    found.append(entry)
                    # The same form may come again, as another kind.
                    key, size = entry + b"\0", len(entry)
                else:
                    # Any form that is still to be found starts this entry too.
                    shared = min(_shared(text, entry), size - 1)
                    if (following := text[:shared] + _BEFORE_KINDS) <= key:
                        following = entry + b"\0"
                    key, size = following, shared + 1
        return found


def _shared(one: bytes, other: bytes) -> int:
    """How many of their first bytes are the same."""
    size = min(len(one), len(other))
    return size - ((int.from_bytes(one[:size]) ^ int.from_bytes(other[:size])).bit_length() + 7) // 8


def _searched(data: bytes, start: int, entries: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    for entry in entries:
        form = entry[:-1]
        step = 1 if entry[-1] >= WORD else len(form)
        for at in _occurrences(data, form, start, start + BLOCK + len(form) - 1, step):
            yield at, entry


def _occurrences(data: bytes, form: bytes, start: int, end: int, step: int) -> Iterator[int]:
    while (start := data.find(form, start, end)) >= 0:
        yield start
        start += step
