"""What each `error.code` of a reply means. `make docs` writes docs/reference/errors.md from this."""

from typing import Literal, NamedTuple

from agent_reach.protocol.replies import Status


class ErrorCode(NamedTuple):
    statuses: tuple[Status, ...]
    # Whether the same call can succeed, once it is known to have done nothing. `later`: after a person acts.
    retry: Literal["yes", "usually", "sometimes", "later", "no"]
    meaning: str
    remedy: str


ERROR_CODES = {
    "invalid_request": ErrorCode(
        ("rejected",),
        "no",
        "The JSON or its `metadata` is malformed, or a param that `bind` sets has no value.",
        "Correct what the message names.",
    ),
    "unauthenticated": ErrorCode(
        ("rejected",),
        "no",
        "The key, token or signature is wrong, the nonce was used before, or the app is disabled or has "
        "expired.",
        "Check the key, and the app with `app show`.",
    ),
    "forbidden": ErrorCode(
        ("rejected", "business_error"),
        "no",
        "The app lacks a scope, calls from an [address](apps.md) that is not allowed, sent the wrong "
        "`X-Reach-Tenant`, or named a `callback_url` outside its origins. A queued task ends so if its "
        "app has lost the right meanwhile.",
        "An operator grants what is missing, with `app grant`.",
    ),
    "denied": ErrorCode(
        ("rejected", "business_error"),
        "no",
        "The tenant's [policy](policy.md) does not allow the call, or could not check it. It can also "
        "refuse a held call as it is approved, or a workflow's step.",
        "Tell the user. `details.rule` names the rule.",
    ),
    "connection_required": ErrorCode(
        ("rejected", "system_error"),
        "later",
        "The user has not [connected their own account](connections.md), or its grant has ended.",
        "Show the user the link in `details.url`, and call again once they have connected.",
    ),
    "connection_changed": ErrorCode(
        ("rejected", "system_error"),
        "no",
        "The user's grant has changed since the task was admitted, and may be for another account now.",
        "Ask the user before you make the call again.",
    ),
    "unknown_action": ErrorCode(
        ("rejected",),
        "no",
        "The app's tenant has no such action.",
        "Take a name from `GET /v1/tools`.",
    ),
    "not_found": ErrorCode(
        ("rejected", "business_error"),
        "no",
        "There is no such task, trace, [file](files.md) or route, or it is another app's or user's.",
        "Check the id. Files, tasks and traces expire.",
    ),
    "duplicate_write": ErrorCode(
        ("rejected",),
        "no",
        "An [identical write](retries.md#duplicates) is unfinished, is `UNKNOWN`, or has just succeeded.",
        "Read the task that the reply names.",
    ),
    "conflict": ErrorCode(
        ("rejected", "business_error"),
        "no",
        "The request does not fit the present state: a task still needs the file, say. Or a workflow's "
        "step has a stronger effect than the workflow, or nests too deep.",
        "Remove the obstacle that the message names.",
    ),
    "too_large": ErrorCode(
        ("rejected", "business_error"),
        "no",
        "The body is over 1 MiB, or a file or an MCP resource is over its limit.",
        "Send less, and upload large content as a [file](files.md).",
    ),
    "invalid_params": ErrorCode(
        ("rejected", "business_error"),
        "no",
        "The params do not fit the action's schema, or cannot be put into its request.",
        "Correct each path that `details.problems` lists.",
    ),
    "idempotency_conflict": ErrorCode(
        ("rejected",),
        "no",
        "The [key](retries.md#idempotency-keys) was used for another action, user or params.",
        "Give each new write a new key.",
    ),
    "rate_limited": ErrorCode(
        ("rejected",),
        "yes",
        "The call would pass one of the gateway's [limits](limits.md).",
        "Wait for `retry_after` seconds.",
    ),
    "unavailable": ErrorCode(
        ("rejected", "system_error", "unknown"),
        "yes",
        "The gateway, its database or its store of files cannot take the call, it is "
        "[overloaded](limits.md), a [breaker](failures.md) is open, or the connector is disabled.",
        "Wait, for `retry_after` seconds if it is given.",
    ),
    "upstream_rejected": ErrorCode(
        ("business_error",),
        "no",
        "The system said no: with a [standard 4xx](kinds/http.md), say, or an error inside a 200.",
        "Change the input. The message has the system's reason.",
    ),
    "upstream_partial": ErrorCode(
        ("partial",),
        "no",
        "The system answered a write with a 207.",
        "Read in `data` what was done, and send only the rest.",
    ),
    "upstream_auth": ErrorCode(
        ("system_error",),
        "no",
        "The system did not accept the connector's credential, as with a 401 or a 403.",
        "An operator checks it with `connector doctor`.",
    ),
    "upstream_rate_limited": ErrorCode(
        ("system_error",),
        "yes",
        "The system asked for fewer calls, as with a 429.",
        "Wait, for `retry_after` seconds if it is given.",
    ),
    "upstream_error": ErrorCode(
        ("system_error", "unknown"),
        "usually",
        "The system failed, as with a 5xx, a 408 or an unexpected redirect.",
        "`trace show` has what it answered.",
    ),
    "upstream_unreachable": ErrorCode(
        ("system_error",),
        "usually",
        "No connection to the system could be made.",
        "`connector doctor` finds the step that fails.",
    ),
    "upstream_disconnected": ErrorCode(
        ("system_error", "unknown"),
        "usually",
        "The connection broke before the answer was complete.",
        "If it keeps happening, check the system and the proxies on the way.",
    ),
    "timeout": ErrorCode(
        ("system_error", "unknown"),
        "usually",
        "No answer came in time.",
        "If the system is just slow, raise the action's `timeout`.",
    ),
    "invalid_result": ErrorCode(
        ("business_error", "system_error", "unknown"),
        "no",
        "The answer cannot be read, or does not fit the output schema.",
        "Compare the answer in `trace show` with the manifest.",
    ),
    "input_required": ErrorCode(
        ("business_error", "unknown"),
        "no",
        "An MCP tool [asked a question](mcp-questions.md), and got no answer.",
        "Call it from an MCP client that can answer.",
    ),
    "tool_error": ErrorCode(
        ("system_error", "unknown"),
        "no",
        "An [MCP tool](kinds/mcp.md) reported an error, which may have come after it acted.",
        "List the errors that change nothing in the manifest's `refusals`.",
    ),
    "credential_unavailable": ErrorCode(
        ("system_error",),
        "sometimes",
        "The [credential](credentials.md) is missing, is not for this connector, or got no token.",
        "An operator checks it with `credential show` and `connector doctor`.",
    ),
    "connector_error": ErrorCode(
        ("system_error", "unknown"),
        "no",
        "A [Python connector](python-connectors.md) raised an exception.",
        "Its author mends the code.",
    ),
    "connector_crashed": ErrorCode(
        ("system_error", "unknown"),
        "yes",
        "A Python connector's process died during the call.",
        "Look for the cause in the gateway's log.",
    ),
    "connector_unavailable": ErrorCode(
        ("system_error",),
        "yes",
        "A Python connector's process could not start.",
        "Look for the cause in the message and the gateway's log.",
    ),
    "not_runnable": ErrorCode(
        ("system_error",),
        "no",
        "The gateway cannot run this connector: its kind is no longer installed, it has no "
        "[sandbox](sandbox.md), or a [guard](expressions.md#guards) names nothing.",
        "An operator installs what is missing, or registers a mended version.",
    ),
    "disabled": ErrorCode(
        ("system_error",),
        "later",
        "The connector was disabled after the call was admitted.",
        "Call again after `connector enable`.",
    ),
    "cancelled": ErrorCode(
        ("business_error", "unknown"),
        "no",
        "The task was [cancelled](tasks.md#cancelling).",
        "Make a new call if it is still wanted.",
    ),
    "approval_rejected": ErrorCode(
        ("business_error",),
        "no",
        "A person [said no](approvals.md).",
        "Tell the user the reason.",
    ),
    "approval_expired": ErrorCode(
        ("business_error",),
        "no",
        "Nobody approved the call in time.",
        "Make a new call when an approver is there.",
    ),
    "requirement_not_met": ErrorCode(
        ("business_error",),
        "no",
        "A [workflow's](workflows.md) `require` was not true.",
        "Tell the user the message.",
    ),
    "invalid_step": ErrorCode(
        ("business_error",),
        "no",
        "A workflow's step cannot be made from the run's data.",
        "The workflow's author mends the step that the message names.",
    ),
    "not_applied": ErrorCode(
        ("system_error",),
        "yes",
        "[Reconciliation](reconciliation.md) or an operator found that the write did not happen.",
        "Repeat it, under the same key.",
    ),
    "compensated": ErrorCode(
        ("business_error",),
        "no",
        "A write that was reported as failed took effect after all, and is being undone.",
        "Make a new call if it is still wanted.",
    ),
    "interrupted": ErrorCode(
        ("system_error", "unknown"),
        "usually",
        "The gateway stopped, or lost its database, during the call.",
        "Read the task, if the reply names one.",
    ),
    "internal_error": ErrorCode(
        ("system_error", "unknown"),
        "no",
        "The gateway itself failed.",
        "Find the trace id in its log, and report the fault.",
    ),
    "key_expired": ErrorCode(
        ("unknown",),
        "no",
        "The call is in doubt, and was not repeated, as its action's `idempotency_window` is over.",
        "An operator [settles it](reconciliation.md).",
    ),
    "restored": ErrorCode(
        ("unknown",),
        "no",
        "The task was unfinished in a [backup that was restored](backup.md).",
        "An operator [settles it](reconciliation.md).",
    ),
    "no_answer": ErrorCode(
        ("unknown",),
        "yes",
        "An [SDK](sdk.md) or the MCP bridge got no reply from the gateway.",
        "Repeat a write only under the key in `details.idempotency_key`.",
    ),
}
