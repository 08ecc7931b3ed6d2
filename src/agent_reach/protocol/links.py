"""The addresses and links inside a text, in linear time.

Mail and chat clients disagree about what a link is, and a guard must see whatever any of them would make one.
So this finds too much rather than too little, which the libraries that draw links do not.
"""

import html
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import unquote

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList

# Chinese characters and kana, which are written with no space between them and an address.
UNSPACED = "\u3041-\u30ff\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003134f"
# What ends a word in any script.
BREAKS = r"\s<>\"`“”‘「」『』《》〈〉【】（），、；：！？。…—"

_OPENER_OF = {")": "(", "]": "[", "}": "{"}
_HAS_UNSPACED = re.compile(f"[{UNSPACED}]")
_SPACED = re.compile(f"[^{UNSPACED}]+")

_IN_PATH = rf"[^{BREAKS}()\[\]|]"
_PATH = rf"(?:{_IN_PATH}|\({_IN_PATH}*\))*"
_IN_HOST = rf"[^{BREAKS}’!#$%&'()*+,/:;=?@\[\\\]^{{|}}~]"
_IN_MAILBOX = rf"[^{BREAKS}(),/:;?@\[\\\]]"
_WITH_SCHEME = re.compile(
    r"(?ai:[a-z][a-z0-9+]{0,30}://|(?:https?|ftp):(?=\S)|\b(?:javascript|data|tel|sms|xmpp|magnet):(?=\S))"
    rf"(?:\[[0-9A-Fa-f:.]{{2,45}}\])?{_PATH}|\\\\\w{_PATH}"
)
_REST_OF_AUTHORITY = re.compile(r"[^\s<>/\\?#]{0,1000}")
_WORDS_AFTER_HOST = re.compile(rf"([a-z]+://[A-Za-z0-9.:-]*[A-Za-z0-9])[{UNSPACED}][^.。．｡/@%\\?#]*")
_HOST = re.compile(rf"(?<!{_IN_HOST})(?={_IN_HOST}+?[.]){_IN_HOST}+")
_AFTER_HOST = re.compile(rf"(?::[0-9]+)?(?:[/?#]{_PATH})?")
_PATH_START = re.compile(r"(?::[0-9]+)?/")
_IPV4 = re.compile(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}")
_LETTERS = re.compile(rf"xn--[a-z0-9-]+|[^\W\d_{UNSPACED}]+", re.IGNORECASE)
_ADDRESS = re.compile(
    rf'((?<!{_IN_MAILBOX}){_IN_MAILBOX}+|"[^"\n]{{0,64}}")((?:@{_IN_HOST}+)+|@\[[\w:.]{{1,50}}\])'
)
# The name has nothing that a mail system could read as the end of one recipient, or as an address.
_NAMED_ADDRESS = re.compile(r"""("?)([\w .'·-]{0,100})\1 ?<([\w.+'=-]{1,64}@[\w.-]{1,255})>""")
_BETWEEN_ADDRESSES = re.compile(rf"(@[A-Za-z0-9.-]*[A-Za-z])[{UNSPACED}]+(?=[A-Za-z0-9._+-]+@)")
_MAILTO = re.compile(r"mailto:([^\s<>\"]+)", re.IGNORECASE)
# Where HTML and Markdown take anything at all for a link, spaces and a host with no dot too.
_TARGETS = [
    re.compile(
        r"\b(?:href|src|srcset|action|formaction|background|poster)\s*=\s*"
        r"""(?:"([^"]*)|'([^']*)|([^\s>]+))""",
        re.IGNORECASE,
    ),
    re.compile(r"\]\(\s*(?:<([^<>\n]*)|((?:\\\S|[^\s()]|\([^\s()]*\))+\(?))"),
    re.compile(r"(?:\]:|\burl\()[\s<\"']*([/\\]{2}[^\s>]+)", re.IGNORECASE),
]
_NO_LINK = re.compile(r"#[\w-]*|mailto:[\w.+@%?&=,-]*")
_ESCAPE = re.compile(r"&#[0-9]{1,20};?|&#[xX][0-9a-fA-F]{1,20};?|&\w{2,32};|\\[!-/:-@\[-`{-~]")
_WIDE_DOT = re.compile(r"(?<=[A-Za-z0-9])[。｡](?=[A-Za-z])")
_NOT_ASCII = re.compile(rf"[^\x00-\x7f{BREAKS}{UNSPACED}]")


def addresses_in(text: str) -> list[str]:
    return list(dict.fromkeys(each for reading in _readings(text) for each in _addresses(reading)))


def links_in(text: str) -> list[str]:
    return list(dict.fromkeys(each for reading in _readings(text) for each in _links(reading) if each))


def name_and_address(text: str) -> list[str]:
    """Both parts of `Li <li@example.com>`. Any other text stays whole, so nothing in it escapes a rule."""
    if found := _NAMED_ADDRESS.fullmatch(text):
        return [each for each in (found[2].strip(), found[3]) if each]
    return [text]


def without_closing_marks(word: str) -> str:
    """Drops the sentence's own punctuation from the end. A bracket that the word opened stays."""
    unopened = {closer: word.count(closer) - word.count(opener) for closer, opener in _OPENER_OF.items()}
    end = len(word)
    while end and ((last := word[end - 1]) in ".,;:!?'’*" or unopened.get(last, 0) > 0):
        if last in unopened:
            unopened[last] -= 1
        end -= 1
    return word[:end]


def _readings(text: str) -> list[str]:
    """As it is written, and as it is once escapes, unseen characters and wide letters are resolved."""
    shown = _ESCAPE.sub(lambda found: html.unescape(found[0].removeprefix("\\") or "\\"), text)
    shown = _WIDE_DOT.sub(".", _NOT_ASCII.sub(lambda found: _narrowed(found[0]), shown))
    return [text] if shown == text else [text, shown]


def _narrowed(character: str) -> str:
    if unicodedata.category(character) == "Cf":
        return ""
    return narrow if (narrow := unicodedata.normalize("NFKC", character)).isascii() else character


def _addresses(text: str) -> Iterator[str]:
    if "@" not in text and "%40" not in text:
        return
    text = _MAILTO.sub(lambda found: " " + re.sub(r"[?&][a-zA-Z]+=", " ", unquote(found[1])), text)
    for mailbox, domain in _ADDRESS.findall(_BETWEEN_ADDRESSES.sub(r"\1 ", text)):
        if "." in (domain := domain.rstrip("._-")) or domain.endswith("]"):
            # The Chinese words before a Latin mailbox, and after the last label, are the sentence's.
            mailbox = _HAS_UNSPACED.split(mailbox)[-1].lstrip("'*") or mailbox
            start, dot, last = domain.rpartition(".")
            yield mailbox + start + dot + (_HAS_UNSPACED.split(last)[0] or last)


def _links(text: str) -> Iterator[str]:
    for pattern in _TARGETS:
        for found in pattern.finditer(text):
            target = found[found.lastindex or 0].strip()
            if not _NO_LINK.fullmatch(target):
                yield target
    rest, at = [], 0
    while with_scheme := _WITH_SCHEME.search(text, at):
        rest.append(text[at : with_scheme.start()])
        link, at = with_scheme[0], with_scheme.end()
        # A browser reads on where a sentence seems to end, as in https://example.com，@evil.example.
        if link.count("/") <= 2 and (more := _REST_OF_AUTHORITY.match(text, at)):
            _, dot, last = more[0].replace("。", ".").rpartition(".")
            if "@" in more[0] or (dot and _top_level(last)) or len(more[0]) == 1000:
                link, at = link + more[0], more.end()
        words_follow = _WORDS_AFTER_HOST.fullmatch(link)
        yield without_closing_marks(words_follow[1] if words_follow else link)
    yield from _bare_links(" ".join([*rest, text[at:]]))


def _bare_links(text: str) -> Iterator[str]:
    at = 0
    while found := _HOST.search(text, at):
        run, at = found[0], found.end()
        has_path = bool(_PATH_START.match(text, at))
        is_domain = _ADDRESS.fullmatch(text[max(found.start() - 2, 0) : found.start()] + "x") and not has_path
        is_mailbox = _ADDRESS.match("x" + text[at : at + 2]) and "www." not in run.lower()
        if is_domain or is_mailbox or not (whole := _host(run, has_path)):
            continue
        hosts = [whole]
        if _HAS_UNSPACED.search(whole):
            # Chinese beside a name may be the sentence's or the name's. It matters if it changes the owner.
            hosts = [host for piece in _SPACED.findall(run) if (host := _host(piece, has_path=False))]
            if not hosts or _HAS_UNSPACED.search(_suffixes().privatesuffix(whole) or whole):
                hosts.append(whole)
        if run.rstrip(".").endswith(hosts[-1]) and (after := _AFTER_HOST.match(text, at)):
            hosts[-1] += (tail := without_closing_marks(after[0]))
            at += len(tail)
        yield from hosts


def _host(run: str, has_path: bool) -> str:
    """The longest start of it that names a host, or else empty text."""
    labels = (run := run.strip("._-")).split(".")
    if len(labels) < 2:
        return ""
    if _IPV4.fullmatch(run) or (has_path and len(labels[-1]) > 1 and labels[-1].isalpha()):
        return run
    for index in range(len(labels) - 1, 0, -1):
        if labels[index - 1] and (top := _top_level(labels[index])):
            return ".".join([*labels[:index], top])
    return run if labels[0].lower() == "www" else ""


def _top_level(label: str) -> str:
    """The top-level domain with which the label starts, or else empty text."""
    letters = _LETTERS.match(label)
    starts = [letters[0]] if letters else [label[:length] for length in (4, 3, 2)]
    return next((each for each in starts if each and _suffixes().publicsuffix(f"x.{each}")), "")


@cache
def _suffixes() -> "PublicSuffixList":
    # Reading the list takes tens of milliseconds, which a gateway that finds no links never pays.
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_unknown=False)
