"""An app sees only its own tasks, by whichever route it asks."""

from agent_reach.api.services import Services
from agent_reach.identity.apps import App
from agent_reach.ledger.store import TaskRecord
from agent_reach.protocol.replies import Refusal


async def own_task(services: Services, app: App, task_id: str) -> TaskRecord:
    task = await services.ledger.by_id(task_id)
    if task is None or task.app_id != app.id:
        raise Refusal("not_found", "This app has no such task. Use the task_id of one of its replies.")
    return task
