"""How long a disabled app is still served, by a gateway that was not the one told.

    python -m benchmarks.revocation DATABASE_URL [--rounds 30]

Two gateways share an empty PostgreSQL database. Times run from just before `app disable` is sent to the
first. The second has the app's calls, its long poll and its queue, each task of which takes 20 ms.
"""

import argparse
import asyncio
import random
import secrets
import sys
import time
from contextlib import ExitStack
from json import dumps
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
from aiohttp import web

from agent_reach.server.launch import Launched, launch
from benchmarks.servers import BenchError

TARGET = 2.0
# Enough to last past the target on both gateways.
QUEUED = 300
ROWS = ("a call is refused", "a long poll is ended", "the last queued task is sent")


class Scene:
    def __init__(self, told: Launched, other: Launched, http: aiohttp.ClientSession) -> None:
        self._told, self._other, self._http = told, other, http
        self._last_sent = 0.0
        self._open = asyncio.Event()

    async def system(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/job":
            self._last_sent = time.monotonic()
            await self._open.wait()
            await asyncio.sleep(0.02)
        return web.json_response({})

    async def _ask(self, url: str, token: str, body: Any = None) -> tuple[int, Any]:
        method, headers = "GET" if body is None else "POST", {"Authorization": f"Bearer {token}"}
        async with self._http.request(method, url, json=body, headers=headers) as response:
            return response.status, await response.json()

    async def admin(self, path: str, body: Any = None, gateway: Launched | None = None) -> Any:
        gateway = gateway or self._told
        status, answer = await self._ask(f"{gateway.admin_url}/admin/v1/{path}", gateway.admin_token, body)
        if status >= 400:
            raise BenchError(f"{path} failed: {answer}")
        return answer

    async def round(self, name: str, pause: float) -> tuple[float, float, float]:
        app = await self.admin("apps", {"tenant": "shop", "name": name, "scopes": ["*"]}, self._other)
        key, url = app["api_key"], f"{self._other.url}/v1"
        self._open.clear()
        for number in range(QUEUED):
            job = {"action": "job", "mode": "async", "params": {"app": name, "n": number}}
            last = (await self._ask(f"{url}/invoke", key, job))[1]["task_id"]

        async def refused(path: str, body: Any = None) -> float:
            async with asyncio.timeout(30):
                while (status := (await self._ask(f"{url}/{path}", key, body))[0]) == 200:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            if status != 401:
                raise BenchError(f"{path} answered {status}")
            return time.monotonic()

        watching = asyncio.gather(refused("invoke", {"action": "look"}), refused(f"tasks/{last}?wait=30"))
        await asyncio.sleep(pause)
        self._open.set()
        await asyncio.sleep(0.1)
        start = time.monotonic()
        await self.admin(f"apps/{app['app_id']}/disable", {})
        call, poll = await watching
        async with asyncio.timeout(120):
            while (task := await self.admin(f"tasks/{last}"))["state"] in ("PENDING", "EXECUTING"):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
        if task["state"] == "SUCCEEDED":
            raise BenchError("The whole queue ran.")
        return call - start, poll - start, max(0.0, self._last_sent - start)


async def measure(told: Launched, other: Launched, rounds: int) -> list[tuple[float, float, float]]:
    async with aiohttp.ClientSession() as http:
        scene, pauses = Scene(told, other, http), random.Random(0)
        runner = web.ServerRunner(web.Server(scene.system, access_log=None))
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            common = {"description": "Does it.", "input_schema": {"type": "object"}}
            actions = [
                common | {"name": name, "request": {"method": method, "path": f"/{name}"}}
                for name, method in (("look", "GET"), ("job", "POST"))
            ]
            manifest = {"kind": "http", "name": "crm", "version": "1.0.0", "actions": actions}
            text = dumps(manifest | {"base_url": f"http://127.0.0.1:{runner.addresses[0][1]}"})
            await scene.admin("tenants", {"name": "shop"})
            await scene.admin("connectors", {"tenant": "shop", "filename": "crm.json", "text": text})
            # The pause spreads the moment over the gateways' polling.
            return [await scene.round(f"app-{n}", pauses.uniform(0, 0.5)) for n in range(rounds)]
        finally:
            await runner.cleanup()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("database_url")
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    env = {
        "AGENT_REACH_DATABASE_URL": options.database_url,
        "AGENT_REACH_MASTER_KEY": secrets.token_hex(32),
        "AGENT_REACH_ADMIN_TOKEN": secrets.token_hex(32),
        "AGENT_REACH_TASK_CONCURRENCY": "1",
        "AGENT_REACH_LOG_LEVEL": "error",
    }
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        told, other = (stack.enter_context(launch(folder / name, env=env)) for name in ("told", "other"))
        rounds = asyncio.run(measure(told, other, options.rounds))
    print("| until | median, s | worst, s |\n|---|---|---|")
    for name, times in zip(ROWS, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {median(times):.2f} | {max(times):.2f} |")
    return 0 if max(map(max, rounds)) < TARGET else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(str(error))
