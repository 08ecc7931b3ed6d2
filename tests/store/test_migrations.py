"""The migrations build the schema that the code expects."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import insert, select, text

from agent_reach.store import migrations, tables
from agent_reach.store.database import Database
from agent_reach.store.dialects import StoreMisconfigured

MIGRATE_ON_CUE = """
import asyncio, pathlib, sys
import alembic.command
from agent_reach.store.database import Database
from agent_reach.store.migrations import migrate

async def main(place):
    database = Database(place if "://" in place else pathlib.Path(place))
    print("ready", flush=True)
    sys.stdin.read()
    await database.transact(migrate)
    await database.close()

asyncio.run(main(sys.argv[1]))
"""


def test_head_is_the_last_migration():
    assert ScriptDirectory(str(Path(migrations.__file__).parent)).get_heads() == [migrations.HEAD]


async def test_the_migrations_and_the_tables_agree(database):
    def differences(connection):
        return compare_metadata(MigrationContext.configure(connection), tables.metadata)

    assert await database.read(differences) == []


async def test_processes_that_start_together_migrate_once(place):
    database = Database(place)
    # Turning a new SQLite file to WAL waits for no lock. In a gateway, the home's lock orders that step.
    await database.rows(select(1))
    command = [sys.executable, "-c", MIGRATE_ON_CUE, str(place)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    processes = [await asyncio.create_subprocess_exec(*command, **pipes) for _ in range(3)]
    for process in processes:
        await process.stdout.readline()

    for process in processes:
        process.stdin.close()
    errors = [(await process.communicate())[1].decode() for process in processes]

    assert [process.returncode for process in processes] == [0, 0, 0], errors
    revisions = await database.rows(select(tables.revision))
    await database.close()
    assert len(revisions) == 1


async def test_a_schema_from_a_newer_release_is_refused(database):
    await database.transact(lambda tx: tx.change(text("UPDATE alembic_version SET version_num = '9999'")))

    with pytest.raises(StoreMisconfigured, match="upgrade"):
        await database.transact(migrations.migrate)


async def test_an_origin_that_a_maintainer_chose_earlier_is_not_taken_for_an_admin_s(place):
    def upgrade(tx):
        migrations.upgrade(tx.connection, "0003")
        tx.change(text("INSERT INTO tenant VALUES ('shop', '{}', 0)"))
        for name, admin in (("root", True), ("keeper", False)):
            who = {"name": name, "token_hash": name, "admin": admin, "roles": {}, "disabled": False}
            tx.change(insert(tables.operator), who | {"created_at": 0})
            tie = {"id": name, "actor": name, "change": "credential.tie", "tenant": "shop", "subject": name}
            tx.change(insert(tables.audit), tie | {"created_at": 0})
            tx.change(text(f"INSERT INTO credential_origin VALUES ('shop', '{name}', 'https://crm.example')"))
        migrations.upgrade(tx.connection)

    database = Database(place)
    try:
        await database.transact(upgrade)
        rows = await database.rows(select(tables.credential_origin))
    finally:
        await database.close()
    assert {row["credential"]: row["by_admin"] for row in rows} == {"root": True, "keeper": False}
