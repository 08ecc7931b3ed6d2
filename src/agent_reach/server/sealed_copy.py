"""Sealing, on their way into a copy, the rows that the background work has not reached yet."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from agent_reach.credentials.keyring import Keyring
from agent_reach.credentials.master_keys import MasterKey
from agent_reach.credentials.signing_key import NAME, salt_in
from agent_reach.store.cipher import Cipher
from agent_reach.store.copying import Label, Part
from agent_reach.store.sealed import BY_TABLE, is_keyed, keyed


class SealedCopy:
    """It asks for the master key only when it needs one."""

    def __init__(self, label: Label, masters: Callable[[], Sequence[MasterKey]]) -> None:
        self._keys, self._masters = label.data_keys, masters
        self._signing_key: str | None = None

    @cached_property
    def cipher(self) -> Cipher:
        """Raises `MasterKeyError`."""

        async def unwrapped() -> dict[str, bytes]:
            return {key["id"]: (await Keyring.unwrap(key, self._masters()))[1] for key in self._keys}

        return Cipher(
            asyncio.run(unwrapped()), next((key["id"] for key in self._keys if key.get("seals")), None)
        )

    def parts(self, parts: Iterable[Part]) -> Iterator[Part]:
        for part in parts:
            yield Part(part.table, part.columns, self._rows(part)) if part.table in BY_TABLE else part

    @cached_property
    def _salt(self) -> str | None:
        return self._signing_key and salt_in(self.cipher, self._signing_key)

    def _rows(self, part: Part) -> Iterator[Sequence[Any]]:
        # Schema 0001 has another name for it.
        names = ["admitted" if (part.table, name) == ("task", "request") else name for name in part.columns]
        for values in part.rows:
            row = dict(zip(names, values, strict=True))
            for column in BY_TABLE[part.table]:
                if column.may_be_clear(row):
                    row[column.name] = column.resealed(self.cipher, row)
            # Tables come in the order of their names, and so this one before `task`.
            if part.table == "secret" and row["name"] == NAME:
                self._signing_key = row["sealed"]
            elif part.table == "task" and not is_keyed(row["key"]) and self._salt:
                row["key"] = keyed(row["key"], self._salt)
            yield list(row.values())
