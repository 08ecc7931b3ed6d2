"""Applies an action's `response` rules: finds an error inside a 200, and selects the result."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from agent_reach.calls.context import Attempt, Run
from agent_reach.calls.first_answer import first_answer
from agent_reach.calls.page_rules import params_for_rules, with_pages
from agent_reach.connectors.base import Failure, Outcome, Pending, Success
from agent_reach.connectors.tolerant import quotable
from agent_reach.manifest.expressions import (
    ExpressionError,
    evaluate,
    head_functions,
    reads_input,
    root_fields,
)
from agent_reach.manifest.interpreter import answer_head
from agent_reach.manifest.models import ActionSpec, Deferred, ResponseRules
from agent_reach.protocol import jsonio


def interpret(inner: Attempt) -> Attempt:
    async def handle(run: Run) -> Outcome:
        if (rules := run.action.spec.response) and (rules.error_when or rules.unknown_when):
            run.invocation.judge = partial(_judged, rules=rules)
        outcome = await inner(run)
        if not isinstance(outcome, Success) or outcome.interpreted:
            return outcome
        if run.invocation.answer is None:
            run.invocation.answer = outcome.data
        return await run.compute(by_rules, outcome, run.action.spec, params_for_rules(run.action, run.params))

    return handle


def _judged(answer: Success, rules: ResponseRules) -> Outcome:
    token = answer_head.set(answer.head)
    try:
        return interpreted(answer, rules)
    finally:
        answer_head.reset(token)


def by_rules(answer: Success, spec: ActionSpec, params: dict[str, Any]) -> Outcome:
    """`params` are from `params_for_rules`."""
    token = answer_head.set(answer.head)
    try:
        rules = spec.response
        read = interpreted(answer, rules) if rules else answer
        if rules and (rules.next or rules.total) and isinstance(read, Success) and not answer.unreadable:
            read = with_pages(read, answer.data, rules, params)
        if spec.deferred and isinstance(read, Success) and not read.partial:
            return _deferred(answer, read, spec.deferred, spec)
        return read
    finally:
        answer_head.reset(token)


def interpreted(answer: Success, rules: ResponseRules) -> Outcome:
    itemised = answer.partial
    if rules.unknown_when and not itemised and (doubt := _doubt(answer, rules.unknown_when, rules)):
        return doubt
    if answer.otherwise and answer.otherwise.certainty == "business":
        return answer.otherwise
    if itemised or answer.otherwise:
        if _is_success(answer, rules.success_when):
            answer = replace(answer, partial=False, otherwise=None)
        elif answer.otherwise:
            return answer.otherwise
    if rules.error_when and not answer.partial and not (answer.is_file and reads_input(rules.error_when)):
        try:
            if _holds(answer, rules.error_when):
                if not itemised:
                    return Failure("business", "upstream_rejected", _message(answer.data, rules))
                # An error among its items does not show that no other was done.
                answer = replace(answer, partial=True)
        except ExpressionError as error:
            # This system says no inside a 200, so a 200 that cannot be read proves nothing either way.
            return _unjudged(answer, error)
    if rules.select and not (answer.unreadable and reads_input(rules.select)):
        # Of a null, JMESPath makes `{at: header('Location')}` a null too.
        body = {} if answer.data is None and head_functions(rules.select) else answer.data
        try:
            data, unreadable = evaluate(rules.select, body), None
        except ExpressionError as error:
            data, unreadable = None, str(error)
        return Success(
            data,
            unreadable,
            warnings=answer.warnings,
            meta=answer.meta,
            next_page=answer.next_page,
            partial=answer.partial,
        )
    return answer


def _doubt(answer: Success, condition: str, rules: ResponseRules) -> Failure | None:
    """The failure for an error that may hide a write which was done."""
    try:
        if (answer.is_file and reads_input(condition)) or not _holds(answer, condition):
            return None
    except ExpressionError as error:
        return _unjudged(answer, error)
    message = _message(answer.data, rules, "The system answered")
    return Failure("maybe_done", "upstream_error", message, True, meta=answer.meta)


def _unjudged(answer: Success, error: ExpressionError) -> Failure:
    message = f"The system's answer could not be judged: {error}."
    return Failure("maybe_done", "invalid_result", message, meta=answer.meta)


def _is_success(answer: Success, condition: str | None) -> bool:
    try:
        return condition is not None and _holds(answer, condition)
    except ExpressionError:
        return False


def _deferred(answer: Success, selected: Success, rule: Deferred, spec: ActionSpec) -> Outcome:
    # In doubt the task waits: calling unfinished work done is the worse mistake.
    with suppress(ExpressionError):
        if rule.when and not answer.unreadable and not evaluate(rule.when, answer.data, loose=True):
            return selected
    if rule.poll is None:
        return Pending(selected.data)
    return Pending(first_answer(answer, rule.poll, selected.data if spec.reconcile else None))


def _holds(answer: Success, condition: str) -> bool:
    if answer.unreadable and reads_input(condition):
        raise ExpressionError(answer.unreadable)
    # Unlike in JMESPath, 0 is false here, so that `error_when: errcode` does what it seems to.
    found = evaluate(condition, answer.data, loose=True)
    holds = bool(found) and found not in ("0", "false")
    # A page of HTML has no fields, so a condition on fields says nothing about it.
    fieldless = isinstance(answer.data, str) or (holds and not isinstance(answer.data, dict))
    if fieldless and root_fields(condition):
        raise ExpressionError("it is not a JSON object")
    return holds


def _message(data: Any, rules: ResponseRules, lead: str = "The system refused") -> str:
    try:
        said = evaluate(rules.error_message, data) if rules.error_message else None
    except ExpressionError:
        said = None
    if isinstance(said, str) and said and quotable(said) == said:
        return said
    return f"{lead}: {quotable(jsonio.text(data if said in (None, '') else said))}"
