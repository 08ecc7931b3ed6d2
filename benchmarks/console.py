"""The console on a large store: `python -m benchmarks.console [TRACES]`.

Times each page, then times calls with nobody browsing and with somebody who never pauses.
Exits 1 if a page takes over 300 ms, or if browsing adds over 50 ms to the calls' p99.
"""

import argparse
import asyncio
import re
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import aiohttp

from agent_reach.credentials.keyring import Keyring
from agent_reach.credentials.master_keys import master_key
from agent_reach.observe.tally import Tally
from agent_reach.observe.trace_rows import insert_entries
from agent_reach.server.home import Home
from agent_reach.server.workers import Slot
from agent_reach.store.database import Database
from agent_reach.store.revision import Revision
from benchmarks.servers import HERE, BenchError, Server, Servers
from benchmarks.traces import TARGETS, entries

PAGE_LIMIT_MS, STALL_LIMIT_MS = 300, 50
SECONDS, CALLERS, PAUSE = 5, 4, 0.01
READ = {"action": "customer.query", "params": {"customer_id": "C-1001"}, "metadata": {"session_id": "chat"}}
PAGES = """
    / /?period=1h /?period=7d /?period=30d&tenant=bench /usage /usage?period=30d
    /traces /traces?status=partial /traces?action=never /traces?user_id=robot&status=partial
    /traces?app=bench&action=customer.query /traces?until={days_ago} /traces/{trace} /session?id=chat
    /tasks /tasks?state=UNKNOWN /tasks/{task} /approvals /callbacks /schedules /alerts
    /connectors /connectors?period=30d /connectors/shop /connectors/shop/diff /connectors/shop/call /register
    /apps /apps/bench /permissions /credentials /limits /tenants /operators /audit
"""


async def fill(home: Home, count: int, app_id: str) -> None:
    """A fifth of the traces are those of the tenant, app and connector that take the real calls."""
    database, made = Database(home.database), entries(count)
    masters = [master_key(home.secret(home.master_key), {})]
    await Keyring(database, Revision(database, Slot([0], 0)), lambda _: masters).open()
    tally, real = (
        Tally(database),
        {"tenant": "bench", "app_id": app_id, "connector": "shop", "action": READ["action"]},
    )
    while batch := [
        each._replace(**real) if each.tenant == "tenant0" else each for each in islice(made, 2000)
    ]:
        await database.transact(partial(insert_entries, entries=batch))
        for entry in batch:
            tally.count(entry._replace(started_at=entry.started_at // 3600 * 3600))
        await tally.flush()
    await database.close()


class Run:
    def __init__(self, http: aiohttp.ClientSession, gateway: Server, home: Home) -> None:
        self._http, self._gateway, self._home = http, gateway, home
        self._admin_url, self._token = (
            (home.addresses() or {})["admin_url"],
            home.admin_token.read_text().strip(),
        )

    async def prepare(self, count: int, upstream: Server) -> list[str]:
        """The addresses of the pages."""
        for tenant in list(TARGETS)[1:]:
            await self._admin("POST", "tenants", {"name": tenant})
        # A canary that breaks its callers, so that the diff has to look for them.
        manifest = (HERE / "shop.yaml").read_text().replace("UPSTREAM_URL", upstream.url)
        text = manifest.replace("1.0.0", "2.0.0").replace(", level: {type: string}", "")
        await self._admin(
            "POST",
            "connectors",
            {"tenant": "bench", "filename": "shop.yaml", "text": text, "canary_percent": 10},
        )
        await fill(self._home, count, (await self._admin("GET", "apps/bench"))["app_id"])
        for number in range(100):
            await self.call(READ)
            reply = await self.call({"action": "ticket.create", "params": {"title": str(number)}})
        door = f"{self._admin_url}/console/sign-in"
        async with self._http.get(door) as response:
            [csrf] = re.findall(r'name="csrf" value="(\w+)"', await response.text())
        async with self._http.post(door, data={"csrf": csrf, "token": self._token}, raise_for_status=True):
            days_ago = time.strftime("%Y-%m-%dT%H:%M", time.gmtime(time.time() - 3 * 86400))
        return PAGES.format(trace=reply["trace_id"], task=reply["task_id"], days_ago=days_ago).split()

    async def page(self, path: str) -> float:
        start = time.perf_counter()
        async with self._http.get(f"{self._admin_url}/console{path}", allow_redirects=False) as response:
            await response.read()
        if response.status != 200:
            raise BenchError(f"{path} answered {response.status}.")
        return (time.perf_counter() - start) * 1000

    async def call(self, body: dict[str, Any]) -> Any:
        reply = await self._json("POST", f"{self._gateway.url}/v1/invoke", self._gateway.token, body)
        if reply["status"] != "success":
            raise BenchError(f"A call did not succeed: {reply}")
        return reply

    async def calls(self, browsed: list[str]) -> list[float]:
        """Each call's time."""
        end, times = time.monotonic() + SECONDS, []

        async def keep_calling() -> None:
            while time.monotonic() < end:
                start = time.perf_counter()
                await self.call(READ)
                times.append((time.perf_counter() - start) * 1000)
                await asyncio.sleep(PAUSE)

        async def browse() -> None:
            for path in cycle(browsed):
                if time.monotonic() > end:
                    return
                await self.page(path)

        await asyncio.gather(browse(), *(keep_calling() for _ in range(CALLERS)))
        return times

    async def _admin(self, method: str, path: str, body: Any = None) -> Any:
        return await self._json(method, f"{self._admin_url}/admin/v1/{path}", self._token, body)

    async def _json(self, method: str, url: str, token: str, body: Any) -> Any:
        headers = {"Authorization": f"Bearer {token}"}
        async with self._http.request(method, url, json=body, headers=headers) as response:
            if not response.ok:
                raise BenchError(f"{url}: {await response.text()}")
            return await response.json()


async def measure(count: int, gateway: Server, upstream: Server, home: Home) -> list[str]:
    """What missed its limit."""
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
        run, missed, p99 = Run(http, gateway, home), [], []
        pages = await run.prepare(count, upstream)
        print(f"{f'{count:,} traces':48} {'first':>8} {'median':>8}")
        for path in pages:
            times = [await run.page(path) for _ in range(5)]
            print(f"{path:48} {times[0]:8.1f} {statistics.median(times):8.1f} ms")
            if statistics.median(times) > PAGE_LIMIT_MS:
                missed.append(path)
        for name, browsed in (("alone", []), ("while browsing", pages)):
            times = await run.calls(browsed)
            p99.append(statistics.quantiles(times, n=100)[-1])
            spread = f"p50 {statistics.median(times):.1f}, p99 {p99[-1]:.1f}, most {max(times):.1f} ms"
            print(f"{len(times)} calls {name}: {spread}")
    return missed + ["calls while browsing"] * (p99[1] - p99[0] > STALL_LIMIT_MS)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.console", description=__doc__)
    parser.add_argument("traces", nargs="?", type=int, default=1_000_000, help="how many to store first")
    count = parser.parse_args().traces
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = Servers(stack, folder)
        gateway = servers.gateway(upstream := servers.upstream())
        if missed := asyncio.run(measure(count, gateway, upstream, Home(folder / "gateway"))):
            sys.exit(f"Too slow: {', '.join(missed)}")


if __name__ == "__main__":
    main()
