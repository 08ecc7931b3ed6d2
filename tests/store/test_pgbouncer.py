import asyncio

import psycopg
import pytest
from sqlalchemy import text

from agent_reach.store import overwriting
from agent_reach.store.database import Database, StoreUnavailable
from agent_reach.store.dialects import StoreMisconfigured
from agent_reach.store.migrations import earlier_nodes, migrate
from tests.connectors import manuals
from tests.support.gateway import Gateway, action, new_tenant
from tests.support.pgbouncer import pgbouncer

URL = "AGENT_REACH_DATABASE_URL"
LIMITS = (
    "SELECT current_setting('statement_timeout'), current_setting('lock_timeout'), "
    "current_setting('idle_in_transaction_session_timeout'), current_setting('synchronous_commit')"
)


async def test_a_gateway_lives_behind_transaction_mode(postgres, upstream, own_gateway, tmp_path):
    with pgbouncer(postgres, "transaction") as pooler:
        url, spare = (pooler.url(postgres.new_database()) for _ in "12")
        gateway = own_gateway(env={URL: url})
        async with new_tenant(gateway, upstream) as shop:
            await shop.register(action("pay"))
            # More turns than the driver takes to prepare a statement.
            for turn in range(8):
                calls = [shop.invoke("pay", {"n": n}, idempotency_key=str(n)) for n in [turn, turn + 8] * 2]
                assert all(reply.ok for reply in await asyncio.gather(*calls))
            assert sorted(each.json["n"] for each in upstream.received) == list(range(16))

        file = tmp_path / "backup"
        assert gateway.cli("backup", file, env={URL: url}).returncode == 0
        assert "a gateway is running" in gateway.cli("restore", file, env={URL: url}).stderr
        gateway.stop()
        # The pooler's idle sessions still bear the gateway's name.
        assert "is not empty" in gateway.cli("restore", file, env={URL: url}).stderr
        assert gateway.cli("restore", file, env={URL: spare}).returncode == 0
        with psycopg.connect(spare) as restored:
            assert restored.execute("SELECT count(*) FROM task").fetchone() == (16,)
        assert '"error"' not in gateway.log and "fsync off" in gateway.log


@pytest.mark.parametrize("mode", ["session", "transaction", None])
async def test_the_limits_hold_and_nothing_is_left_for_other_clients(postgres, mode):
    direct = postgres.new_database()
    with psycopg.connect(direct, autocommit=True) as admin, pgbouncer(postgres, mode or "session") as pooler:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET synchronous_commit = local")
        admin.execute("CREATE TABLE notes (note text)")
        database = Database(url := pooler.url(direct) if mode else direct)
        for _ in range(7):
            read = await database.read(lambda connection: connection.execute(text(LIMITS)).one())
            assert read == ("8s", "3s", "5s", "on")
            assert await database.transact(lambda tx: tx.run(LIMITS).fetchone()) == (
                "8s",
                "250ms",
                "5s",
                "on",
            )
        prepared = text("SELECT count(*) AS n FROM pg_prepared_statements")
        assert bool((await database.rows(prepared))[0]["n"]) == (mode is None)

        def rewrite(connection):
            return overwriting.Overwriter(database, [], 0)._rewrite_table("notes", connection)

        file = "SELECT pg_relation_filenode('notes')"
        with admin.transaction():
            before = admin.execute(file + " FROM (SELECT count(*) FROM notes) AS held").fetchone()
            with pytest.raises(StoreUnavailable):
                await database.read(rewrite)
        assert await database.read(rewrite) and admin.execute(file).fetchone() != before

        with psycopg.connect(url) as other:
            assert other.execute(LIMITS).fetchone() == ("0", "0", "0", "local")
        await database.close()


async def test_an_earlier_release_is_seen_under_the_name_that_the_url_gives(postgres, monkeypatch):
    monkeypatch.setattr(earlier_nodes, "_PATIENCE", 0)
    monkeypatch.setattr(earlier_nodes, "_QUIET", 600)
    with pgbouncer(postgres, "session") as pooler:
        url = pooler.url(postgres.new_database()) + "?application_name=ours"
        database = Database(url)
        with psycopg.connect(url, autocommit=True) as earlier:
            earlier.execute("CREATE TABLE alembic_version AS SELECT '0001' AS version_num")
            with pytest.raises(StoreMisconfigured, match="an earlier release"):
                await database.transact(migrate)
        await database.close()


def test_statement_mode_is_refused_at_the_start(postgres, tmp_path):
    with pgbouncer(postgres, "statement") as pooler:
        ran = Gateway(tmp_path).cli(
            "serve", "--port", 0, "--admin-port", 0, env={URL: pooler.url("/postgres")}
        )
    assert ran.returncode == 1 and "set its pool_mode to transaction or session" in ran.stderr


@pytest.mark.parametrize("mode", ["session", "transaction", "statement"])
async def test_an_sql_connector_works_through_it_or_does_nothing(shop, postgres, mode):
    direct = postgres.new_database()
    await shop.credential("login", "postgres:unchecked")
    with psycopg.connect(direct, autocommit=True) as admin, pgbouncer(postgres, mode) as pooler:
        admin.execute("CREATE TABLE orders (items int[])")
        # A list has the statement described before it is run.
        add = manuals.action("add", "items", statement="INSERT INTO orders VALUES (:items)")
        place = {"url": pooler.url(direct).replace("postgres@", ""), "tls": "none"}
        await manuals.register(
            shop, {"kind": "sql", "actions": [add], "auth": {"credential": "login"}} | place
        )
        replies = await asyncio.gather(*(shop.invoke("add", {"items": [n]}) for n in range(3)))
        rows = admin.execute("SELECT items[1] FROM orders ORDER BY 1").fetchall()
    if mode == "statement":
        assert not rows and {reply.status for reply in replies} == {"system_error"}
        assert "set its pool_mode" in replies[0].error.message
    else:
        assert rows == [(0,), (1,), (2,)] and all(reply.ok for reply in replies)
