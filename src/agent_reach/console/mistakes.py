"""What is wrong with a form or a filter, in the page's own words, and which field it is about."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from agent_reach.console.language import InputError
from agent_reach.protocol.replies import Refusal, http_status

Mistake = Refusal | InputError | ValidationError
MISTAKES = (Refusal, InputError, ValidationError)

_REQUIRED = InputError("Fill this in.")
_NOT_VALID = InputError("This value cannot be used.")
_NO_NUMBER = InputError("Enter a number.")
_NOT_WHOLE = InputError("Enter a whole number.")
_BY_TYPE = {
    **dict.fromkeys(("missing", "string_too_short", "too_short"), _REQUIRED),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), _NO_NUMBER),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), _NOT_WHOLE),
    "greater_than_equal": InputError("Enter {ge} or more."),
    "greater_than": InputError("Enter more than {gt}."),
    "less_than_equal": InputError("Enter {le} or less."),
    "less_than": InputError("Enter less than {lt}."),
    "string_too_long": InputError("Use at most {max_length} characters."),
    "too_long": InputError("Give at most {max_length}."),
    "dict_type": InputError("Enter a JSON object."),
}
_BY_FIELD = {
    "name": InputError("Use up to 128 letters, digits, dots, dashes and underscores, with no spaces."),
    "tenant": InputError("Choose a tenant."),
}
_BY_CODE = {
    "forbidden": InputError("Your role does not allow this."),
    "not_found": InputError("It is not there, or not any more."),
    "conflict": InputError("Nothing was done, as things have changed or do not allow it."),
    "unavailable": InputError("Try again shortly."),
}
_REFUSED = InputError("The gateway refused it.")
_SEE_A_COMMAND = re.compile(r" See `[^`]+`\.")


@dataclass(frozen=True, slots=True)
class Problem:
    status: int
    # Each may name a field.
    errors: list[InputError]
    # The gateway's own message, in English, where the page has no words for the cause.
    cause: str = ""


def problem_of(mistake: Mistake, explains: Mapping[str, InputError] = {}) -> Problem:
    if isinstance(mistake, InputError):
        return Problem(mistake.status, [mistake])
    if isinstance(mistake, ValidationError):
        faults = mistake.errors(include_url=False)[:10]
        errors = [_of_fault(fault, explains) for fault in faults]
        causes = (
            fault["msg"] for fault, error in zip(faults, errors, strict=True) if error.text == _NOT_VALID.text
        )
        return Problem(400, errors, "; ".join(cause.removeprefix("Value error, ") for cause in causes))
    assert mistake.reply.error is not None
    status, code = http_status(mistake.reply), mistake.reply.error.code
    if explained := explains.get(mistake.field or "") or explains.get(code):
        # Its text may quote the refusal's details.
        details = mistake.reply.error.details
        values = details if isinstance(details, dict) else {}
        return Problem(status, [explained.beside(explained.field or mistake.field, **values)])
    cause = _SEE_A_COMMAND.sub("", str(mistake))
    if (
        code == "invalid_params"
        and mistake.field
        and (named := _of_params(mistake.reply.error.details, cause))
    ):
        return Problem(status, [named[0].beside(mistake.field)], named[1])
    error = _NOT_VALID.beside(mistake.field) if mistake.field else _BY_CODE.get(code, _REFUSED)
    return Problem(status, [error], cause)


def _of_params(details: object, cause: str) -> tuple[InputError, str] | None:
    """Names the params that a schema refuses. The cause is kept unless that says it all."""
    problems = details.get("problems", ()) if isinstance(details, dict) else ()
    if not (names := ", ".join(dict.fromkeys(each["path"] for each in problems if each.get("path")))):
        return None
    if all(each["problem"].startswith("is required") for each in problems):
        return InputError("The action needs these params too: {names}", names=names), ""
    return InputError("These params are missing or cannot be used: {names}", names=names), cause


def _of_fault(fault: ErrorDetails, explains: Mapping[str, InputError]) -> InputError:
    names = [part for part in fault["loc"] if isinstance(part, str) and part != "body"]
    # The innermost name that the page knows, as a form may spread an object over several fields.
    name = next((each for each in reversed(names) if each in explains), names[-1] if names else "")
    explained = explains.get(name)
    field = (explained and explained.field) or name or None
    if name != "tenant" and fault["input"] in (None, ""):
        return _REQUIRED.beside(field)
    if usual := _BY_TYPE.get(fault["type"]):
        bounds = {key: _plain(value) for key, value in fault.get("ctx", {}).items()}
        return usual.beside(field, **bounds)
    return (explained or _BY_FIELD.get(name, _NOT_VALID)).beside(field)


def _plain(bound: object) -> object:
    return int(bound) if isinstance(bound, float) and bound.is_integer() else bound
