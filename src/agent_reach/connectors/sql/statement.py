"""Finds the `:name` params of a statement, passing over its texts, quoted names and comments."""

import re
from collections.abc import Iterator
from itertools import pairwise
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
_MYSQL_TOKEN = re.compile(
    r"""
    (?P<hidden> /\*M?! )
    | (?P<blank> \s+ | (?:--(?![^\x00-\x20])|\#)[^\n]* | /\*.*?\*/ )
    | '(?:[^'\\]|\\.|'')*' | "(?:[^"\\]|\\.|"")*" | `[^`]*`
    | (?<![\w\])]) :(?P<param>[^\W\d]\w*)
    | (?P<open> ['"`] | /\* )
    | (?P<foreign> \? | %\(\w+\)s | %s\b )
    | [\w$]+ | .
    """,
    re.VERBOSE | re.DOTALL,
)
_AFTER_SET = ("WHERE", "FROM", "RETURNING")
_PROPOSED = ("EXCLUDED", "VALUES")
_OR_ELSE = re.compile(r"(COALESCE|IFNULL) \((?: \w+ \()?$")
_NULL_TEST = re.compile(r"(:: \w+ )?IS\b")


class Statement(NamedTuple):
    # The text around the params: one more piece than there are uses.
    pieces: list[str]
    uses: list[str]
    # The params of a partial update, as in `SET note = COALESCE(:note, note)`.
    kept_if_null: frozenset[str]
    # Its texts and quoted names, with their quotes.
    quoted: list[str]
    # The params that are the whole of a `LIMIT` or an `OFFSET`.
    row_counts: list[str]
    # One of `VERBS`.
    verb: str

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.uses))

    def numbered(self, sign: str) -> str:
        """With `$1` or `?1` for the first of `names`, and so on."""
        names = self.names
        marks = [f"{sign}{names.index(name) + 1}" for name in self.uses]
        return "".join(piece + mark for piece, mark in zip(self.pieces, [*marks, ""], strict=True))


def parse(text: str, mysql: bool = False) -> Statement:
    """Raises `ValueError`, with the cause and the fix."""
    tokens = [token for token in (_MYSQL_TOKEN if mysql else _TOKEN).finditer(text) if not token["blank"]]
    while tokens and tokens[-1][0] == ";":
        tokens.pop()
    verb = next((token[0].upper() for token in tokens if token[0] != "("), "")
    if "\0" in text or verb not in VERBS:
        raise ValueError(
            f"must begin with one of {', '.join(VERBS)}; the gateway opens and ends the transaction"
        )
    pieces, uses, done = [], [], 0
    for token in tokens:
        if token["open"]:
            raise ValueError(f"has a {token[0]} that is never closed; close it")
        if mysql and token["hidden"]:
            raise ValueError(f"has a {token[0]} comment, which the server runs; write it as plain SQL")
        if token["foreign"]:
            raise ValueError(f"has {token[0]}; write a param as :name")
        if token[0] == ";":
            raise ValueError("must be one statement; join several with WITH, or put them in a procedure")
        if token["param"]:
            pieces.append(text[done : token.start()])
            uses.append(token["param"])
            done = token.end()
    words = [token[0] for token in tokens]
    if mysql and {("INTO", "OUTFILE"), ("INTO", "DUMPFILE")} & set(pairwise(map(str.upper, words))):
        raise ValueError("writes a file on the server, which no transaction undoes; return the rows instead")
    quoted = [word for word in words if word.endswith(("'", '"'))]
    pieces.append(text[done : tokens[-1].end()])
    return Statement(pieces, uses, frozenset(_kept_if_null(words)), quoted, list(_row_counts(words)), verb)


def _row_counts(words: list[str]) -> Iterator[str]:
    upper = [word.upper() for word in words]
    for at, (word, after) in enumerate(zip(words, [*upper[1:], ")"], strict=True)):
        is_param = word[0] == ":" and word[1:].isidentifier()
        # SQLite also takes `LIMIT skipped, most`.
        counts = upper[at - 1] in ("LIMIT", "OFFSET") or upper[max(at - 3, 0) : at : 2] == ["LIMIT", ","]
        if is_param and counts and after in (")", ",", "OFFSET"):
            yield word[1:]


def _kept_if_null(words: list[str]) -> Iterator[str]:
    """The params that `SET` tests for NULL, also as an upsert's `excluded.name` or `VALUES(name)`."""
    upper, depth, set_depth = [word.upper() for word in words], 0, None
    for at, word in enumerate(upper):
        depth += (word == "(") - (word == ")")
        if word == "SET" or upper[at - 2 : at + 1] == ["DUPLICATE", "KEY", "UPDATE"]:
            set_depth = depth
        elif set_depth is None:
            continue
        elif depth < set_depth or (depth == set_depth and word in _AFTER_SET and upper[at - 1] != "DISTINCT"):
            set_depth = None
        elif word in _PROPOSED or (word[0] == ":" and word[1:].isidentifier()):
            last = min(at + 2, len(words) - 1) if word in _PROPOSED else at
            before, after = " ".join(upper[max(at - 4, 0) : at]), " ".join(upper[last + 1 : last + 4])
            if _OR_ELSE.search(before) or _NULL_TEST.match(after):
                yield words[last].removeprefix(":")
