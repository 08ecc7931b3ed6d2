"""Finds phone, card, ID and account numbers, and mail addresses, in a text.

One cheap search finds the runs of digits. Only what has a kind's shape there is shown to the libraries.
"""

import re
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache

import phonenumbers
from stdnum import iban, luhn
from stdnum.cn import ric
from stdnum.us import ssn

Span = tuple[int, int, str]

# One character for one, so that places stay the same.
_PLAIN = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
    | {zero + digit: 48 + digit for zero in (0x660, 0x6F0, 0x966) for digit in range(10)}
    | dict.fromkeys((0xA0, 0x2009, 0x200B, 0x202F, 0x3000), 32)
    | dict.fromkeys((*range(0x2010, 0x2015), 0x2212), 45)
)
_UNUSUAL = re.compile(f"[{''.join(map(chr, _PLAIN))}]")
_RUN = re.compile(r"[0-9](?:[ ./()-]{0,3}[0-9]){6,}+")
_NOT_DIGITS = re.compile(r"[^0-9Xx]")
_DATE = re.compile(r"(?:19|20)\d\d([-./])\d\d?\1\d\d?(?!\d)|\d\d?([-./])\d\d?\2(?:19|20)\d\d(?!\d)")
# Next to a letter or a decimal point, digits are part of something else, such as a hash or a price.
_GOES_ON = re.compile(r"(?![xX][0-9]{1,6}\b|ext)[0-9A-Za-z]|\.(?!0\b)[0-9]{1,6}(?![0-9])")
_WENT_BEFORE = re.compile(r"(?:[0-9A-Za-z]|(?<![0-9])[0-9]{1,6}\.)\Z")
# The number of a list's item, which starts a line, or follows Chinese text or the item before.
_ITEM = re.compile(r"(?:^|\\n|[^\x00-\x7f][:;,]?|[0-9]{11}[ ;,])[ \t]*[1-9][0-9]?\.\Z", re.M)
_LEADS_IN = re.compile(
    r"(?:\\[nrt]|\\u[0-9a-f]{4}|%[0-9a-f]{2}|tel|phone|mobile|wx|vx|card|ssn|iban|\bid)\Z", re.I
)
_BETWEEN = r"(?:[\W_]|number|num|no|nr|is|me|us|at|on|号码|号|是|为){0,8}\Z"
_SAYS_PHONE = re.compile(
    rf"(?:phones?|mobile|(?<![a-z])(?:tel|cell|fax|call)|whatsapp|电话|手机|座机|传真|致电){_BETWEEN}", re.I
)
_SAYS_SSN = re.compile(rf"(?:ssn|social.?security){_BETWEEN}", re.I)
_SAYS_ID = re.compile(rf"(?:身份证|证件|id.?card){_BETWEEN}", re.I)
# The prefixes and lengths of Visa, Mastercard, Mir, Amex, Diners, JCB, UnionPay, Discover and Maestro.
_ISSUED = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3(?:0[0-5]|[689]\d)\d{11}"
    r"|(?:35|6[02-57]|5[06-8])\d{14,17}|(?:9558|81\d\d)\d{12}(?:\d{3})?"
)
_REGIONS = ("CN", "GB", "FR", "JP", "AU")
_DOMAIN = re.compile(
    r"(?:@|%40)(?:[0-9A-Za-zÀ-ɏ-]{1,63}\.){1,8}(?!(?:png|jpe?g|gif|svg|webp)\b)[A-Za-z]{2,24}"
)
_MAILBOX = re.compile(r"(?<![0-9A-Za-z])[0-9A-Za-zÀ-ɏ_][0-9A-Za-zÀ-ɏ_.%+'-]*+\Z|[一-鿿]{1,4}\Z")
_IBAN = re.compile(r"[0-9](?<=[A-Za-z]{2}[0-9])[0-9](?:[ -]?[0-9A-Za-z]){11,30}")


def _digits(text: str) -> str:
    return _NOT_DIGITS.sub("", text)


@lru_cache(maxsize=1024)
def _dials(number: str, region: str | None = None) -> bool:
    try:
        return phonenumbers.is_valid_number(phonenumbers.parse(number, region))
    except phonenumbers.NumberParseException:
        return False


def _is_card(found: str, before: str) -> bool:
    return bool(_ISSUED.fullmatch(digits := _digits(found))) and luhn.is_valid(digits)


def _is_cn_id(found: str, before: str) -> bool:
    """Not by its county, as those are merged and renamed while their people's numbers stay."""
    # One that is called an ID is hidden with a wrong digit too, as the rest still gives a person away.
    if (said := bool(_SAYS_ID.search(before))) or len(digits := _digits(found).upper()) == 15:
        return said
    try:
        ric.get_birth_date(digits)
    except ValueError:
        return False
    return ric.calc_check_digit(digits) == digits[-1]


def _is_ssn(found: str, before: str) -> bool:
    return ("-" in found or bool(_SAYS_SSN.search(before))) and ssn.is_valid(_digits(found))


def _is_called_phone(found: str, before: str) -> bool:
    return bool(_SAYS_PHONE.search(before)) and not _DATE.match(found)


def _is_national(found: str, before: str) -> bool:
    digits = _digits(found)
    return 10 <= len(digits) <= 12 and not _DATE.match(found) and any(_dials(digits, at) for at in _REGIONS)


def _shape(source: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![0-9])(?:{source})(?![0-9])")


# Each check is given what was found, and the words before it.
_NUMBERS: list[tuple[str, re.Pattern[str], Callable[[str, str], bool]]] = [
    (
        "cn_id",
        _shape(r"[1-8]\d{5}[ -]?(?:19|20)\d\d ?\d{4}[ -]?\d{3}[\dXx]|[1-8]\d{14}"),
        _is_cn_id,
    ),
    ("card", _shape(r"[2-9]\d{12,18}|\d{4}([ -])\d{6}\1\d{4,5}|\d{4}([ .-])\d{4}(?:\2\d{4}){2}"), _is_card),
    ("card", _shape(r"\d{4}([ -])\d{4}(?:\1\d{4}){2}\1\d{1,3}|\d{6} \d{13}"), _is_card),
    ("us_ssn", _shape(r"(?<!\w-)\d{3}([ -]?)\d\d\1\d{4}(?!-\d)"), _is_ssn),
    (
        "phone",
        _shape(r"(?:(?:\+|00)?86[ -]?)?1[3-9]\d(?:[ .-]?\d{4}[ .-]?\d{4}|\d[ -]\d{3}[ -]\d{4})"),
        lambda found, _: _dials(_digits(found)[-11:], "CN"),
    ),
    (
        "phone",
        _shape(r"(?<!\w-)(?:(?:00)?1[ .-])?(?:\(\d{3}\) ?\d{3}[ .-]?|\d{3}([ .-])\d{3}\1)\d{4}(?!-\d)"),
        lambda found, _: _dials(_digits(found)[-10:], "US"),
    ),
    (
        "phone",
        _shape(
            r"(?<!\w-)(?:\(0\d{1,4}\) ?|0\d{1,4}[ .-])"
            r"(?:\d{6,8}|\d{3,4}[ -]\d{3,4}|\d\d(?:[ .]\d\d){3})(?!-\d)"
        ),
        _is_national,
    ),
    ("phone", _shape(r"\+?\(?\d(?:[ .()/-]{0,2}\d){6,14}"), _is_called_phone),
]
_INTERNATIONAL = re.compile(
    r"(?:\+|%2[Bb]|(?<![\w.-])00(?=\d{1,3}[ -])) ?\(?([1-9](?:[ .()/-]{0,3}\d){6,16})"
)


def plain(text: str) -> str:
    """With ASCII for full-width and other digits, spaces and dashes."""
    return text if text.isascii() or not _UNUSUAL.search(text) else text.translate(_PLAIN)


def found_in(text: str, kinds: Collection[str], label: str = "") -> Iterator[Span]:
    """`text` is `plain`, and `label` is the name of its field. Spans may overlap."""
    if "email" in kinds and ("@" in text or "%40" in text):
        for domain in _DOMAIN.finditer(text):
            if mailbox := _MAILBOX.search(text[max(domain.start() - 64, 0) : domain.start()]):
                yield domain.start() - len(mailbox[0]), domain.end(), "email"
    if "iban" in kinds and len(text) >= 15:
        yield from _ibans(text)
    for run in _RUN.finditer(text):
        start, end = max(run.start() - 4, 0), run.end() + 1
        if end - run.start() < 12 and _DATE.fullmatch(run[0]):
            continue
        for kind, shape, check in _NUMBERS:
            at = start
            while kind in kinds and (found := shape.search(text, at, end)):
                first, last = found.span()
                before = text[first - 40 : first] if first >= 40 else f"{label} {text[:first]}"
                if hit := _stands_alone(text, first, last) and check(found[0], before):
                    yield first, last, kind
                at = last if hit else first + 1
        if "phone" in kinds:
            yield from _international(text, start, end)


def _stands_alone(text: str, start: int, end: int) -> bool:
    if _GOES_ON.match(text, end):
        return False
    # Not for a longer number: many a float has the 16 digits of a card after its point.
    if (
        end - start <= 13
        and text[start - 1 : start + 1] == ".1"
        and _ITEM.search(text, max(start - 24, 0), start)
    ):
        return True
    before = text[max(start - 8, 0) : start]
    return text[start] in "+(" or not _WENT_BEFORE.search(before) or bool(_LEADS_IN.search(before))


def _international(text: str, start: int, end: int) -> Iterator[Span]:
    for found in _INTERNATIONAL.finditer(text, start, end):
        # Another number may follow it, so the longest start that can be dialled is taken.
        for last in range(found.end(), found.start(1) + 6, -1):
            whole = text[last - 1].isdigit() and not _GOES_ON.match(text, last)
            if whole and _dials(f"+{text[found.start(1) : last]}"):
                yield found.start(), last, "phone"
                break


def _ibans(text: str) -> Iterator[Span]:
    at = 0
    while found := _IBAN.search(text, at):
        start, at = found.start() - 2, found.start() + 2
        for end in range(found.end(), start + 14, -1):
            ends = text[end - 1].isalnum() and _stands_alone(text, start, end)
            if ends and iban.is_valid(text[start:end], check_country=False):
                yield start, end, "iban"
                at = end
                break
