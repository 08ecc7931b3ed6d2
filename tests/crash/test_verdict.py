"""The verdict can fail in each of its ways, and lets through what only looks wrong."""

from dataclasses import replace

import pytest

from tests.crash.plan import Planned
from tests.crash.verdict import Callback, Change, Exchange, Story, harm, unfinished

CALL = Planned("r", "probed", callback=True)
DENIED = "a {}'s reply said that nothing was changed (not_applied), and something was"


def heard(kind, sent, answered, status, code=None, task="t", data=None, **details):
    error = {"code": code, "details": details} if code else None
    return Exchange(kind, sent, answered, {"status": status, "error": error, "task_id": task, "data": data})


def did(*times):
    return [Change(at, "r", +1) for at in times]


def told(at, state):
    return Callback(at, f"{state}-{at}", "t", state, taken=True)


ACCEPTED = heard("call", 0, 1, "accepted")
NOT_APPLIED = heard("poll", 2, 3, "system_error", "not_applied")
REPEATED = [ACCEPTED, NOT_APPLIED, heard("call", 5, 7, "success")]
KEPT = Story(CALL, REPEATED, did(6), [told(8, "FAILED"), told(9, "SUCCEEDED")], "success", {"t": "SUCCEEDED"})
STEPS = [Change(0.5, "r/a", +1), Change(0.6, "r/b", +1), Change(2.5, "r/b", -1)]
RUN = {"call": replace(CALL, action="workflow"), "callbacks": [], "ending": None}


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, []),
        ({"changes": did(6, 20)}, ["it was done twice"]),
        ({"changes": did(1.5)}, [DENIED.format("poll")]),
        ({"changes": did(4)}, [DENIED.format("poll")]),
        # A request that was cut off may be taken up at any time, but cannot excuse an earlier write.
        ({"changes": did(4), "exchanges": [Exchange("call", 0), *REPEATED]}, []),
        ({"changes": did(1.5), "exchanges": [Exchange("call", 0), *REPEATED]}, [DENIED.format("poll")]),
        ({"changes": did(7.5)}, ["a call's reply said that it was done, and it was not"]),
        ({"callbacks": [told(4, "SUCCEEDED")]}, ["a callback said that it was done, and it was not"]),
        (
            {"callbacks": [told(4, "FAILED"), told(8, "TIMEOUT")]},
            ["a callback said that nothing was changed, and something was"],
        ),
        (
            {"exchanges": [*REPEATED, heard("call", 2, 3, "rejected", "duplicate_write", state="SUCCEEDED")]},
            ["a call's reply said that it was done, and it was not"],
        ),
        (
            {
                "exchanges": [heard("call", 0, 1, "rejected", "unavailable"), heard("call", 7, 8, "success")],
                "callbacks": [],
            },
            ["it happened, though every request so far was rejected"],
        ),
        (
            {"exchanges": [*REPEATED, heard("call", 8, 9, "rejected", "idempotency_conflict")]},
            ["a call was rejected as idempotency_conflict"],
        ),
        (
            {"exchanges": [*REPEATED, heard("poll", 1, 2, "business_error", "cancelled")]},
            ["a poll's reply said that the system refused, and it did not"],
        ),
        (
            {"exchanges": [*REPEATED, heard("poll", 8, 9, "success", data={"ref": "other"})]},
            ["it got another call's result"],
        ),
        (RUN | {"exchanges": REPEATED[:2], "changes": STEPS}, [DENIED.format("poll")]),
        (RUN | {"exchanges": REPEATED[:2], "changes": [*STEPS, Change(2.6, "r/a", -1)]}, []),
    ],
)
def test_each_harm_is_named(change, verdict):
    assert list(harm(replace(KEPT, **change))) == verdict


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, []),
        (
            {"ending": None, "exchanges": REPEATED[:2]},
            ["it did not end in success; its agent last heard system_error (not_applied)"],
        ),
        ({"changes": [*did(6), Change(10, "r", -1)]}, ["it is no longer in place"]),
        ({"call": replace(CALL, refused=True), "ending": "business_error"}, ["it left r in place"]),
        ({"states": {"t": "UNKNOWN"}}, ["0 of its tasks are SUCCEEDED", "its task is still UNKNOWN"]),
        ({"states": {"t": None}}, ["0 of its tasks are SUCCEEDED", "its task was lost"]),
        ({"callbacks": [replace(told(9, "SUCCEEDED"), taken=False)]}, ["no callback said SUCCEEDED"]),
    ],
)
def test_each_lack_of_progress_is_named(change, verdict):
    assert list(unfinished(replace(KEPT, **change))) == verdict
