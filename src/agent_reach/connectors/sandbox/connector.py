"""A Python connector as the pipeline sees it: hands each call to a child that answers."""

import asyncio
import time

from agent_reach.connectors.base import (
    Failure,
    Host,
    Invocation,
    Kind,
    Outcome,
    Outgoing,
    SavedAnswer,
    Success,
    Unread,
    UnusableAnswer,
)
from agent_reach.connectors.programs import hint_if_denied
from agent_reach.connectors.sandbox import frames
from agent_reach.connectors.sandbox.manifest import PythonManifest
from agent_reach.connectors.sandbox.output import ChildLog
from agent_reach.connectors.sandbox.process import MARGIN, SandboxProcess

START_LIMIT = 30.0
# There is one child, and another only while that one is stuck. Killing it instead would turn the write
# that is blocking it, which may yet finish, into `unknown`.
MAX_CHILDREN = 3
# Children that may die under one call, before beginning it, until the call gives up.
_MAX_DEATHS = 5


class PythonConnector:
    def __init__(self, manifest: PythonManifest, host: Host) -> None:
        self._host = host
        self._load = frames.Load(manifest.source, manifest.filename, manifest.class_name, START_LIMIT)
        self._output = ChildLog(connector=manifest.name, version=manifest.version, tenant=host.tenant)
        self._has_check = manifest.health_check is not None
        self._children: list[SandboxProcess] = []
        self._change = asyncio.Event()
        self._closed = False

    async def call(self, invocation: Invocation) -> Outcome | Unread:
        invocation.may_have_left = False
        # Once the code runs it may act, and a grant that has ended could only be None to it.
        for name in invocation.accounts or ():
            await invocation.get_credential(name, None)
        deaths = 0
        while not self._closed:
            if time.monotonic() >= invocation.deadline - MARGIN:
                return Failure("not_done", "timeout", "The connector did not begin the call in time.", True)
            survey = await self._host.off_limits.files.current()
            if self._closed:
                break
            for child in self._children:
                child.retire_if_outdated(survey)
                if child.available:
                    if (outcome := await child.call(invocation)) is not None:
                        if isinstance(outcome, Failure):
                            hint_if_denied(invocation, outcome.message)
                        return outcome
                    deaths += child.ending is not None
                    break
            else:
                if problem := await self._await_child():
                    return _unavailable(problem)
                continue
            if deaths == _MAX_DEATHS:
                return _unavailable(f"its process {child.ending}")
        return _unavailable("it is being closed")

    async def check(self, invocation: Invocation) -> Failure | None:
        outcome = await self.call(invocation) if self._has_check else None
        return outcome if isinstance(outcome, Failure) else None

    async def close(self) -> None:
        self._closed = True
        self._changed()
        for child in self._children:
            child.stop()
        if self._children:
            await asyncio.wait([child.task for child in self._children])

    async def _await_child(self) -> str | None:
        """Wait for news of the children, starting one if need be. Says why, if it failed to start."""
        hopeful = next((child for child in self._children if not child.stalled and not child.retired), None)
        if hopeful is None:
            if len(self._children) < MAX_CHILDREN:
                hopeful = SandboxProcess(self._host, self._load, self._output, self._changed)
                self._children.append(hopeful)
                hopeful.task.add_done_callback(self._ended)
            else:
                for child in self._children:
                    if child.abandoned:
                        child.kill("stopped answering and was killed")
        starting = hopeful is not None and hopeful.loaded is None
        await self._change.wait()
        if hopeful is None or not starting or not hopeful.retired:
            return None
        await asyncio.wait([hopeful.task])
        problems = hopeful.loaded[0].problems if hopeful.loaded else []
        problem = problems[0] if problems else f"its process {hopeful.ending} while starting"
        self._output.log.error(f"The connector could not start: {problem}")
        return problem

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._children = [child for child in self._children if child.task is not task]
        self._changed()

    def _changed(self) -> None:
        self._change.set()
        self._change = asyncio.Event()


def _unavailable(problem: str) -> Failure:
    message = f"The connector could not run: {problem.rstrip('.')}."
    return Failure("not_done", "connector_unavailable", message, transient=True)


def _describe(manifest: PythonManifest, invocation: Invocation) -> Outgoing:
    """What its code then sends is its own affair."""
    return Outgoing("CALL", f"{manifest.filename}:{manifest.class_name}", body=invocation.params)


async def _read_saved(manifest: PythonManifest, invocation: Invocation, saved: SavedAnswer) -> Outcome:
    if saved.status is not None:
        raise UnusableAnswer("write only the data that `execute` returns")
    return Success(saved.json("the data that `execute` returns"), size=len(saved.body))


KIND = Kind(PythonManifest, PythonConnector, describe=_describe, read_saved=_read_saved)
