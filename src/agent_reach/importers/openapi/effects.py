"""Telling a GET that changes something. As a read it would be retried, and so might happen twice."""

import re

from agent_reach.connectors.http.request import PLACEHOLDER
from agent_reach.importers.openapi.document import Operation, prose
from agent_reach.manifest import verbs

_GENERATED = re.compile(r"UsingGET(_\d+)?$")


def writing_word(operation: Operation) -> str | None:
    """The word that makes a GET or HEAD look like a write."""
    if operation.method not in ("GET", "HEAD"):
        return None
    summary = prose(operation.spec.get("summary"), 200) or prose(operation.spec.get("description"), 60)
    route, mark, query = operation.path.partition("?")
    path = PLACEHOLDER.sub("", route) + mark + query
    return verbs.writing_word(_GENERATED.sub("", operation.id), summary, path)
