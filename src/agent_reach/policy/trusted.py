"""Which values a result makes known. Pure."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any
from urllib.parse import unquote

from agent_reach.policy.known import canonical
from agent_reach.protocol.files import is_file_data

MAX_OF_A_RESULT = 5000
# Characters that are searched for one result's echoes. With huge params, fewer of its values become known.
_MAX_SEARCHED = 200_000_000
# A number with fewer digits is inside others by chance.
_SHORT = 4
_DIGITS = re.compile(r"\d+")
_WORD = re.compile(r"[^\W_]+")


def trusted_values(result: Any, fields: Collection[str], params: Any) -> list[str]:
    """The whole values of those fields, but for any that the system may only have echoed from the params.

    A system may change an echo's case, spacing and punctuation, cut it out of a longer param, or join it from
    several params. So only letters and digits are compared.
    """
    words = [word for each in _leaves(params) for word in _words(each)]
    keys, given = _words(" ".join(_keys(params))), set(words)
    numbers, joined = set(_DIGITS.findall(" ".join(words + keys))), "".join([*words, " ", *keys])

    def is_echo(value: str) -> bool:
        own = _words(value.partition("://")[2] or value)
        letters = "".join(own)
        if len(letters) < _SHORT and letters.isdecimal():
            return numbers.issuperset(own)
        return letters in joined or given.issuperset(own)

    most = min(MAX_OF_A_RESULT, _MAX_SEARCHED // len(joined))
    values = dict.fromkeys(islice(filter(None, map(canonical, _named(result, fields))), most))
    return [each for each in values if not is_echo(each)]


def _named(value: Any, fields: Collection[str]) -> Iterator[Any]:
    for each in _containers(value):
        if isinstance(each, dict) and not is_file_data(each):
            for found in (each[name] for name in fields if name in each):
                yield from found if isinstance(found, list) else [found]


def _containers(value: Any) -> Iterator[Any]:
    found = [value]
    for each in found:
        if isinstance(each, dict | list):
            yield each
            found += (one for one in _items(each) if isinstance(one, dict | list))


def _items(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _leaves(value: Any) -> Iterator[str]:
    """In their order."""
    left = [value]
    while left:
        if isinstance(each := left.pop(), dict | list):
            left += reversed(_items(each))
        elif isinstance(each, str):
            yield each
        elif number := canonical(each):
            yield number


def _keys(value: Any) -> Iterator[str]:
    return (key for each in _containers(value) if isinstance(each, dict) for key in each)


def _words(text: str) -> list[str]:
    """Without accents, which a system may drop too."""
    text = unicodedata.normalize("NFKD", unquote(text)).casefold()
    if not text.isascii():
        text = "".join(each for each in text if not unicodedata.combining(each))
    return _WORD.findall(text)
