"""Tells operators what in a manifest would have settled a write that was left unknown."""

import re

from agent_reach.calls.masking import Mask
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import ReplyError
from agent_reach.schema.secret_names import MASKED

_MAX_GLOB = 200
_HIDDEN = re.compile(rf"(?:{re.escape(MASKED)}|{re.escape(REDACTED)}|….*|\*)+", re.DOTALL)


def redirect_advice(error: ReplyError) -> str:
    status = error.details.get("status") if isinstance(error.details, dict) else None
    if not isinstance(status, int) or not 300 <= status < 400:
        return ""
    return (
        f" The system answered {status}. Say in `response.success_when` when that means done, "
        "or list it in `no_effect` if it never does."
    )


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
        f"with `*` for any part that varies: refusals: [{jsonio.text(glob)}]"
    )
