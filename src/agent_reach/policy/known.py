"""What a value is, and which values a pattern or the user's words make known.

Every doubt is settled against the value: one that is wrongly unknown only costs a question to a person.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import chain, islice

from agent_reach.protocol.globs import Globs, any_of
from agent_reach.protocol.links import BREAKS, UNSPACED, without_closing_marks
from agent_reach.protocol.numbers import as_decimal, is_number

MAX_LENGTH = 2048
# Of one text. Single words and quoted phrases come first, then ever longer runs.
MAX_VALUES = 2000
_WORDS_A_RUN = 5
# In a script without spaces each character is a word of its own, and counts as half of one.
_HALVES_A_RUN = 2 * _WORDS_A_RUN

_ADDRESS = re.compile(r"([\w.+*'=%-]+@)([A-Za-z0-9.*-]+)")
_LINK = re.compile(r"((?ai:https?)://[A-Za-z0-9.*-]+(?::[0-9]+)?)([/?#].*)?")
_SEPARATOR = re.compile(r"([\s,;@<>/?#\\])")

_IN_WORD = rf"[^{BREAKS}{UNSPACED},;()\[\]{{}}]"
# Chinese is part of an address or a link only where a mark joins it on, as in ann@例子.cn or /wiki/北京.
_JOINED = rf"(?:(?<=[@/=?#&_%-])|(?<=[A-Za-z]\.))[{UNSPACED}]+"
_WORD = re.compile(
    rf"""(?: (?<![{UNSPACED}]) [{UNSPACED}]+ (?= @[\w-]+\. | \.[A-Za-z] ) | {_IN_WORD} )
         (?: (?<=[/?\#]) (?: [^{BREAKS}{UNSPACED}] | {_JOINED} )+
           | {_IN_WORD} | {_JOINED} | (?<=[0-9]),(?=[0-9]{{3}}(?![0-9])) )*
       | [{UNSPACED}]""",
    re.VERBOSE,
)
_OPENING_MARKS = "'*"
_QUOTED = re.compile(
    "|".join(
        [
            f"{left}([^{left}{right}\n]{{1,300}}){right}"
            for left, right in ('""', "``", "“”", "‘’", "「」", "『』", "《》")
        ]
        + [r"(?<![A-Za-z0-9])'((?:[^'\n]|'(?=[a-z])){1,300}?)'(?![A-Za-z0-9])"]
    )
)
_AMOUNT = re.compile(r"[$€£¥￥#]?(-?(?:0|[1-9][0-9]{0,2}(?:,[0-9]{3})+|[1-9][0-9]*)(?:\.[0-9]+)?)[$€£%]?")


def canonical(value: object) -> str | None:
    """The one spelling under which a value is compared. None for what can never be known.

    A number equals the text that spells it plainly. Only a host's and a scheme's case is dropped: a mailbox's
    or a path's may matter, and Unicode's foldings would make look-alikes equal.
    """
    if is_number(value):
        return _plainly(as_decimal(value))
    if not isinstance(value, str) or not 0 < len(value) <= MAX_LENGTH:
        return None
    if address := _ADDRESS.fullmatch(value):
        return address[1] + address[2].lower()
    if link := _LINK.fullmatch(value):
        rest = link[2] or ""
        return link[1].lower() + (rest if rest.startswith("/") else f"/{rest}")
    # Half of a surrogate pair cannot be encoded to be hashed.
    return value if value.isascii() or not any("\ud800" <= each <= "\udfff" for each in value) else None


def _plainly(number: Decimal) -> str | None:
    if not number.is_finite() or abs(number.adjusted()) > 100:
        return None
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def fits(value: object, globs: Iterable[str]) -> bool:
    """`*` matches no white space and none of `,;@<>/?#\\`, nor what is unseen or may be read as one."""
    if (text := canonical(value)) is None:
        return False
    exact, by_separators = _compiled(tuple(globs))
    if text in exact:
        return True
    parts = _SEPARATOR.split(text)
    pieces = parts[::2]
    return any(
        all(glob.match(piece) for glob, piece in zip(each, pieces, strict=True))
        for each in by_separators.get("".join(parts[1::2]), ())
    ) and all(map(_is_plain, pieces))


def _is_plain(piece: str) -> bool:
    return piece.isprintable() and not _SEPARATOR.search(unicodedata.normalize("NFKC", piece))


@lru_cache(maxsize=1024)
def _compiled(globs: tuple[str, ...]) -> tuple[set[str], dict[str, list[list[Globs]]]]:
    """No star crosses a separator, so a value has those of its glob, and the pieces match one by one."""
    exact, by_separators = set[str](), dict[str, list[list[Globs]]]()
    for glob in filter(None, map(canonical, globs)):
        if "*" in glob:
            parts = _SEPARATOR.split(glob)
            by_separators.setdefault("".join(parts[1::2]), []).append([any_of([one]) for one in parts[::2]])
        else:
            exact.add(glob)
    return exact, by_separators


def values_in_words(text: str) -> set[str]:
    """The canonical values that the user gave. An address or a link is one word, so no piece of it is one."""
    words = list(islice(_words(text), MAX_VALUES))
    singles = (each for start, end in words for each in _spellings(text[start:end]))
    values: set[str] = set()
    for each in chain(_quoted(text, words), singles, _runs(text, words)):
        if value := canonical(each):
            values.add(value)
            if len(values) == MAX_VALUES:
                break
    return values


def _words(text: str) -> Iterator[tuple[int, int]]:
    for found in _WORD.finditer(text):
        start = found.end() - len(word := found[0].lstrip(_OPENING_MARKS))
        if word := without_closing_marks(word):
            yield start, start + len(word)


def _spellings(word: str) -> Iterator[str | Decimal]:
    yield word
    if word.endswith(("'s", "’s")) and "/" not in word:
        yield word[:-2]
    elif amount := _AMOUNT.fullmatch(word):
        yield amount[1]
        yield Decimal(amount[1].replace(",", ""))
    elif word.startswith("mailto:"):
        yield word.removeprefix("mailto:")
    elif word.startswith("www.") and "@" not in word:
        yield from (f"https://{word}", f"http://{word}")


def _quoted(text: str, words: list[tuple[int, int]]) -> Iterator[str]:
    """Those that begin with one word's start and cut none, unlike the quotes in a link's query."""
    starts = {start for start, _ in words}
    for found in _QUOTED.finditer(text, 0, words[-1][1] + 2 if words else 0):
        if found.start(group := found.lastindex or 0) in starts:
            yield found[group]


def _runs(text: str, words: list[tuple[int, int]]) -> Iterator[str]:
    halves = [1 if end - start == 1 and not text[start].isascii() else 2 for start, end in words]
    for length in range(2, _HALVES_A_RUN + 1):
        for first in range(len(words) - length + 1):
            start, end = words[first][0], words[first + length - 1][1]
            if sum(halves[first : first + length]) <= _HALVES_A_RUN and end - start <= MAX_LENGTH:
                yield text[start:end]
