"""What an action is called, and how it is described."""

import re
from collections import Counter
from itertools import count

from agent_reach.connectors.http.request import PLACEHOLDER
from agent_reach.importers.openapi.document import Operation, is_set, prose

_MAX_NAME = 120
_MAX_DESCRIPTION = 1000


def action_names(connector: str, operations: list[Operation]) -> list[str]:
    """An id that several operations share names none of them, so that their order does not matter."""
    ids = [_tidy(operation.id.replace("/", ".")) for operation in operations]
    uses = Counter(ids)
    names: dict[str, None] = {}
    for operation, own in zip(operations, ids, strict=True):
        route = PLACEHOLDER.sub(r"by_\1", operation.path)
        stem = own if own and uses[own] == 1 else f"{operation.method.lower()}_{route}"
        stem = _tidy(f"{connector}.{stem}"[:_MAX_NAME])
        spellings = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        names[next(name for name in spellings if name not in names)] = None
    return list(names)


def description(operation: Operation) -> str:
    spec = operation.spec if operation.spec.keys() & {"summary", "description"} else operation.path_item
    summary, details = prose(spec.get("summary"), 300), prose(spec.get("description"), _MAX_DESCRIPTION)
    if details.lower().startswith(summary.lower().rstrip(".")):
        summary = ""
    elif details and summary[-1] not in ".!?:。！？：":
        summary += "." if summary.isascii() else "。"
    warning = "Deprecated. " if is_set(operation.spec.get("deprecated")) else ""
    return prose(warning + (f"{summary} {details}".strip() or operation.label), _MAX_DESCRIPTION)


def _tidy(text: str) -> str:
    text = re.sub(r"(?:[^\w.-]|_)+", "_", text)
    return re.sub(r"[_.]*\.[_.]*", ".", text).strip("_.-")
