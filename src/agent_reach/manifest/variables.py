"""Filling `${VAR}` in a YAML or JSON file, so that a value can never change the file's structure."""

import base64
import json
import re
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path

from ruamel.yaml.tokens import ScalarToken

from agent_reach.manifest.documents import (
    JSON_STRING,
    checked_text,
    invalid,
    is_json,
    yaml_errors,
    yaml_reader,
)

_REFERENCE = re.compile(
    r"\$\$\{|\$\{(file|base64):([^{}\n]+)\}|\$\{([A-Za-z_][A-Za-z0-9_]*)(:?[-?][^{}\n]*)?\}"
)


def fill_variables(text: str, filename: str, environ: Mapping[str, str], folder: Path = Path()) -> str:
    """The same file, line for line, with each `${VAR}` filled in as text. `$${` stands for `${`.

    `${file:NAME}` is the text of a file in `folder`, and `${base64:NAME}` its bytes.
    """
    text = checked_text(text, filename)
    if "${" not in text:
        return text

    # Each reference becomes a plain word first, because its braces would be syntax inside `{a: ${B}}`.
    word = f"v{secrets.token_hex(6)}"
    marker = re.compile(rf"{word}_(\d+)_")
    references: list[re.Match[str]] = []
    problems: list[str] = []

    def mark(reference: re.Match[str]) -> str:
        references.append(reference)
        return f"{word}_{len(references) - 1}_"

    def fill(found: re.Match[str]) -> str:
        reference = references[int(found[1])]
        try:
            return _value(reference, environ, folder)
        except LookupError as error:
            if len(problems) < 20:
                line = text.count("\n", 0, reference.start()) + 1
                problems.append(f"{filename}:{line}: {error}, or write ${reference[0]} for the text itself")
            return ""

    marked = _REFERENCE.sub(mark, text)
    pieces, done = [], 0
    scalars = _json_scalars(marked, marker) if is_json(filename) else _yaml_scalars(marked, filename)
    for start, end, value in scalars:
        if word in value:
            breaks = "\n" * marked.count("\n", start, end)
            pieces += [marked[done:start], json.dumps(marker.sub(fill, value)), breaks]
            done = end
    if problems:
        raise invalid(*problems)
    # What is still marked is in a comment.
    return marker.sub(lambda found: references[int(found[1])][0], "".join([*pieces, marked[done:]]))


def included_files(text: str) -> list[str]:
    """The names in each `${file:NAME}` and `${base64:NAME}`."""
    return [each[2].strip() for each in _REFERENCE.finditer(text) if each[2]]


def _value(reference: re.Match[str], environ: Mapping[str, str], folder: Path) -> str:
    """Raises `LookupError`, with the cause and the fix."""
    form, file, name, default = reference.groups()
    if form:
        try:
            content = (folder / file.strip()).read_bytes()
            return content.decode("utf-8-sig") if form == "file" else base64.b64encode(content).decode()
        except OSError as error:
            raise LookupError(f"{file} cannot be read ({error.strerror}); correct its path") from None
        except UnicodeDecodeError:
            raise LookupError(f"{file} is not UTF-8; save it as UTF-8") from None
    if name is None:
        return "${"
    if default:
        raise LookupError(f"the variable {name} cannot have a default; write ${{{name}}}")
    if name not in environ:
        raise LookupError(f"the variable {name} is not set; set it")
    return environ[name]


def _yaml_scalars(text: str, filename: str) -> Iterator[tuple[int, int, str]]:
    with yaml_errors(text, filename):
        for token in yaml_reader().scan(text):
            if isinstance(token, ScalarToken):
                yield token.start_mark.index, token.end_mark.index, token.value


def _json_scalars(text: str, marker: re.Pattern[str]) -> Iterator[tuple[int, int, str]]:
    for match in re.finditer(f"{JSON_STRING}|{marker.pattern}", text):
        try:
            yield *match.span(), match[0] if match[1] else json.loads(match[0])
        except ValueError:
            continue  # Reading the file reports the malformed string, with its line.
