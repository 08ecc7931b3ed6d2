"""Reading manifests and other files, with their variables filled in."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_reach.cli.options import read_text
from agent_reach.cli.output import CommandError

if TYPE_CHECKING:
    from agent_reach.manifest.loading import Locate
    from agent_reach.manifest.models import Manifest
    from agent_reach.policy.document import PolicyDocument

UNSET = "http://unset.invalid"


@contextmanager
def _file_problems() -> Iterator[None]:
    from agent_reach.manifest.errors import InvalidConnector

    try:
        yield
    except InvalidConnector as error:
        raise CommandError(str(error)) from None


def filled_text(file: Path) -> str:
    from agent_reach.manifest.variables import fill_variables

    with _file_problems():
        return fill_variables(read_text(file), file.name, os.environ, file.parent)


def document_in(file: Path) -> dict[str, Any]:
    from agent_reach.manifest.documents import read_document

    with _file_problems():
        return read_document(filled_text(file), file.name)


def policy_in(file: Path) -> "tuple[PolicyDocument, str]":
    """With the file's text."""
    from agent_reach.policy.files import read_policy

    with _file_problems():
        return read_policy(text := filled_text(file), str(file)), text


def manifests_in(file: Path) -> "list[Manifest]":
    import asyncio

    from agent_reach.connectors.kinds import load_manifest
    from agent_reach.manifest.errors import InvalidConnector
    from agent_reach.net.addresses import OffLimits

    text = read_text(file)
    with _file_problems():
        if file.suffix.lower() == ".py":
            from agent_reach.connectors.sandbox import describe_file

            return asyncio.run(describe_file(text, file.name, OffLimits.none()))
        filled = _with_stand_ins(file)
        try:
            return [load_manifest(filled, file.name)]
        except InvalidConnector as error:
            # A stand-in may itself be the mistake.
            lines = enumerate(text.splitlines(), 1)
            doubtful = tuple(f"{file.name}:{number}:" for number, line in lines if unset_variables(line))
            if any(problem.startswith(doubtful) for problem in error.problems):
                filled_text(file)
            raise


def unset_variables(text: str) -> list[str]:
    named = re.findall(r"(?<!\$)\$\{([A-Za-z_]\w*)\}", text)
    return [name for name in dict.fromkeys(named) if name not in os.environ]


def locator_of(file: Path) -> "Locate":
    from agent_reach.manifest.loading import locator

    if file.suffix.lower() == ".py":
        return lambda _: file.name
    return locator(_with_stand_ins(file), file.name)


def _with_stand_ins(file: Path) -> str:
    """Most variables are addresses, which nothing here calls, so they need not be set."""
    from agent_reach.manifest.variables import fill_variables

    text = read_text(file)
    variables = dict.fromkeys(unset_variables(text), UNSET) | dict(os.environ)
    return fill_variables(text, file.name, variables, file.parent)
