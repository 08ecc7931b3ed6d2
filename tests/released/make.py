"""Keeps what release 0.1.0 (25833d9) leaves behind when it is killed in the middle of its work.

    python -m tests.released.make PYTHON

PYTHON has that release installed, with its extras. The files in `0.1.0/` are made once and then left alone:
they stand for the data of those who run that release. Every secret in them is made up.
"""

import argparse
import asyncio
import gzip
import io
import json
import lzma
import os
import re
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

from agent_reach.server.launch import launch
from tests.released.systems import CREDENTIALS, PASSPORT, PYTHON, URL, manifests, outside
from tests.support.gateway import new_tenant
from tests.support.rabbitmq import PASSWORD, USER
from tests.support.services import postgres_server, program
from tests.support.upstream import answer, eventually, hang_up, silence

KEPT = Path(__file__).with_name("0.1.0")
SETTINGS = {
    # One running task then keeps the rest of its queue PENDING.
    "AGENT_REACH_TASK_CONCURRENCY": "1",
    "AGENT_REACH_CALLBACK_DELAYS": "200,200",
    "AGENT_REACH_PUBLIC_URL": "https://reach.example.com",
}
ON_POSTGRES = {
    "AGENT_REACH_MASTER_KEY": "made-up-master-key-0123456789abcdef",
    "AGENT_REACH_ADMIN_TOKEN": "made-up-admin-token",
}


async def set_up(shop):
    for name, value in (CREDENTIALS | {"rabbit": PASSWORD}).items():
        await shop.credential(name, value)
    for manifest in manifests(USER):
        await shop.register_file(f"{manifest['name']}.json", json.dumps(manifest | {"version": "1.0.0"}))
    await shop.register_file("echo.py", PYTHON)


async def begin_work(shop, systems):
    """Gives each call by its name, which is also its `ref` and its key."""
    calls = {}

    async def call(name, action, state, mode="sync", **metadata):
        params = {"ref": name} | ({"passport": PASSPORT} if action in ("enrol", "refund") else {})
        reply = await shop.invoke(action, params, mode=mode, idempotency_key=name, **metadata)
        assert reply.task_id, reply
        calls[name] = {"action": action, "params": params, "mode": mode, "task_id": reply.task_id}
        await reaches(name, state)

    async def reaches(name, state):
        async def reached():
            return (await shop.task(calls[name]["task_id"]))["state"] == state

        await eventually(reached)

    async def queued_undos(count):
        async def queued():
            return len(await shop.admin("GET", "tasks", action="unbook", state="PENDING")) == count

        await eventually(queued)

    def do_then(step):
        return lambda asked: systems.do(asked) and step(asked)

    systems.on("/hook", answer({}, 503))
    await call("succeeded", "mail", "SUCCEEDED")
    await call("sealed", "enrol", "SUCCEEDED", callback_url=f"{URL}/hook")
    await systems.arrival(path="/hook")
    await call("failed", "refuse", "FAILED")
    await call("undone", "doomed", "FAILED")
    systems.on("/slow", silence)
    await call("timeout", "slow", "TIMEOUT", "async")
    await call("cancelled", "refund", "AWAITING_APPROVAL")
    await shop.admin("POST", f"tasks/{calls['cancelled']['task_id']}/cancel")
    await reaches("cancelled", "CANCELLED")
    systems.on("/mail", do_then(hang_up))
    await call("unknown", "mail", "UNKNOWN")

    await call("awaiting", "refund", "AWAITING_APPROVAL")
    await call("waiting", "export", "WAITING", "async")
    await call("running", "fulfil", "WAITING", "async")
    await eventually(lambda: "running/export" in systems.done)

    async def both_wait():
        return len(await shop.admin("GET", "tasks", action="export", state="WAITING")) == 2

    await eventually(both_wait)
    systems.on("/level", answer({}, 503))
    await shop.invoke("level")
    await call("held", "restock", "EXECUTING", "async")

    systems.on("/look", silence)
    await call("reading", "look", "EXECUTING", "async")
    await call("pending", "mail", "PENDING", "async")
    await call("pending-sealed", "enrol", "PENDING", "async", callback_url=f"{URL}/hook")
    await call("undoing", "doomed", "WAITING", "async")
    await queued_undos(1)
    systems.on("/charge", do_then(answer({}, 422)))
    await call("compensated", "charge", "FAILED")
    await queued_undos(2)

    systems.on("/find", answer({}, 503))
    systems.on("/pay", do_then(hang_up), do_then(silence), silence)
    await call("unknown-probed", "pay", "UNKNOWN")
    for count, name in enumerate(("arrived", "lost"), 2):
        await call(name, "pay", "EXECUTING", wait=0)
        await systems.arrival(count, "/pay")
    systems.on("/put", silence)
    await call("idempotent", "put", "EXECUTING", wait=0)
    await systems.arrival(path="/put")
    return calls


async def busy(gateway, systems):
    """Gives what a test needs to know, as the release itself reports it."""
    async with new_tenant(gateway, systems) as shop:
        await set_up(shop)
        calls = await begin_work(shop, systems)
        slot = datetime.fromtimestamp(time.time() + 180, UTC)
        schedule = {"tenant": shop.name, "name": "yearly", "app": "agent", "action": "enrol"}
        schedule["cron"] = f"{slot.minute} {slot.hour} {slot.day} {slot.month} *"
        await shop.admin("POST", "schedules", schedule | {"params": {"ref": "slot", "passport": PASSPORT}})
        # The release notes that a breaker holds a task, and stores traces, in the background.
        await asyncio.sleep(3)
        for each in calls.values():
            each["task"] = await shop.task(each["task_id"])
        return {
            "at": round(time.time()),
            "tenant": shop.name,
            "app": {name: shop.app[name] for name in ("api_key", "webhook_secret")},
            "calls": calls,
            "tasks": {each["task_id"]: each["action"] for each in await shop.admin("GET", "tasks")},
            "connectors": sorted(each["name"] for each in await shop.admin("GET", "connectors")),
            "alerts": {each["id"]: each["kind"] for each in await shop.admin("GET", "alerts")},
            "audit": sorted(each["id"] for each in await shop.admin("GET", "audit")),
            "done": systems.done,
            "notify": {each.json["ref"]: each.json["notify"] for each in systems.at("/export")},
            "upstream_key": systems.at("/put")[0].headers["Idempotency-Key"],
            "webhook_id": systems.at("/hook")[0].headers["webhook-id"],
        }


async def killed_at_work(python, home, env, backup=None):
    def spawn(args, environment, log):
        return subprocess.Popen(
            [python, "-m", "agent_reach", *args], env=environment, stdout=subprocess.DEVNULL
        )

    async with outside() as systems:
        with launch(home, env=SETTINGS | env | {"AGENT_REACH_LOG_LEVEL": "error"}, spawn=spawn) as up:
            gateway = SimpleNamespace(url=up.url, admin_url=up.admin_url, admin_token=up.admin_token)
            facts = await busy(gateway, systems)
            if backup:
                command = [python, "-m", "agent_reach", "backup", backup]
                subprocess.run(command, env={"AGENT_REACH_HOME": str(home)}, check=True)
            up.process.kill()
            up.process.wait()
    return facts | {"settings": env}


def packed(home):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        # `gateway.json` names a process, whose id some later one may have.
        for path in sorted(set(home.rglob("*")) - {home / "gateway.json"}):
            entry = archive.gettarinfo(path, str(path.relative_to(home)))
            entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
            archive.addfile(entry, io.BytesIO(path.read_bytes()) if entry.isfile() else None)
    return file.getvalue()


def dumped(url):
    pg_dump = program("pg_dump", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
    return subprocess.run([pg_dump, "--no-owner", url], check=True, stdout=subprocess.PIPE).stdout


async def main(python):
    with tempfile.TemporaryDirectory() as name, postgres_server() as postgres:
        folder, url = Path(name), postgres.new_database()
        sqlite = await killed_at_work(python, folder / "home", {}, folder / "backup")
        shared = await killed_at_work(
            python, folder / "node", ON_POSTGRES | {"AGENT_REACH_DATABASE_URL": url}
        )
        sqlite["settings"] = {"AGENT_REACH_MASTER_KEY": (folder / "home/master.key").read_text().strip()}
        shared["settings"] = ON_POSTGRES
        home, dump, backup = packed(folder / "home"), dumped(url), (folder / "backup").read_bytes()
        facts = json.dumps({"sqlite": sqlite, "postgres": shared}, indent=1, sort_keys=True).encode()

    local = {name, socket.gethostname(), sys.prefix, str(Path(python).parents[1]), str(Path.cwd())}
    for word in local:
        # A short host name also turns up within ciphertext.
        whole = re.compile(rb"(?<![\w+-])%b(?![\w+=-])" % re.escape(os.fsencode(word)))
        if any(whole.search(each) for each in (home, dump, gzip.decompress(backup), facts)):
            sys.exit(f"Nothing was kept, as the data has a name of this machine: {word}")
    KEPT.mkdir(exist_ok=True)
    (KEPT / "home.tar.xz").write_bytes(lzma.compress(home))
    (KEPT / "dump.sql.xz").write_bytes(lzma.compress(dump))
    (KEPT / "gateway.backup").write_bytes(backup)
    (KEPT / "facts.json.xz").write_bytes(lzma.compress(facts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", type=os.path.abspath)
    asyncio.run(main(parser.parse_args().python))
