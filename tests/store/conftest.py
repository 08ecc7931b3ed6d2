import pytest

from agent_reach.store.database import Database
from agent_reach.store.migrations import migrate


@pytest.fixture
def place(database_env, tmp_path):
    """Where a new, empty database of each kind is."""
    return database_env.get("AGENT_REACH_DATABASE_URL", tmp_path / "test.db")


@pytest.fixture
async def database(place):
    opened = Database(place)
    await opened.transact(migrate)
    yield opened
    await opened.close()
