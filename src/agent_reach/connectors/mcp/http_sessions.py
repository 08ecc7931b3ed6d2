"""The sessions of one streamable HTTP connector. A session's id is in the store, so any node may use it."""

import asyncio
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any

from cachetools import LRUCache

from agent_reach.connectors.base import Host, Invocation
from agent_reach.connectors.mcp.manifest import McpManifest
from agent_reach.connectors.mcp.over_http import HttpTransport
from agent_reach.connectors.mcp.owners import OwnersRow, digest, owner_of, unused_id
from agent_reach.connectors.mcp.rpc import McpError, Message, SessionExpired
from agent_reach.connectors.mcp.session import McpSession, OnListing, Work
from agent_reach.connectors.state.store import Kept
from agent_reach.store.database import StoreUnavailable

# For each connector. One that is forgotten is taken up again from the store.
_REMEMBERED = 1024


@dataclass(slots=True)
class _Conversation:
    wire: HttpTransport
    session: McpSession


@dataclass(slots=True)
class _Own:
    row: OwnersRow
    conversation: _Conversation
    # As the row had it when this process last agreed with it.
    kept: Kept | None = None
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class HttpServer:
    def __init__(self, manifest: McpManifest, host: Host, on_listing: OnListing) -> None:
        self._manifest, self._state, self._on_listing = manifest, host.state, on_listing
        self._place = _place(manifest)
        wire = HttpTransport(manifest, host.off_limits)
        self._nobodys = _Conversation(wire, McpSession(wire, on_listing, manifest.elicitation))
        self._owned = LRUCache[tuple[str, ...], _Own](_REMEMBERED)
        # The server last gave no session id, so there is nothing to keep apart.
        self._sessionless = False

    async def use(self, invocation: Invocation, max_age: float, work: Work, *, own: bool = True) -> Message:
        """In the caller's `own` session, or else in nobody's."""
        session, theirs = await self._ready(invocation, max_age, own)
        try:
            return await _holding(theirs, invocation, work(session))
        except SessionExpired:
            invocation.may_have_left, invocation.answer = False, None
        session, theirs = await self._ready(invocation, max_age, own)
        return await _holding(theirs, invocation, work(session))

    async def close(self, invocation: Invocation | None = None) -> None:
        """Callers' sessions go on, for other processes and later versions."""
        await self._nobodys.wire.close(invocation)

    async def _ready(
        self, invocation: Invocation, max_age: float, own: bool
    ) -> tuple[McpSession, _Own | None]:
        shared = self._nobodys
        if not invocation.accounts:
            anyones = not own or self._manifest.state == "none"
            if anyones or self._sessionless:
                await shared.session.prepare(invocation, max_age)
                self._sessionless = shared.wire.session_id is None
                if anyones or self._sessionless:
                    return shared.session, None
        if self._state is None or (owner := owner_of(self._manifest, invocation)) is None:
            await shared.session.prepare(invocation, max_age)
            return shared.session, None
        key = (owner.id, *(invocation.accounts or {}).values())
        if (theirs := self._owned.get(key)) is None:
            row = OwnersRow(self._state.store, self._manifest, owner, lasting=True)
            theirs = self._owned[key] = _Own(row, self._conversation())
        began = time.monotonic()
        async with theirs.turn:
            while not await self._agree(theirs, invocation, max_age, began):
                pass
        if theirs.conversation.wire.session_id is None and not invocation.accounts and not self._sessionless:
            self._nobodys.wire.end(invocation)
            self._nobodys, self._sessionless = theirs.conversation, True
            self._owned.pop(key, None)
        return theirs.conversation.session, theirs

    async def _agree(self, own: _Own, invocation: Invocation, max_age: float, began: float) -> bool:
        """Opens the session that the row names, or has the row name a new one. False after losing a race."""
        wire = own.conversation.wire
        if wire.version and wire.session_id is None and not (own.kept and own.kept.content):
            await own.conversation.session.prepare(invocation, max_age)
            if wire.session_id is None:
                return True
        try:
            seen = await own.row.read()
        except StoreUnavailable:
            # Reads go on while the store is away, for as long as their session does.
            await own.conversation.session.prepare(invocation, max_age)
            if wire.session_id in (None, _id_in(own.kept)):
                return True
            raise
        terms = {"place": self._place, "accounts": invocation.accounts or None}
        fits = seen if seen and terms.items() <= seen.content.items() else None
        if (fits and fits.generation) != (own.kept and own.kept.generation):
            self._end_unclaimed(own, invocation)
            own.conversation, own.kept = self._conversation(fits), fits
            wire = own.conversation.wire
        await own.conversation.session.prepare(invocation, max_age)
        if fits and wire.session_id == _id_in(fits):
            return await own.row.go_on(invocation, fits, began)
        if wire.session_id is None and not (seen and seen.content):
            return True
        offers = {"offers": own.conversation.session.capabilities}
        content = terms | wire.saved() | offers if wire.session_id else {}
        try:
            new = await own.row.replace(invocation, seen, content, "expired" if fits else "changed")
        except McpError:
            self._end_unclaimed(own, invocation)
            raise
        if new:
            own.kept = new if content else None
        return new is not None

    def _conversation(self, kept: Kept | None = None) -> _Conversation:
        """On the same connections, so it needs no closing of its own."""
        wire = self._nobodys.wire.another(kept.content if kept else None)
        session = McpSession(wire, self._on_listing, self._manifest.elicitation, unused_id() if kept else 1)
        session.capabilities = kept.content["offers"] if kept else {}
        return _Conversation(wire, session)

    def _end_unclaimed(self, own: _Own, invocation: Invocation) -> None:
        if own.conversation.wire.session_id != _id_in(own.kept):
            own.conversation.wire.end(invocation)


async def _holding(own: _Own | None, invocation: Invocation, work: Awaitable[Message]) -> Message:
    if own is None or own.kept is None or invocation.audience is None:
        return await work
    renewing = asyncio.create_task(own.row.keep_holding(invocation, own.kept))
    try:
        return await work
    finally:
        renewing.cancel()


async def end_session(
    manifest: McpManifest, host: Host, invocation: Invocation, saved: dict[str, Any]
) -> bool:
    if manifest.base_url is None or saved["place"] != _place(manifest):
        return False
    await HttpTransport(manifest, host.off_limits).another(saved).close(invocation)
    return True


def _place(manifest: McpManifest) -> str:
    """A session outlives its version, unless the next one reaches the server in another way."""
    keys = {"base_url", "auth", "headers", "elicitation"}
    return digest([manifest.as_json(include=keys, exclude_defaults=True), manifest.egress.client_certificate])


def _id_in(kept: Kept | None) -> str | None:
    return kept.content.get("session_id") if kept else None
