"""Another wall clock for a process, by libfaketime. Its monotonic clock stays true."""

from pathlib import Path

from tests.support.services import missing


def shifted_clock(seconds):
    """The variables for a process whose wall clock is this far ahead."""
    return _preloaded() | {"FAKETIME": f"{seconds:+.0f}"}


class SteppingClock:
    """A process with `env` has the true time until `step`."""

    def __init__(self, folder):
        self._file = folder / "clock"
        self.step(0)
        self.env = _preloaded() | {"FAKETIME_TIMESTAMP_FILE": str(self._file), "FAKETIME_NO_CACHE": "1"}

    def step(self, seconds):
        (draft := self._file.with_suffix(".draft")).write_text(f"{seconds:+d}\n")
        draft.replace(self._file)


def _preloaded():
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None) or missing("libfaketime")
    return {
        "LD_PRELOAD": str(library),
        "PYTHONPATH": str(Path(__file__).with_name("shifted")),
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        # A killed process would leave its shared memory behind.
        "FAKETIME_DISABLE_SHM": "1",
    }
