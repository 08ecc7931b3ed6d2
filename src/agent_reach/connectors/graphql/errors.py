"""What the `errors` of an answer prove. GraphQL has no standard codes, so in doubt they prove nothing."""

import re
from collections.abc import Collection
from typing import Any

from agent_reach.connectors.base import Failure
from agent_reach.connectors.graphql.document import Operation
from agent_reach.connectors.tolerant import quotable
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
_KNOWN = _REFUSED | _UNAUTHENTICATED | _FORBIDDEN | _THROTTLED
# Against the specification, some servers and routers leave `data` out when they fail half way.
_BLAMES_SERVER = re.compile(
    r"^5\d\d$|INTERNAL|SERVER|SERVICE|UNEXPECTED|UNKNOWN$|UNAVAILABLE|TIME_?D?_?OUT|DEADLINE|CANCEL|EXCEPTION"
    r"|EXECUTION|FETCH|RESPONSE|STREAM|SUBGRAPH|SUBREQUEST|REMOTE|GATEWAY|CONNECTION|DATABASE|POSTGRES|^ERROR$"
).search
_SHOWN = 5


class Errors:
    def __init__(self, reply: dict[str, Any], *, broke: bool) -> None:
        """`broke`: the HTTP status blames the server."""
        listed = reply["errors"] if isinstance(reply["errors"], list) else [reply["errors"]]
        self._errors = [each if isinstance(each, dict) else {"message": each} for each in listed]
        self._data, self._broke = reply.get("data"), broke
        self.ran_fields = self._data is not None or any(map(_path, self._errors))
        # By the specification, an answer has a `data` key, if only a null, exactly when execution began.
        self.began = self.ran_fields or "data" in reply

    def failure(self, operation: Operation, refusals: Collection[str | int], changes: bool) -> Failure:
        """`changes`: the action is not a read."""
        declared = set(map(_normal, refusals))
        codes = {_normal(_code(error)) for error in self._errors}
        shown = self._errors[:_SHOWN]
        said = quotable("; ".join(map(_words, shown)))
        named = (str(code) for error in shown if (code := _code(error)))
        details = {"codes": [code for code in dict.fromkeys(named) if "\ufffd" not in code]}
        # graphql-core puts `"data": null` beside errors of validation too. Those have no code.
        if changes and self.began and any(map(_code, self._errors)):
            # A field may act, and then pass on the refusal of a service behind it. Only its owner knows.
            refused = codes <= declared and self._untouched(operation, codes)
        else:
            refused = all(self._declines(error, declared) for error in self._errors)
        if not refused:
            return Failure(
                "maybe_done", "upstream_error", f"The system reported: {said}", True, details=details
            )
        message = f"The system refused: {said}"
        if (stale := bool(codes & _UNAUTHENTICATED)) or codes & _FORBIDDEN - declared:
            return Failure("not_done", "upstream_auth", message, details=details, stale_credential=stale)
        if codes & _THROTTLED:
            return Failure("not_done", "upstream_rate_limited", message, True, details=details)
        return Failure("business", "upstream_rejected", message, details=details)

    def _declines(self, error: dict[str, Any], declared: set[str]) -> bool:
        if not (code := _code(error)):
            # An error that points into the document but at no field is one of validation.
            return bool(error.get("locations")) and not self.ran_fields
        code = _normal(code)
        return code in _KNOWN or code in declared or not (self.began or self._broke or _BLAMES_SERVER(code))

    def _untouched(self, operation: Operation, codes: set[str]) -> bool:
        """Whether every top-level field failed itself. An error further down comes after its effect."""
        if not self.ran_fields:
            # A federation's router gives these codes, with no path, when any of its services turns it away.
            routers = _UNAUTHENTICATED | _FORBIDDEN | _THROTTLED
            return len(operation.fields or ()) == 1 and not codes & routers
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
