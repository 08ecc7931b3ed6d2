"""A schema's regular expressions, matched in bounded time.

The native engine cannot be stopped, so it gets only a match whose worst case is short: no look-around or
back-reference, and few states for the length of the text. The others go to an engine with a timeout.
"""

import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import accumulate

import regex

from agent_reach.schema.budget import OverBudget, spend
from agent_reach.schema.compiling import compile_schema

# States times characters. The native engine takes up to 25 ns for each.
_NATIVE_WORK = 1_000_000
# Beyond these, compiling alone takes tens of milliseconds.
_NATIVE_STATES = 20_000
_NATIVE_REPEATS = 3000
_MAX_UNROLLED = 20_000
_MAX_LENGTH = 4000
# A Unicode class is some hundred ranges of bytes.
_PROPERTY_STATES = 100
_TIMEOUT = 0.03
_TIMEOUT_A_CHARACTER = 1e-7

_ESCAPE = r"\\(?:[pPux]\{[^{}]*+\}|k<\w++>|c[A-Za-z]|.)"
_TOKEN = re.compile(
    rf"(?P<escape>{_ESCAPE})|(?P<set>\[(?:[^\]\\]++|\\.)*+\]?)"
    r"|(?P<count>\{(?=,?[0-9])(?P<least>[0-9]{0,9})(?:,(?P<most>[0-9]{0,9}))?\})"
    r"|(?P<open>\((?:\?(?:<?[=!]|[>(]))?)|.",
    re.DOTALL,
)
_IN_SET = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_BACKTRACKS = re.compile(r"\(\?.+|\\[1-9kKGZ].*")
_REFERS_BACK = re.compile(r"\\[1-9kKG]|\(\?\(")
_ONE_CHARACTER = re.compile(r"[.\[]|\\[dDsSwWpP]")
# As ECMA-262 has them. Python's own take in other scripts' digits and letters.
_SETS = {
    "d": "0-9",
    "w": "0-9A-Za-z_",
    "s": r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff",
    "h": "0-9A-Fa-f",
}
_OUTSIDE_SETS = {
    ".": r"[^\n\r\u2028\u2029]",
    "$": r"\Z",
    "{": r"\{",
    r"\z": r"\Z",
    r"\Z": r"(?=\n*\Z)",
}
_FLAGS = re.compile(r"\(\?([a-z]+)[-:)]")


class Pattern:
    def __init__(self, source: str) -> None:
        self._source = source
        self.backtracks = False
        # For each open group: its states, and its length once the least counts are written out.
        groups, last = [[0, 0]], [0, 0]
        for token in _TOKEN.finditer(source):
            self.backtracks |= bool(_BACKTRACKS.fullmatch(token[0]))
            if token["open"]:
                groups.append([1, 1])
                continue
            if token["count"]:
                least = max(int(token["least"] or 0), 1)
                times = (max(int(token["most"] or 0), least), least)
                added = [min(each * (count - 1), 10**9) for each, count in zip(last, times, strict=True)]
                last = [last[0] + added[0], last[1] + added[1]]
            elif token[0] == ")" and len(groups) > 1:
                added = last = groups.pop()
            else:
                added = last = [1 + _PROPERTY_STATES * token[0].lower().count(r"\p") + len(token[0]) // 16, 1]
            groups[-1] = [groups[-1][0] + added[0], groups[-1][1] + added[1]]
        self.states = 1 + sum(states for states, _ in groups)
        self._unrolled = sum(length for _, length in groups)
        self._is_small = self.states <= min(_NATIVE_STATES, len(source) + _NATIVE_REPEATS)
        # The native engine compiles it quickly, and takes `states` steps a character at worst.
        self.is_native = self._is_small and not self.backtracks

    def problem(self) -> str | None:
        """Why it cannot be used, if it cannot."""
        if self._is_small:
            try:
                compile_schema({"pattern": self._source})
            except ValueError:
                return "is not a regular expression"
        if self.is_native or self._stoppable:
            return None
        return "is too large, or not a regular expression of ECMA-262; use minLength for a long least count"

    def matches(self, text: str) -> bool:
        """Raises `OverBudget`."""
        spend()
        work = self.states * (len(text) + 1)
        if self.is_native and work <= _NATIVE_WORK:
            return self._native(text)
        if self._stoppable is None:
            if not self._is_small or work * len(text) > _NATIVE_WORK:
                raise OverBudget
            return self._native(text)
        timeout = _TIMEOUT + _TIMEOUT_A_CHARACTER * len(text)
        try:
            # Its clock counts every thread, so it must not wait for the GIL while others work.
            return self._stoppable.search(text, timeout=timeout, concurrent=False) is not None
        except (TimeoutError, MemoryError):
            raise OverBudget from None

    @property
    def can_locate(self) -> bool:
        return self._stoppable is not None

    def spans(self, text: str, timeout: float, *, partial: bool = False) -> list[tuple[int, int]]:
        """With `partial`, also a match that the text's end cuts short. Raises `OverBudget`."""
        if self._stoppable is None:
            raise OverBudget
        try:
            found = self._stoppable.finditer(text, timeout=timeout, concurrent=False, partial=partial)
            return [each.span() for each in found if each.end() > each.start()]
        except (TimeoutError, MemoryError):
            raise OverBudget from None

    @cached_property
    def _native(self) -> Callable[[str], bool]:
        return compile_schema({"pattern": self._source}).is_valid

    @cached_property
    def _stoppable(self) -> "regex.Pattern[str] | None":
        """None if it is too large, or in a syntax that only the native engine has."""
        if len(self._source) > _MAX_LENGTH or self._unrolled > _MAX_UNROLLED:
            return None
        try:
            return regex.compile(_skipping(self._source), regex.VERSION0, cache_pattern=False)
        except (regex.error, RecursionError, ValueError, OverflowError):
            return None


pattern_of = lru_cache(maxsize=4096)(Pattern)


def _skipping(source: str) -> str:
    """Translated. Where a leading `(?=.*X)` fails, it fails in all that `.*` passed over, so that is skipped.

    Otherwise it is tried again at each character, which takes the square of the text's length.
    """
    flags = "".join(_FLAGS.findall(source))
    tokens = [token[0] for token in _TOKEN.finditer(source)]
    # Each token's depth, where a group's brackets count as outside it.
    opened = accumulate((token[0] == "(") - (token == ")") for token in tokens)
    depths = [depth - (token[0] == "(") for token, depth in zip(tokens, opened, strict=True)]
    choices = [(at, depths[at]) for at, token in enumerate(tokens) if token == "|"]
    if any(depth == 0 for _, depth in choices) or any(map(_REFERS_BACK.match, tokens)):
        return _translated(source, flags)
    parts, start = [], 0
    while tokens[start : start + 1] in (["(?="], ["(?!"]) and 0 in depths[start + 1 :]:
        end = depths.index(0, start + 1) + 1
        if end < len(tokens) and tokens[end][0] in "*+?{":
            break
        look = _translated("".join(tokens[start:end]), flags)
        if (
            tokens[start] == "(?="
            and _ONE_CHARACTER.match(tokens[start + 1])
            and tokens[start + 2] in ("*", "+")
            and not any(start < at < end and depth == 1 for at, depth in choices)
        ):
            look = f"(?{look}|{_translated(tokens[start + 1], flags)}*(*SKIP)(*FAIL))"
        parts.append(look)
        start = end
    return "".join(parts) + _translated("".join(tokens[start:]), flags)


def _translated(source: str, flags: str) -> str:
    kept = {token for token, flag in ((".", "s"), ("$", "m")) if flag in flags}
    parts = []
    for token in _TOKEN.finditer(source):
        if token["set"]:
            parts.append(_set(token[0]))
        elif token[0] in _OUTSIDE_SETS and token[0] not in kept:
            parts.append(_OUTSIDE_SETS[token[0]])
        elif token["escape"]:
            parts.append(_set(f"[{token[0]}]") if token[0][1].lower() in _SETS else _escape(token[0]))
        else:
            parts.append(token[0])
    return "".join(parts)


def _set(source: str) -> str:
    negated = source.startswith("[^")
    members, complements = "", []
    for token in _IN_SET.findall(source[1 + negated : -1]):
        if token[1:] in _SETS:
            members += _SETS[token[1]]
        elif token[1:].lower() in _SETS:
            complements.append(f"[^{_SETS[token[1].lower()]}]")
        else:
            members += f"\\{token}" if token in "[^" else _escape(token)
    if not complements:
        return f"[{'^' * negated}{members}]"
    choices = "|".join([*complements, f"[{members}]"] if members else complements)
    return f"(?:(?!{choices})(?s:.))" if negated else f"(?>{choices})"


def _escape(token: str) -> str:
    if token[:3] in (r"\u{", r"\x{"):
        return f"\\U{int(token[3:-1], 16):08x}"
    if token[:2] == r"\c" and len(token) == 3:
        return f"\\x{ord(token[2]) % 32:02x}"
    return f"(?P={token[3:-1]})" if token[:3] == r"\k<" else token
