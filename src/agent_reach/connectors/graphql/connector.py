"""Posts an action's document with its params as variables, and finds the errors inside the answer."""

from typing import Any

from agent_reach.connectors.base import Failure, Host, Invocation, Outcome, Success
from agent_reach.connectors.graphql.document import Operation, operation_of
from agent_reach.connectors.graphql.errors import Errors
from agent_reach.connectors.graphql.manifest import GraphqlAction, GraphqlManifest
from agent_reach.connectors.http.answers import success_of
from agent_reach.connectors.http.exchange import Exchange, Request
from agent_reach.protocol import jsonio

_PING = "{ __typename }"


class GraphqlConnector:
    def __init__(self, manifest: GraphqlManifest, host: Host) -> None:
        self._manifest = manifest
        self._exchange = Exchange(manifest, host.off_limits)

    async def close(self) -> None:
        await self._exchange.close()

    async def check(self, invocation: Invocation) -> Failure | None:
        if (rule := self._manifest.health_check) and rule.path:
            return await self._exchange.check(invocation, rule.path)
        outcome = await self._run(invocation, operation_of(_PING), {"query": _PING})
        return outcome if isinstance(outcome, Failure) else None

    async def call(self, invocation: Invocation) -> Outcome:
        invocation.may_have_left = False
        action = invocation.action
        assert isinstance(action, GraphqlAction)
        operation = action.operation
        variables = {name: value for name, value in invocation.params.items() if name in operation.variables}
        body = {"query": action.document, "variables": variables}
        return await self._run(
            invocation, operation, body | ({"operationName": operation.name} if operation.name else {})
        )

    async def _run(self, invocation: Invocation, operation: Operation, body: dict[str, Any]) -> Outcome:
        action, headers = invocation.action, self._exchange.headers()
        headers["Content-Type"] = "application/json"
        answer = await self._exchange.send(invocation, Request("POST", "", "", headers, jsonio.dumps(body)))
        if isinstance(answer, Failure):
            return answer
        read = success_of(answer.body, answer.content_type)
        reply = read.data if isinstance(read.data, dict) else {}
        if reply.get("errors"):
            errors = Errors(reply["errors"], reply.get("data"))
            changes = (action.effect or action.implied_effect()) != "read"
            failure = errors.failure(operation, self._manifest.refusals, changes)
            # Once fields have run, not even a 400 proves that nothing happened.
            by_status = not errors.executed and (
                failure.certainty == "maybe_done" or answer.status in (401, 403, 429)
            )
            return answer.failure(action.no_effect) if by_status and not answer.accepted else failure
        if not answer.accepted:
            return answer.failure(action.no_effect)
        if not isinstance(reply.get("data"), dict):
            # GraphQL says no inside a 200, so a 200 that cannot be read proves nothing either way.
            cause = answer.unreadable or read.unreadable or "it has neither data nor errors"
            return Failure(
                "maybe_done", "invalid_result", f"The system's answer could not be judged: {cause}."
            )
        return Success(reply["data"], size=len(answer.body))
