"""Letting an app's request in, and keeping data from it if the app loses its access while it is open."""

import asyncio
from collections.abc import Awaitable, Mapping
from urllib.parse import unquote

from starlette.types import Scope

from agent_reach.api.services import Services
from agent_reach.api.wire import address_of, target_of
from agent_reach.calls.present import outcome_of
from agent_reach.identity.authentication import Principal
from agent_reach.ledger.task import TaskRecord
from agent_reach.protocol.replies import Refusal, Task


def authenticate(
    services: Services, scope: Scope, headers: dict[str, str], body: bytes, user_in_body: bool = False
) -> Awaitable[Principal]:
    """For every route of the agents' port."""
    return services.authenticator.authenticate(
        headers, scope["method"], target_of(scope), body, address_of(scope), user_in_body
    )


def session_in(headers: Mapping[str, str]) -> str | None:
    """The session to which a task or a file is shown. It need not be signed, as it can only add caution."""
    return unquote(headers.get("x-reach-session", "")) or None


def not_theirs(what: str) -> Refusal:
    return Refusal(
        "not_found",
        f"This app has no such {what}. Use the {what}_id of one of its replies, "
        "and prove the same user as that call did, if any.",
    )


async def own_task(
    services: Services, principal: Principal, task_id: str, session_id: str | None
) -> TaskRecord:
    """An app, or a proven user of it, sees only its own tasks, by whichever route it asks.

    Those that were made with lent scopes or redacted values are their workflow's.
    """
    task = await services.ledger.by_id(task_id)
    if task is None or task.owner != principal.as_owner or task.call.origin.is_private:
        raise not_theirs("task")
    await services.tracker.reading_task(principal, session_id, task)
    return task


async def task_view(services: Services, task: TaskRecord) -> Task:
    action = await services.catalog.action_of(task.version_id, task.action)
    held = await services.ledger.held_step(task) if action.calls else None
    if task.tenant in services.policies.by_tenant:
        await services.tracker.learn(task.caller, action, task.call, outcome_of(task))
    return await services.whole_results.task(task, action, held)


async def poll_task(
    services: Services, principal: Principal, task_id: str, wait: float, session_id: str | None
) -> Task:
    """Once it has ended or `wait` is over. Raises `Refusal` as soon as the caller loses its access."""
    task = await own_task(services, principal, task_id, session_id)
    lost = asyncio.get_running_loop().create_future()

    def recheck() -> None:
        if not lost.done() and principal.refusal():
            lost.set_result(None)

    with services.access_watch.watching(principal, recheck):
        task = await services.watcher.ended(task, wait, unless=lost)
    if refusal := principal.refusal():
        raise refusal
    return await task_view(services, task)
