"""The folders in which programs keep each caller's data. They go with their user or their tenant."""

import hashlib
import json
import shutil
from contextlib import suppress
from pathlib import Path

# In the home, so that only the program that is given a folder can open it.
DATA = "program-data"


def data_folder(home: Path, tenant: str, user_key: str | None, *whose: str | None) -> Path:
    return _of_user(home, tenant, user_key) / _name(*whose)


def remove_data_of(home: Path, tenant: str, user_key: str | None) -> None:
    # Another worker may be at it too.
    with suppress(FileNotFoundError):
        shutil.rmtree(_of_user(home, tenant, user_key))


def _of_user(home: Path, tenant: str, user_key: str | None) -> Path:
    return home.absolute() / DATA / _name(tenant, user_key)


def _name(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
