"""Real servers, behind a relay that can lose a reply, and real SQLite. An effect is a committed row."""

import asyncio
import sqlite3
from contextlib import closing
from functools import cache

import psycopg

from tests.connectors.failures.rows import Row
from tests.connectors.manuals import action, register
from tests.connectors.relay import relay_to
from tests.support.services import free_port
from tests.support.upstream import eventually

UNSENT = "connectors/sql opens the transaction, and sends the statement, only after this check has passed."
PG_OPEN = (
    "PostgreSQL's protocol overview: a backend rolls back an open transaction when its connection ends. "
    "No COMMIT was sent, and the manual on CALL says that a procedure cannot commit inside a transaction."
)
PG_COMMIT = (
    "PostgreSQL's xact.c: CommitTransaction checks for a serialization failure before it records the commit, "
    "and an error after that record is a PANIC in RecordTransactionAbort, never an ordinary answer."
)
LITE_OPEN = (
    "sqlite3_close: a connection that is destroyed with a transaction open rolls it back. No COMMIT was run."
)
LITE_COMMIT = "SQLite's fkey.c: a commit fails while the count of deferred violations is above zero."

ADD = "INSERT INTO orders (total) VALUES (1)"
TABLES = """
CREATE TABLE customers (id integer PRIMARY KEY);
CREATE TABLE orders (
    total integer CHECK (total > 0), customer integer REFERENCES customers DEFERRABLE INITIALLY DEFERRED
);
"""
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
SLOW = f"{ENDLESS} INSERT INTO orders (total) SELECT i FROM n WHERE i < 3"
DANGLING = "INSERT INTO orders VALUES (1, 99)"
REFUSED = {"response": {"error_when": "changed == `1`"}}
UNJUDGED = {"response": {"error_when": "abs(rows)"}}


def deferred_trigger(body):
    return f"""
        CREATE FUNCTION late() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON orders INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION late()
    """


def on_postgres(statement=ADD, *, setup="", lose=None, login="postgres", params=None, during=None, **keys):
    async def provoke(scene):
        server = scene.fixture("postgres")
        direct = scene.stack.enter_context(psycopg.connect(_database_of(server), autocommit=True))
        direct.execute(f"DROP SCHEMA public CASCADE; CREATE SCHEMA public; {TABLES} {setup}")
        relay = await scene.stack.enter_async_context(relay_to(server.port))
        if lose:
            relay.lose_reply_after(lose)
        await scene.shop.credential("login", f"{login}:unchecked")
        url = f"postgresql://127.0.0.1:{relay.port}/{direct.info.dbname}"
        connector = {"url": url, "tls": "none", "auth": {"credential": "login"}}
        call = asyncio.create_task(_call(scene, connector, statement, params, keys))
        if during:
            await during(direct)
        reply = await call
        await relay.cut()
        others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state != 'idle'"
        await eventually(lambda: direct.execute(others).rowcount == 1)
        return reply, direct.execute("SELECT count(*) FROM orders WHERE total = 1").fetchone()[0]

    return provoke


@cache
def _database_of(server):
    return server.new_database()


async def skewed(direct):
    """Each transaction reads what the other writes. The test's own commits just before the other."""
    waiting = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
    direct.execute("SELECT pg_advisory_lock(1)")
    await eventually(lambda: direct.execute(waiting).rowcount)
    direct.execute(
        "BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO customers SELECT count(*) FROM orders; COMMIT"
    )
    direct.execute("SELECT pg_advisory_unlock(1)")


def on_sqlite(statement=ADD, *, locked=False, name="shop.db", params=None, **keys):
    async def provoke(scene):
        folder = scene.fixture("tmp_path")
        direct = scene.stack.enter_context(closing(sqlite3.connect(folder / "shop.db", isolation_level=None)))
        direct.executescript(TABLES + "BEGIN EXCLUSIVE" * locked)
        reply = await _call(scene, {"url": f"sqlite://{folder / name}"}, statement, params, keys)
        return reply, direct.execute("SELECT count(*) FROM orders").fetchone()[0]

    return provoke


def on_mariadb(statement=ADD, *, engine, lose=None, **keys):
    """tests/connectors/test_mysql.py has the other ways, on both servers."""

    async def provoke(scene):
        server = scene.fixture("mariadb")
        table = f"CREATE TABLE orders (total int CHECK (total > 0)) ENGINE = {engine}"
        sql = await scene.stack.enter_async_context(server.new_database(table))
        relay = await scene.stack.enter_async_context(relay_to(server.port))
        if lose:
            relay.lose_reply_after(lose)
        await scene.shop.credential("login", "root:")
        url = f"mysql://127.0.0.1:{relay.port}/{sql.name}"
        connector = {"url": url, "tls": "none", "auth": {"credential": "login"}}
        reply = await _call(scene, connector, statement, None, keys)
        return reply, len(await sql("SELECT 1 FROM orders"))

    return provoke


async def _call(scene, connector, statement, params, keys):
    order = action("order", "a", statement=statement, retry={"max": 0}, **keys)
    await register(scene.shop, {"kind": "sql", "actions": [order], **connector})
    return await scene.shop.invoke("order", params, wait=30)


async def nobody_listens(scene):
    await scene.shop.credential("login", "a:b")
    connector = {"url": f"postgresql://127.0.0.1:{free_port()}/shop", "auth": {"credential": "login"}}
    return await _call(scene, connector, ADD, None, {}), 0


def rows(way, counts_as, code, *cases):
    return [Row(way, counts_as, code, provoke, proof) for provoke, proof in cases]


def new_role(name, then=""):
    return f"DROP ROLE IF EXISTS {name}; CREATE ROLE {name} LOGIN; {then};"


NEW_CLERK = new_role("sql_clerk")
EARLY_COMMIT = f"CREATE PROCEDURE early() LANGUAGE plpgsql AS $$ BEGIN {ADD}; COMMIT; END $$"
SKEWED = "INSERT INTO orders (total) SELECT count(*) + 1 FROM customers"
SERIALIZABLE = new_role(
    "sql_strict",
    "ALTER ROLE sql_strict SUPERUSER; ALTER ROLE sql_strict SET default_transaction_isolation = serializable",
) + deferred_trigger("PERFORM pg_advisory_xact_lock(1)")
WITH_PARAM = "INSERT INTO orders (total) VALUES (:a)"
ROWS = [
    *rows(
        "A NUL in text for PostgreSQL, or a number that the database cannot hold",
        "business",
        "invalid_params",
        (on_postgres(WITH_PARAM, params={"a": "1\0"}), UNSENT),
        (on_sqlite(WITH_PARAM, params={"a": 2**63}), LITE_OPEN),
    ),
    *rows(
        "A broken constraint, a value that does not fit, or an exception that a function or trigger raised",
        "business",
        "upstream_rejected",
        (on_postgres(f"{ADD}, (0)"), PG_OPEN),
        (on_postgres(WITH_PARAM, params={"a": "many"}), PG_OPEN),
        (on_postgres(DANGLING), PG_OPEN),
        (on_postgres(setup=deferred_trigger("RAISE 'closed'")), PG_OPEN),
        # OR FAIL keeps the rows before the bad one in the transaction.
        (on_sqlite("INSERT OR FAIL INTO orders (total) VALUES (1), (0)"), LITE_OPEN),
        (on_sqlite(DANGLING), LITE_COMMIT),
    ),
    *rows(
        "`error_when` holds, or reads a `changed` that the database does not count",
        "business",
        "upstream_rejected",
        (on_postgres(**REFUSED), PG_OPEN),
        (on_postgres(f"WITH new AS ({ADD}) SELECT 1", response={"error_when": "changed == `0`"}), PG_OPEN),
        (on_sqlite(**REFUSED), LITE_OPEN),
    ),
    *rows(
        "`error_when` cannot be evaluated",
        "not_done",
        "invalid_result",
        (on_postgres(**UNJUDGED), PG_OPEN),
        (on_sqlite(**UNJUDGED), LITE_OPEN),
    ),
    *rows(
        "No connection or file, or a connection that is lost before `COMMIT`",
        "not_done",
        "upstream_unreachable",
        (nobody_listens, UNSENT),
        (on_postgres(lose=b"INSERT"), PG_OPEN),
        (on_sqlite(name="absent.db"), UNSENT),
    ),
    *rows(
        "The login is refused, or lacks a privilege",
        "not_done",
        "upstream_auth",
        (on_postgres(login="nobody"), UNSENT),
        (on_postgres("INSERT INTO public.orders VALUES (1)", setup=NEW_CLERK, login="sql_clerk"), PG_OPEN),
    ),
    *rows(
        "The statement runs out of time",
        "not_done",
        "timeout",
        (on_postgres(SLOW, timeout=0.5), PG_OPEN),
        (on_postgres(setup=deferred_trigger("PERFORM pg_sleep(20)"), timeout=0.5), PG_OPEN),
        (on_sqlite(SLOW, timeout=0.5), LITE_OPEN),
    ),
    *rows(
        "Any other error before `COMMIT`, a lock that is not freed, or a serialization failure",
        "not_done",
        "upstream_error",
        (on_postgres("CALL early()", setup=EARLY_COMMIT), PG_OPEN),
        (on_postgres(setup=deferred_trigger("RAISE SQLSTATE 'U0001'")), PG_OPEN),
        (on_postgres(SKEWED, setup=SERIALIZABLE, login="sql_strict", during=skewed), PG_COMMIT),
        (on_sqlite("INSERT INTO absent VALUES (1)"), LITE_OPEN),
        (on_sqlite(locked=True), UNSENT),
    ),
    Row("No answer to `COMMIT`", "maybe_done", "upstream_disconnected", on_postgres(lose=b"COMMIT")),
    Row(
        "MySQL: a connection that is lost once the statement was sent",
        "maybe_done",
        "upstream_disconnected",
        on_mariadb(engine="MyISAM", lose=b"\0\0\0\x17"),  # COM_STMT_EXECUTE
    ),
    *rows(
        "MySQL: any failure after a change to a table that cannot roll back",
        "maybe_done",
        "upstream_error",
        (on_mariadb(f"{ADD}, (0)", engine="Aria"), ""),
        (on_mariadb(engine="MyISAM", **REFUSED), ""),
    ),
]
