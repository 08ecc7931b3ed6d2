"""Reads a system's text and JSON so that one odd character does not lose the answer. Every kind shares it.

Each function gives warnings with its value, for `Success.warnings`. No error or warning quotes the text: a
secret in the wrong charset is one that the scrubber cannot find.
"""

import codecs
import re
from functools import lru_cache
from typing import Annotated, Any

import webencodings
from pydantic import AfterValidator

from agent_reach.connectors.base import Success
from agent_reach.manifest.models import ActionSpec
from agent_reach.protocol import jsonio
from agent_reach.protocol.garbled import is_garbled

Warnings = tuple[str, ...]

# Text with more than one bad place in so many characters is in another charset, or is no text.
_CHARACTERS_PER_FAULT = 40
# One broken character can be three bad bytes.
_BAD_PLACE = re.compile("\ufffd{1,3}")
# UTF-16 and UTF-32 of plain letters are valid in nearly every other charset.
_WIDE = re.compile(rb"\0(?:(?:[ -~]\0){7}|(?:\0\0[ -~]\0){5})")
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
# Python counts these as charsets. They can spell half a character, or hide a secret from the scrubber.
_ESCAPES = ("utf-7", "unicode-escape", "raw-unicode-escape", "punycode")
# Browsers read the five bytes that Windows-1252 leaves out as control characters, where Python fails.
_WINDOWS_1252 = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))

# The closing quote is optional, or a text of quotes that never close would be scanned once for each.
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|-?Infinity|-?NaN', re.DOTALL)
_IN_STRING = re.compile(
    r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    r"|(?P<half>\\u[dD][89a-fA-F][0-9a-fA-F]{2}|[\ud800-\udfff])|(?P<control>[\x00-\x1f])|\\."
)
_HALF = "Half of a character in the answer was replaced with \ufffd."
_NOT_FINITE = "NaN or Infinity in the answer was replaced with null."
UNQUOTABLE = "text that could not be decoded. If the system uses another charset, set `encoding`."
_NOT_JSON = "The answer should be JSON but is not, so it is given as text."


class Undecodable(ValueError):
    """The message follows "the answer is", and names the fix."""


@lru_cache(maxsize=256)
def codec_of(label: str) -> str | None:
    """Python's name for a charset's label as browsers read it. None if it is no charset."""
    try:
        known = webencodings.lookup(label)
        if known and known.name not in ("replacement", "x-user-defined"):
            # Browsers read GBK as GB18030, which holds it.
            return "gb18030" if known.name == "gbk" else str(known.codec_info.name)
        b"text".decode(label, "replace")  # Python also knows codecs that are not for text, such as hex.
        name = codecs.lookup(label).name
        return None if name in _ESCAPES else name
    except (LookupError, ValueError):
        return None


def _known(label: str) -> str:
    if codec_of(label) is None:
        raise ValueError(f"there is no charset {label}; use one such as utf-8, gbk or windows-1252")
    return label


Encoding = Annotated[str, AfterValidator(_known)]


def decode(raw: bytes, label: str | None = None) -> tuple[str, Warnings]:
    """By its byte order mark, else by `label`, else as UTF-8. Raises `Undecodable`."""
    codec = (label and codec_of(label)) or "utf-8"
    if not codec.startswith("utf-32"):
        codec = _MARKS.get(raw[:3]) or _MARKS.get(raw[:2]) or codec
    if 0 in raw and not codec.startswith(("utf-16", "utf-32")) and _WIDE.search(raw):
        raise Undecodable(
            f"not {codec.removesuffix('-sig')} text; if it is text, set `encoding` to its charset"
        )
    if codec == "cp1252":
        return codecs.charmap_decode(raw, "strict", _WINDOWS_1252)[0], ()
    try:
        return raw.decode(codec), ()
    except UnicodeError:
        text, name = raw.decode(codec, "replace"), codec.removesuffix("-sig")
    if "\0" in text or _BAD_PLACE.subn("", text)[1] > 1 + len(text) // _CHARACTERS_PER_FAULT:
        raise Undecodable(f"not {name} text; if it is text, set `encoding` to its charset")
    fix = "If the system uses another charset, set `encoding`."
    return text, (f"Bytes of the answer that are not {name} were replaced with \ufffd. {fix}",)


def quotable(said: str) -> str:
    """`legible`, for a kind that has an `encoding`."""
    return UNQUOTABLE if is_garbled(said) else said


def loads(raw: bytes | str) -> tuple[Any, Warnings]:
    """`jsonio.loads`, but it mends bad bytes, half characters, raw control characters, NaN and Infinity.

    Raises `jsonio.JsonError`.
    """
    try:
        return jsonio.loads(raw), ()
    except jsonio.TooDeep:
        raise
    except jsonio.JsonError:
        pass
    try:
        text, warnings = decode(raw) if isinstance(raw, bytes) else (raw, ())
    except Undecodable as error:
        raise jsonio.JsonError(f"it is {error}") from None
    mended: dict[str, None] = dict.fromkeys(warnings)

    def character(found: re.Match[str]) -> str:
        if found["half"]:
            mended[_HALF] = None
            return "\ufffd"
        return f"\\u{ord(found[0]):04x}" if found["control"] else found[0]

    def token(found: re.Match[str]) -> str:
        if found[0].startswith('"'):
            return _IN_STRING.sub(character, found[0])
        mended[_NOT_FINITE] = None
        return "null"

    # The text is mended and not the value, so that numbers are read by the one parser that keeps them.
    return jsonio.loads(_TOKEN.sub(token, text)), tuple(mended)


def json_or_text(text: str, action: ActionSpec, warnings: Warnings = ()) -> Success:
    """For text that should be JSON. If it is not, it is given as it is, unless the action needs it parsed."""
    try:
        data, mended = loads(text)
    except jsonio.JsonError as error:
        if isinstance(error, jsonio.TooDeep) or _needs_json(action):
            return Success(None, f"the answer is not usable JSON ({error})")
        return Success(text, size=len(text), warnings=(*warnings, _NOT_JSON))
    return Success(data, size=len(text), warnings=warnings + mended)


def _needs_json(action: ActionSpec) -> bool:
    schema, rules = action.output_schema, action.response
    if action.deferred or (rules and (rules.error_when or rules.unknown_when or rules.select)):
        return True
    return bool(schema and schema.get("type") != "string")
