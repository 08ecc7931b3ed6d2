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
    from agent_reach.manifest.models import Manifest
    from agent_reach.policy.document import PolicyDocument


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
    from agent_reach.connectors.sandbox import describe_file
    from agent_reach.manifest.errors import InvalidConnector
    from agent_reach.manifest.variables import fill_variables
    from agent_reach.net.addresses import OffLimits

    text = read_text(file)
    with _file_problems():
        if file.suffix.lower() == ".py":
            return asyncio.run(describe_file(text, file.name, OffLimits.none()))
        # Most variables are addresses, which lint does not look at, so they need not be set.
        placeholders = dict.fromkeys(re.findall(r"\$\{(\w+)", text), "http://unset.invalid")
        try:
            return [
                load_manifest(fill_variables(text, file.name, placeholders | dict(os.environ)), file.name)
            ]
        except InvalidConnector:
            return [load_manifest(filled_text(file), file.name)]
