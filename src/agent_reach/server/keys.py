"""Finding the master key, and opening the data keys with it."""

import os
from functools import partial
from pathlib import Path

from pydantic import SecretStr

from agent_reach.credentials.keyring import Keyring
from agent_reach.credentials.master_keys import MasterKey, MasterKeyError, master_key
from agent_reach.observe.logs import log
from agent_reach.server.home import Home, HomeUnusable
from agent_reach.server.settings import CannotStart, Settings
from agent_reach.store.database import Database
from agent_reach.store.revision import Revision


def master_keys(settings: Settings, home: Home, first: bool) -> list[MasterKey]:
    # The files are read each time, so that a rotation needs no restart.
    if first and not settings.master_key:
        home.secret(home.master_key)
    current = _find(settings.master_key, "AGENT_REACH_MASTER_KEY", home, home.master_key)
    if current is None:
        raise MasterKeyError(
            f"the master key is missing: restore {home.master_key}, or set AGENT_REACH_MASTER_KEY to the "
            "key that this database was encrypted under"
        )
    old = _find(settings.old_master_key, "AGENT_REACH_OLD_MASTER_KEY", home, home.path / "master.key.old")
    return [current, old] if old else [current]


async def open_keyring(settings: Settings, home: Home, database: Database, revision: Revision) -> Keyring:
    masters = partial(master_keys, settings, home)
    keyring = Keyring(database, revision, masters)
    try:
        await keyring.open()
        if keyring.describe()["master_key"] != masters(False)[0].name:
            log.warning("the old master key is still in use: run `agent-reach key rotate-master`")
    except MasterKeyError as error:
        raise CannotStart(str(error)) from None
    return keyring


def _find(setting: SecretStr | None, variable: str, home: Home, file: Path) -> MasterKey | None:
    try:
        if setting:
            return master_key(setting.get_secret_value(), os.environ)
        return master_key(home.secret(file), os.environ) if file.exists() else None
    except HomeUnusable as error:
        raise MasterKeyError(str(error)) from None
    except MasterKeyError as error:
        raise MasterKeyError(f"{variable if setting else file}: {error}") from None
