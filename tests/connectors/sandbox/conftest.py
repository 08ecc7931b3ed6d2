import asyncio
import textwrap
import time

import pytest
import structlog
from aiohttp import web

from agent_reach.connectors.base import Host, Invocation
from agent_reach.connectors.sandbox import KIND, describe_file
from agent_reach.credentials.errors import CredentialError
from agent_reach.net.addresses import OffLimits
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.requests import Caller
from tests.connectors.http_calls import read

HEAD = """\
import asyncio, os, sys, time
from agent_reach.sdk.connector import ActionResult, BaseConnector

class Probe(BaseConnector):
    name = "probe"
    version = "1.0.0"
    description = "Runs the code that a test sends."
    input_schema = {"type": "object"}

    async def execute(self, ctx, params):
        scope = {**globals(), "ctx": ctx, "self": self, "params": params, "ok": ActionResult.success}
        exec("async def run():\\n" + params["code"], scope)
        return await scope["run"]()
"""


async def credential(name, scope):
    if name != "crm":
        raise CredentialError(f"There is no credential {name}")
    return f"secret-{scope}"


class Opened:
    """A connector, called as the pipeline calls it."""

    def __init__(self, manifest, host=None):
        stored = manifest.model_dump(mode="json", by_alias=True, exclude_unset=True)
        self.manifest = KIND.manifest.model_validate(stored)
        self.connector = KIND.open(self.manifest, host or Host("shop", off_limits=OffLimits.none()))

    def invocation(self, code="", timeout=20, get_credential=credential, **params):
        trace_id = new_id()
        return Invocation(
            self.manifest.actions[0],
            {"code": textwrap.indent(textwrap.dedent(code), " "), **params},
            Caller("shop", "app-1", "helpdesk", user_id="u-3"),
            trace_id,
            f"00-{trace_id}-00f067aa0ba902b7-01",
            "task-1",
            time.monotonic() + timeout,
            get_credential,
        )

    async def call(self, invocation):
        async with asyncio.timeout(invocation.deadline - time.monotonic()):
            return read(await self.connector.call(invocation))

    async def run(self, code="", **options):
        return await self.call(self.invocation(code, **options))

    async def pid(self):
        return (await self.run("return ok(os.getpid())")).data


@pytest.fixture
def logs():
    with structlog.testing.capture_logs() as entries:
        yield entries


@pytest.fixture
async def open_connector(logs):
    opened = []

    async def open_one(methods="", source=None, host=None):
        source = source or HEAD + textwrap.indent(textwrap.dedent(methods), "    ")
        opened.append(Opened((await describe_file(source, "probe.py", OffLimits.none()))[0], host))
        return opened[-1]

    yield open_one
    await asyncio.gather(*(one.connector.close() for one in opened))


@pytest.fixture
async def probe(open_connector):
    return await open_connector()


@pytest.fixture
async def upstream():
    seen = []

    async def handle(request):
        seen.append(request)
        if request.path == "/moved":
            raise web.HTTPTemporaryRedirect("/stock")
        return web.json_response({"units": 7})

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}", seen
    await runner.cleanup()
