"""What the layers get in place of a gateway's stores and connections. None of it reaches anything."""

import hashlib
from collections.abc import AsyncIterable, Sequence
from typing import Any

from agent_reach.calls.context import Attempt, Run
from agent_reach.calls.layers.credentials import scrubbed_large
from agent_reach.catalog.versions import Version
from agent_reach.connectors.base import Failure, Invocation, Outcome, SavedAnswer, Unread, UnusableAnswer
from agent_reach.connectors.kinds import kind_named
from agent_reach.credentials.known import scrubber_of
from agent_reach.credentials.loan import Loan
from agent_reach.credentials.scrubber import REDACTED, Scrubber
from agent_reach.files.file import Owner, StoredFile
from agent_reach.files.labels import safe_content_type, safe_name
from agent_reach.protocol.files import PREFIX


class SavedSystem:
    """As `Instances`."""

    def __init__(self, saved: SavedAnswer) -> None:
        self._saved = saved
        # Kept, as the layers would report it as the gateway's own failure.
        self.problem: UnusableAnswer | None = None

    async def call(self, version: Version, invocation: Invocation) -> Outcome | Unread:
        invocation.may_have_left = True
        try:
            if (read := kind_named(version.manifest.kind).read_saved) is None:
                raise UnusableAnswer(
                    f"the kind {version.manifest.kind} cannot read a saved one; leave it out"
                )
            return await read(version.manifest, invocation, self._saved)
        except UnusableAnswer as problem:
            self.problem = problem
            return Failure("not_done", "invalid_result", str(problem))


class UnkeptFiles:
    """As `FileStore`. A file's id comes from its bytes, so that an example can expect it."""

    async def write(
        self, owner: Owner, name: str, content_type: str, chunks: AsyncIterable[bytes], **_: Any
    ) -> StoredFile:
        hashed, size = hashlib.sha256(), 0
        async for chunk in chunks:
            hashed.update(chunk)
            size += len(chunk)
        digest = hashed.hexdigest()
        return StoredFile(digest[:32], safe_name(name), safe_content_type(content_type), size, digest)

    async def find(self, owner: Owner, references: Sequence[str]) -> list[StoredFile]:
        ids = (each.removeprefix(PREFIX) for each in references)
        return [StoredFile(each, "file", "application/octet-stream", 0, "") for each in ids]

    async def renewed(self, owner: Owner, tag: str, sha256: str) -> None:
        return None


class _NoLoan(Loan):
    def __init__(self) -> None:
        pass

    async def lend(self, name: str, scope: str | None) -> str:
        # It also passes for a login.
        return f"{REDACTED}:{REDACTED}"

    def scrubber(self, disguises: tuple[str, ...] = ()) -> Scrubber:
        return scrubber_of(())

    lasting_scrubber = lent = scrubber


def no_credentials(inner: Attempt) -> Attempt:
    """As the layer `credentials`."""

    async def handle(run: Run) -> Outcome:
        loan = run.loan = _NoLoan()
        run.invocation.get_credential = loan.lend
        if run.action.effect != "read":
            run.invocation.idempotency_key = run.task_id
        return await scrubbed_large(run, await inner(run), loan.scrubber())

    return handle
