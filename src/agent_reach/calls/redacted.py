"""A reply without what the tenant's policy hides. Pure."""

import base64
from dataclasses import replace
from typing import Any

from agent_reach.calls.beside_data import narrowed
from agent_reach.policy.redaction import Redactor, Scan, without
from agent_reach.protocol import jsonio
from agent_reach.protocol.content import CONTENT, REST
from agent_reach.protocol.replies import Reply

# In a workflow's `meta`: the places of its result that were made from what its steps hide.
DERIVED = "derived"
REDACTED = (
    "Each [redacted:…] stands for a value that the operator's policy hides from you. Do not guess it, look "
    "for it another way, or send the marker in a param."
)
UNCHECKED = "The system's answer is withheld, as it could not be checked for values that the policy hides."
_NO_NEXT = (
    "There is a next page, but its {names} is hidden from you. If you gave that in this call, give it again "
    "with {rest}. Otherwise narrow the request."
)
# These hold nothing of the system's.
_OWN_META = ("cut", "approval", "connection", "settle_url", REST)
_OWN_IN_BLOCK = ("type", "file", "connector", "annotations", "size")


def redacted(reply: Reply, redactor: Redactor, *, cut: bool = False, blobs: bool = False) -> Reply:
    """`cut`: its data was cut before. `blobs`: it is an MCP resource or prompt. Raises `OverBudget`."""
    scan, meta = Scan(redactor), dict(reply.meta or {})
    data = without(reply.data, meta.pop(DERIVED, None), scan)
    data = _with_blobs(data, scan) if blobs else scan.value(data, cut=cut)
    if "field" in scan.found:
        meta = narrowed(replace(reply, meta=meta), data).meta or {}
    warnings = [each if each == REDACTED else scan.text(each, cut=True) for each in reply.warnings]
    if error := reply.error:
        message, details = scan.text(error.message, cut=True), scan.value(error.details, cut=True)
        error = replace(error, message=message, details=details)
    for key, value in list(meta.items()):
        if key == CONTENT:
            # A file's block would hold its bytes. Read by its reference, it is redacted.
            meta[key] = [
                _block(each, scan) for each in value if "file" not in each or each["type"] != "resource"
            ]
        elif key not in _OWN_META:
            meta[key] = scan.value(value)
        if key == "next" and meta[key] != value:
            rest = {name: each for name, each in meta.pop(key).items() if value.get(name) == each}
            names = ", ".join(f"`{scan.text(name)}`" for name in value if name not in rest)
            warnings.append(_NO_NEXT.format(names=names, rest=jsonio.text(rest)))
    if scan.found and REDACTED not in warnings:
        # A warning also tells an MCP client not to hold `data` to the tool's output schema.
        warnings.append(REDACTED)
    return replace(reply, data=data, error=error, warnings=warnings, meta=meta or None)


def withheld(reply: Reply, effect: str) -> Reply:
    """Its status stays, so a write is never misreported."""
    error = reply.error and replace(reply.error, message=UNCHECKED, details=None)
    warning = UNCHECKED
    if effect != "read" and (reply.acted or reply.status == "unknown"):
        done = {"success": "was done", "partial": "was done in part"}.get(reply.status, "may have been done")
        warning = f"The action {done}, so do not repeat it. {UNCHECKED}"
    return replace(reply, data=None, error=error, truncated=False, warnings=[warning], meta=None)


def _block(entry: dict[str, Any], scan: Scan) -> dict[str, Any]:
    return {key: each if key in _OWN_IN_BLOCK else _in_block(key, each, scan) for key, each in entry.items()}


def _in_block(key: str, value: Any, scan: Scan) -> Any:
    if key == "at" and isinstance(value, list):
        return [scan.text(step) if isinstance(step, str) else step for step in value]
    return value if key == "at" else scan.value(value, cut=True)


def _with_blobs(value: Any, scan: Scan) -> Any:
    """The protocol's own keys are no fields, and base64 is no text."""
    if isinstance(value, list):
        return [_with_blobs(each, scan) for each in value]
    if not isinstance(value, dict):
        return scan.text(value) if isinstance(value, str) else value
    shown = {}
    for key, child in value.items():
        if key not in ("blob", "data") or not isinstance(child, str):
            shown[key] = scan.value(child) if key == "_meta" else _with_blobs(child, scan)
        else:
            shown[key] = _blob(child, str(value.get("mimeType")), scan)
    return shown


def _blob(encoded: str, kind: str, scan: Scan) -> str:
    """Raises `UnicodeDecodeError` for a text in another charset."""
    try:
        text = base64.b64decode(f"{encoded}==", b"-_").decode()
    except UnicodeDecodeError:
        if kind.startswith("text/"):
            raise
        return encoded
    return encoded if (shown := scan.text(text)) == text else base64.b64encode(shown.encode()).decode()
