"""The `sql` kind on real MySQL and MariaDB. Each test is a table of cases, as a server is slow to start."""

import asyncio
import json
import re
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from decimal import Decimal
from types import SimpleNamespace

import pytest

from agent_reach.connectors.base import Failure, Unread
from agent_reach.connectors.kinds import load_manifest
from agent_reach.connectors.sql import manifest as sql_manifest
from agent_reach.connectors.sql.statement import parse
from tests.connectors.last_step import opened
from tests.connectors.manuals import action, documented, health, register
from tests.connectors.relay import relay_to
from tests.support.gateway import AdminRefused
from tests.support.services import free_port
from tests.support.traces import request_of
from tests.support.upstream import eventually

ORDERS = """CREATE TABLE orders (
    id serial, customer varchar(40) NOT NULL DEFAULT '', total decimal(30, 2), code int,
    CONSTRAINT positive CHECK (total > 0), UNIQUE KEY one_code (code)
)"""
ADD = "INSERT INTO orders (total) VALUES (1)"
LOCK_WAITS = "SHOW GLOBAL STATUS WHERE Variable_name = 'Innodb_row_lock_current_waits' AND Value > 0"
ROOT = {"credential": "login", "username": "root"}
REJECTED, IN_DOUBT = ("business", "upstream_rejected"), ("maybe_done", "upstream_error")
FAILED, TIMEOUT = ("not_done", "upstream_error"), ("not_done", "timeout")


@pytest.fixture(scope="module", params=["mariadb", "mysql"])
def server(request):
    return request.getfixturevalue(request.param)


@asynccontextmanager
async def connected(port, sql, secret="", **keys):
    """Gives a function that calls any statement through one connector, and so one pool."""
    url = f"mysql://127.0.0.1:{port}/{sql.name}"
    document = {"kind": "sql", "url": url, "tls": "none", "auth": ROOT} | keys
    first = document | {"actions": [action("a", statement="SELECT 1")]}
    async with opened(first, {}, secret=secret) as (connector, invocation):

        async def call(statement, params=None, seconds=30, **keys):
            params = params or {}
            spec = sql_manifest.MysqlAction.model_validate(action("a", *params, statement=statement, **keys))
            call.last = replace(invocation, action=spec, params=params, deadline=time.monotonic() + seconds)
            outcome = await connector.call(call.last)
            outcome = outcome.read() if isinstance(outcome, Unread) else outcome
            call.failure = outcome
            return (outcome.certainty, outcome.code) if isinstance(outcome, Failure) else outcome.data

        yield call


async def count(sql, source="orders"):
    return (await sql(f"SELECT count(*) FROM {source}"))[0][0]


async def sleepers(sql):
    return await count(sql, "information_schema.PROCESSLIST WHERE STATE = 'User sleep' AND DB = DATABASE()")


async def test_through_a_gateway(shop, server):
    password = "pässwörd:密码"
    async with server.new_database(ORDERS) as sql:
        await sql(f"CREATE USER clerk@localhost IDENTIFIED BY '{password}' REQUIRE SSL")
        await sql("GRANT SELECT, INSERT ON orders TO clerk@localhost")
        await shop.credential("orders-login", f"clerk:{password}")
        manifest = documented("sql", 1)
        manifest["actions"] += [
            action("echo", statement=f"SELECT '{password}' AS it", effect="read"),
            action("clear", statement="DELETE FROM orders"),
            action("undone", statement=ADD, response={"error_when": "changed == `1`"}),
        ]
        egress = {"ca": server.ca, "addresses": ["127.0.0.1"]}
        keys = {"name": "it", "url": f"mysql://localhost:{server.port}/{sql.name}", "egress": egress}
        await register(shop, manifest | keys | {"health_check": {}})
        customer, total = "李雷😀\\'); DROP TABLE orders; --", "12345678901234567890.10"
        reply = await shop.invoke("order.create", {"customer": customer, "total": total})
        assert reply.data == {"changed": 1, "inserted_id": 1, "truncated": False, "rows": []}, reply
        reply = await shop.invoke("order.list", {"customer": customer})
        assert reply.data == {"truncated": False, "rows": [{"id": 1, "total": total}]}
        assert (await request_of(shop, reply))["headers"][":customer"] == customer
        assert (await shop.invoke("echo")).data["rows"] == [{"it": "[redacted]"}]
        error = (await shop.invoke("clear")).error
        assert error.code == "upstream_auth" and "clerk" not in error.message
        assert (await shop.invoke("undone")).status == "business_error"
        assert (await count(sql), await health(shop)) == (1, "ok")

        tls = {"tls": "required", "egress": egress, "url": keys["url"], "auth": {"credential": "login"}}
        await sql("CREATE USER plain@localhost IDENTIFIED BY 'pw'")
        for secret, changes, said in [
            (f"clerk:{password}", {"egress": {"addresses": ["127.0.0.1"]}}, "not trusted"),
            (f"clerk:{password}", {"url": keys["url"].replace("localhost", "127.0.0.1")}, "not trusted"),
            (f"clerk:{password}", {"tls": "none", "egress": {"addresses": ["127.0.0.1"]}}, "did not accept"),
            ("clerk:wrong", {}, "did not accept"),
            ("root:", {"url": keys["url"] + "x"}, "no database"),
            (f"clerk:{password}", {"url": keys["url"] + "x"}, "Check the database's name"),
        ]:
            async with connected(server.port, sql, secret, **tls | changes) as call:
                assert (await call(ADD))[0] == "not_done" and said in call.failure.message, call.failure
        # MySQL's first login without TLS goes by the server's RSA key.
        await sql("GRANT SELECT ON orders TO plain@localhost")
        async with connected(server.port, sql, "plain:pw", auth={"credential": "login"}) as call:
            assert (await call("SELECT 1 AS a", effect="read"))["rows"] == [{"a": 1}]


async def test_values_go_in_and_come_back_exactly(server):
    cases = [
        ("decimal(65, 30)", Decimal("1234567890123456789012345.000000000000000000000000000001"), str),
        ("decimal(5, 2)", 19.9, "19.90"),
        ("decimal(30)", 10**29, str),
        ("bigint unsigned", 2**64 - 1, None),
        ("bigint", -(2**63), None),
        ("mediumint", -5, None),
        ("boolean", True, 1),
        ("year", 2024, None),
        ("float", 0.1, None),
        ("double", 1.5e300, None),
        ("date", "2024-02-29", None),
        ("date", "0000-00-00", None),
        ("datetime", "0000-00-00 00:00:00", "0000-00-00T00:00:00"),
        ("datetime(6)", "2024-02-29T01:02:03.000400", None),
        ("timestamp NULL", "2024-02-29T00:00:00", None),
        ("time(6)", "-837:59:58.500000", None),
        ("time", "00:00:00", None),
        ("json", {"名": [1, None, 2**63]}, None),
        ("json", [], None),
        ("bit(10)", 513, None),
        ("varbinary(4)", "a\0", "YQA="),
        ("text COLLATE utf8mb4_bin", "😀\0" + "长" * 300, None),
        ("text", "", None),
        ("text", "\\' OR 1=1 -- %s %(a)s :p0 ? `", None),
        ("text CHARSET gbk", "縗' OR '中文", None),
        ("enum('a', 'b')", "b", None),
        ("int", None, None),
    ]
    params = {f"p{at}": case[1] for at, case in enumerate(cases)}
    expected = {
        f"p{at}": sent if back is None else str(sent) if back is str else back
        for at, (_, sent, back) in enumerate(cases)
    }
    table = f"CREATE TABLE t ({', '.join(f'p{at} {case[0]}' for at, case in enumerate(cases))})"
    modes = ["", "NO_BACKSLASH_ESCAPES,ANSI"] + ["ORACLE,EMPTY_STRING_IS_NULL"] * server.is_mariadb
    async with server.new_database(table) as sql, connected(server.port, sql) as call:
        try:
            await sql("SET GLOBAL character_set_client = gbk, GLOBAL character_set_results = latin1")
            for mode in modes:
                await sql(f"SET GLOBAL sql_mode = '{mode}'; DELETE FROM t")
                await call("SELECT 1")  # A connection takes the server's settings anew after each call.
                assert (await call(f"INSERT INTO t VALUES (:{', :'.join(params)})", params))["changed"] == 1
                assert (await call("SELECT * FROM t", effect="read"))["rows"] == [expected]
                text = "SELECT 'it\\'s :a 5%?' AS `:a`, :a AS b, 1--:n AS b /* :a ' */ # :a '\n -- :a"
                assert (await call(text, {"a": "\\", "n": 1}))["rows"] == [
                    {":a": "it's :a 5%?", "b": "\\", "b_2": 2}
                ]
                for cut in ["(p5) VALUES (99999999)", "(p20) VALUES ('toolong')", "(p24) VALUES ('😀')"]:
                    for verb in ("INSERT", "INSERT IGNORE"):
                        assert await call(f"{verb} INTO t {cut}") == REJECTED, (mode, verb, cut)
                assert await count(sql, "t") == 1
        finally:
            await sql("SET GLOBAL sql_mode = DEFAULT")
            await sql("SET GLOBAL character_set_client = utf8mb4, GLOBAL character_set_results = utf8mb4")
        found = "SELECT p5 FROM t WHERE p24 = :a LIMIT :n"
        assert (await call(found, {"a": params["p24"], "n": 1}, effect="read"))["rows"] == [{"p5": -5}]
        # Left alone, both would have the number 0 equal every text.
        for condition in ["p23 = :a", "p24 IN (:a, :a)"]:
            outcome = await call(f"DELETE FROM t WHERE {condition}", {"a": 0})
            assert outcome == REJECTED if server.is_mariadb else outcome["changed"] == 0
        assert await call("SELECT 1 FROM t WHERE p5 = :a", {"a": "-5x"}, effect="read") == REJECTED
        assert await call("SELECT :a", {"a": Decimal("0." + "1" * 31)}) == ("business", "invalid_params")
        await call("UPDATE t SET p0 = p0 + :a", {"a": 0.1})
        assert await sql("SELECT p0 FROM t") == [(Decimal(expected["p0"].replace(".0", ".1")),)]
        listed = "SELECT p5 FROM t WHERE JSON_CONTAINS(:ids, JSON_ARRAY(p5))"
        assert [len((await call(listed, {"ids": ids}))["rows"]) for ids in ([1, -5], [5], [])] == [1, 0, 0]


async def test_counts_caps_and_refusals(server):
    setup = [
        ORDERS,
        "CREATE TABLE flat (n int) ENGINE = MyISAM",
        "CREATE FUNCTION sneak() RETURNS int BEGIN INSERT INTO flat VALUES (1); RETURN 1; END",
        f"CREATE PROCEDURE early() BEGIN {ADD}; COMMIT; END",
        f"CREATE PROCEDURE ddl() BEGIN {ADD}; CREATE TABLE more (n int); END",
        f"CREATE PROCEDURE escape() BEGIN START TRANSACTION READ WRITE; {ADD}; COMMIT; END",
        f"CREATE PROCEDURE closed() BEGIN {ADD}; SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = '关门'; END",
        f"CREATE PROCEDURE fine(n int) BEGIN {ADD}; SELECT n; SELECT 2; END",
    ]
    digits = "(" + " UNION ".join(f"SELECT {n} AS n" for n in range(10)) + ")"
    many = "SELECT a.n FROM " + ", ".join(f"{digits} {name}" for name in "abcde")
    async with server.new_database(*setup) as sql, connected(server.port, sql) as call:
        for statement in [
            ADD,
            "SELECT sneak()",
            "INSERT INTO flat VALUES (1)",
            "CALL fine(1)",
            "CALL escape()",
        ]:
            assert await call(statement, effect="read") == FAILED, statement
        for statement, outcome, details in [
            ("CALL early()", FAILED, None),
            ("CALL ddl()", FAILED, None),
            ("CALL closed()", REJECTED, {"sqlstate": "45000"}),
            ("INSERT INTO absent VALUES (1)", FAILED, None),
            ("SELECT id FROM orders a, orders b", FAILED, None),
            (f"{ADD}, (0)", REJECTED, {"constraint": "positive"}),
            (
                "INSERT INTO orders (code) VALUES (1), (1)",
                REJECTED,
                {"sqlstate": "23505", "constraint": "one_code"},
            ),
        ]:
            assert await call(statement) == outcome, call.failure
            assert (details or {}).items() <= call.failure.details.items() and not call.last.may_have_left
        assert (await count(sql), await count(sql, "flat")) == (0, 0)

        assert await call("CALL fine(:n)", {"n": 7}) == {"truncated": True, "rows": [{"n": 7}]}
        for statement in ["UPDATE orders SET total = 1", "UPDATE orders SET total = total"]:
            assert await call(statement) == {"changed": 1, "truncated": False, "rows": []}
        if server.is_mariadb:
            done = await call(f"{ADD}, (2), (3) RETURNING total", max_rows=1)
            assert (done["changed"], done["truncated"], done["rows"]) == (3, True, [{"total": "1.00"}])
        await call("SELECT @kept := 1")
        assert (await call("SELECT @kept AS a"))["rows"] == [{"a": None}]

        capped = await call(many, effect="read", max_rows=3)
        assert capped["truncated"] and len(capped["rows"]) == 3
        huge = "SELECT REPEAT('x', 34000000)"
        assert await call(huge, effect="read") == {"truncated": True, "rows": []}
        assert await call(huge) == ("maybe_done", "invalid_result")
        assert (await call("SELECT LENGTH(:a) AS n", {"a": "x" * 17_000_000}))["rows"] == [{"n": 17_000_000}]


async def test_a_failed_write_to_a_table_that_cannot_roll_back_is_unknown(server):
    signal = "IF NEW.n = 9 THEN SIGNAL SQLSTATE '45000'; END IF"
    for engine in ["MyISAM", "MEMORY"] + ["Aria"] * server.is_mariadb:
        setup = [
            f"CREATE TABLE flat (n int PRIMARY KEY) ENGINE = {engine}",
            "CREATE TABLE one ENGINE = InnoDB SELECT 1 AS m",
            "CREATE TABLE safe (n int PRIMARY KEY)",
            "CREATE TRIGGER copy BEFORE INSERT ON safe FOR EACH ROW INSERT INTO flat VALUES (NEW.n + 100)",
            f"CREATE TRIGGER a AFTER INSERT ON safe FOR EACH ROW {signal}",
            f"CREATE TRIGGER b AFTER INSERT ON flat FOR EACH ROW {signal}",
            f"CREATE TRIGGER c AFTER UPDATE ON flat FOR EACH ROW {signal}",
            "CREATE TRIGGER d AFTER DELETE ON flat FOR EACH ROW SIGNAL SQLSTATE '45000'",
            "CREATE FUNCTION put(n int) RETURNS int BEGIN INSERT INTO flat VALUES (n); RETURN n; END",
            "CREATE PROCEDURE half() BEGIN INSERT INTO flat VALUES (3); SIGNAL SQLSTATE '45000'; END",
        ]
        async with server.new_database(*setup) as sql, connected(server.port, sql) as call:
            wrong = []
            for statement in [
                "INSERT INTO flat VALUES (3), (1)",
                "INSERT INTO flat VALUES (3), ('many')",
                "INSERT IGNORE INTO flat VALUES (1e20)",
                "INSERT INTO flat VALUES (9)",
                "INSERT INTO flat SELECT 9",
                "INSERT INTO flat SELECT 3 UNION SELECT 1",
                "INSERT INTO flat VALUES (1) ON DUPLICATE KEY UPDATE n = 9",
                "REPLACE INTO flat VALUES (9)",
                "REPLACE INTO flat VALUES (1)",
                "UPDATE flat SET n = 5",
                "UPDATE one STRAIGHT_JOIN flat ON n = m SET n = 9, m = 2",
                "UPDATE one STRAIGHT_JOIN flat SET n = 5, m = 2",
                "DELETE one, flat FROM one STRAIGHT_JOIN flat ON n = m",
                "UPDATE flat SET n = 9 WHERE n = 1",
                "UPDATE flat, (SELECT 1 AS m) o SET n = 9 WHERE n = m",
                "DELETE FROM flat WHERE n = 1",
                "DELETE flat FROM flat, (SELECT 1 AS m) o WHERE n = m",
                "INSERT INTO safe VALUES (9)",
                "SELECT put(3), put(1)",
                "SELECT put(9)",
                "CALL half()",
            ]:
                await sql("TRUNCATE flat; INSERT INTO flat VALUES (1), (2)")
                outcome = await call(statement)
                assert await sql("SELECT n FROM flat ORDER BY n") != [(1,), (2,)], statement
                if outcome != IN_DOUBT or call.failure.transient:
                    wrong.append((statement, outcome))
            assert wrong == [], engine
            assert (await call("INSERT INTO flat VALUES (50)"))["changed"] == 1
            assert await call("INSERT INTO flat VALUES (50)") == REJECTED
    async with server.new_database(*setup) as sql, connected(server.port, sql) as call:
        assert await call("INSERT INTO flat VALUES (1), (2 + SLEEP(20))", seconds=0.8) == IN_DOUBT
        assert "was rolled back" not in call.failure.message and await count(sql, "flat")


async def test_a_deleted_row_that_the_login_cannot_see_is_unknown_and_a_foreign_keys_no_is_certain(server):
    setup = [
        "CREATE TABLE flat (n int PRIMARY KEY) ENGINE = MyISAM",
        "CREATE TABLE one ENGINE = InnoDB SELECT 1 AS m",
        "CREATE TABLE parent (id int PRIMARY KEY) SELECT 1 AS id",
        "CREATE TABLE child (id int, FOREIGN KEY (id) REFERENCES parent (id)) SELECT 1 AS id",
        "CREATE FUNCTION clear() RETURNS int "
        "BEGIN DELETE flat FROM flat, (SELECT 1 AS m) o WHERE n = m; RETURN 1; END",
        "CREATE PROCEDURE wipe() DELETE flat FROM flat, (SELECT 1 AS m) o WHERE n = m",
    ]
    async with server.new_database(*setup) as sql:
        await sql("CREATE USER blind@localhost IDENTIFIED BY 'pw'")
        await sql(f"GRANT EXECUTE ON {sql.name}.* TO blind@localhost")
        await sql("GRANT SELECT, DELETE ON parent TO blind@localhost")
        async with (
            connected(server.port, sql, "blind:pw", auth={"credential": "login"}) as call,
            connected(server.port, sql) as as_root,
        ):
            for fails in ("SIGNAL SQLSTATE '45000'", "DELETE FROM parent", "UPDATE parent SET id = 2"):
                await sql(f"CREATE TRIGGER d AFTER DELETE ON flat FOR EACH ROW {fails}")
                for by, statement in [
                    (call, "SELECT clear()"),
                    (call, "CALL wipe()"),
                    (as_root, "DELETE flat FROM flat, one WHERE n = m"),
                ]:
                    await sql("TRUNCATE flat; INSERT INTO flat VALUES (1)")
                    assert (await by(statement), await count(sql, "flat")) == (IN_DOUBT, 0), (
                        fails,
                        statement,
                    )
                await sql("DROP TRIGGER d")
            await sql("INSERT INTO flat VALUES (1)")
            outcome = await as_root("DELETE flat, parent FROM flat STRAIGHT_JOIN parent ON n = id")
            assert outcome == IN_DOUBT or await count(sql, "flat") == 1
            assert await call("DELETE FROM parent") == REJECTED


async def test_time_locks_and_lost_connections(server):
    setup = [
        ORDERS,
        "CREATE TABLE flat (n int) ENGINE = MyISAM",
        "CREATE TABLE pair (id int PRIMARY KEY, n int)",
    ]
    async with (
        server.new_database(*setup) as sql,
        relay_to(server.port) as relay,
        connected(relay.port, sql) as call,
    ):
        for statement in ["SELECT 1", "SELECT absent", f"{ADD}, (0)", "SELECT 1"]:
            await call(statement)
        assert relay.connections == 1
        assert await call("SELECT SLEEP(20)", effect="read", seconds=0.2) == TIMEOUT
        assert await call(f"{ADD}, (1 + SLEEP(20))", seconds=0.6) == TIMEOUT
        assert (await sleepers(sql), await count(sql)) == (0, 0)

        slow = asyncio.create_task(call(f"{ADD}, (1 + SLEEP(20))"))
        await eventually(lambda: sleepers(sql))
        assert await count(
            sql, f"information_schema.PROCESSLIST WHERE INFO LIKE '/* {call.last.traceparent}%'"
        )
        slow.cancel()
        await asyncio.wait([slow])
        await asyncio.gather(*call.last.lingering)
        async with asyncio.timeout(10):
            while await sleepers(sql):
                await asyncio.sleep(0.01)

        # The server picks the transaction that has changed less as a deadlock's victim.
        await sql("INSERT INTO pair VALUES (1, 0), (2, 0)")
        for first, outcome in [("", FAILED), ("INSERT INTO flat VALUES (1);", IN_DOUBT)]:
            locks = "UPDATE pair SET n = 1 WHERE id = 1; UPDATE pair SET n = 1 WHERE id = 2; RETURN 1;"
            await sql(
                "DROP FUNCTION IF EXISTS both_rows;"
                f"CREATE FUNCTION both_rows() RETURNS int BEGIN {first} {locks} END"
            )
            await sql(f"BEGIN; {first} {ADD}{', (1)' * 50}; UPDATE pair SET n = 2 WHERE id = 2")
            victim = asyncio.create_task(call("SELECT both_rows()"))
            await eventually(lambda: sql(LOCK_WAITS))
            await sql("UPDATE pair SET n = 2 WHERE id = 1; ROLLBACK")
            assert (await victim, call.failure.transient) == (outcome, not first)
        await sql("SET GLOBAL innodb_lock_wait_timeout = 0; BEGIN; UPDATE pair SET n = 2")
        try:
            await call("SELECT 1")
            assert (await call("UPDATE pair SET n = 3"), call.failure.transient) == (FAILED, True)
        finally:
            await sql("ROLLBACK; SET GLOBAL innodb_lock_wait_timeout = DEFAULT")

        # A connection that was closed while idle is not used.
        await relay.cut()
        assert await count(sql) == 0
        assert (await call(ADD))["changed"] == 1
        for marker, outcome, effects in [
            (b"INSERT", ("not_done", "upstream_unreachable"), 1),
            (b"\0\0\0\x17", ("maybe_done", "upstream_disconnected"), 1),  # COM_STMT_EXECUTE
            (b"COMMIT", ("maybe_done", "upstream_disconnected"), 2),
        ]:
            relay.lose_reply_after(marker)
            assert (await call(ADD), await count(sql)) == (outcome, effects)
        await sql("SET GLOBAL max_allowed_packet = 16384")
        try:
            assert await call("SELECT :a", {"a": "x" * 20000}) == ("business", "invalid_params")
        finally:
            await sql("SET GLOBAL max_allowed_packet = 64 * 1024 * 1024")


@pytest.mark.parametrize(
    ("packets", "tls", "said"),
    [([b"\0\0\0\2\0\0\0", b"\xfb{path}"], "none", "connection"), ([], "required", "offers no TLS")],
)
async def test_a_server_gets_no_file_nor_a_login_without_tls(packets, tls, said, tmp_path):
    (path := tmp_path / "private").write_text("not for the server")
    greeting = b"\n8.0.0\0\1\0\0\0saltsalt\0\xff\xf7\x2d\2\0\x0f\0\x15" + bytes(10) + b"saltsaltsalt\0"
    heard = asyncio.get_running_loop().create_future()

    async def serve(reader, writer):
        data = b""
        for number, packet in zip((0, 2, 1), [greeting + b"mysql_native_password\0", *packets], strict=False):
            packet = packet.replace(b"{path}", bytes(path))
            writer.write(len(packet).to_bytes(3, "little") + bytes([number]) + packet)
            with suppress(ConnectionError):
                data += await reader.read(65536)
        writer.close()
        heard.set_result(data)

    async with await asyncio.start_server(serve, "127.0.0.1", free_port()) as fake:
        async with connected(fake.sockets[0].getsockname()[1], SimpleNamespace(name="a"), tls=tls) as call:
            assert await call(ADD) == ("not_done", "upstream_unreachable") and said in call.failure.message
        assert b"not for" not in await heard and (b"root" in await heard) == (tls == "none")


async def test_mistakes_are_refused_at_registration(shop):
    manifest = {"kind": "sql", "url": "mariadb://db.example.com/shop", "auth": ROOT}
    for statement, keys, said in [
        ("SELECT 1; DROP TABLE t", {}, "one statement"),
        ("SELECT 'a\\''; SELECT '", {}, "one statement"),
        ("LOAD DATA LOCAL INFILE 'a' INTO TABLE t", {}, "must begin with"),
        ("TRUNCATE t", {}, "must begin with"),
        ("SELECT 1 /*!, 2 */", {}, "the server runs"),
        ("SELECT 1 INTO /**/ OUTFILE 'a'", {}, "writes a file"),
        ("SELECT ?", {}, "as :name"),
        ("SELECT 1 WHERE 'a' LIKE '%:a%'", {}, "CONCAT('%', :a, '%')"),
        ("SELECT 1 LIMIT :a", {}, "MySQL refuses"),
        ("SELECT 1", {"auth": None}, "MySQL needs a login"),
        ("SELECT 1", {"gateway_server": True}, "is for PostgreSQL"),
        ("SELECT 1", {"url": "mysql://db.example.com/shop?read_default_file=a"}, "no `?`"),
    ]:
        with pytest.raises(AdminRefused, match=re.escape(said)):
            await register(shop, manifest | keys | {"actions": [action("a", "a", statement=statement)]})


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(sql_manifest, "find_spec", lambda name: None)
    with pytest.raises(Exception, match=re.escape("install agent-reach-gateway[mysql]")):
        load_manifest(json.dumps(documented("sql", 1)), "it.json")


def test_an_upsert_keeps_what_is_left_out():
    text = "INSERT INTO t VALUES (:b, :c) ON DUPLICATE KEY UPDATE a = IFNULL(:a, a), b = IFNULL(VALUES(b), b)"
    assert parse(text, mysql=True).kept_if_null == {"a", "b"}
