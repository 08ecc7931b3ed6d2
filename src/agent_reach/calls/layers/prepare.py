"""Turns the params as sent into the params to send: repaired, validated and bound."""

from typing import Any

from msgspec.structs import replace

from agent_reach.calls.context import Handler, Request, Run
from agent_reach.catalog.versions import Action
from agent_reach.ledger.task import Call
from agent_reach.manifest.expressions import ExpressionError, OverBudgetError, evaluate
from agent_reach.manifest.steps import Steps
from agent_reach.net.crowd import give_way
from agent_reach.protocol import jsonio
from agent_reach.protocol.file_paths import values_at
from agent_reach.protocol.files import is_reference
from agent_reach.protocol.jsonio import MEDIUM_BYTES
from agent_reach.protocol.replies import Refusal, Reply


def prepare(inner: Handler) -> Handler:
    async def handle(run: Run) -> Reply:
        request, action, previous = run.request, run.action, run.previous
        params, run.repairs = await run.compute(prepared, request, action)
        about = request.metadata
        if previous is not None:
            if previous.state == "UNKNOWN":
                # The system may hold these under the task's id, so bound values must not change.
                params = previous.call.params
            # Whoever was told of the last run's end is owed this one's.
            about = replace(about, callback_url=about.callback_url or previous.call.metadata.callback_url)
        run.call = Call(
            action.name,
            params,
            request.origin,
            run.caller.app,
            request.mode,
            about,
            request.traceparent,
            nonce=request.nonce if action.spec.fallback else None,
            tracestate=request.tracestate,
            user=request.principal.user,
        )
        if run.size > MEDIUM_BYTES:
            await run.compute(require_sendable, action, params)
        else:
            require_sendable(action, params)
        if run.in_crowd:
            await give_way()
        return await inner(run)

    return handle


def prepared(request: Request, action: Action) -> tuple[dict[str, Any], list[str]]:
    """The params, and a note of each repair. Raises `Refusal`."""
    if isinstance(request.sent, str):
        params, repairs = action.params.accept(decoded(request.sent))
        repairs = ["params: decoded from a JSON string", *repairs]
    else:
        params, repairs = action.params.accept(request.sent or {})
    if bind := action.spec.bind:
        facts = {"caller": request.caller.facts(), "params": action.params.as_understood(params)}
        with Steps(facts):
            params = params | {name: _bound(name, source, facts) for name, source in bind.items()}
    return params, repairs


def require_sendable(action: Action, params: dict[str, Any]) -> None:
    with Steps(params):
        problems = action.spec.unsendable(params)
    for path in action.base64_only:
        if any(map(is_reference, values_at(params, path))):
            problems = [f"`{'.'.join(path)}` cannot take a file's reference. Give the content in base64."]
    if problems:
        raise Refusal("invalid_params", " ".join(problems))


def decoded(text: str) -> dict[str, Any]:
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
    except OverBudgetError as error:
        raise Refusal("invalid_params", f"{name} cannot be set: {error}.") from None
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
