"""Bringing a database up to this release's schema."""

from pathlib import Path

from sqlalchemy import Connection, inspect

from agent_reach.store import dialects
from agent_reach.store.database import Transaction

HEAD = "0024"


def migrate(transaction: Transaction) -> None:
    """Processes that start together migrate once: the others wait, then find nothing to do."""
    with dialects.unhurried(transaction.connection):
        # The usual start takes no lock, so that a node which freezes in it holds up no other.
        if _schema(transaction.connection) != HEAD:
            upgrade(transaction.connection)


def _schema(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return str(connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one())


def upgrade(connection: Connection, to: str = HEAD) -> None:
    dialects.lock(connection, ["migrations"])
    if found := _schema(connection):
        if found == HEAD:
            return
        if found > HEAD:
            raise dialects.StoreMisconfigured(
                f"the database has schema {found}, from a newer release: upgrade Agent-Reach"
            )
    # Importing Alembic would add a fifth to every start.
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(settings, to)
