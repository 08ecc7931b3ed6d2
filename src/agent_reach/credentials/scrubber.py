"""Taking credentials out of anything that leaves the gateway, however an upstream spelt them."""

import base64
import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from html.entities import html5
from typing import Any, TypeVar

from agent_reach.protocol import jsonio

T = TypeVar("T")

REDACTED = "[redacted]"
# A shorter secret occurs inside other words by chance, so it counts only as a whole word.
_SHORT = 6
_RUNS = re.compile(r"[A-Za-z0-9]+")
_JSON_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
# An escape such as %20 or \n ends in a letter or digit, but still parts two words.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{2})|(?<=\\[nrt]))"
_WORD_END = r"(?![A-Za-z0-9])"


class Scrubber:
    """Replaces a fixed set of secrets. Making one is cheap: patterns compile only on a likely hit."""

    __slots__ = ("_forms", "_numbers")

    def __init__(self, secrets: Iterable[str]) -> None:
        texts = {part for secret in secrets for part in _parts(secret.strip()) if part}
        self._forms = tuple(form for text in texts for form in _forms(text))
        # A numeric secret loses its leading zeros when it is echoed as a number.
        self._numbers = frozenset(text.lstrip("0") for text in texts if text.isascii() and text.isdigit())

    def clean(self, value: T) -> T:
        """A JSON value without the secrets. It is the same object if it held none."""
        cleaned: T = self._clean(value, self._forms) if self._forms else value
        return cleaned

    def _clean(self, value: Any, forms: Sequence["_Form"]) -> Any:
        # Searching the encoded text passes over a clean value, or a clean part of one, at native speed.
        try:
            encoded = jsonio.dumps(value)
            forms = [form for form in forms if form.clue_bytes in encoded]
        except UnicodeEncodeError:
            pass  # A lone surrogate: every form stays a suspect.
        if not forms:
            return value
        if isinstance(value, str):
            return _redact(value, forms)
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
        if isinstance(value, int | float) and not isinstance(value, bool):
            digits = str(value).removesuffix(".0")
            if digits in self._numbers or any(form.is_in_number(digits) for form in forms):
                return REDACTED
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
        self.clue: str = max(_RUNS.findall(text), key=len, default="").lstrip("0")
        self.clue_bytes = self.clue.encode()

    def is_in_number(self, digits: str) -> bool:
        return digits == self._text if self._word else self._text in digits

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        twins = {"+": "+-", "/": "/_"} if self._is_base64 else {}
        body = "".join(_spellings(twins.get(char, char)) for char in self._text)
        if self._open_end:
            # The next character holds the secret's last bits.
            body += f"(?:[A-Za-z0-9]|{_spellings('+/-_')})?"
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
    if len(secret) < _SHORT:
        forms = [_Form(secret, word=True)]
        if len(raw) < _SHORT:
            return [*forms, _Form(base64.b64encode(raw).decode().rstrip("="), word=True, is_base64=True)]
    else:
        forms = [_Form(secret)]
    for offset in range(3):
        # Only the characters whose six bits all come from the secret are the same in any surroundings.
        start, end = offset * 8, (offset + len(raw)) * 8
        core = base64.b64encode(bytes(offset) + raw).decode()[-(-start // 6) : end // 6]
        forms.append(_Form(core, is_base64=True, open_end=end % 6 != 0))
    return forms


@cache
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


def _redact(text: str, forms: Sequence[_Form]) -> str:
    # All forms search the original, so that replacing one secret cannot hide another that overlaps it.
    spans = [match.span() for form in forms if form.clue in text for match in form.pattern.finditer(text)]
    if not spans:
        return text
    pieces = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], REDACTED]
        done = max(done, end)
    return "".join([*pieces, text[done:]])
