"""The `workflow` kind. It has no system of its own: `tasks.workflows` runs its steps as tasks."""

from agent_reach.connectors.base import Failure, Invocation, Kind, Outcome
from agent_reach.connectors.workflow.manifest import WorkflowManifest


class _NoSystem:
    async def call(self, invocation: Invocation) -> Outcome:
        return Failure("not_done", "not_runnable", "A workflow runs only as a task.")

    async def check(self, invocation: Invocation) -> None:
        return None

    async def close(self) -> None:
        return None


KIND = Kind(WorkflowManifest, lambda manifest, host: _NoSystem())
