"""Bringing a database up to this release's schema."""

import logging
from pathlib import Path

from sqlalchemy import Connection, inspect

from agent_reach.store import dialects
from agent_reach.store.database import Transaction
from agent_reach.store.migrations.earlier_nodes import require_disconnected

HEAD = "0025"


def migrate(transaction: Transaction) -> None:
    """Processes that start together migrate once: the others wait, then find nothing to do."""
    connection = transaction.connection
    with dialects.unhurried(connection):
        # The usual start takes no lock, so that a node which freezes in it holds up no other.
        connection.exec_driver_sql("SAVEPOINT look")
        if _schema(connection) == HEAD:
            return
        # Looking left a lock on the version's table, for which the process that migrates would wait.
        connection.exec_driver_sql("ROLLBACK TO SAVEPOINT look")
        dialects.lock(connection, ["migrations"])
        if (found := _schema(connection)) and found < HEAD:
            require_disconnected(connection)
            logging.getLogger(__name__).warning("migrating the database from schema %s to %s", found, HEAD)
        upgrade(connection)


def require_migrated(connection: Connection) -> None:
    """For SQLite, when another process holds the home's lock. One of this release has migrated by then."""
    if (found := _schema(connection)) and found < HEAD:
        raise dialects.StoreMisconfigured(
            "an earlier release is still running in this home folder, and two releases cannot share it: "
            "stop that gateway, then start this one again. Nothing was changed"
        )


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
