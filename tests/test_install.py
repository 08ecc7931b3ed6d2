"""A plain install, outside the checkout, is a whole gateway, or the SDK alone."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path
from zipfile import ZipFile

import httpx
import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

from agent_reach.server.home import Home
from tests.support import extras
from tests.support.gateway import action

ROOT = Path(__file__).parent.parent
SDK = ROOT / "sdk-python"

MANIFEST = """
kind: http
name: crm
version: 1.0.0
base_url: ${UPSTREAM_URL}
auth: {type: bearer, credential: shop}
actions:
  - name: customer.query
    description: Look up one customer by id.
    input_schema: {type: object, properties: {customer_id: {type: string}}, required: [customer_id]}
    request: {method: GET, path: "/customers/{customer_id}"}
"""

CONNECTOR = """
import httpx

from agent_reach import ActionResult, BaseConnector


class StockLevel(BaseConnector):
    name = "stock_level"
    version = "1.0.0"
    description = "Units on hand for one SKU."
    capability_tags = ["inventory.query"]
    input_schema = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}

    def __init__(self):
        self.http = httpx.AsyncClient(base_url="UPSTREAM_URL")

    async def execute(self, ctx, params):
        headers = {"Authorization": f"Bearer {await ctx.get_credential('shop')}"}
        response = await self.http.get("/stock", params=params, headers=headers)
        return ActionResult.success(data=response.json())

    async def close(self):
        await self.http.aclose()
"""

AGENT = """
import sys

from agent_reach import *

reach = SyncClient(*sys.argv[1:])
print(reach.invoke("ticket.create", {"title": "打印机"}).data["id"])
print(reach.generate_tool_definitions()[0]["function"]["name"])
"""

AUTHOR = """
import asyncio

from agent_reach.testing import run_connector
from stock import StockLevel

print(asyncio.run(run_connector(StockLevel, {"sku": "A-1"})).data["path"])
"""


class Upstream(BaseHTTPRequestHandler):
    def do_GET(self):
        signed_in = self.headers["Authorization"] == "Bearer shop-secret"
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"path": self.path, "signed_in": signed_in}).encode())


@pytest.fixture
def upstream_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def built_wheel(folder, source=ROOT):
    # By way of the source distribution, so a file that either leaves out is missed.
    run(
        find_uv_bin(),
        "build",
        "--python",
        sys.executable,
        "--no-build-isolation",
        "-o",
        folder / "dist",
        source,
    )
    (wheel,) = (folder / "dist").glob("*.whl")
    return wheel


def git_url(folder):
    """A repository of the files as they are now, committed or not, less those that git ignores."""
    if not shutil.which("git") and not os.environ.get("CI"):
        pytest.skip("needs git")
    repository = folder / "repository"
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env["GIT_CONFIG_GLOBAL"] = os.devnull
    run("git", "init", "--bare", repository, env=env)
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    run(*git, "add", "--all", cwd=ROOT, env=env)
    run(*git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Test", env=env)
    return f"git+{repository.as_uri()}"


@contextmanager
def serving(command, home, **options):
    ready, log = home / "gateway.json", home.parent / "gateway.log"
    serve = [command, "serve", "--port", "0", "--admin-port", "0"]
    with log.open("w") as output, subprocess.Popen(serve, stdout=output, stderr=output, **options) as gateway:
        try:
            while not ready.exists():
                try:
                    gateway.wait(0.05)
                except subprocess.TimeoutExpired:
                    continue
                pytest.fail(log.read_text())
            yield json.loads(ready.read_text())["url"]
        finally:
            gateway.terminate()


def installed(source, folder, *options):
    uv, venv, pins = find_uv_bin(), folder / "venv", ROOT / "requirements.txt"
    run(uv, "venv", "--python", sys.executable, venv, cwd=folder)
    run(uv, "pip", "install", "--python", venv, "--constraints", pins.as_uri(), *options, source, cwd=folder)
    return venv


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return built_wheel(tmp_path_factory.mktemp("wheel"))


class LowestInstall:
    """The wheel, with the lowest version that pyproject.toml allows of each package that it names."""

    def __init__(self, wheel, folder):
        self._wheel, self._pins, self.venv = wheel, folder / "lowest.txt", folder / "venv"
        self.command, self.python = self.venv / "bin/agent-reach", self.venv / "bin/python"
        # Compiled code outlasts the removal of its package there.
        self.env = {"PYTHONPYCACHEPREFIX": str(folder / "compiled")}
        run(find_uv_bin(), "venv", "--python", sys.executable, self.venv, cwd=folder)
        lowest = "--all-extras", "--resolution", "lowest-direct", "--output-file", self._pins
        self._pip("compile", ROOT / "pyproject.toml", *lowest)

    def _pip(self, *args):
        run(find_uv_bin(), "pip", *args, "--python", self.python, "--only-binary", ":all:", cwd=self.venv)

    def only_with(self, extra):
        self._pip("install", "--exact", "--constraints", self._pins.as_uri(), f"{self._wheel}[{extra}]")

    def refusal(self, settings):
        env = self.env | settings | {"AGENT_REACH_HOME": str(self.venv.parent / "unused")}
        serve = [self.command, "serve", "--port", "0", "--admin-port", "0"]
        return subprocess.run(serve, env=env, capture_output=True, text=True, timeout=120).stderr


# One test, so that no other worker installs and compiles it all again.
@pytest.mark.timeout(600)
async def test_the_lowest_versions_serve_with_no_extra_and_with_each(
    wheel, tmp_path, upstream_url, upstream, request
):
    install = LowestInstall(wheel, tmp_path)
    assert set(extras.IMPORTS) == set(project(ROOT)["optional-dependencies"]) - {"all"}

    def without_servers():
        install.only_with("")
        check_plain_install(install, tmp_path, upstream_url)
        for extra, setting in extras.SETTINGS.items():
            assert f"agent-reach-gateway[{extra}]" in install.refusal(setting)
        for extra, imports in extras.IMPORTS.items():
            install.only_with(extra)
            run(install.python, "-c", f"import {imports}", env=install.env, cwd=tmp_path)
        install.only_with("all")

    # The servers mostly wait while they start.
    with ThreadPoolExecutor() as thread:
        checked = thread.submit(without_servers)
        servers = [request.getfixturevalue(name) for name in ("seaweed", "postgres", "mariadb", "rabbit")]
        checked.result()
    await extras.use_each(install, tmp_path / "all", upstream, *servers)


def check_plain_install(install, tmp_path, upstream_url):
    venv, command, home = install.venv, install.command, tmp_path / "home"
    env = {"PATH": os.defpath, "AGENT_REACH_HOME": str(home), "UPSTREAM_URL": upstream_url}
    outside = {"cwd": tmp_path, "env": env | install.env | {"OTEL_EXPORTER_OTLP_ENDPOINT": upstream_url}}
    (tmp_path / "crm.yaml").write_text(MANIFEST)
    (tmp_path / "stock.py").write_text(CONNECTOR.replace("UPSTREAM_URL", upstream_url))

    def cli(line, **options):
        return json.loads(run(command, *line.split(), "--json", **outside, **options))

    with serving(command, home, **outside) as url:
        cli("tenant create shop")
        cli("credential set shop --tenant shop --connector * --stdin", input="shop-secret\n")
        cli("connector register crm.yaml --tenant shop")
        cli("connector register stock.py --tenant shop")
        key = cli("app create agent --tenant shop --scope *")["api_key"]

        def invoke(action, **params):
            body, headers = {"action": action, "params": params}, {"Authorization": f"Bearer {key}"}
            reply = httpx.post(
                f"{url}/v1/invoke", json=body, headers=headers, timeout=60, trust_env=False
            ).json()
            assert reply["status"] == "success", reply
            return reply["data"]

        assert invoke("customer.query", customer_id="C-1") == {"path": "/customers/C-1", "signed_in": True}
        assert invoke("stock_level", sku="A-1") == {"path": "/stock?sku=A-1", "signed_in": True}

        admin_url = json.loads((home / "gateway.json").read_text())["admin_url"]
        headers = {"Authorization": f"Bearer {Home(home).admin_token.read_text().strip()}"}
        with httpx.Client(base_url=admin_url, headers=headers, timeout=60, trust_env=False) as admin:
            for extra, manifest in extras.manifests(upstream_url).items():
                body = {"tenant": "shop", "filename": "it.json", "text": json.dumps(manifest)}
                assert f"agent-reach-gateway[{extra}]" in admin.post("/admin/v1/connectors", json=body).text
    assert "agent-reach-gateway[otel]" in (tmp_path / "gateway.log").read_text()

    # The demo's manifests ship too, and outside a terminal it ends by itself.
    told = run(command, "demo", **outside)
    assert "A lost reply" in told
    assert str(venv.resolve()) in told


def test_a_git_url_installs_the_same_gateway_as_the_wheel(wheel, tmp_path):
    venv = installed(git_url(tmp_path), tmp_path, "--no-deps")
    (packages,) = venv.glob("lib/*/site-packages")
    with ZipFile(wheel) as archive:
        shipped = {name: archive.read(name) for name in archive.namelist() if not name.endswith("/RECORD")}
    assert "agent_reach/cli/main.py" in shipped
    assert [name for name, content in shipped.items() if (packages / name).read_bytes() != content] == []
    assert (venv / "bin" / "agent-reach").exists()


@pytest.mark.parametrize(
    "source",
    [
        lambda folder: built_wheel(folder, SDK),
        lambda folder: f"{git_url(folder)}#subdirectory=sdk-python",
    ],
    ids=["built_wheel", "git_url"],
)
async def test_the_sdk_installs_with_no_server_code_and_calls_a_gateway(source, tmp_path, shop, upstream):
    venv = installed(source(tmp_path), tmp_path)
    (packages,) = venv.glob("lib/*/site-packages")
    parts = {each.name for each in (packages / "agent_reach").iterdir()}
    assert parts == {"__init__.py", "py.typed", "testing.py", "protocol", "sdk"}
    assert not {each.name for each in packages.iterdir()} & {"aiohttp", "fastapi", "pydantic", "sqlalchemy"}
    assert not (venv / "bin" / "agent-reach").exists()

    await shop.register(action("ticket.create"))
    upstream.on("/ticket.create", {"id": "T-9"})
    settings = shop.gateway.url, shop.app["app_id"], shop.app["app_secret"], shop.name
    printed = await asyncio.to_thread(run, venv / "bin/python", "-Ic", AGENT, *settings, cwd=tmp_path)
    assert printed.split() == ["T-9", "ticket__create"]
    assert [each.json for each in upstream.received] == [{"title": "打印机"}]


def test_the_sdk_installs_by_path_and_its_extra_tests_a_connector(tmp_path, upstream_url):
    venv = installed(f"{SDK}[testing]", tmp_path)
    (tmp_path / "stock.py").write_text(CONNECTOR.replace("UPSTREAM_URL", upstream_url))
    assert run(venv / "bin/python", "-c", AUTHOR, cwd=tmp_path, env={}) == "/stock?sku=A-1\n"


def test_the_sdk_asks_only_for_what_the_gateway_is_tested_with():
    sdk, gateway = project(SDK), project(ROOT)
    assert (sdk["version"], sdk["requires-python"]) == (gateway["version"], gateway["requires-python"])
    # It uses no library's internals, and so may allow more versions than the gateway does.
    ours = {Requirement(each).name for each in gateway["dependencies"]}
    for asked in map(Requirement, [*sdk["dependencies"], *sdk["optional-dependencies"]["testing"]]):
        assert asked.name in ours and version(asked.name) in asked.specifier, asked
