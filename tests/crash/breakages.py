"""Gateways that are broken on purpose, each with the run that must catch it."""

import os
from dataclasses import dataclass
from pathlib import Path

from tests.crash.harness import crash_test

_PATCHES = Path(__file__).with_name("patches")


@dataclass(frozen=True)
class Breakage:
    # Also names its patch, in `patches/sitecustomize.py`.
    name: str
    # Words of the verdict that catches it. Any other failure may be the patch's own.
    signs: tuple[str, ...]
    faults: tuple[str, ...]
    setup: dict

    def run(self, folder, seed):
        path = os.pathsep.join(filter(None, [str(_PATCHES), os.environ.get("PYTHONPATH")]))
        env = {"PYTHONPATH": path, "CRASH_BREAKAGE": self.name}
        return crash_test(folder, self.faults, seed=seed, env=env, **self.setup)

    def evidence(self, result):
        return [each for each in result.harm + result.unfinished if any(sign in each for sign in self.signs)]


_TWICE = ("it was done twice", "nothing was changed")
_CALM = {"calls": 20, "actions": ["read", "probed"], "patience": 4}
# On a slow machine too, the other node has time to ask, and to believe, before the program acts.
_LONG_FREEZES = {"calls": 80, "actions": ["command"], "nodes": 2, "stall": 25}
BREAKAGES = {
    each.name: each
    for each in [
        Breakage("never-sends", ("did not end in success",), (), _CALM),
        Breakage("feigns-success", ("it was done, and it was not",), (), _CALM),
        Breakage("takes-silence-for-no", _TWICE, (), {"calls": 150, "actions": ["write", "probed"]}),
        Breakage("commits-after-sending", _TWICE, ("kill",) * 4, {"calls": 240}),
        Breakage("resends-after-a-lapse", _TWICE, ("kill",) * 4, {"calls": 240}),
        Breakage("believes-not-there", _TWICE, ("freeze",) * 4, _LONG_FREEZES),
        Breakage("forgets-its-children", _TWICE, ("kill",) * 4, {"calls": 240}),
    ]
}
