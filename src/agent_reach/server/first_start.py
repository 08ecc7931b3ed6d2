"""Making a new home's database in a child process, which takes Alembic's 12 MB away with it."""

import asyncio
import os
from contextlib import suppress

from agent_reach.server.home import Home
from agent_reach.store.database import Database
from agent_reach.store.migrations import migrate


def create_database(home: Home) -> None:
    """Call it before any thread starts. If it fails, the start's own migration does the work, or says why."""
    with suppress(OSError):
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            asyncio.run(_create(home))
        finally:
            os._exit(0)


async def _create(home: Home) -> None:
    with home.occupied() as occupancy:
        if occupancy.alone and not home.database.exists():
            database = Database(home.database)
            await database.transact(migrate)
            await database.close()
