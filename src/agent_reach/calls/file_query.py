"""Reads a part of a JSON or text file: `reach___read_result`, and `POST /v1/files/{id}/query`.

A page ends between items or characters, and `meta.next` goes on from there. `meta.cut` is only for one item
that is larger than a page. No query makes a file.
"""

import codecs
from bisect import bisect_right
from collections.abc import Callable, Iterable
from contextlib import aclosing
from itertools import islice
from typing import Any, NamedTuple

from cachetools import LRUCache
from jmespath.exceptions import JMESPathError

from agent_reach.calls.cuts import (
    ROOT,
    Place,
    arguments,
    below,
    call_with,
    how_to_read,
    places_cut,
    step_to,
    unit_of,
)
from agent_reach.calls.layers.session import SessionTracker
from agent_reach.calls.redacted import REDACTED, UNCHECKED
from agent_reach.calls.redacted_files import MAX_TEXT_BYTES, too_large_to_check
from agent_reach.calls.room import Room
from agent_reach.connectors.tolerant import codec_of
from agent_reach.files.file import StoredFile
from agent_reach.files.store import FileStore
from agent_reach.files.text import codec_for, is_binary_type, is_garbled, label_of
from agent_reach.identity.authentication import Principal
from agent_reach.manifest.interpreter import interpret, parse
from agent_reach.manifest.steps import OutOfSteps
from agent_reach.net.offload import OffloadFailed, in_turn, offload
from agent_reach.policy.redaction import MARKER, Redactor
from agent_reach.protocol import jsonio
from agent_reach.protocol.files import PREFIX
from agent_reach.protocol.jsonio import LARGE_BYTES
from agent_reach.protocol.read_result import SCHEMA
from agent_reach.protocol.replies import Refusal, Reply, rejected
from agent_reach.schema.budget import OverBudget
from agent_reach.schema.faults import clip, listing
from agent_reach.schema.params import ParamRules
from agent_reach.schema.results import cut_to_size

MAX_JSON_BYTES = 32 * 1024 * 1024
_SMALLEST_PAGE = 1024
_RULES = ParamRules(SCHEMA, {}, ())


class _Bookmark(NamedTuple):
    """A place from which a text can be decoded, so that a late page need not read all that is before it."""

    characters: int
    position: int
    codec: str
    state: tuple[bytes, int] | None


class FileQueries:
    def __init__(
        self,
        store: FileStore,
        tracker: SessionTracker,
        page_bytes: int,
        redactor_for: Callable[[StoredFile, Principal], Redactor | None],
    ) -> None:
        self._redactor_for = redactor_for
        self._store = store
        self._tracker = tracker
        self._page_bytes = min(max(page_bytes, _SMALLEST_PAGE), LARGE_BYTES)
        self._bookmarks = LRUCache[str, list[_Bookmark]](64)

    async def answer(self, principal: Principal, session_id: str | None, given: dict[str, Any]) -> Reply:
        """`given` is repaired, as an action's params are. Raises `Refusal`."""
        given = _RULES.accept(given)[0]
        select, offset = (given.get("select") or "").strip() or ROOT, int(given.get("offset") or 0)
        [file] = await self._store.find(principal.as_owner, [PREFIX + given["file"].removeprefix(PREFIX)])
        await self._tracker.reading_file(principal, session_id, file)
        kind, charset = label_of(file.content_type)
        if is_binary_type(kind):
            raise _not_text(file)
        if (codec := codec_of(charset)) is None:
            raise Refusal("invalid_params", f"This file's charset, {clip(charset, 40)}, is not known.")
        is_json = kind.endswith(("/json", "+json")) or file.name.lower().endswith(".json")
        if is_json and file.size > MAX_JSON_BYTES:
            raise Refusal(
                "too_large",
                f"This JSON is over {MAX_JSON_BYTES >> 20} MiB, which is too large to read in parts. "
                "Ask the system for less, or pass the file on as it is.",
            )
        if (redactor := self._redactor_for(file, principal)) and file.size > MAX_TEXT_BYTES:
            raise too_large_to_check()
        if not is_json and select != ROOT:
            raise Refusal("invalid_params", "This file is not JSON. Leave out `select` to read it as text.")
        tenant = principal.app.tenant
        room = Room(tenant, urgent=False)
        try:
            # A text is read a part at a time.
            size = max(file.size if is_json or redactor else min(file.size, 1024 * 1024), 1)
            await room.make(size, size)
            if is_json:
                reply = await self._of_whole(tenant, file, _selected, codec, select, offset, redactor)
            elif redactor:
                reply = await self._of_whole(tenant, file, _of_redacted_text, codec, select, offset, redactor)
            else:
                reply = await self._of_text(tenant, file, codec, offset)
        except OverBudget:
            raise Refusal("too_large", UNCHECKED) from None
        finally:
            room.leave()
        if refusal := principal.refusal():
            raise refusal
        return reply

    async def _of_whole(
        self,
        tenant: str,
        file: StoredFile,
        read: Callable[..., Reply],
        codec: str,
        select: str,
        offset: int,
        redactor: Redactor | None,
    ) -> Reply:
        raw = b"".join([part async for part in self._store.read(file)])
        elsewhere = offload if file.size > LARGE_BYTES else in_turn
        asked = file.reference, select, offset, self._page_bytes, redactor
        try:
            return await elsewhere(tenant, file.size, read, raw, codec, *asked)
        except OffloadFailed as failure:
            raise Refusal("too_large", f"This file could not be read: {failure}.") from None

    async def _of_text(self, tenant: str, file: StoredFile, codec: str, offset: int) -> Reply:
        marks = self._bookmarks.setdefault(file.id, [_Bookmark(0, 0, codec, None)])
        count, position, codec, state = marks[bisect_right(marks, offset, key=lambda each: each[0]) - 1]
        decoder, text = None, ""
        async with aclosing(self._store.read(file, position)) as parts:
            async for part in parts:
                if decoder is None:
                    codec = codec if position else codec_for(part, codec)
                    decoder = codecs.getincrementaldecoder(codec)("replace")
                    if state:
                        decoder.setstate(state)
                position += len(part)
                piece = await in_turn(tenant, len(part), decoder.decode, part, position == file.size)
                if is_garbled(piece):
                    raise _not_text(file)
                text += piece[max(offset - count, 0) :]
                count += len(piece)
                if marks[-1].position < position < file.size:
                    marks.append(_Bookmark(count, position, codec, decoder.getstate()))
                if len(text) > self._page_bytes:
                    break
        shown = _leading(text[: self._page_bytes], self._page_bytes)
        total = count if position >= file.size else None
        reply = _page(shown, file.reference, ROOT, offset, total)
        if "\ufffd" in shown:
            reply.warnings.insert(0, f"Each \ufffd may stand for bytes that are not {codec}.")
        return reply


def _not_text(file: StoredFile) -> Refusal:
    return Refusal(
        "invalid_params",
        f"This file ({clip(file.content_type, 100)}) is neither JSON nor text in the charset that its type "
        "names, or else UTF-8, so it cannot be read. Pass its reference to a tool that takes a file. "
        "If it is text, an operator can name its charset in the `encoding` of the action that gave it.",
    )


def _of_redacted_text(
    raw: bytes, codec: str, file: str, select: str, offset: int, limit: int, redactor: Redactor
) -> Reply:
    """All of it is redacted for each page, so that no `offset` can start inside a value."""
    text = raw.decode(codec_for(raw, codec), "replace")
    if is_garbled(text):
        return rejected(
            "invalid_params", "This file is not text. Pass its reference to a tool that takes a file."
        )
    return _noting_markers(part_of(redactor.value(text), file, select, offset, limit))


def _noting_markers(reply: Reply) -> Reply:
    if MARKER.search(jsonio.text(reply.data)):
        reply.warnings.append(REDACTED)
    return reply


def _selected(
    raw: bytes, codec: str, file: str, select: str, offset: int, limit: int, redactor: Redactor | None = None
) -> Reply:
    """Its refusals are replies, which can leave another process."""
    try:
        tree = parse(select).parsed
    except (JMESPathError, RecursionError, ValueError) as error:
        cause = clip(str(error).partition("\n")[0].rstrip(":"), 200)
        hint = "Numbers go in backticks, and text in 'quotes'."
        return rejected("invalid_params", f"`select` is not a JMESPath expression ({cause}). {hint}")
    try:
        codec = codec_for(raw, codec)
        whole = jsonio.loads(raw if codec.startswith("utf-8") else raw.decode(codec))
    except (jsonio.JsonError, UnicodeError) as error:
        return rejected("invalid_params", f"This file is not valid JSON: {clip(str(error), 200)}.")
    if redactor:
        # Before `select`, which could otherwise test a hidden value, or give it in pieces.
        whole = redactor.value(whole)
    try:
        reply = part_of(interpret(tree, whole), file, select, offset, limit)
    except (OutOfSteps, RecursionError):
        return rejected("invalid_params", "`select` takes too many steps, or gives too much. Ask for less.")
    except (JMESPathError, TypeError, ValueError, ArithmeticError):
        problem = "`select` calls a function wrongly, or met a value of a type that it cannot use."
        return rejected("invalid_params", problem)
    if reply.data is None and isinstance(whole, dict | list):
        top = f"has {listing(list(whole), 300)}" if isinstance(whole, dict) else "is a list"
        reply.warnings.append(f"`select` gives null. The file {top}.")
    return _noting_markers(reply) if redactor else reply


def part_of(value: Any, file: str, select: str, offset: int, limit: int) -> Reply:
    """The page of `value`, which `select` gave, that starts at `offset`."""
    if isinstance(value, str):
        return _page(_leading(value[offset : offset + limit], limit), file, select, offset, len(value))
    if not isinstance(value, list | dict):
        return Reply("success", jsonio.trusted_loads(jsonio.dumps(value)))
    if isinstance(value, dict) and not offset:
        # As a call's reply has it, if that shows something of every field and names each cut.
        part = cut_to_size(value, limit, whole_items=True)[0]
        if part is value:
            return Reply("success", value)
        if len(part) == len(value) and len(places := places_cut(value, part, select)) == 1:
            return _with_cut(Reply("success", part), file, places, select)
    keyed = isinstance(value, dict)
    entries = islice(value.items() if isinstance(value, dict) else enumerate(value), offset, None)
    if (taken := _fitting(entries, limit, keyed)) is None:
        return _page(type(value)(), file, select, offset, len(value))
    key, first = taken[0]
    places, within = [], below(select, step_to(key))
    if len(taken) == 1 and isinstance(first, str | list | dict):
        room = max(limit - 2 - (len(jsonio.dumps(key)) + 1 if keyed else 0), _SMALLEST_PAGE // 2)
        taken = [(key, cut_to_size(first, room, whole_items=True)[0])]
        places = places_cut(first, taken[0][1], within)
    reply = _page(dict(taken) if keyed else [item for _, item in taken], file, select, offset, len(value))
    return _with_cut(reply, file, places, within) if places else reply


def _fitting(entries: Iterable[tuple[Any, Any]], limit: int, keyed: bool) -> list[tuple[Any, Any]] | None:
    """The first, and as many more as fit."""
    taken: list[tuple[Any, Any]] = []
    left = limit - 1
    for key, item in entries:
        left -= len(jsonio.dumps(item)) + 1 + (len(jsonio.dumps(key)) + 1 if keyed else 0)
        if taken and left < 0:
            break
        taken.append((key, item))
    return taken or None


def _leading(text: str, limit: int) -> str:
    part, cut = cut_to_size(text, limit)
    return str(part[:-1] if cut else part)


def _page(data: Any, file: str, select: str, offset: int, total: int | None) -> Reply:
    """`total` is None for a text whose end has not been read."""
    meta: dict[str, Any] = {} if total is None else {"total": total}
    reply, end = Reply("success", data, meta=meta), offset + len(data)
    if total is None or end < total:
        meta["next"] = arguments(file, select, end)
        of = "" if total is None else f" of {total}"
        reply.warnings.append(
            f"These are {unit_of(data)} {offset + 1} to {end}{of}. For more, {call_with(meta['next'])}."
        )
    return reply


def _with_cut(reply: Reply, file: str, places: list[Place], within: str) -> Reply:
    reply.truncated, reply.meta = True, (reply.meta or {}) | {"cut": places[0].as_meta(file)}
    reply.warnings.insert(0, f"`data` has only {places[0]}. {how_to_read(file, places, within)}")
    return reply
