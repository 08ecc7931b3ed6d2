"""What is stored comes under the key that seals, whatever else happens to the rows meanwhile."""

import asyncio
from functools import partial

import psycopg
import pytest
from cryptography.exceptions import InvalidTag
from sqlalchemy import Text, delete, insert, select, update
from sqlalchemy.exc import DBAPIError

from agent_reach.credentials import keyring as keyring_module
from agent_reach.protocol.replies import Refusal
from agent_reach.store import dialects, overwriting, resealing, tables
from agent_reach.store.audit import Audit
from agent_reach.store.cipher import Cipher
from agent_reach.store.resealing import Resealer
from agent_reach.store.sealed import BY_TABLE, opened_row, sealed_row
from tests.support.sealing import files_of, open_keys

evidence = tables.evidence
# Every column of text that is not sealed: names, ids, states, hashes and what operators have configured.
CLEAR = """
    audience barred voter
    id tenant name app_id action version version_id connector kind state status code effect lane key subject
    task_id run_id trace_id traceparent session_id user_id fingerprint question senders finding place claim
    actor change author operator manifest release rules roles scopes connectors callback_origins allow_from
    credential origin document salt cron timezone api_key_hash token_hash secret_hash public_key grain mode
    client client_id consent_id title redirect_uris code_hash family_hash refresh_hash token_hash
    app_key last_code person app_ids
    key_hash answer file_id user user_key idp groups awaited_user
    generation untold sum_id session fact value
    host lock ended_by open_breakers data_key master wrapped handover resealing zeros changed cluster
"""


def test_every_column_of_text_is_sealed_or_known_to_hold_no_data_of_a_call():
    unsealed = {
        column.name
        for name, table in tables.metadata.tables.items()
        for column in table.columns
        if isinstance(getattr(column.type, "impl", column.type), Text)
        and column.name not in [each.name for each in BY_TABLE.get(name, ())]
    }
    assert unsealed - set(CLEAR.split()) == set()


def test_a_value_opens_only_in_its_own_place_and_no_nonce_comes_twice():
    one, other = Cipher({"k": bytes(32)}), Cipher({"k": bytes(32)})
    sealed = [one.seal("x", "here") for _ in range(1000)]
    assert len({each.rpartition(":")[2][:16] for each in sealed}) == 1000
    assert {other.unseal(each, "here") for each in sealed} == {"x"}
    with pytest.raises(InvalidTag):
        other.unseal(sealed[0], "there")


@pytest.fixture
async def keyring(database, monkeypatch):
    monkeypatch.setattr(keyring_module, "SPREAD", 0)
    for name in ("GRACE", "_REST"):
        monkeypatch.setattr(resealing, name, 0)
    return await open_keys(database, "m" * 32)


def row_of(number, detail):
    return {"id": f"{number:032x}", "task_id": "t", "finding": "found", "detail": detail, "created_at": 0}


async def as_after_an_upgrade(database, count):
    """Rows in the clear, and pages that were freed with their rows still in them."""

    def fill(tx):
        if sqlite := dialects.is_sqlite(tx.connection):
            tx.run("PRAGMA secure_delete=OFF")
        rows = [row_of(n, f'{{"said":"CLEAR-{n}-{"x" * (n % 7 * 50)}"}}') for n in range(3 * count)]
        tx.connection.execute(insert(evidence), rows)
        tx.change(delete(evidence).where(evidence.c.id >= f"{count:032x}"))
        tx.change(update(tables.data_key).values(resealing=None))
        if sqlite:
            tx.run("PRAGMA secure_delete=ON")

    await database.transact(fill)


async def finish(keyring, *resealers):
    async with asyncio.timeout(60):
        while (progress := await keyring.resealing())["stage"] != "done":
            await asyncio.gather(*(each.turn() for each in resealers))
    return progress


async def details(database):
    rows = await database.rows(select(evidence).order_by(evidence.c.id))
    assert all(row["detail"].startswith(f"${database.cipher.sealing}:") for row in rows)
    return [opened_row(database.cipher, evidence, row)["detail"] for row in rows]


async def test_two_processes_seal_each_row_once_and_leave_nothing_in_the_files(database, keyring, place):
    await as_after_an_upgrade(database, 350)
    await database.read(lambda c: c.exec_driver_sql("ANALYZE").close())
    assert files_of(place).count(b"CLEAR-") >= 350

    progress = await finish(keyring, Resealer(database, "salt"), Resealer(database, "salt"))

    assert (progress["rows"], progress["too_large_to_rewrite"]) == (350, ())
    assert [each["said"].split("-")[1] for each in await details(database)] == list(map(str, range(350)))
    assert files_of(place).count(b"CLEAR-") == 0


async def test_what_is_too_large_to_rewrite_is_named_and_sqlite_clears_it_in_steps(
    database, keyring, place, monkeypatch
):
    monkeypatch.setattr(overwriting, "MAX_REWRITTEN", 0)
    await as_after_an_upgrade(database, 2000)

    progress = await finish(keyring, Resealer(database, "salt"))

    assert "evidence" in progress["too_large_to_rewrite"] and len(await details(database)) == 2000
    left = files_of(place).count(b"CLEAR-")
    if await database.read(dialects.is_sqlite):
        # At most what is in the gaps of the few pages that were never freed.
        assert left < 40 and not await database.rows(select(tables.filler))
    else:
        with psycopg.connect(place, autocommit=True) as connection:
            connection.execute("VACUUM FULL")
        assert left > 0 == files_of(place).count(b"CLEAR-")


async def test_a_row_that_changes_meanwhile_keeps_its_change_and_a_successor_goes_on(
    database, keyring, monkeypatch
):
    await as_after_an_upgrade(database, 250)
    first, transact = Resealer(database, "salt"), database.transact

    async def interfering(work):
        changes = work.args[0].changes if isinstance(work, partial) and work.args else []
        number = int(changes[0][0]["id"], 16) if changes else None
        if number == 0:
            newer = sealed_row(database.cipher, evidence, row_of(0, {"said": "newer"}))
            await transact(lambda tx: tx.change(update(evidence).where(evidence.c.id == newer["id"]), newer))
        elif number == 200:
            raise InterruptedError
        return await transact(work)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(database, "transact", interfering)
        patch.setattr(resealing, "_SILENCE", 0)
        await finish(keyring, first)
    halfway = await keyring.resealing()
    assert (halfway["table"], halfway["rows"]) == ("evidence", 199)

    assert (await finish(keyring, Resealer(database, "salt")))["rows"] == 249
    assert (await details(database))[0] == {"said": "newer"}


async def test_a_key_that_was_wrapped_anew_leaves_no_earlier_copy_in_the_files(database, keyring, place):
    await (resealer := Resealer(database, "salt")).turn()
    [before] = await database.rows(select(tables.data_key))
    assert before["wrapped"].encode() in files_of(place)
    await keyring.rotate_master_key()
    await finish(keyring, resealer)
    assert before["wrapped"].encode() not in files_of(place)


async def test_a_key_is_not_retired_while_a_silent_node_may_have_sealed_with_it(database, keyring):
    old, resealer = Cipher(keyring._keys), Resealer(database, "salt")
    await database.transact(partial(Audit(None, "t", change="task.resolve").keep, after={"reason": "seen"}))
    node = {"id": "far", "beats": 1, "started_at": 1, "seen_at": 1, "data_key": old.sealing}
    await database.transact(lambda tx: tx.change(insert(tables.node), node))
    await keyring.rotate_data_key()
    assert (await finish(keyring, resealer))["nodes_behind"] == ["far"]
    with pytest.raises(Refusal, match="Node far may still seal"):
        await keyring.retire(old.sealing)

    def thaw(tx):
        tx.change(insert(evidence), sealed_row(old, evidence, row_of(1, {"said": "late"})))
        tx.change(
            insert(tables.notice), {"task_id": "t", "round": 1, "sealed": "$gone:AAAA", "created_at": 0}
        )
        tx.change(update(tables.node).values(data_key=tx.cipher.sealing))

    await database.transact(thaw)
    with pytest.raises(Refusal, match="Rows may still be sealed"):
        await keyring.retire(old.sealing)
    assert (await finish(keyring, resealer))["unreadable_rows"] == 1
    await keyring.retire(old.sealing)

    await open_keys(database, "m" * 32)
    assert await details(database) == [{"said": "late"}]
    trail = [opened_row(database.cipher, tables.audit, row) for row in await database.newest(tables.audit, 9)]
    assert trail[-1]["after"] == {"reason": "seen"}
    with pytest.raises(DBAPIError, match="append-only"):
        await database.transact(lambda tx: tx.change(update(tables.audit).values(after=None)))
