"""The folders in which programs keep each caller's data. They go with their user, connector or tenant."""

import hashlib
import json
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

# In the home, so that only the program that is given a folder can open it.
DATA = "program-data"


def data_folder(home: Path, tenant: str, first_id: str, user_key: str | None, *whose: str | None) -> Path:
    """`first_id` is that of the connector's first version, so one that takes its name starts empty."""
    return _of_tenant(home, tenant) / first_id / _name(user_key) / _name(*whose)


def remove_data_of(home: Path, tenant: str, user_key: str) -> None:
    _remove(*_of_tenant(home, tenant).glob(f"*/{_name(user_key)}"))


def remove_deleted(home: Path, tenants: Collection[str], version_ids: Collection[str] = ()) -> None:
    _remove(*(_of_tenant(home, each) for each in tenants))
    _remove(*(each for each in (home / DATA).glob("*/*") if each.name in version_ids))


def _remove(*folders: Path) -> None:
    for folder in folders:
        # Another worker may be at it too.
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)


def _of_tenant(home: Path, tenant: str) -> Path:
    return home.absolute() / DATA / _name(tenant)


def _name(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
