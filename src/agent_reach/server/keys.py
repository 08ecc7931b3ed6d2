"""Finding the master key, and opening the data keys with it."""

from agent_reach.credentials.cipher import Cipher, load_cipher
from agent_reach.server.home import Home
from agent_reach.server.settings import CannotStart, Settings
from agent_reach.store.database import Database


async def open_cipher(settings: Settings, home: Home, database: Database) -> Cipher:
    def master_key(first: bool) -> str:
        if settings.master_key:
            return settings.master_key.get_secret_value()
        if not first and not home.master_key.exists():
            raise CannotStart(
                f"the master key is missing: restore {home.master_key}, or set AGENT_REACH_MASTER_KEY to the "
                "key that this database was encrypted under"
            )
        return home.secret(home.master_key)

    return await database.transact(lambda transaction: load_cipher(transaction, master_key))
