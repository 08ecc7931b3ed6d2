"""A database that loses a reply, turns read-only or goes back in time makes no write double or false."""

import asyncio
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.connectors.relay import relay_to
from tests.ledger.cases import Books, reaches
from tests.support.gateway import action, new_tenant, readiness
from tests.support.services import frozen, postgres_server, program
from tests.support.upstream import Gate


def on(url):
    return {"AGENT_REACH_DATABASE_URL": url, "AGENT_REACH_MASTER_KEY": "k" * 32}


async def test_a_sync_call_whose_commit_is_in_doubt_is_unknown(own_gateway, postgres, upstream):
    async with relay_to(postgres.port) as relay:
        url = postgres.new_database().replace(str(postgres.port), str(relay.port), 1)
        gateway = await asyncio.to_thread(own_gateway, env=on(url))
        try:
            async with new_tenant(gateway, upstream) as shop:
                await shop.register(action("put", idempotency_header="Idempotency-Key"))
                # A commit of background work may spring the trap instead.
                for number in range(20):
                    relay.lose_reply_after(b"COMMIT")
                    if not (reply := await shop.invoke("put", {"n": number}, wait=30)).ok:
                        break

                assert reply.status == "unknown", reply
                task = await shop.task(reply.task_id, wait=30)
                assert task["state"] in ("SUCCEEDED", "UNKNOWN")
                keys = [
                    each.headers["Idempotency-Key"] for each in upstream.received if each.json["n"] == number
                ]
                assert keys == [reply.task_id] or (task["state"], keys) == ("UNKNOWN", [])
        finally:
            await asyncio.to_thread(gateway.stop)


async def test_an_answer_is_kept_while_the_database_is_read_only(own_gateway, upstream):
    with postgres_server() as server, psycopg.connect(server.url(), autocommit=True) as admin:

        def read_only(value):
            admin.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
            admin.execute("SELECT pg_reload_conf()")

        admin.execute("SET default_transaction_read_only = off")
        gateway = own_gateway(env=on(server.new_database()))
        async with new_tenant(gateway, upstream) as shop:
            await shop.register(action("pay"))
            upstream.on("/pay", gate := Gate(lambda _: {"id": 7}))
            paying = asyncio.create_task(shop.invoke("pay", idempotency_key="k", wait=60))
            await upstream.arrival()
            read_only("on")
            await asyncio.sleep(0.5)
            gate.open()
            reply = await paying
            await readiness(shop, "degraded")
            read_only("off")
            await readiness(shop, "ready")

            assert (reply.status, reply.data) == ("success", {"id": 7}), reply
            assert (await reaches(shop, reply.task_id, "SUCCEEDED"))["result"]["data"] == {"id": 7}
            assert (await shop.invoke("pay", idempotency_key="k")).replayed
            assert len(upstream.received) == 1
        gateway.stop()


def dump(gateway, folder):
    """Each of these takes a copy now, and gives the function that goes back to it."""
    url, tools = gateway.env["AGENT_REACH_DATABASE_URL"], Path("/usr/lib/postgresql").glob("*/bin")
    pg_dump = Path(program("pg_dump", *sorted(tools, reverse=True)))
    subprocess.run([pg_dump, "--clean", "--file", folder / "dump", url], check=True)
    load = [pg_dump.with_name("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", "--file", folder / "dump", url]
    return lambda: subprocess.run(load, check=True, stdout=subprocess.DEVNULL)


def database_file(gateway, folder):
    with closing(sqlite3.connect(gateway.home / "gateway.db")) as database:
        database.execute("VACUUM INTO ?", [str(folder / "gateway.db")])

    def go_back():
        for file in gateway.home.glob("gateway.db*"):
            file.unlink()
        shutil.copy(folder / "gateway.db", gateway.home)

    return go_back


def whole_home(gateway, folder):
    with frozen(gateway.process.pid):
        shutil.copytree(gateway.home, folder / "home")

    def go_back():
        shutil.rmtree(gateway.home)
        shutil.copytree(folder / "home", gateway.home)

    return go_back


@pytest.mark.parametrize("copy", [dump, database_file, whole_home])
async def test_an_older_copy_does_not_send_its_queue_again(own_gateway, upstream, tmp_path, request, copy):
    env = on(request.getfixturevalue("postgres").new_database()) if copy is dump else {}
    gateway, books = own_gateway(env=env | {"AGENT_REACH_TASK_CONCURRENCY": "1"}), Books(upstream)
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("pay"))
        upstream.on("/pay", gate := Gate(books.pay))
        tasks = [(await shop.invoke("pay", {"ref": ref}, mode="async")).task_id for ref in "AB"]
        await upstream.arrival()
        go_back = copy(gateway, tmp_path)
        gate.open()
        for task_id in tasks:
            await reaches(shop, task_id, "SUCCEEDED")
        gateway.stop()

        go_back()
        gateway.start()

        ended = [await reaches(shop, task_id, "UNKNOWN", "SUCCEEDED") for task_id in tasks]
        assert books.paid == ["A", "B"]
        assert [each["result"]["error"]["code"] for each in ended] == ["restored"] * 2
        assert (await shop.invoke("pay", {"ref": "C"}, mode="sync", wait=30)).ok
