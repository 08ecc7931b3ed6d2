"""Posts an action's document with its params as variables, and finds the errors inside the answer."""

from collections.abc import Collection
from functools import partial
from typing import Any

from multidict import CIMultiDict

from agent_reach.connectors.base import Failure, Host, Invocation, Outcome, Outgoing, Success, Unread
from agent_reach.connectors.graphql.document import Operation, operation_of
from agent_reach.connectors.graphql.errors import Errors
from agent_reach.connectors.graphql.manifest import GraphqlAction, GraphqlManifest
from agent_reach.connectors.http.answers import plain_json, success_of
from agent_reach.connectors.http.describing import described
from agent_reach.connectors.http.exchange import Answer, Exchange, Request, headers_of, reads
from agent_reach.manifest.models import ActionSpec
from agent_reach.protocol import jsonio
from agent_reach.protocol.jsonio import MEDIUM_BYTES

_PING = "{ __typename }"


class GraphqlConnector:
    def __init__(self, manifest: GraphqlManifest, host: Host, exchange: Exchange | None = None) -> None:
        self._manifest = manifest
        self._exchange = exchange or Exchange(manifest, host.off_limits)

    async def close(self) -> None:
        await self._exchange.close()

    async def check(self, invocation: Invocation) -> Failure | None:
        if (rule := self._manifest.health_check) and rule.path:
            return await self._exchange.check(invocation, rule.path)
        outcome = await self._run(invocation, operation_of(_PING), {"query": _PING})
        return outcome if isinstance(outcome, Failure) else None

    async def call(self, invocation: Invocation) -> Outcome | Unread:
        invocation.may_have_left = False
        action = invocation.action
        assert isinstance(action, GraphqlAction)
        return await self._run(invocation, action.operation, _body(action, invocation.params))

    async def _run(
        self, invocation: Invocation, operation: Operation, body: dict[str, Any]
    ) -> Outcome | Unread:
        action = invocation.action
        answer = await self._exchange.send(invocation, _request(self._exchange.headers(), body), _has_data)
        if isinstance(answer, Failure):
            return answer
        answer.encoding = getattr(action, "encoding", None) or self._manifest.encoding
        invocation.answer = answer.raw()
        read = partial(_outcome_of, action, operation, self._manifest.refusals, not reads(invocation))
        return answer.unread(read) if len(answer.body) > MEDIUM_BYTES else read(answer)


def describe(manifest: GraphqlManifest, invocation: Invocation) -> Outgoing:
    assert isinstance(invocation.action, GraphqlAction)
    body = _body(invocation.action, invocation.params)
    return described(manifest, _request(headers_of(manifest), body), invocation)


def _has_data(reply: Any) -> bool:
    """Even a null one says that the operation was begun."""
    return isinstance(reply, dict) and "data" in reply


def _body(action: GraphqlAction, params: dict[str, Any]) -> dict[str, Any]:
    operation = action.operation
    variables = {name: value for name, value in params.items() if name in operation.variables}
    body = {"query": action.document, "variables": variables}
    return body | ({"operationName": operation.name} if operation.name else {})


def _request(headers: CIMultiDict[str], body: dict[str, Any]) -> Request:
    headers["Content-Type"] = "application/json"
    return Request("POST", "", "", headers, jsonio.dumps(body))


def _outcome_of(
    action: ActionSpec, operation: Operation, refusals: Collection[str | int], changes: bool, answer: Answer
) -> Outcome:
    text, media, encoding = answer.body, answer.content_type, answer.encoding
    read = None if encoding else plain_json(text, media)
    read = read or success_of(text, media, encoding, action)
    reply = read.data if isinstance(read.data, dict) else {}
    vouched = answer.status in action.no_effect
    if reply.get("errors"):
        errors = Errors(reply, broke=answer.status >= 500)
        failure = errors.failure(operation, refusals, changes)
        # Once a mutation's fields may have run, not even a 401 proves that nothing happened.
        status_counts = not errors.ran_fields and (vouched or not (changes and errors.began))
        says_more = failure.certainty == "maybe_done" or answer.status in (401, 403, 429)
        return (
            answer.failure(action.no_effect)
            if status_counts and says_more and not answer.accepted
            else failure
        )
    if not answer.accepted:
        if not changes or vouched or answer.status < 400 or not (answer.unreadable or "data" in reply):
            return answer.failure(action.no_effect)
        cause = answer.unreadable or f"it has data under the status {answer.status}"
    elif isinstance(reply.get("data"), dict):
        return answer.describe(Success(reply["data"], warnings=read.warnings))
    else:
        # GraphQL says no inside a 200, so a 200 that cannot be read proves nothing either way.
        cause = answer.unreadable or read.unreadable or "it has neither data nor errors"
    return Failure("maybe_done", "invalid_result", f"The system's answer could not be judged: {cause}.")
