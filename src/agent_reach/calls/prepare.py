"""Turns the params as sent into the params to send: repaired, validated and bound."""

from dataclasses import asdict
from typing import Any

from agent_reach.calls.call import Call, Handler
from agent_reach.catalog.versions import Action
from agent_reach.manifest.expressions import ExpressionError, evaluate
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal, Reply


def prepare(inner: Handler) -> Handler:
    async def handle(call: Call) -> Reply:
        call.params, call.repairs = await call.compute(prepared, call, call.action)
        if call.previous and call.previous.state == "UNKNOWN":
            # The system may hold these under the task's id, so bound values must not change.
            call.params = call.previous.request["params"]
        if problems := call.action.spec.unsendable(call.params):
            raise Refusal("invalid_params", " ".join(problems))
        return await inner(call)

    return handle


def prepared(call: Call, action: Action) -> tuple[dict[str, Any], list[str]]:
    """The params, and a note of each repair. Raises `Refusal`."""
    if isinstance(call.sent, str):
        params, repairs = action.params.accept(_decoded(call.sent))
        repairs = ["params: decoded from a JSON string", *repairs]
    else:
        params, repairs = action.params.accept(call.sent or {})
    if bind := action.spec.bind:
        facts = {"caller": asdict(call.caller), "params": params}
        params = params | {name: _bound(name, source, facts) for name, source in bind.items()}
    return params, repairs


def _decoded(text: str) -> dict[str, Any]:
    try:
        params = jsonio.loads(text.strip() or "{}")
    except jsonio.JsonError as error:
        raise Refusal(
            "invalid_params", f"The params are not valid JSON: {error}. Send one JSON object."
        ) from None
    if not isinstance(params, dict):
        raise Refusal("invalid_params", "The params must be one JSON object, with a key for each param.")
    return params


def _bound(name: str, source: str, facts: dict[str, Any]) -> Any:
    try:
        value = evaluate(source, facts)
    except ExpressionError:
        value = None
    # An empty user id in a filter would match everybody's records.
    if value is None or value == "":
        raise Refusal(
            "invalid_request",
            f"This action sets {name} from `{source}`, which has no value in this call. "
            "The application must supply it, such as user_id in metadata; changing the params will not help.",
        )
    return value
