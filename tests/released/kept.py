"""Opens what release 0.1.0 left behind, with today's code, five minutes after it was killed.

The gateway and its PostgreSQL get the clock of that day, so no deadline or retention depends on the date.
"""

import asyncio
import json
import lzma
import os
import subprocess
import tarfile
import time
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from unittest import mock

import aiohttp

from tests.released.systems import outside
from tests.support.clock import shifted_clock
from tests.support.gateway import Gateway, Tenant
from tests.support.services import postgres_server, program
from tests.support.upstream import eventually

KEPT = Path(__file__).with_name("0.1.0")
# Past every lease, the `timeout` of `pay`, the callback's next try and the schedule's slot.
LATER = 300


class Shop(Tenant):
    """The kept tenant. Its calls go by the names that `make.py` gave them."""

    def __init__(self, gateway, systems, http, facts):
        super().__init__(gateway, systems, http)
        self.name, self.app, self.facts, self.calls = facts["tenant"], facts["app"], facts, facts["calls"]

    def id_of(self, name):
        return self.calls[name]["task_id"]

    async def state_of(self, name):
        return (await self.task(self.id_of(name)))["state"]

    async def reaches(self, name, state):
        """Gives the task's reply."""
        try:
            async with asyncio.timeout(45):
                while (task := await self.task(self.id_of(name)))["state"] != state:
                    await asyncio.sleep(0.1)
        except TimeoutError:
            raise AssertionError(f"{name} did not become {state}: {task}") from None
        return task["result"]

    async def repeat(self, name):
        call = self.calls[name]
        return await self.invoke(call["action"], call["params"], idempotency_key=name, wait=30)

    async def notify(self, ref):
        path = self.facts["notify"][ref].removeprefix("https://reach.example.com")
        async with self.http.post(self.gateway.url + path, json={"data": {"id": ref}}) as response:
            assert response.status == 200

    async def until_done(self, *refs):
        await eventually(lambda: set(refs) <= set(self.upstream.done))


@asynccontextmanager
async def opened(folder, source, database):
    """`source` is `home`, `dump` or `backup`."""
    facts = json.loads(lzma.decompress((KEPT / "facts.json.xz").read_bytes()))
    facts = facts["postgres" if source == "dump" else "sqlite"]
    async with outside(facts["done"]) as systems, aiohttp.ClientSession() as http:
        with ExitStack() as stack:
            clock = shifted_clock(facts["at"] + LATER - time.time())
            gateway = Gateway(folder, env=clock | ({} if source == "home" else facts["settings"]))
            if database == "postgres":
                with mock.patch.dict(os.environ, clock):
                    postgres = stack.enter_context(postgres_server())
                gateway.env["AGENT_REACH_DATABASE_URL"] = postgres.new_database()
            put_in_place(source, gateway)
            stack.callback(gateway.stop)
            await asyncio.to_thread(gateway.start)
            yield Shop(gateway, systems, http, facts)


def put_in_place(source, gateway):
    if source == "home":
        gateway.home.mkdir(mode=0o700)
        with tarfile.open(KEPT / "home.tar.xz") as archive:
            # Python 3.11.2 has no filters, and later ones warn without one.
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(gateway.home)
    elif source == "dump":
        psql = program("psql", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
        command = [psql, "-Xq", "-v", "ON_ERROR_STOP=1", gateway.env["AGENT_REACH_DATABASE_URL"]]
        dump = lzma.decompress((KEPT / "dump.sql.xz").read_bytes())
        subprocess.run(command, input=dump, check=True, stdout=subprocess.DEVNULL)
    else:
        gateway.env["AGENT_REACH_ADMIN_TOKEN"] = "made-up-admin-token"
        restored = gateway.cli("restore", KEPT / "gateway.backup", env=gateway.env)
        assert restored.returncode == 0, restored.stderr
