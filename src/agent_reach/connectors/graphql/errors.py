"""What the `errors` of an answer prove. GraphQL has no standard codes, so in doubt they prove nothing."""

from collections.abc import Collection
from typing import Any

from agent_reach.connectors.base import Failure
from agent_reach.connectors.graphql.document import Operation
from agent_reach.protocol import jsonio

# The codes of widely used servers, in upper case and with `_` for `-`.
_REFUSED = {
    "BAD_REQUEST",
    "BAD_USER_INPUT",
    "CONSTRAINT_VIOLATION",
    "GRAPHQL_PARSE_FAILED",
    "GRAPHQL_VALIDATION_FAILED",
    "INVALIDSYNTAX",
    "NOT_FOUND",
    "PARSE_FAILED",
    "VALIDATIONERROR",
    "VALIDATION_FAILED",
}
_UNAUTHENTICATED = {"INVALID_JWT", "UNAUTHENTICATED", "UNAUTHORIZED"}
_FORBIDDEN = {"ACCESS_DENIED", "FORBIDDEN", "PERMISSION_DENIED"}
_THROTTLED = {"RATE_LIMITED", "THROTTLED"}
_SHOWN = 5


class Errors:
    def __init__(self, errors: Any, data: Any) -> None:
        listed = errors if isinstance(errors, list) else [errors]
        self._errors = [each if isinstance(each, dict) else {"message": each} for each in listed]
        self._data = data
        # The server got as far as running fields.
        self.executed = data is not None or any(map(_path, self._errors))

    def failure(self, operation: Operation, refusals: Collection[str | int], changes: bool) -> Failure:
        """`changes`: the action is not a read."""
        refused = _REFUSED.union(map(_normal, refusals))
        known = refused | _UNAUTHENTICATED | _FORBIDDEN | _THROTTLED
        codes = {_normal(_code(error)) for error in self._errors}
        shown = self._errors[:_SHOWN]
        said = "; ".join(map(_words, shown))
        details = {"codes": list(dict.fromkeys(str(code) for error in shown if (code := _code(error))))}

        def declined(error: dict[str, Any]) -> bool:
            # Without a code, an error that points into the document but at no field is one of validation.
            code = _code(error)
            return _normal(code) in known if code else bool(error.get("locations")) and not self.executed

        if not all(map(declined, self._errors)) or (changes and not self._untouched(operation)):
            return Failure(
                "maybe_done", "upstream_error", f"The system reported: {said}", True, details=details
            )
        message = f"The system refused: {said}"
        if codes & (_UNAUTHENTICATED | _FORBIDDEN) - set(map(_normal, refusals)):
            stale = bool(codes & _UNAUTHENTICATED)
            return Failure("not_done", "upstream_auth", message, details=details, stale_credential=stale)
        if codes & _THROTTLED:
            return Failure("not_done", "upstream_rate_limited", message, True, details=details)
        return Failure("business", "upstream_rejected", message, details=details)

    def _untouched(self, operation: Operation) -> bool:
        """Whether every top-level field failed itself. An error further down comes after its effect."""
        if not self.executed:
            return True
        paths = [_path(error) for error in self._errors]
        data = {} if self._data is None else self._data
        return (
            all(len(path) == 1 for path in paths)
            and frozenset(str(path[0]) for path in paths) == operation.fields
            and isinstance(data, dict)
            and all(data.get(name) is None for name in operation.fields or ())
        )


def _path(error: dict[str, Any]) -> list[Any]:
    path = error.get("path")
    return path if isinstance(path, list) else [path] if path else []


def _code(error: dict[str, Any]) -> Any:
    extensions = error.get("extensions")
    more = extensions if isinstance(extensions, dict) else {}
    return more.get("code") or error.get("code") or error.get("type") or more.get("classification")


def _normal(code: Any) -> str:
    return str(code).upper().replace("-", "_")


def _words(error: dict[str, Any]) -> str:
    message, path = error.get("message"), ".".join(map(str, _path(error)))
    text = message if isinstance(message, str) else jsonio.text(error)
    return f"{text} (at {path})" if path else text
