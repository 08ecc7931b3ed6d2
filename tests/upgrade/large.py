"""How long a gateway with a long history is down, and how it serves while that history is encrypted."""

import asyncio
import math
import sqlite3
import statistics
import subprocess
import time
from contextlib import ExitStack, suppress
from unittest import mock

import psutil

from agent_reach.server import launch
from agent_reach.store.resealing import Progress
from tests.server.nodes import cluster
from tests.support.gateway import action, new_tenant
from tests.support.services import postgres_server
from tests.support.upstream import eventually, upstream_server
from tests.upgrade.release import database_of, environment, old_code, serve_command

_PARAMS = {"customer": "c-1042", "title": "The printer is on fire", "text": "It began after lunch. " * 8}
_OWN_IN_EACH_ROW = {"task": ("id", "trace_id", "key", "fingerprint"), "trace": ("id", "trace_id", "task_id")}
_CALLS = 100


def large_upgrade(folder, rows, on_postgres):
    """Gives its figures. The first migration is killed half way."""
    with ExitStack() as stack:
        postgres = stack.enter_context(postgres_server()) if on_postgres else None
        [node] = stack.enter_context(cluster(folder, 1, postgres, env=old_code()))
        return asyncio.run(_measure(node, rows, postgres))


async def _measure(node, rows, postgres):
    async with upstream_server() as upstream, new_tenant(node, upstream) as shop:
        await shop.register(action("open"))
        upstream.on("/open", _PARAMS | {"id": "t-1"})
        first = await shop.invoke("open", _PARAMS, idempotency_key="first")
        node.stop()
        with database_of(node) as database:
            size = _multiply(database, rows)

        node.env = {name: value for name, value in node.env.items() if name not in old_code()}
        await _kill_while_migrating(node)
        with database_of(node) as database:
            assert database.execute("SELECT version_num FROM alembic_version").fetchall() == [("0001",)]

        began, servers = time.monotonic(), _cpu(postgres.pid) if postgres else 0
        with mock.patch.object(launch, "START_LIMIT", 600):
            node.start()
        down, cpu = time.monotonic() - began, _cpu(node.process.pid)
        cpu += _cpu(postgres.pid) - servers if postgres else 0

        await eventually(lambda: _resealed(node))
        began, before, waits = time.monotonic(), _resealed(node), []
        for number in range(_CALLS):
            sent = time.monotonic()
            assert (await shop.invoke("open", {"n": number}, idempotency_key=f"key-{number}")).ok
            waits.append(time.monotonic() - sent)
            assert (await shop.invoke("open", _PARAMS, idempotency_key="first")).task_id == first.task_id
            await asyncio.sleep(0.05)
        assert len(upstream.at("/open")) == 1 + _CALLS
        return {
            "tasks, and as many traces": rows,
            "size, MB": round(size / 1e6),
            "down, s": round(down, 1),
            "CPU until it served, the database's included, s": round(cpu, 1),
            "rows resealed a second": round((_resealed(node) - before) / (time.monotonic() - began)),
            "a write meanwhile, median, ms": round(statistics.median(waits) * 1000),
            "a write meanwhile, slowest, ms": round(max(waits) * 1000),
        }


def _multiply(database, rows):
    """Copies the task and the trace that the release stored, and gives the database's size."""
    sqlite = isinstance(database, sqlite3.Connection)
    if sqlite:
        database.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
    digits = "printf('%08x', n)" if sqlite else "lpad(to_hex(n), 8, '0')"
    for table, own in _OWN_IN_EACH_ROW.items():
        names = [each[0] for each in database.execute(f"SELECT * FROM {table} LIMIT 0").description]
        values = [
            f"substr({name}, 1, length({name}) - 8) || {digits}" if name in own else name for name in names
        ]
        database.execute(
            f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {rows}) "
            f"INSERT INTO {table} SELECT {', '.join(values)} "
            f"FROM (SELECT * FROM {table} LIMIT 1) one, numbers"
        )
    if sqlite:
        database.execute("PRAGMA journal_mode=WAL")
        return math.prod(database.execute("SELECT * FROM pragma_page_count, pragma_page_size").fetchone())
    # As autovacuum would have.
    database.execute("VACUUM ANALYZE")
    return database.execute("SELECT pg_database_size(current_database())").fetchone()[0]


async def _kill_while_migrating(node):
    env, streams = environment(node.home, node.env), {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(*serve_command(), env=env, **streams)
    try:
        await process.stderr.readuntil(b"migrating the database")
        await asyncio.sleep(1.5)
    finally:
        process.kill()
        await process.wait()
    # PostgreSQL notices only at the end of its statement, which is no part of the next start.
    if "AGENT_REACH_DATABASE_URL" in node.env:
        with database_of(node) as database:
            database.execute("SELECT FROM alembic_version")


def _resealed(node):
    with database_of(node) as database:
        [(progress,)] = database.execute("SELECT resealing FROM data_key WHERE seals").fetchall()
    return Progress.of({"resealing": progress}).rows


def _cpu(pid):
    total = 0
    for process in (main := psutil.Process(pid), *main.children()):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total
