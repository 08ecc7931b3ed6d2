"""Looks up the files that a call's params name, and refuses a bad reference before anything is sent."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from agent_reach.calls.context import Handler, Layer, Run
from agent_reach.files.file import FileRefused, Owner, StoredFile
from agent_reach.files.store import FileStore
from agent_reach.protocol.replies import Refusal, Reply

MAX_FILES = 100


def find_files(file_store: FileStore) -> Layer:
    def layer(inner: Handler) -> Handler:
        async def handle(run: Run) -> Reply:
            if references := await run.compute(run.action.spec.file_references, run.params):
                if len(references) > MAX_FILES and not run.action.spec.internal:
                    raise Refusal("invalid_params", f"A call takes at most {MAX_FILES} files. Send fewer.")
                find = partial(_still_there, file_store) if run.action.spec.internal else file_store.find
                found = await find(run.request.principal.as_owner, references)
                run.call = replace(run.admitted, files=tuple(found))
            return await inner(run)

        return handle

    return layer


async def _still_there(file_store: FileStore, owner: Owner, references: Sequence[str]) -> list[StoredFile]:
    """A `reconcile` or `compensate` method gets all of a write's params and result, and may need no file."""
    found = []
    for reference in references:
        with suppress(FileRefused):
            found += await file_store.find(owner, [reference])
    return found
