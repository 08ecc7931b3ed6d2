"""A whole file without what the tenant's policy hides, for a download or an MCP resource."""

from contextlib import aclosing

from agent_reach.calls.redacted import UNCHECKED
from agent_reach.calls.room import Room
from agent_reach.connectors.tolerant import codec_of
from agent_reach.files.file import StoredFile
from agent_reach.files.store import FileStore
from agent_reach.files.text import codec_for, is_binary_type, is_text_type, label_of
from agent_reach.net.offload import OffloadFailed, in_turn, offload
from agent_reach.policy.redaction import Redactor
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal
from agent_reach.schema.budget import OverBudget

MAX_TEXT_BYTES = 32 * 1024 * 1024
_SAMPLE_BYTES = 8192


def too_large_to_check() -> Refusal:
    return Refusal(
        "too_large",
        f"This text is over {MAX_TEXT_BYTES >> 20} MiB, which is too large to check for values that "
        "the policy hides. Ask the system for less, or pass the file on as it is.",
    )


async def redacted_file(store: FileStore, file: StoredFile, tenant: str, redactor: Redactor) -> bytes | None:
    """None for a file that is no text, or that has nothing to hide. Raises `Refusal`."""
    kind, charset = label_of(file.content_type)
    if is_binary_type(kind):
        return None
    async with aclosing(store.read(file)) as parts:
        start = (await anext(parts, b""))[:_SAMPLE_BYTES]
    codec = codec_for(start, codec_of(charset) or "utf-8")
    # Not by bytes that fail to decode, which a text in another charset has too.
    if not is_text_type(kind) and "\0" in start.decode(codec, "replace"):
        return None
    if file.size > MAX_TEXT_BYTES:
        raise too_large_to_check()
    room = Room(tenant, urgent=False)
    try:
        await room.make(size := max(file.size, 1), size)
        raw = b"".join([part async for part in store.read(file)])
        elsewhere = offload if size > jsonio.LARGE_BYTES else in_turn
        return await elsewhere(tenant, size, _redacted, raw, codec, redactor)
    except (OverBudget, OffloadFailed):
        raise Refusal("too_large", UNCHECKED) from None
    finally:
        room.leave()


def _redacted(raw: bytes, codec: str, redactor: Redactor) -> bytes | None:
    # Bytes that are not of the charset are kept, and the digits between them are still found.
    errors = "replace" if codec.startswith(("utf-16", "utf-32")) else "surrogateescape"
    text = raw.decode(codec, errors)
    try:
        true = jsonio.loads(text.encode("utf-8", "replace"))
    except jsonio.JsonError:
        return None if (shown := redactor.value(text)) == text else shown.encode(codec, errors)
    if (shown := redactor.value(true)) == true:
        return None
    return jsonio.text(shown).encode(codec, "replace")
