"""Fills params into an argument list, so that a value stays a value in the place that it was given."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from agent_reach.protocol import jsonio

# An inner list is a group, which is left out when one of its params is.
Template = Sequence[str | list[str]]

# Linux refuses one argument of 128 KiB.
MAX_ARGUMENT_BYTES = 100_000
_PLACEHOLDER = re.compile(r"\{\{([\w-]+)\}\}|\{([\w-]+)\}")
_SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh", "csh", "tcsh", "fish"}


class InvalidArguments(ValueError):
    """The message is a sentence for a model."""


def names_in(word: str) -> list[str]:
    return [found[2] for found in _PLACEHOLDER.finditer(word) if found[2]]


def words_of(template: Template) -> list[str]:
    return [word for entry in template for word in ([entry] if isinstance(entry, str) else entry)]


def check_template(template: Template) -> None:
    program = template[0]
    if not isinstance(program, str) or not program or names_in(program):
        raise ValueError("must begin with a fixed program, such as /opt/erp/bin/stock")
    shell = script_is_next = False
    for word in words_of(template):
        if "\0" in word:
            raise ValueError("an argument cannot hold a NUL")
        if re.match(r"(-|--[\w-]*)\{[\w-]+\}", word):
            raise ValueError(f"in {word}, a value would choose the option; write --option={{param}}")
        if script_is_next and not word.startswith("-"):
            if names_in(word):
                raise ValueError(
                    'a shell would run the value as code; pass it after the script, and read "$1"'
                )
            shell = script_is_next = False
        script_is_next = script_is_next or (shell and re.fullmatch(r"-[a-z]*c[a-z]*", word) is not None)
        shell = shell or PurePath(word).name in _SHELLS


def arguments_of(template: Template, params: dict[str, Any], encoding: str) -> list[bytes]:
    """Those after the program. Raises `InvalidArguments`."""
    arguments: list[bytes] = []
    options_ended = False
    for entry in template[1:]:
        words = words_of([entry])
        if absent := [name for word in words for name in names_in(word) if params.get(name) in (None, [])]:
            if isinstance(entry, str):
                raise InvalidArguments(f"{absent[0]} is needed. Give it a value.")
            continue
        for word in words:
            for text in _filled(word, params):
                if text.startswith("-") and not word.startswith("-") and not options_ended:
                    raise InvalidArguments(
                        f"{names_in(word)[0]} cannot begin with `-`: it would be read as an option."
                    )
                if "\0" in text:
                    raise InvalidArguments(f"{names_in(word)[0]} cannot hold a NUL character.")
                arguments.append(encoded(text, encoding))
            options_ended = options_ended or word == "--"
    if sum(len(each) + 1 for each in arguments) > MAX_ARGUMENT_BYTES:
        raise InvalidArguments(
            f"The params are longer than the {MAX_ARGUMENT_BYTES:,} bytes that the program takes."
        )
    return arguments


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else jsonio.text(value)


def encoded(text: str, encoding: str) -> bytes:
    try:
        return text.encode(encoding)
    except UnicodeEncodeError as error:
        raise InvalidArguments(f"The program reads {encoding}, which has no {text[error.start]!r}.") from None


def _filled(word: str, params: dict[str, Any]) -> Iterator[str]:
    whole = _PLACEHOLDER.fullmatch(word)
    if whole and whole[2] and isinstance(params[whole[2]], list):
        yield from map(text_of, params[whole[2]])
    else:
        yield _PLACEHOLDER.sub(lambda found: text_of(params[found[2]]) if found[2] else found[0][1:-1], word)
