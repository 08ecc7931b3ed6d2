"""Offers operators the `refusals` line that would have settled a write which an MCP tool left unknown."""

import re

from agent_reach.calls.masking import Mask
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import ReplyError
from agent_reach.schema.marks import MASKED

_MAX_GLOB = 200
_HIDDEN = re.compile(rf"(?:{re.escape(MASKED)}|{re.escape(REDACTED)}|….*|\*)+", re.DOTALL)


def refusal_advice(error: ReplyError, mask: Mask) -> str:
    said = error.details.get("said") if isinstance(error.details, dict) else None
    if not isinstance(said, str):
        return ""
    glob = _HIDDEN.sub("*", mask.clean(said))
    glob = glob if len(glob) <= _MAX_GLOB else f"{glob[:_MAX_GLOB].rstrip('*')}*"
    # With all its words masked, the line would trust every error.
    if not any(map(str.isalnum, glob)):
        return ""
    return (
        " If the tool gives this error only when it has done nothing, add this to the manifest, "
        f"where `*` stands for any text: refusals: [{jsonio.text(glob)}]"
    )
