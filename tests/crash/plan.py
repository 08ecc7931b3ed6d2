"""The actions of a run, and what its seed decides about each call."""

import random
from dataclasses import dataclass, replace

from tests.support.gateway import action

# Well above the slowest answer, or a request still on its way would pass for one that never came.
SETTLE_AFTER = 2
SLOWEST = 0.5

_PROBE = {"action": "find", "params": "{ref: params.ref}", "applied": "data.found"}
_PROBE |= {"settle_after": SETTLE_AFTER}
_LIMITS = {"timeout": 10, "async_timeout": 20}
_WRITE = {**_LIMITS, "no_effect": [503], "duplicate_window": 86400}
ACTIONS = [
    action("read", "GET", **_LIMITS),
    action("write", **_WRITE),
    action("probed", reconcile=_PROBE, **_WRITE),
    action("idempotent", idempotency_header="Key", reconcile=_PROBE | {"on_mismatch": "retry"}, **_WRITE),
    action("deferred", deferred={"param": "notify"}, **_WRITE),
    action("find", "GET", **_LIMITS),
    action("step", reconcile=_PROBE, compensate={"action": "undo", "params": "{ref: params.ref}"}, **_WRITE),
    action("undo", reconcile=_PROBE | {"applied": "data.found == `false`"}, **_WRITE),
]
STEPS = ("a", "b", "c")
WORKFLOW = {
    "name": "workflow",
    "description": "Does three steps, or none.",
    "input_schema": {"type": "object"},
    "steps": [
        {"id": name, "action": "step", "params": f"{{ref: join('/', [params.ref, '{name}'])}}"}
        for name in STEPS
    ],
    "output": "{ref: params.ref}",
}
WITH_PROBE = [each["name"] for each in ACTIONS if "reconcile" in each]

_MIX = {"read": 2, "write": 3, "probed": 3, "idempotent": 2, "deferred": 2, "workflow": 1}
_CONDUCT = {
    "done": 8,
    "slow, then done": 3,
    "done, then slow": 3,
    "refuse": 1,
    "503": 1,
    "500": 1,
    "done, then 500": 1,
    "hang up": 1,
    "done, then hang up": 1,
}


@dataclass(frozen=True)
class Planned:
    ref: str
    action: str
    mode: str
    # Without a key, only the duplicate guard stands between a repeat and a second write.
    keyed: bool
    wait: float
    callback: bool
    # How the system treats the first requests. It does any later one, so that a repeat always shows.
    conduct: tuple[str, ...]
    delay: float
    # The deliveries of its callback that the receiver turns away.
    rebuffs: int


def steps_of(call):
    """The system treats a workflow's last step as it would have the call, and is slow over the others."""
    if call.action != "workflow":
        return []
    conducts = [("slow, then done",), ("done, then slow",), call.conduct]
    return [
        replace(call, ref=f"{call.ref}/{name}", action="step", conduct=conduct)
        for name, conduct in zip(STEPS, conducts, strict=True)
    ]


def plan(calls, seed):
    rng = random.Random(seed)

    def draw(weights, count):
        return rng.choices(list(weights), list(weights.values()), k=count)

    return [
        Planned(
            ref=f"call-{number}",
            action=name,
            mode=rng.choice(["sync", "async"]),
            # An idempotent action is safe to repeat only under its key, and so is a slow workflow.
            keyed=rng.random() < 0.7 or name in ("idempotent", "workflow"),
            wait=rng.choice([0.05, 30, 30]),
            callback=rng.random() < 0.5,
            conduct=tuple(draw(_CONDUCT, rng.choice([1, 1, 2]))),
            delay=rng.uniform(0, SLOWEST),
            rebuffs=rng.choice([0, 0, 0, 1, 2]),
        )
        for number, name in enumerate(draw(_MIX, calls))
    ]
