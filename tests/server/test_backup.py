"""Backups, restores and moves, judged by what the outside system receives."""

import gzip
import io
import json
import os
import sqlite3
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from unittest import mock

import psycopg
import pytest

from agent_reach.server import backup
from agent_reach.store import archive, copying
from agent_reach.store.copying import CannotCopy
from agent_reach.store.dialects import APPLICATION
from agent_reach.store.tables import metadata
from tests.support.gateway import Gateway, action, new_tenant
from tests.support.upstream import Gate, eventually
from tests.workflows.flows import flow, open_shop, paths, step

ONE_AT_A_TIME = {"AGENT_REACH_TASK_CONCURRENCY": "1"}
PROBE = {"action": "find", "params": "{n: params.n}", "applied": "data.found", "settle_after": 0}


@contextmanager
def settings(home, **more):
    named = {f"AGENT_REACH_{name.upper()}": str(value) for name, value in (more | {"home": home}).items()}
    with mock.patch.dict(os.environ, named):
        yield


def key_of(gateway):
    return (gateway.home / "master.key").read_text()


def contents(place):
    with copying.snapshot(place) as (_, parts):
        return {part.table: sorted(map(tuple, part.rows), key=repr) for part in parts}


def with_a_slot_due(data):
    """As if the backup had been made before the last new year."""

    def earlier(part):
        at = part.columns.index("next_at")
        return replace(part, rows=([*row[:at], row[at] - 400 * 86400, *row[at + 1 :]] for row in part.rows))

    with archive.read(io.BytesIO(data)) as (label, parts):
        changed = (earlier(part) if part.table == "schedule" else part for part in parts)
        archive.write(file := io.BytesIO(), label, changed)
    return file.getvalue()


def printed(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def state_of(shop, reply, *states):
    async def reached():
        task = await shop.task(reply.task_id)
        return task["state"] in states and task

    return await eventually(reached, within=60)


async def test_what_was_unfinished_in_a_backup_is_reconciled_and_never_sent(
    own_gateway, database_env, upstream, postgres, tmp_path
):
    """Each kind of database is restored into the other."""
    old = own_gateway(env=database_env | ONE_AT_A_TIME)
    async with new_tenant(old, upstream) as shop:
        await open_shop(
            shop,
            action("find", "GET"),
            action("look", "GET"),
            action("pay", reconcile=PROBE),
            action("mail"),
            action("refund", approval=True),
            action("put", effect="idempotent", approval=True, reconcile=PROBE | {"on_mismatch": "retry"}),
        )
        await flow(shop, step("a"), step("b"))
        upstream.on("/find", lambda asked: {"found": asked.query["n"] == "1"})
        upstream.on("/pay", gate := Gate())
        await shop.invoke("mail", {"to": "张三"}, idempotency_key="done")
        running = await shop.invoke("pay", {"n": 1}, mode="async")
        await upstream.arrival(path="/pay")
        queued = await shop.invoke("mail", mode="async", callback_url=f"{upstream.url}/hook")
        read = await shop.invoke("look", mode="async")
        approved = await shop.invoke("refund", wait=0, idempotency_key="refund")
        rejected = await shop.invoke("put", {"n": 2}, wait=0)
        run = await shop.invoke("flow", mode="async")

        yearly = {"name": "yearly", "app": "agent", "action": "a", "cron": "0 0 1 1 *", "timezone": "UTC"}
        await shop.admin("POST", "schedules", yearly | {"tenant": shop.name})

        file = tmp_path / "monday.backup"
        assert printed(old.cli("backup", file, "--json", env=database_env))["rows"] > 10
        assert file.stat().st_mode & 0o777 == 0o600
        gate.open()
        await shop.admin("POST", f"approvals/{approved.task_id}/approve", {})
        await shop.admin("POST", f"approvals/{rejected.task_id}/reject", {})
        for reply in (running, queued, approved, run):
            await state_of(shop, reply, "SUCCEEDED")
        old.stop()
        upstream.received.clear()

        env = {"AGENT_REACH_MASTER_KEY": database_env.get("AGENT_REACH_MASTER_KEY") or key_of(old)}
        env |= {} if database_env else {"AGENT_REACH_DATABASE_URL": postgres.new_database()}
        shop.gateway = new = Gateway(tmp_path, env=env | {"AGENT_REACH_ADMIN_TOKEN": old.admin_token})
        file.write_bytes(with_a_slot_due(file.read_bytes()))
        restored = printed(new.cli("restore", file, "--json", env=env))
        assert restored["writes_in_doubt"] >= 5 and restored["skipped_schedules"] == [f"{shop.name}/yearly"]
        new.start()
        try:
            for reply in (queued, approved, run):
                error = (await state_of(shop, reply, "UNKNOWN"))["result"]["error"]
                assert (error["code"], error["retryable"]) == ("restored", False)
            await state_of(shop, running, "SUCCEEDED")
            await state_of(shop, read, "SUCCEEDED")
            assert (await state_of(shop, rejected, "FAILED"))["result"]["error"]["code"] == "not_applied"
            await upstream.arrival(path="/hook")
            assert upstream.at("/hook")[0].json["state"] == "UNKNOWN"
            assert (await shop.invoke("mail", {"to": "张三"}, idempotency_key="done")).replayed
            assert (await shop.invoke("refund", idempotency_key="refund")).status == "unknown"
            assert (await shop.invoke("mail")).error.code == "duplicate_write"
            [kept] = await shop.admin("GET", "schedules", tenant=shop.name)
            assert kept["next_at"] > time.time() and kept["last_run"] is None
            alerts = await shop.admin("GET", "alerts", tenant=shop.name)
            assert "approval_requested" not in {alert["kind"] for alert in alerts}
        finally:
            new.stop()
        assert set(paths(shop)) == {"find", "look", "hook"}


async def test_a_move_loses_nothing_and_doubts_nothing(own_gateway, upstream, postgres):
    gateway, url = own_gateway(), postgres.new_database()
    async with new_tenant(gateway, upstream) as shop:
        await open_shop(shop, b={"approval": True})
        await flow(shop, step("a"), step("b"), step("c"))
        run = await shop.invoke("flow", {"note": "甲\0"}, mode="async", session_id="会话")
        [held] = await eventually(lambda: shop.admin("GET", "approvals", tenant=shop.name))
        with settings(gateway.home, database_url=url), pytest.raises(CannotCopy, match="stop it first"):
            backup.move()
        gateway.kill()
        before = contents(gateway.home / "gateway.db")

        gateway.env = {"AGENT_REACH_DATABASE_URL": url}
        moved = printed(gateway.cli("move", "--json", env=gateway.env))
        after = contents(url)
        assert moved["rows"] == sum(map(len, before.values())) and set(after) == set(metadata.tables)
        assert len(set(after.pop("audit")) - set(before.pop("audit"))) == 1
        assert after == before and not (gateway.home / "gateway.db").exists()
        assert contents(gateway.home / "moved.db")["task"] == before["task"]
        # On a port that is taken, so that it ends either way.
        forgetful = gateway.cli("serve", "--port", postgres.port)
        assert "set AGENT_REACH_DATABASE_URL" in forgetful.stderr

        gateway.start()
        await shop.admin("POST", f"approvals/{held['task_id']}/approve", {})
        await state_of(shop, run, "SUCCEEDED")
        assert paths(shop) == ["a", "b", "c"]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A stopped gateway, and its backup."""
    gateway, file = Gateway(tmp_path_factory.mktemp("source")).start(), io.BytesIO()
    gateway.stop()
    with settings(gateway.home):
        backup.back_up(file)
    return gateway, file.getvalue()


def test_a_move_cut_off_after_its_commit_leaves_one_database_to_serve_from(own_gateway, postgres):
    gateway, url = own_gateway(), postgres.new_database()
    gateway.kill()
    with settings(gateway.home, database_url=url):
        with (
            mock.patch("pathlib.Path.rename", side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            backup.move()
        with pytest.raises(CannotCopy, match="not empty"):
            backup.move()
    # On a port that is taken, so that it ends either way.
    assert "was cut off" in gateway.cli("serve", "--port", postgres.port).stderr

    gateway.env = {"AGENT_REACH_DATABASE_URL": url}
    gateway.start()


def test_a_refused_restore_leaves_the_target_ready_for_another(sound, database_env, tmp_path):
    gateway, whole = sound
    text, url = gzip.decompress(whole), database_env.get("AGENT_REACH_DATABASE_URL", "")

    def restore(data, key=None):
        with settings(tmp_path, database_url=url, master_key=key_of(gateway) if key is None else key):
            return backup.restore(io.BytesIO(data))

    flipped = [whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :] for at in (60, len(whole) // 2, -6)]
    for data in (b"", b"name: crm", whole[:-1], whole[:400], gzip.compress(text[:-4]), whole * 2, *flipped):
        with pytest.raises(CannotCopy, match="cut short, damaged"):
            restore(data)
    with pytest.raises(CannotCopy, match="upgrade Agent-Reach"):
        restore(gzip.compress(text.replace(b'"schema":"0', b'"schema":"9')))
    with pytest.raises(CannotCopy, match="another master key, local:"):
        restore(whole, "x" * 32)
    with pytest.raises(CannotCopy, match="master key is missing"):
        restore(whole, "")
    assert restore(whole)["writes_in_doubt"] == 0
    with pytest.raises(CannotCopy, match=r"is not empty|is running"):
        restore(whole)


def test_a_target_that_a_gateway_runs_on_is_refused(sound, gateway, postgres, tmp_path):
    with settings(gateway.home), pytest.raises(CannotCopy, match="a gateway is running"):
        backup.restore(io.BytesIO(sound[1]))
    url = postgres.new_database()
    with (
        psycopg.connect(url, application_name=APPLICATION),
        settings(tmp_path, database_url=url),
        pytest.raises(CannotCopy, match="stop every node"),
    ):
        backup.restore(io.BytesIO(sound[1]))


def test_a_backup_is_of_one_moment(sound, database_env, tmp_path):
    url = database_env.get("AGENT_REACH_DATABASE_URL", "")
    with settings(tmp_path, database_url=url, master_key=key_of(sound[0])):
        backup.restore(io.BytesIO(sound[1]))
    place, file = url or tmp_path / "gateway.db", io.BytesIO()
    with copying.snapshot(place) as (label, parts):
        with closing(psycopg.connect(url) if url else sqlite3.connect(place)) as writer:
            writer.execute("INSERT INTO secret VALUES ('later', '')")
            writer.commit()
        archive.write(file, label, parts)
    assert b'"later"' not in gzip.decompress(file.getvalue())
    assert ("later", "") in contents(place)["secret"]


def test_a_failed_backup_leaves_no_file_and_replaces_none(sound, tmp_path):
    (kept := tmp_path / "kept").write_text("earlier")
    with settings(sound[0].home), pytest.raises(CannotCopy, match="choose another name"):
        backup.back_up_to(kept)
    with settings(tmp_path), pytest.raises(CannotCopy, match="set AGENT_REACH_HOME"):
        backup.back_up_to(tmp_path / "other")
    assert list(tmp_path.iterdir()) == [kept] and kept.read_text() == "earlier"


def test_a_file_that_appears_during_a_backup_is_not_replaced(sound, tmp_path):
    def write(*_):
        return file.write_text("another")

    file = tmp_path / "monday.backup"
    with (
        settings(sound[0].home),
        mock.patch.object(archive, "write", write),
        pytest.raises(CannotCopy, match="choose another name"),
    ):
        backup.back_up_to(file)
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "another"


def test_a_database_that_cannot_hold_all_text_is_refused_by_name(sound, postgres, tmp_path):
    def restore_into(encoding):
        name = f"in_{encoding}".lower()
        with psycopg.connect(postgres.url(), autocommit=True) as server:
            server.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
        with settings(tmp_path, database_url=postgres.url(name), master_key=key_of(sound[0])):
            backup.restore(io.BytesIO(sound[1]))

    for encoding in ("SQL_ASCII", "LATIN1"):
        with pytest.raises(CannotCopy, match=f"{encoding}.*--encoding UTF8"):
            restore_into(encoding)


def test_every_column_is_of_a_kind_that_a_backup_carries():
    for table in metadata.tables.values():
        assert table.autoincrement_column is None, "a restore sets no sequence"
        kinds = {getattr(column.type, "impl_instance", column.type).python_type for column in table.columns}
        # The parts of files travel in base64.
        assert kinds <= ({str, int, bytes} if table.name == "file_part" else {str, int, float, bool}), (
            table.name
        )
