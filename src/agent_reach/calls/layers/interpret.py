"""Applies an action's `response` rules: finds an error inside a 200, and selects the result."""

from contextlib import suppress
from typing import Any

from agent_reach.calls.context import Attempt, Run
from agent_reach.connectors.base import Failure, Outcome, Pending, Success
from agent_reach.manifest.expressions import ExpressionError, evaluate, root_fields
from agent_reach.manifest.models import Deferred, ResponseRules
from agent_reach.protocol import jsonio


def interpret(inner: Attempt) -> Attempt:
    async def handle(run: Run) -> Outcome:
        outcome = await inner(run)
        if not isinstance(outcome, Success):
            return outcome
        spec = run.action.spec
        read = await run.compute(interpreted, outcome, spec.response) if spec.response else outcome
        return (
            _deferred(outcome, read, spec.deferred) if spec.deferred and isinstance(read, Success) else read
        )

    return handle


def interpreted(answer: Success, rules: ResponseRules) -> Outcome:
    if rules.error_when:
        try:
            if _is_error(answer, rules.error_when):
                return Failure("business", "upstream_rejected", _message(answer.data, rules))
        except ExpressionError as error:
            # This system says no inside a 200, so a 200 that cannot be read proves nothing either way.
            return Failure(
                "maybe_done", "invalid_result", f"The system's answer could not be judged: {error}."
            )
    if rules.select and not answer.unreadable:
        try:
            return Success(evaluate(rules.select, answer.data), warnings=answer.warnings)
        except ExpressionError as error:
            return Success(None, str(error))
    return answer


def _deferred(answer: Success, selected: Success, rule: Deferred) -> Outcome:
    # In doubt the task waits: calling unfinished work done is the worse mistake.
    with suppress(ExpressionError):
        if rule.when and not answer.unreadable and not evaluate(rule.when, answer.data):
            return selected
    return Pending(selected.data)


def _is_error(answer: Success, condition: str) -> bool:
    if answer.unreadable:
        raise ExpressionError(answer.unreadable)
    # Unlike in JMESPath, 0 is false here, so that `error_when: errcode` does what it seems to.
    holds = bool(evaluate(condition, answer.data))
    # A page of HTML has no fields, so a condition on fields says nothing about it.
    fieldless = isinstance(answer.data, str) or (holds and not isinstance(answer.data, dict))
    if fieldless and root_fields(condition):
        raise ExpressionError("it is not a JSON object")
    return holds


def _message(data: Any, rules: ResponseRules) -> str:
    try:
        said = evaluate(rules.error_message, data) if rules.error_message else None
    except ExpressionError:
        said = None
    if isinstance(said, str) and said:
        return said
    return f"The system refused: {jsonio.text(data if said in (None, '') else said)}"
