"""Letting an app's request in, and keeping data from it if the app loses its access while it is open."""

import asyncio
from contextvars import ContextVar
from dataclasses import replace

from starlette.types import Scope

from agent_reach.api.services import Services
from agent_reach.api.wire import address_of, target_of
from agent_reach.calls.call import Call, Handler
from agent_reach.identity.authentication import Principal
from agent_reach.ledger.store import TaskRecord
from agent_reach.protocol.replies import Refusal, Reply

# How often a long poll or a quiet stream asks whether it is still allowed.
RECHECK = 0.5
_WITHHELD = "The result is withheld, because the caller lost its access during the call. The task has it."

# The request being served on the agents' port.
_current: ContextVar[Principal] = ContextVar("visit")


def identify(services: Services, scope: Scope, headers: dict[str, str], body: bytes) -> Principal:
    """Follow it with `Principal.admit`."""
    principal = services.authenticator.identify(
        headers, scope["method"], target_of(scope), body, address_of(scope)
    )
    _current.set(principal)
    return principal


def lost_access(call: Call | None = None) -> Refusal | None:
    return _current.get().refusal(call.action.scopes if call and call.version else ())


def parting_reply(call: Call, refusal: Refusal) -> Reply | None:
    """For a caller who is cut off while the call goes on. None while it is not known whether a write runs."""
    if call.task is not None:
        return Reply("accepted", trace_id=call.trace_id, task_id=call.task.id, warnings=[_WITHHELD])
    if call.version and call.action.effect == "read":
        return replace(refusal.reply, trace_id=call.trace_id)
    return None


def for_visitors(invoke: Handler) -> Handler:
    """A call that has begun runs to its end, and a write's caller is always told its true status."""

    async def handle(call: Call) -> Reply:
        call.address = _current.get().address
        reply = await invoke(call)
        if (refusal := lost_access(call)) is None or reply.status in ("accepted", "rejected"):
            return reply
        if reply.task_id is None:
            return replace(refusal.reply, trace_id=reply.trace_id)
        error = reply.error and replace(reply.error, message=_WITHHELD, details=None)
        return replace(reply, data=None, error=error, warnings=[_WITHHELD])

    return handle


async def task_ended(services: Services, task: TaskRecord, wait: float) -> TaskRecord:
    """`Watcher.ended`, cut short with a `Refusal` if the caller loses its access."""
    polling = asyncio.ensure_future(services.watcher.ended(task, wait))
    try:
        while not polling.done():
            await asyncio.wait([polling], timeout=RECHECK)
            if refusal := lost_access():
                raise refusal
        return polling.result()
    finally:
        if not polling.done():
            polling.cancel()
            await asyncio.wait([polling])
