"""An operator changes one thing among many."""

import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.stage import Stage, scene

FEW, MANY = 20, 2000
CHANGES = 30
# What one change may cost among many, over what it costs among few.
MAX_GROWTH = 2.0


def compared(
    stage: Stage, things: str, create: Callable[[int], object], change: Callable[[int], object]
) -> str:
    stage.admin("POST", "tenants", name="busy")
    costs = []
    for numbers in (range(FEW), range(FEW, MANY)):
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(create, numbers))
        costs.append(statistics.median(cost_of(stage, change, turn) for turn in range(CHANGES)))
    with stage.watched():
        for turn in range(CHANGES):
            change(turn)
    if costs[1] > MAX_GROWTH * costs[0]:
        stage.missed.append(f"{MAX_GROWTH:g} times the cost among {FEW}")
    few, many = (f"{cost * 1000:.1f} ms" for cost in costs)
    return f"one change takes {few} of CPU with {FEW} {things}, and {many} with {MANY:,}"


def cost_of(stage: Stage, change: Callable[[int], object], turn: int) -> float:
    before = stage.cpu_time()
    change(turn)
    return stage.cpu_time() - before


@scene("admin-apps")
def apps(stage: Stage) -> str:
    return compared(
        stage,
        "apps",
        lambda number: stage.admin("POST", "apps", tenant="busy", name=f"app{number}", scopes=["*"]),
        lambda turn: stage.admin("POST", f"apps/app0/{'enable' if turn % 2 else 'disable'}"),
    )


@scene("admin-credentials")
def credentials(stage: Stage) -> str:
    def put(number: int, value: str) -> None:
        provider = {"type": "static", "value": f"secret-{value}-{number:012}"}
        stage.admin(
            "POST", "credentials", tenant="busy", name=f"user{number}", connectors=["*"], provider=provider
        )

    return compared(stage, "credentials", lambda number: put(number, "first"), lambda turn: put(0, str(turn)))
