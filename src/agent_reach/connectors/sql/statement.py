"""Finds the `:name` params of a statement, passing over its texts, quoted names and comments."""

import re
from typing import NamedTuple

# None of these can end the transaction, change the session or open another file.
VERBS = ("SELECT", "WITH", "VALUES", "INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "CALL")

_TOKEN = re.compile(
    r"""
    (?P<blank> \s+ | --[^\n]* | /\*.*?\*/ )
    | [Ee]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | `[^`]*`
    | (?P<tag>\$(?:[^\W\d]\w*)?\$) .*? (?P=tag)
    | ::
    | (?<![\w\])]) :(?P<param>[^\W\d]\w*)
    | (?P<open> ['"`] | /\* )
    | (?P<foreign> \$\d+ | %\(\w+\)s )
    | \w[\w$]* | .
    """,
    re.VERBOSE | re.DOTALL,
)


class Statement(NamedTuple):
    # The text around the params: one more piece than there are uses.
    pieces: list[str]
    uses: list[str]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.uses))

    def numbered(self, sign: str) -> str:
        """With `$1` or `?1` for the first of `names`, and so on."""
        names = self.names
        marks = [f"{sign}{names.index(name) + 1}" for name in self.uses]
        return "".join(piece + mark for piece, mark in zip(self.pieces, [*marks, ""], strict=True))


def parse(text: str) -> Statement:
    """Raises `ValueError`, with the cause and the fix."""
    tokens = [token for token in _TOKEN.finditer(text) if not token["blank"]]
    while tokens and tokens[-1][0] == ";":
        tokens.pop()
    if "\0" in text or next((token[0].upper() for token in tokens if token[0] != "("), "") not in VERBS:
        raise ValueError(
            f"must begin with one of {', '.join(VERBS)}; the gateway opens and ends the transaction"
        )
    pieces, uses, done = [], [], 0
    for token in tokens:
        if token["open"]:
            raise ValueError(f"has a {token[0]} that is never closed; close it")
        if token["foreign"]:
            raise ValueError(f"has {token[0]}; write a param as :name")
        if token[0] == ";":
            raise ValueError("must be one statement; join several with WITH, or put them in a procedure")
        if token["param"]:
            pieces.append(text[done : token.start()])
            uses.append(token["param"])
            done = token.end()
    return Statement([*pieces, text[done : tokens[-1].end()]], uses)
