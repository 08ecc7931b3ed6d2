"""What a notice's expression sees. People trust a notice, so nothing that an agent wrote may act in it."""

import re
import unicodedata
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from agent_reach.calls.masking import Mask
from agent_reach.ledger.task import CALLER, GROUP, RequiredApproval, TaskRecord

_LONGEST = 200
# Chats write links and mentions between angle brackets, and a notice quotes the agent between curly quotes.
_HARMLESS = str.maketrans({"<": "\u2039", ">": "\u203a", '"': "'", "“": "'", "”": "'", "`": "'"})
# What a chat or a mail reader would make a link of: a scheme, a host's name or address, or Markdown.
_LINKING = re.compile(
    r":(?=[/\\])|(?<=\S)\.(?=[^\W\d_]\w)|(?<=[A-Za-z0-9])。(?=[A-Za-z]{2})|(?<=\d)\.(?=\d+\.\d+\.\d)|(?<=\])\("
)


def inert(text: str) -> str:
    """One short line, with no link, markup or invisible character."""
    line = " ".join(text[: 4 * _LONGEST].split())
    line = "".join(each for each in line if unicodedata.category(each)[0] != "C")
    line = line if len(line) <= _LONGEST and len(text) <= 4 * _LONGEST else f"{line[:_LONGEST]}…"
    return _LINKING.sub(lambda found: " (" if found[0] == "(" else f"[{found[0]}]", line.translate(_HARMLESS))


def facts_of(task: TaskRecord, required: RequiredApproval, mask: Mask, reason: str | None) -> dict[str, Any]:
    """`reason` is masked already."""
    call, user = task.call, task.call.user
    # Only the idp has checked an email. A name or an id can be anybody's choice.
    who = (user.email or inert(user.name or user.id)) if user else None
    if who is None and call.metadata.user_id:
        who = f"“{inert(call.metadata.user_id)}” (unproven)"
    emails = [each for each in required.approvers if each != CALLER and not each.startswith(GROUP)]
    if CALLER not in required.approvers:
        emails = [each for each in emails if each not in call.requester_names]
    elif user and user.email and user.email.lower() not in emails:
        emails.append(user.email)
    why = replace(required, values=tuple(f"“{inert(each)}”" for each in required.values)).explained or ""
    approval = {
        "task_id": task.id,
        "action": task.action,
        "tenant": task.tenant,
        "app": call.app,
        "asked_by": f"{who} through {call.app}" if who else call.app,
        "reason": inert(reason or ""),
        "expires_at": datetime.fromtimestamp(task.expires_at or 0, UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "name": required.name,
        "why": why,
        "approvers": list(required.approvers),
        "emails": emails,
        "count": required.count,
        "url": task.approval_url if required.approvers else None,
    }
    lines = [
        f"{approval['asked_by']} asks to call {task.action}.",
        *([f"Held by rule {required.name}: {why}"] if required.name != task.action else []),
        f"Decide by {approval['expires_at']}: {approval['url'] or f'task {task.id}, in the console'}",
        *([f"The agent's reason: “{approval['reason']}”"] if approval["reason"] else []),
    ]
    return {"approval": approval | {"text": "\n".join(lines)}, "params": _all_inert(mask.params)}


def _all_inert(value: Any) -> Any:
    if isinstance(value, dict):
        return {inert(key): _all_inert(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_all_inert(each) for each in value]
    return inert(value) if isinstance(value, str) else value
