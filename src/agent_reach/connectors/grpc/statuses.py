"""What a gRPC status proves about a call that has left."""

import re
from collections.abc import Collection

from grpc.aio import AioRpcError

from agent_reach.connectors.base import Failure
from agent_reach.protocol.garbled import legible

# gRPC itself never makes these: only the application does.
_REFUSALS = {
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "FAILED_PRECONDITION",
    "OUT_OF_RANGE",
    "ABORTED",
}
# How gRPC's C core and its Go library end a call whose message they will not hand to the application.
_TOO_LARGE = re.compile(r"(?:SERVER: R|grpc: r)eceived message larger than max \((\d+) vs\. (\d+)\)")


def request_too_large(error: AioRpcError, size: int) -> Failure | None:
    """The size must be that of this request, or the server is passing on what befell a call of its own."""
    found = _TOO_LARGE.fullmatch(error.details() or "")
    if error.code().name != "RESOURCE_EXHAUSTED" or not found or int(found[1]) != size:
        return None
    message = f"The request has {size:,} bytes, and the system takes {int(found[2]):,}."
    return Failure("business", "upstream_rejected", message, details={"grpc_status": "RESOURCE_EXHAUSTED"})


def failure_for(error: AioRpcError, no_effect: Collection[str] = ()) -> Failure:
    status, said = error.code().name, legible(error.details() or "")
    message = f"The system answered {status}: {said}" if said else f"The system answered {status}."
    failure = Failure("maybe_done", "upstream_error", message, True, details={"grpc_status": status})
    if status in _REFUSALS:
        failure.certainty, failure.code, failure.transient = "business", "upstream_rejected", False
    elif status in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
        failure.certainty, failure.code, failure.transient = "not_done", "upstream_auth", False
        failure.stale_credential = status == "UNAUTHENTICATED"
    elif status == "UNIMPLEMENTED":
        failure.certainty, failure.transient = "not_done", False
    elif status == "RESOURCE_EXHAUSTED":
        # It is also what a server says when the answer to a finished call is too large to send.
        failure.certainty = "not_done" if status in no_effect else "maybe_done"
        failure.code = "upstream_rate_limited"
    elif status == "DEADLINE_EXCEEDED":
        failure.code, failure.message = "timeout", "The system did not answer in time."
    elif status == "UNAVAILABLE":
        # The library's own text names addresses, which a model is not told.
        failure.code = "upstream_disconnected"
        failure.message = "The system was unavailable, or the connection was lost before an answer."
    return failure
