"""What a model is told when a limit refuses it: what happened, and what to do instead of trying again."""

import math

from agent_reach.limits.charges import Denial
from agent_reach.protocol.replies import Reply, rejected

# Nobody knows when a call under way will end.
_SLOT_WAIT = 1.0
_WORTH_WAITING = 120


def rate_limited(denial: Denial, action: str) -> Reply:
    meter = denial.meter
    wait = _SLOT_WAIT if meter.kind == "concurrency" else math.ceil(denial.wait * 1000) / 1000
    whose = next((each for each in ("session", "user", "app") if each in meter.per), "tenant")
    calls = f"{meter.calls} call{'s' * (meter.calls != 1)}"
    if meter.kind == "min_interval":
        cause = (
            f"It may be called once every {meter.seconds:g} s in a session. If you have its answer, use that."
        )
    elif meter.kind == "rate":
        cause = f"This {whose} is limited to {calls} every {meter.seconds:g} s."
    elif meter.kind == "daily":
        cause = f"This {whose} has used its daily quota of {calls}."
    elif meter.kind == "budget":
        cause = f"This session has used its budget of {calls}."
    else:
        cause = f"Only {calls} may be under way at once."
    if wait <= _WORTH_WAITING:
        advice = f"Wait {math.ceil(wait)} s before you call it again; other params will not help."
    else:
        later = f"{math.ceil(wait / 60)} minutes" if wait < 7200 else f"{round(wait / 3600)} hours"
        advice = (
            f"Do not call it again. Answer with what you have, and tell the user that it is back in {later}."
        )
    details = {"limit": meter.name, "kind": meter.kind}
    return rejected(
        "rate_limited", f"{action} was not run. {cause} {advice}", retry_after=wait, details=details
    )
