"""A real gateway process, and a tenant in it, driven from outside."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, asynccontextmanager

import aiohttp
import psutil

from agent_reach import Reply
from agent_reach.server.launch import launch
from tests.support.forked import Forked, can_fork, run_forked
from tests.support.services import free_port
from tests.support.upstream import eventually


class Gateway:
    """Keeps its ports and its home across restarts. It is forked if it can be, unless `fresh`.

    `command` is the `agent-reach` of another install.
    """

    def __init__(self, folder, *args, env=None, fresh=False, command=None):
        self.home, self.log_file, self.env = folder / "home", folder / "gateway.log", env or {}
        self._args = ("--port", str(free_port()), "--admin-port", str(free_port()), *args)
        self._stack, self._fresh, self._command = ExitStack(), fresh, command

    def start(self):
        log = self._stack.enter_context(self.log_file.open("ab"))
        how = {"spawn": Forked} if not self._fresh and can_fork(self.env) else {}
        if self._command:
            how = {"spawn": self._spawn}
        up = self._stack.enter_context(launch(self.home, *self._args, env=self.env, log=log, **how))
        self.url, self.admin_url, self.admin_token, self.process = (
            up.url,
            up.admin_url,
            up.admin_token,
            up.process,
        )
        self.sign_in_url = up.sign_in_url
        return self

    def _spawn(self, args, env, log):
        return subprocess.Popen([self._command, *args], env=env, cwd=self.home.parent, stdout=log, stderr=log)

    def stop(self):
        self._stack.close()

    def kill(self):
        # Its workers hold the ports for a moment longer.
        has_workers = "--workers" in self._args and self.process.poll() is None
        workers = psutil.Process(self.process.pid).children() if has_workers else []
        self.process.kill()
        self.process.wait()
        give_up = time.monotonic() + 10
        while any(map(_is_alive, workers)) and time.monotonic() < give_up:
            time.sleep(0.02)
        self.stop()

    @property
    def log(self):
        return self.log_file.read_text()

    def cli(self, *args, input=None, env=None, cwd=None):
        environment = {**os.environ, "AGENT_REACH_HOME": str(self.home), **(env or {})}
        args = [*map(str, args)]
        if can_fork(environment):
            return run_forked(args, environment, input, cwd)
        command = [sys.executable, "-m", "agent_reach", *args]
        return subprocess.run(command, input=input, env=environment, cwd=cwd, capture_output=True, text=True)


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class AdminRefused(Exception):
    def __init__(self, status, reply):
        super().__init__(f"{status}: {reply['error']['message']}")
        self.status, self.code = status, reply["error"]["code"]


def action(name, method="POST", path=None, **keys):
    """An `http` action at `/<name>` that takes any params."""
    return {
        "name": name,
        "description": f"Does {name}.",
        "input_schema": {"type": "object"},
        "request": {"method": method, "path": path or f"/{name}"},
        **keys,
    }


class Tenant:
    """A new tenant. `app` has every scope, and makes the calls unless another is given."""

    def __init__(self, gateway, upstream, http):
        self.gateway, self.upstream, self.http = gateway, upstream, http
        self.name = f"t{uuid.uuid4().hex[:10]}"

    async def admin(self, method, path, body=None, **query):
        headers = {"Authorization": f"Bearer {self.gateway.admin_token}"}
        url = f"{self.gateway.admin_url}/admin/v1/{path}"
        async with self.http.request(method, url, json=body, params=query, headers=headers) as response:
            answer = await response.json()
        if response.status >= 400:
            raise AdminRefused(response.status, answer)
        return answer

    async def new_app(self, *scopes, name=None, **more):
        body = {"tenant": self.name, "name": name or uuid.uuid4().hex, "scopes": scopes, **more}
        return await self.admin("POST", "apps", body)

    async def credential(self, name, provider, connectors=("*",), **more):
        provider = {"type": "static", "value": provider} if isinstance(provider, str) else provider
        body = {"tenant": self.name, "name": name, "connectors": connectors, "provider": provider, **more}
        return await self.admin("POST", "credentials", body)

    async def register_file(self, filename, text):
        return await self.admin(
            "POST",
            "connectors",
            {"tenant": self.name, "filename": filename, "text": text, "allow_new_origin": True},
        )

    async def register(self, *actions, **keys):
        """An `http` connector in front of the upstream."""
        manifest = {"kind": "http", "name": "crm", "version": "1.0.0", "base_url": self.upstream.url}
        return await self.register_file("crm.json", json.dumps(manifest | keys | {"actions": actions}))

    async def request(self, method, path, app=None, headers=None, **options):
        """The HTTP status and the JSON of a request to the agents' port."""
        headers = {"Authorization": f"Bearer {(app or self.app)['api_key']}", **(headers or {})}
        async with self.http.request(method, self.gateway.url + path, headers=headers, **options) as response:
            return response.status, await response.json()

    async def invoke(self, name, params=None, *, app=None, mode="sync", headers=None, **metadata):
        body = {"action": name, "params": params or {}, "mode": mode, "metadata": metadata}
        return Reply.from_dict((await self.request("POST", "/v1/invoke", app, headers, json=body))[1])

    async def task(self, task_id, wait=0):
        return (await self.request("GET", f"/v1/tasks/{task_id}?wait={wait}"))[1]

    async def trace(self, trace_id):
        return (await self.admin("GET", f"traces/{trace_id}"))["calls"]


@asynccontextmanager
async def new_tenant(gateway, upstream):
    # A new connection for each request spreads them over the workers, and survives a restart.
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True)) as http:
        tenant = Tenant(gateway, upstream, http)
        await tenant.admin("POST", "tenants", {"name": tenant.name})
        tenant.app = await tenant.new_app("*", name="agent", callback_origins=[upstream.url])
        yield tenant


async def readiness(shop, status, code=200):
    """Waits until `/readyz` says so."""

    async def says_so():
        return await shop.request("GET", "/readyz") == (code, {"status": status})

    await eventually(says_so)
