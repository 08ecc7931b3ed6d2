"""Removes from this node's home the programs' data of what was deleted, through whichever node."""

import asyncio
from pathlib import Path

from sqlalchemy import select

from agent_reach.catalog.catalog import Catalog
from agent_reach.net.data_folders import DATA, remove_deleted
from agent_reach.store import tombstones
from agent_reach.store.database import Database
from agent_reach.store.tables import tombstone


class DataSweeper:
    def __init__(self, database: Database, catalog: Catalog, home: Path) -> None:
        self._database, self._catalog, self._home = database, catalog, home
        self._swept_at = 0

    async def sweep(self) -> None:
        """By tombstones and not by what is missing, so that a wrong or restored database costs no data."""
        if (serial := self._catalog.deleted_at) == self._swept_at:
            return
        if await asyncio.to_thread((self._home / DATA).exists):
            buried = select(tombstone.c.id).where(tombstone.c.kind.in_(["tenant", "version"]))
            ids, prefix = {row["id"] for row in await self._database.rows(buried)}, tombstones.of_tenant("")
            tenants = [each.removeprefix(prefix) for each in ids if each.startswith(prefix)]
            await asyncio.to_thread(remove_deleted, self._home, tenants, ids)
        self._swept_at = serial
