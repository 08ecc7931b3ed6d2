"""A repair's note, in parts. A trace stores only the note, which keeps a call cheap."""

import re
from typing import TypedDict

from agent_reach.schema.repair import EMPTY

_WORDING = {
    "renamed": "renamed from (?P<name>.*)",
    "bound": "dropped, because the gateway sets it",
    "default": "set to its default",
    "null": "dropped null",
    "empty": EMPTY,
    "spelling": "corrected the spelling",
    "decoded": "decoded JSON from a string|decoded from a JSON string",
    "wrapped": "read one item as a list",
    "unwrapped": "read a list of one as its item",
    "whole": "read a whole number as an integer",
    "retyped": "read an? (?P<was>string|integer|boolean) as (?:an? )?(?P<now>[a-z]+)",
}
_NOTES = {kind: re.compile(f"(?P<path>.*?): (?:{words})", re.S) for kind, words in _WORDING.items()}
_NOTES["more"] = re.compile(r"and (?P<count>\d+) more repairs")


class RepairView(TypedDict):
    # `other` for a note that was masked or cut.
    kind: str
    path: str | None
    facts: dict[str, str]


def in_parts(note: object) -> RepairView:
    for kind, pattern in _NOTES.items():
        if found := pattern.fullmatch(str(note)):
            facts = found.groupdict()
            return {"kind": kind, "path": facts.pop("path", None), "facts": facts}
    return {"kind": "other", "path": None, "facts": {"note": str(note)}}
