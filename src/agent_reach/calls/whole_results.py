"""Keeps the whole of a result that was cut, as a file of its caller's.

A file is found again by its content. So polls, replays and cached reads share one, in any process, and it is
only written when somebody is about to be told of it.
"""

import asyncio
import hashlib
from contextlib import suppress
from dataclasses import replace
from weakref import WeakValueDictionary

from agent_reach.calls.context import Run
from agent_reach.calls.cuts import how_to_read
from agent_reach.calls.present import CUT, Unkept, outcome_of, present_redacted, presented
from agent_reach.calls.records import digest
from agent_reach.calls.redacted import withheld
from agent_reach.calls.redactions import Redactions
from agent_reach.calls.settling_links import SettlingLinks
from agent_reach.catalog.versions import Action
from agent_reach.files.file import FileRefused, Owner, StoredFile
from agent_reach.files.store import FileStore, chunks_of
from agent_reach.identity.apps import App
from agent_reach.identity.authentication import Principal
from agent_reach.ledger.task import Held, TaskRecord
from agent_reach.net.offload import OffloadFailed, in_turn, offload
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.observe.logs import log
from agent_reach.policy.redaction import Redactor
from agent_reach.protocol.jsonio import LARGE_BYTES, MEDIUM_BYTES, Packed, dumps
from agent_reach.protocol.replies import Reply, Task
from agent_reach.store.database import StoreUnavailable

# The longest that a reply, or the record of a write's outcome, waits for the file.
PATIENCE = 10.0
_ADVICE = " For the rest, "
# An SDK lists the tool only when it is asked to.
_WITHOUT = " Without that tool, say that you saw only a part."
_FIRST = " Read the rest before you ask for `meta.next`, which starts after it."


class WholeResults:
    """Trouble with files never fails a call: its reply says that the rest is missing."""

    def __init__(
        self, store: FileStore, alerts: Alerts, salt: str, links: SettlingLinks, redactions: Redactions
    ) -> None:
        self.redactions = redactions
        self._links = links
        self._store = store
        self._alerts = alerts
        self._salt = salt
        self._writing = WeakValueDictionary[str, asyncio.Lock]()

    async def before_storing(self, run: Run) -> None:
        """For what cannot wait until the outcome is recorded: a callback, and more than a task stores."""
        assert run.presented is not None
        stored, told = run.presented
        owner, parent = run.request.principal.as_owner, run.request.origin.parent
        if run.task and _is_unkept(stored):
            await self._keep(stored, owner, run.action, [parent.task_id] if parent else [])
        if _is_unkept(told) and (run.request.metadata.callback_url or (stored.truncated and not parent)):
            await self._keep(told, owner, run.action, [])

    async def told(self, outcome: Reply, owner: Owner, action: Action, fields: list[str] | None) -> Reply:
        """`present` of any outcome, with its file."""
        # A fallback's result is told as it is.
        if fields and outcome.truncated and not (outcome.degraded and not action.calls):
            with suppress(StoreUnavailable):
                outcome = await self.restored(outcome, owner)
        reply = await presented(owner.tenant, outcome, action, fields)
        if reply.truncated:
            await self.name_file(reply, owner, action)
        return reply

    async def redacted(
        self, outcome: Reply, owner: Owner, action: Action, fields: list[str] | None, redactor: Redactor
    ) -> Reply:
        """As `told`, without what the policy hides. Its file has none of that either."""
        if outcome.truncated:
            with suppress(StoreUnavailable):
                outcome = await self.restored(outcome, owner)
        data, work = outcome.data, (present_redacted, outcome, action, fields, redactor)
        size = len(data.json) if isinstance(data, Packed) else len(dumps([data, outcome.meta]))
        try:
            if isinstance(data, Packed):
                reply = await offload(owner.tenant, size, *work)
            elif size > MEDIUM_BYTES or redactor.patterns:
                reply = await in_turn(owner.tenant, size, *work)
            else:
                reply = present_redacted(outcome, action, fields, redactor)
        except OffloadFailed:
            return withheld(outcome, action.effect)
        if reply.truncated:
            await self.name_file(reply, owner, action)
        return reply

    def redactor_for(self, file: StoredFile, principal: Principal) -> Redactor | None:
        """Only a kept result proves which action gave it."""
        if not principal.is_agent:
            return None
        return self.redactions.by_name(principal.app, self.action_behind(file, principal.as_owner))

    async def task(self, task: TaskRecord, action: Action, held_step: Held = None) -> Task:
        """As a poll gives it."""
        outcome = outcome_of(task, held_step)
        about, app = task.call.metadata, App(task.app_id, task.tenant, task.call.app, scopes=[])
        if redactor := self.redactions.of(app, action, about.session_id or about.user_id, outcome.degraded):
            reply = await self.redacted(outcome, task.owner, action, about.fields, redactor)
        else:
            reply = await self.told(outcome, task.owner, action, about.fields)
        reply = self._links.added(reply, action, task.caller, task.call.origin)
        reply.version = action.version.number
        return Task(task.id, task.state, task.action, task.trace_id, reply)

    async def name_file(self, reply: Reply, owner: Owner, action: Action) -> None:
        """Makes a cut reply name a file that can be read, or say why there is none."""
        if _is_unkept(reply):
            await self._keep(reply, owner, action, [])
        elif reference := _file_of(reply):
            try:
                await self._store.find(owner, [reference])
            except FileRefused:
                _amend(reply, None, _lost("The rest has expired or was deleted.", action))
            except StoreUnavailable:
                pass

    async def restored(self, outcome: Reply, owner: Owner, most: float = float("inf")) -> Reply:
        """With all of its result, `Packed`, if its file can be read and has at most so many bytes.

        Raises `StoreUnavailable`.
        """
        if outcome.meta and _is_unkept(outcome):
            return _with_whole(outcome, Packed(outcome.meta["cut"].whole))
        if (reference := _file_of(outcome)) is None:
            return outcome
        try:
            [file] = await self._store.find(owner, [reference])
            if file.size > most:
                return outcome
            data = Packed(b"".join([part async for part in self._store.read(file)]))
        except StoreUnavailable:
            raise
        except Exception as error:  # noqa: BLE001 - a file that is gone or damaged stays so
            log.warning("a cut result could not be read from its file", cause=repr(error))
            return outcome
        return _with_whole(outcome, data)

    def action_behind(self, file: StoredFile, owner: Owner) -> str | None:
        """The name of the action whose result the file holds, if it was kept here."""
        name = file.name.removesuffix(".json")
        return name if file.id.startswith(self._tag(owner, name, [], file.sha256)) else None

    def _tag(self, owner: Owner, action: str, held_by: list[str], sha256: str) -> str:
        return digest(self._salt, "result", *owner, action, *held_by, sha256)[:16]

    async def _keep(self, reply: Reply, owner: Owner, action: Action, held_by: list[str]) -> None:
        assert reply.meta is not None
        cut: Unkept = reply.meta["cut"]
        try:
            async with asyncio.timeout(PATIENCE):
                file = await self._file(cut.whole, owner, action, held_by)
        except FileRefused as refusal:
            why = refusal.why
        except Exception as error:  # noqa: BLE001 - a write that took effect stays a success
            log.error("a cut result could not be kept", action=action.name, cause=repr(error))
            why = "the gateway's store of files is unavailable"
        else:
            advice = how_to_read(file.reference, cut.places) + _WITHOUT
            _amend(reply, file.reference, advice + _FIRST if reply.meta.get("next") else advice)
            return
        _amend(reply, None, _lost(f"The rest could not be kept: {why}.", action))
        message = f"A result of {action.name} was cut, and the rest could not be kept: {why}."
        self._alerts.note(
            Alert("truncated", owner.tenant, action.name, message, {"trace_id": reply.trace_id})
        )

    async def _file(self, whole: bytes, owner: Owner, action: Action, held_by: list[str]) -> StoredFile:
        large = len(whole) > LARGE_BYTES
        hashed = await asyncio.to_thread(hashlib.sha256, whole) if large else hashlib.sha256(whole)
        tag = self._tag(owner, action.name, held_by, hashed.hexdigest())
        async with self._writing.setdefault(tag, asyncio.Lock()):
            return await self._store.renewed(owner, tag, hashed.hexdigest()) or await self._store.write(
                owner,
                f"{action.name}.json",
                "application/json",
                chunks_of(whole),
                size=len(whole),
                held_by=held_by,
                expendable=True,
                tag=tag,
            )


def _with_whole(outcome: Reply, data: Packed) -> Reply:
    meta = {key: value for key, value in (outcome.meta or {}).items() if key != "cut"}
    warnings = [each for each in outcome.warnings if not each.startswith(CUT)]
    return replace(outcome, data=data, truncated=False, warnings=warnings, meta=meta or None)


def _is_unkept(reply: Reply) -> bool:
    return reply.meta is not None and type(reply.meta.get("cut")) is Unkept


def _file_of(reply: Reply) -> str | None:
    reference: str | None = (reply.meta or {}).get("cut", {}).get("file")
    return reference


def _lost(why: str, action: Action) -> str:
    return f"{why} Ask again for less, or for fewer fields." if action.effect == "read" else why


def _amend(reply: Reply, reference: str | None, advice: str) -> None:
    """In place, as a run knows its replies by identity. Their parts may be shared, and so are replaced."""
    assert reply.meta is not None
    reply.meta = reply.meta | {"cut": {**reply.meta["cut"], "file": reference}}
    reply.warnings = [
        f"{each.partition(_ADVICE)[0]} {advice}" if each.startswith(CUT) else each for each in reply.warnings
    ]
