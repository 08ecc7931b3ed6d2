"""The forms that were sent, as rows, so that one that is sent twice acts once on any worker or node.

A form's key is made from all that it held. Only its hash is stored, and the answer is encrypted with it, so a
copy of the database shows no key that an answer issued.
"""

import asyncio
import base64
import hashlib
import time
from typing import Any

from cryptography.fernet import Fernet
from sqlalchemy import delete, insert, select, update

from agent_reach.console.sessions import SESSION_LIFE
from agent_reach.identity.apps import token_hash
from agent_reach.protocol import jsonio
from agent_reach.store import dialects
from agent_reach.store.database import Database, Transaction
from agent_reach.store.tables.console import console_form as forms

# How long a second sending waits for the first one's answer.
_PATIENCE = 60.0
_PAUSE = 0.1


class SentForms:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def claim(self, key: str) -> bool:
        """False if it was sent before. It then waits, within reason, until that has an answer."""
        give_up = time.monotonic() + _PATIENCE

        def claim(tx: Transaction) -> bool:
            tx.change(delete(forms).where(forms.c.sent_at < tx.now - SESSION_LIFE))
            dialects.lock(tx.connection, [token_hash(key)])
            if tx.rows(select(forms.c.key_hash).where(_this(key))):
                return False
            tx.change(insert(forms), {"key_hash": token_hash(key), "sent_at": tx.now})
            return True

        while not await self._database.transact(claim):
            if await self.was_sent(key, give_up):
                return False
        return True

    async def was_sent(self, key: str, give_up: float | None = None) -> bool:
        """If it is being acted on, this waits until it has an answer or is released."""
        give_up = give_up or time.monotonic() + _PATIENCE
        while rows := await self._database.rows(select(forms.c.answer).where(_this(key))):
            if rows[0]["answer"] or time.monotonic() > give_up:
                return True
            await asyncio.sleep(_PAUSE)
        return False

    async def release(self, key: str) -> None:
        """For a form that changed nothing, and so may be sent again."""
        await self._database.transact(lambda tx: tx.change(delete(forms).where(_this(key))))

    async def keep(self, key: str, answer: Any) -> None:
        sealed = _lock(key).encrypt(jsonio.dumps(answer)).decode()
        await self._database.transact(
            lambda tx: tx.change(update(forms).where(_this(key)).values(answer=sealed))
        )

    async def answer(self, key: str) -> tuple[Any, float] | None:
        """With its age in seconds."""
        rows = await self._database.rows(select(forms.c.answer).where(_this(key)))
        if not rows or not (sealed := rows[0]["answer"]):
            return None
        lock = _lock(key)
        return jsonio.trusted_loads(lock.decrypt(sealed)), time.time() - lock.extract_timestamp(sealed)


def _this(key: str) -> Any:
    return forms.c.key_hash == token_hash(key)


def _lock(key: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(f"answer {key}".encode()).digest()))
