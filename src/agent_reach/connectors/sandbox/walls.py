"""What a child is kept from, as the gateway decides it. `child/confine.py` puts it into force."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from agent_reach.connectors.sandbox import landlock

_version = cache(landlock.version)


def level() -> str:
    return "landlock" if _version() else "basic"


def for_child(private: Collection[Path]) -> str:
    """A child that cannot do as this says exits, rather than run with less than start-up announced."""
    hidden = set(private)
    for folder in private:
        with suppress(OSError):
            # A key file is often a link to a mounted secret.
            hidden.update(entry for entry in folder.iterdir() if entry.is_symlink())
    return json.dumps({"abi": _version(), "hidden": sorted(map(os.path.realpath, hidden))})
