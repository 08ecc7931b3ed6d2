"""A trace as a person reads it: a workflow's run as a tree, and anything else in full."""

from typing import Any

from agent_reach.cli.output import print_document, printable


def print_trace(trace: dict[str, Any]) -> None:
    if not any(call.get("parent") for call in trace["calls"]):
        print_document(trace)
        return
    # A task has several entries. It stands where it began, with its last outcome.
    latest: dict[str, dict[str, Any]] = {}
    for number, call in enumerate(trace["calls"]):
        key = call["task_id"] or str(number)
        if call["kind"] != "probe" and (key not in latest or call["status"] != "accepted"):
            latest[key] = call

    def parent_of(call: dict[str, Any]) -> str | None:
        parent = (call.get("parent") or {}).get("task_id")
        return parent if parent in latest else None

    def branch(parent: str | None, depth: int) -> None:
        for key, call in latest.items():
            if parent_of(call) == parent:
                place = call.get("parent")
                step = f"{'undo ' if place['undo'] else ''}{place['step']}: " if place else ""
                outcome = " ".join(filter(None, (call["status"], call["code"])))
                parts = (
                    step + str(call["action"]),
                    outcome,
                    f"{call['duration_ms']:.0f} ms",
                    call["task_id"] or "",
                )
                print(printable("  " * depth + "  ".join(parts)))
                branch(key, depth + 1)

    branch(None, 0)
    print("For params and results, add --json.")
