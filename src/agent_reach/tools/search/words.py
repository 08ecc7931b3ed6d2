"""From text in any script to the terms that are compared."""

import re
import threading
import unicodedata
from itertools import pairwise

import Stemmer  # type: ignore[import-not-found]

# Scripts that put no space between words: kana, Han and Hangul.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"
_RUNS = re.compile(rf"([{_UNSPACED}]+)|([^\W\d_{_UNSPACED}]+|\d+)")
# getURLs is get URLs, and HTTPServer is HTTP Server.
_HUMPS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s\b|s[A-Z])[a-z])")
_ACCENTS = re.compile("[\u0300-\u036f]")

_STOP_TEXT = """
a about above after again against all also am an and any anyone anything are aren as at be because been before
being below between both but by can cannot could couldn d did didn do does doesn doing don during each either
else etc even ever every few for from further had has have haven having he hello her here hers hey hi him his
how however i if in into is isn it its itself just kindly let ll m may maybe me might mine more most much must
my myself need no nor not of ok okay once only onto or other our ours own per perhaps please quite rather re
really s same shall she should so some someone something such t than thank thanks that the their theirs them
then there these they this those through thus to too until upon us ve very via want was wasn we were what when
where whether which while who whom whose why will wish with within without would yes yet you your yours
"""
_STOP_WORDS = frozenset(_STOP_TEXT.split())
_STOP_CHARACTERS = frozenset("的了吗呢吧啊我你您他她它们请帮是和与及或这那个些一下想要在有给把")


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.stemmer = Stemmer.Stemmer("english")


_local = _PerThread()


def terms(text: str) -> list[str]:
    """Stemmed words, and for Chinese each character and each pair of neighbours."""
    found: list[str] = []
    words: list[str] = []
    plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    for unspaced, word in _RUNS.findall(plain):
        if unspaced:
            found += (character for character in unspaced if character not in _STOP_CHARACTERS)
            found += map("".join, pairwise(unspaced))
        elif word.islower() or word.istitle():
            words.append(word.casefold())
        else:
            # Whole as well, so that "github" finds GitHub.
            words += dict.fromkeys(part.casefold() for part in (word, *_HUMPS.split(word)))
    stems: list[str] = _local.stemmer.stemWords([word for word in words if word not in _STOP_WORDS])
    return found + stems


def fragments(term: str) -> list[str]:
    """A word's runs of four letters. They match through a typo, and inside names such as `getweather`."""
    if not (term.isascii() and term.isalpha()):
        return []
    marked = f"<{term}"
    return [f"~{marked[start : start + 4]}" for start in range(len(marked) - 3)]


def spaced(name: str) -> str:
    """`crm.getCustomer` as `crm get Customer`."""
    return re.sub(r"[\W_]+", " ", _HUMPS.sub(" ", name))
