"""What a policy's say over results asks of a call on its way in."""

from collections.abc import Awaitable

from agent_reach.calls.context import Handler, Layer, Run
from agent_reach.calls.redactions import Redactions
from agent_reach.policy.redaction import MARKER
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal, Reply


def guard_result(redactions: Redactions) -> Layer:
    def layer(inner: Handler) -> Handler:
        def handle(run: Run) -> Awaitable[Reply]:
            # Even if nobody listens yet, since a task keeps its progress for whoever polls it.
            run.guarded, run.redactor = True, redactions.of_run(run)
            return inner(run)

        return handle

    return layer


def refuse_markers(inner: Handler) -> Handler:
    """A model that read a record and writes it back would overwrite what it never saw."""

    def handle(run: Run) -> Awaitable[Reply]:
        if found := MARKER.search(jsonio.text(run.request.sent)):
            raise Refusal(
                "invalid_params",
                f"The params hold {found[0]}, which stands for a value that is hidden from you. Sending it "
                "would overwrite the real one. Leave that param or those words out, or ask the user.",
            )
        return inner(run)

    return handle
