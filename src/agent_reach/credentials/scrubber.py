"""Taking credentials out of anything that leaves the gateway, however an upstream spelt them."""

import base64
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from html.entities import html5
from typing import Any, TypeVar

from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import is_number

T = TypeVar("T")

REDACTED = "[redacted]"
# A shorter secret occurs inside other words by chance, so it counts only as a whole word.
_SHORT = 6
_RUNS = re.compile(r"[A-Za-z0-9]+")
_JSON_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
# An escape such as %20 or \n ends in a letter or digit, but still parts two words.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2})|(?<=\\[nrt]))"
_WORD_END = r"(?![A-Za-z0-9])"
# The end of a line of wrapped base64, plain or escaped, and the indent of the next.
_NEWLINE = r"(?:\r|\n|\\\\{0,3}[rn]|%(?:25)?0[ADad]|&#(?:1[03]|x0?[ADad]);)"
_INDENT = r"(?:[ \t]|\\{1,4}t){0,32}"
_BREAK = _NEWLINE + "{1,2}" + _INDENT
_BREAKS = re.compile((_NEWLINE + _INDENT).encode())
_IN_BREAKS = b"\r\n\t \\rnt%&#;x01235ADad"
# What is left of an escape when a text stops in the middle of it.
_HALF_ESCAPE = r"(?:[%\\&][%\\#;0-9A-Za-z]{0,23})?\Z"
# Ordinary text ends in a secret's first few characters by chance.
_TELLING = 4


class Scrubber:
    """Replaces a fixed set of secrets. Making one is cheap: patterns compile only on a likely hit."""

    __slots__ = ("_forms", "_mark", "_numbers")

    def __init__(self, secrets: Iterable[str], mark: str = REDACTED) -> None:
        texts = {part for secret in secrets for part in _parts(secret.strip()) if part}
        self._mark = mark
        self._forms = tuple(form for text in texts for form in _forms(text))
        # A numeric secret loses its leading zeros when it is echoed as a number.
        self._numbers = frozenset(text.lstrip("0") for text in texts if text.isascii() and text.isdigit())

    def __bool__(self) -> bool:
        return bool(self._forms)

    def __or__(self, other: "Scrubber") -> "Scrubber":
        both = Scrubber((), self._mark)
        both._forms, both._numbers = self._forms + other._forms, self._numbers | other._numbers
        return both

    def suspects(self, encoded: bytes) -> bool:
        """False if this JSON certainly holds no secret."""
        return bool(self._forms and _suspects(encoded, self._forms))

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where the secrets are, in order and without overlap."""
        return _spans(text, _suspects(_encoded(text), self._forms))

    def begun_at(self, text: str) -> int | None:
        """Where a secret starts that the end of the text may have cut short."""
        flat = _unwrapped(_encoded(text))
        matches = (form.start.search(text) for form in self._forms if form.start_clue in flat)
        return min((match.start() for match in matches if match), default=None)

    def clean(self, value: T) -> T:
        """A JSON value without the secrets. It is the same object if it held none."""
        cleaned: T = self._clean(value, self._forms) if self._forms else value
        return cleaned

    def _clean(self, value: Any, forms: Sequence["_Form"]) -> Any:
        # Searching the encoded text passes over a clean value, or a clean part of one, at native speed.
        try:  # noqa: SIM105 - every call comes here, and `suppress` costs as much as the search
            forms = _suspects(jsonio.dumps(value), forms)
        except UnicodeEncodeError:
            pass  # A lone surrogate: every form stays a suspect.
        if not forms:
            return value
        if isinstance(value, str):
            return _redact(value, _spans(value, forms), self._mark)
        if isinstance(value, dict):
            result = {}
            changed = 0
            for key, child in value.items():
                name, item = self._clean(key, forms), self._clean(child, forms)
                changed += name is not key or item is not child
                if name is not key and (name in result or name in value):
                    name = f"{name} ({changed})"
                result[name] = item
            return result if changed else value
        if isinstance(value, list | tuple):
            items = [self._clean(child, forms) for child in value]
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        if is_number(value):
            digits = str(value).removesuffix(".0")
            if digits in self._numbers or any(form.is_in_number(digits) for form in forms):
                return self._mark
        return value


class _Form:
    """One spelling of a secret, in which any character but a letter or digit may also be escaped."""

    def __init__(
        self, text: str, *, word: bool = False, is_base64: bool = False, open_end: bool = False
    ) -> None:
        self._text = text
        self._word = word
        self._is_base64 = is_base64
        self._open_end = open_end
        # No escaping changes this part, so a plain search for it rules out nearly every value.
        self.clue = _clue(text)
        self.skeleton = self.clue.translate(None, _IN_BREAKS)

    def is_in_number(self, digits: str) -> bool:
        return digits == self._text if self._word else self._text in digits

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return self._compile("")

    @cached_property
    def wrapped(self) -> re.Pattern[str]:
        return self._compile(f"(?:{_BREAK})?") if self._is_base64 else self.pattern

    @cached_property
    def start_clue(self) -> bytes:
        return _clue(self._text[: self._telling])

    @cached_property
    def start(self) -> re.Pattern[str]:
        """Matches a telling start of it at the end of a text."""
        chars = self._chars()
        gap = f"(?:{_BREAK})?" if self._is_base64 else ""
        # Atomic, or a near miss would be tried again in every way that its escapes can be read.
        rest = "".join(
            f"(?>{_HALF_ESCAPE}|{gap}(?:{_HALF_ESCAPE}|{char}))" for char in chars[self._telling :]
        )
        return re.compile(gap.join(chars[: self._telling]) + rest + r"\Z")

    @property
    def _telling(self) -> int:
        return min(_TELLING, (len(self._text) + 1) // 2)

    def _chars(self) -> list[str]:
        url_safe = {"+": "+-", "/": "/_"} if self._is_base64 else {}
        return [_spellings(url_safe.get(char, char)) for char in self._text]

    def _compile(self, gap: str) -> re.Pattern[str]:
        body = gap.join(self._chars())
        if self._open_end:
            # The next character holds the secret's last bits.
            body += f"(?:{gap}(?:[A-Za-z0-9]|{_spellings('+/-_')}))?"
        if self._is_base64:
            body += _spellings("=") + "{0,2}"
        return re.compile(_WORD_START + body + _WORD_END if self._word else body)


def _parts(secret: str) -> list[str]:
    user, colon, password = secret.partition(":")
    # Some systems take an API key as the user, with an empty or token password.
    key_as_user = colon and len(password) < _SHORT and len(user) >= 16
    return [secret, password, user if key_as_user else ""]


def _forms(secret: str) -> list[_Form]:
    raw = secret.encode(errors="surrogatepass")
    if len(raw) < _SHORT:
        encoded = base64.b64encode(raw).decode().rstrip("=")
        return [_Form(secret, word=True), _Form(encoded, word=True, is_base64=True)]
    forms = [_Form(secret)]
    for offset in range(3):
        # Only the characters whose six bits all come from the secret are the same in any surroundings.
        start, end = offset * 8, (offset + len(raw)) * 8
        core = base64.b64encode(bytes(offset) + raw).decode()[-(-start // 6) : end // 6]
        forms.append(_Form(core, is_base64=True, open_end=end % 6 != 0))
    return forms


@lru_cache(maxsize=4096)
def _spellings(chars: str) -> str:
    """A pattern for any of these characters: plain, or escaped once or twice for a URL, JSON or HTML."""
    if chars.isascii() and chars.isalnum():
        return chars
    ways = []
    for char in chars:
        units = char.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
        url = "".join(f"%(?:25)?{byte:02x}" for byte in char.encode(errors="surrogatepass"))
        json = "".join(rf"\\{{1,2}}u{unit}" for unit in units)
        ways.append(f"(?i:{url}|{json}|&(?:amp;)?#(?:0*{ord(char)}|x0*{ord(char):x});)")
        ways += [f"&(?:amp;)?{name}" for name, meant in html5.items() if meant == char and name[-1] == ";"]
        if char in _JSON_ESCAPES:
            ways.append(r"(?:\\\\\\|\\)" + re.escape(_JSON_ESCAPES[char]))
        if char in "\n\r\t":
            ways.append(r"\\\\" + _JSON_ESCAPES[char])
        ways += {" ": [r"\+", "%2[Bb]"], "'": [r"\\'"]}.get(char, [])
        ways.append(re.escape(char))
    return f"(?:{'|'.join(ways)})"


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _clue(text: str) -> bytes:
    run: str = max(_RUNS.findall(text), key=len, default="")
    return run.lstrip("0").encode()


def _unwrapped(encoded: bytes) -> bytes:
    """For finding clues: the text itself, and after it the same without its line breaks."""
    joined, breaks = _BREAKS.subn(b"", encoded)
    return encoded + joined if breaks else encoded


def _suspects(encoded: bytes, forms: Sequence[_Form]) -> list[_Form]:
    # Dropping every byte that a line break may be spelt with is many times faster than finding the breaks.
    skeleton = encoded.translate(None, _IN_BREAKS)
    if not (forms := [form for form in forms if form.skeleton in skeleton]):
        return []
    flat = _unwrapped(encoded)
    return [form for form in forms if form.clue in flat]


def _spans(text: str, forms: Sequence[_Form]) -> list[tuple[int, int]]:
    wrapped = forms and _BREAKS.search(_encoded(text))
    # All forms search the original, so that replacing one secret cannot hide another that overlaps it.
    found = (match for form in forms for match in (form.wrapped if wrapped else form.pattern).finditer(text))
    spans: list[tuple[int, int]] = []
    for start, end in sorted(match.span() for match in found):
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans


def _redact(text: str, spans: list[tuple[int, int]], mark: str) -> str:
    if not spans:
        return text
    pieces = []
    done = 0
    for start, end in spans:
        pieces += [text[done:start], mark]
        done = end
    return "".join([*pieces, text[done:]])
