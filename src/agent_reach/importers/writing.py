"""Plain values as YAML for a person: short things on one line, and no anchors."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from agent_reach.manifest.documents import WIDE_COMMA

_WIDTH = 110
_ONE_LINE = 80
# Text that neither YAML 1.1 nor 1.2 reads as anything else. The emitter quotes the rest of what needs it.
_WORD = re.compile(r"(?!(?:null|true|false|yes|no|on|off|y|n)\Z)(?:[^\W\d]|[$/])", re.IGNORECASE)


def yaml_text(value: Any) -> str:
    """`${` is escaped, so that registering never puts the operator's environment into a document's text."""
    start = [yaml.StreamStartEvent(), yaml.DocumentStartEvent()]
    events = [*start, *_events(value, top=True), yaml.DocumentEndEvent(), yaml.StreamEndEvent()]
    return str(yaml.emit(events, Dumper=yaml.CSafeDumper, width=_WIDTH, allow_unicode=True))


def comment(text: str) -> str:
    return "# " + "".join(c if c.isprintable() else " " for c in text).replace("${", "$ {") + "\n"


def _events(value: Any, *, top: bool = False, in_list: bool = False) -> Iterator[yaml.Event]:
    if isinstance(value, str):
        # These would be written as line breaks, which YAML 1.2 does not take them for.
        style = None if value.isprintable() and "${" not in value else '"'
        plain = bool(_WORD.match(value)) and not (in_list and WIDE_COMMA.search(value))
        yield yaml.ScalarEvent(None, None, (plain, True), value.replace("${", "$${"), style=style)
    elif isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, True, flow_style=not top and _room(value, _ONE_LINE) >= 0)
        for pair in value.items():
            for half in pair:
                yield from _events(half)
        yield yaml.MappingEndEvent()
    elif isinstance(value, list):
        flat = not any(isinstance(item, dict | list) for item in value)
        flow = not top and (flat or _room(value, _ONE_LINE) >= 0)
        yield yaml.SequenceStartEvent(None, None, True, flow_style=flow)
        for item in value:
            yield from _events(item, in_list=True)
        yield yaml.SequenceEndEvent()
    else:
        yield yaml.ScalarEvent(None, None, (True, False), "null" if value is None else str(value).lower())


def _room(value: Any, room: int) -> int:
    """What is left of a line after the value. Gives up once that is below zero."""
    if not isinstance(value, dict | list):
        return room - len(str(value)) - 2
    for child in value:
        if room < 0:
            break
        room = _room(child, room)
        if isinstance(value, dict):
            room = _room(value[child], room)
    return room - 2
