"""A deleted tenant's rows, in every table."""

import asyncio
from functools import partial
from types import SimpleNamespace

import pytest
from sqlalchemy import Boolean, LargeBinary, Text, insert, select, update

from agent_reach.api.deleting import purge, removal
from agent_reach.ledger.retention import Periods
from agent_reach.store import tables, tombstones
from agent_reach.store.tables.base import Json

TABLES = tables.metadata.tables
# Each of these goes in the delete's own commit, or with its file's bytes, by this column.
BY_OTHER_MEANS = {
    "tenant": "name",
    "oauth_consent": "app_id",
    "oauth_access": "consent_id",
    "replaced_save": "id",
}
# No row of these is a tenant's. Totals are hashes, which must outlast it.
NOBODYS = {
    *("revision", "change_log", "data_key", "secret", "filler", "node", "nonce", "file_folder", "operator"),
    *("console_pass", "console_form", "tombstone", "total_sum", "total_entry", "primary_server"),
}
OWNED = {name: table for name, table in TABLES.items() if name not in {*NOBODYS, "file_part"}}


def test_every_table_is_accounted_for():
    dependents = {each.partition(".")[0] for names in purge.DEPENDENTS.values() for each in names}
    assert {name for name, table in OWNED.items() if "tenant" not in table.c} == {
        *dependents,
        *BY_OTHER_MEANS,
    }
    assert {
        name for name in TABLES if any(k.column.table.name == "tenant" for k in TABLES[name].foreign_keys)
    } <= set(removal.SETTINGS)


def fill(tx, name, times=1):
    """A row in each table, in which every text is the tenant's name, so that all refer to each other."""
    for table in (each for each in tables.metadata.sorted_tables if each.name in OWNED):
        blank = {Text: name, Json: {}, Boolean: False, LargeBinary: b""}
        row = {column.name: blank.get(type(column.type), 1) for column in table.c}
        if table is tables.task:
            row |= {"state": "SUCCEEDED", "senders": None, "check_at": None, "updated_at": tx.now}
        row |= {"due_at": None} if table is tables.callback else {}
        tx.change(insert(table), row)
        for number in range(times if table is tables.trace else 0):
            tx.change(insert(table), row | {"id": f"{number}{name}"})


async def test_a_purge_that_is_cut_off_goes_on_and_leaves_only_the_trail_and_other_tenants(
    database, monkeypatch
):
    monkeypatch.setattr(purge, "BATCH", 10)
    monkeypatch.setattr(purge, "_WINDOW", 25)
    stop, deleted_bytes = asyncio.Event(), []

    async def delete_bytes(file_id):
        deleted_bytes.append(file_id)
        if len(deleted_bytes) == 1:
            raise ConnectionError

    services = SimpleNamespace(
        database=database,
        retention=Periods(86400, 86400),
        revision=SimpleNamespace(change=lambda work, *_: database.transact(work)),
        file_store=SimpleNamespace(places={"gone": SimpleNamespace(delete=delete_bytes)}),
        off_limits=SimpleNamespace(files=SimpleNamespace(scratch=None)),
    )

    async def rows():
        return {
            name: [dict(row) for row in await database.rows(select(each))] for name, each in OWNED.items()
        }

    async def go_on(*kinds):
        due = update(tables.tombstone).where(tables.tombstone.c.kind.in_(kinds)).values(due_at=0)
        await database.transact(lambda tx: tx.change(due))
        await purge.go_on(services, stop)
        return {row["kind"]: row["value"] for row in await database.rows(select(tables.tombstone))}

    await database.transact(partial(fill, name="kept", times=20))
    before = await rows()
    await database.transact(partial(fill, name="gone", times=40))
    await database.transact(lambda tx: removal._remove_tenant(services, tx, "gone", [], {}))
    with pytest.raises(ConnectionError):
        await go_on("tenant")
    assert await database.read(partial(tombstones.value_of, id="tenant/gone")) == tombstones.PURGING
    left = await go_on("tenant")
    after = await rows()
    assert len(after.pop("audit")) == len(before.pop("audit")) + 1
    assert after == before
    assert deleted_bytes == ["gone", "gone"]
    assert left["tenant"] is None
    assert await go_on(*left) == {}
