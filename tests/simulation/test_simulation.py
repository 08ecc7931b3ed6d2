"""The simulation takes over its process's clock, so each test runs it as a program."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.weather import FAULTS

ROOT = Path(__file__).parents[2]
# For each breakage, the check that catches it and the faults that it takes.
CAUGHT = {
    "commit-in-doubt-is-not-run": ("false-refusal", "lost commit reply"),
    "children-die-with-their-node": ("false-failure", "kill", "slow child"),
    "silence-proves-death": ("false-failure", "freeze in the act of sending"),
    "wall-clock-is-trusted": ("false-failure", "store's clock steps", "lost reply", "late request"),
    "notices-are-ignored": ("stuck", "failed job"),
    "rivals-are-ignored": ("false-success", "lost request"),
    "refusal-hides-the-task": ("false-refusal", "lost reply"),
    "outcome-is-not-recorded-later": ("forgotten", "store read-only"),
    "own-stall-is-blamed-on-the-system": ("blamed", "freeze"),
    "writes-are-never-sent": ("stuck", "kill"),
    "not-there-counts-at-once": ("false-failure", "late request"),
    "writes-are-retried": ("twice", "error after acting"),
    "approval-is-skipped": ("unapproved", "kill"),
    "undo-is-sent-twice": ("twice", "kill"),
    "some-calls-are-refused": ("calm", "kill"),
    "failed-writes-keep-their-amount": ("total", "kill"),
    "cancelling-raises": ("crash", "kill"),
}


def simulate(*arguments, hash_seed="0"):
    command = [sys.executable, "-m", "tests.simulation", "--processes", "1", *map(str, arguments)]
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)


def history_of(run):
    assert run.returncode == 0, run.stdout + run.stderr
    return re.search(r"History: (\w+)", run.stdout)[1]


@pytest.mark.timeout(600)
def test_no_check_is_broken_on_a_slice_that_has_every_fault():
    run = simulate("--calls", 4000, "--calls-per-seed", 400)

    assert run.returncode == 0, run.stdout + run.stderr
    for fault in FAULTS:
        assert re.search(rf"^ *[1-9][\d,]*  {fault}$", run.stdout, re.MULTILINE), fault


def test_a_seed_gives_the_same_history_in_any_process():
    every_fault = [word for fault in FAULTS for word in ("--fault", fault)]
    first, again, other = (
        history_of(simulate("--calls", 300, "--seed", seed, *every_fault, hash_seed=hash_seed))
        for seed, hash_seed in ((1, "1"), (1, "2"), (2, "1"))
    )

    assert first == again != other


@pytest.mark.parametrize("breakage", CAUGHT)
def test_a_breakage_is_caught(breakage):
    check, *faults = CAUGHT[breakage]
    only = [word for fault in faults for word in ("--fault", fault)]

    run = simulate("--break", breakage, "--calls", 6000, "--calls-per-seed", 300, *only)

    assert run.returncode == 1, run.stdout + run.stderr
    assert f"\n[{check}] " in run.stdout, run.stdout + run.stderr
    assert re.search(r"To repeat it: python -m tests.simulation --seed \d+", run.stdout)
    assert f"VIOLATION of {check}" in run.stdout
