"""The key with which the gateway signs its own tokens. All its processes share it."""

import secrets

from sqlalchemy import insert, select

from agent_reach.credentials.cipher import Cipher
from agent_reach.store import dialects
from agent_reach.store.database import Database, Transaction
from agent_reach.store.tables import secret

_NAME = "signing key"


async def load_signing_key(database: Database, cipher: Cipher) -> bytes:
    def load(tx: Transaction) -> str:
        dialects.lock(tx.connection, [_NAME])
        stored = [row["sealed"] for row in tx.rows(select(secret).where(secret.c.name == _NAME))]
        sealed: str = stored[0] if stored else cipher.seal(secrets.token_hex(32), _NAME)
        if not stored:
            tx.change(insert(secret).values(name=_NAME, sealed=sealed))
        return sealed

    return bytes.fromhex(cipher.unseal(await database.transact(load), _NAME))
