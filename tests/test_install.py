"""A plain install, outside the checkout, is a whole gateway."""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from uv import find_uv_bin

ROOT = Path(__file__).parent.parent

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


def built_wheel(folder):
    # By way of the source distribution, so a file that either leaves out is missed.
    run(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder / "dist", ROOT)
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


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_install_serves_a_manifest_and_a_python_connector(source, tmp_path, upstream_url):
    uv, venv, home = find_uv_bin(), tmp_path / "venv", tmp_path / "home"
    run(uv, "venv", "--python", sys.executable, venv, cwd=tmp_path)
    pins = ROOT / "requirements.txt"
    run(
        uv, "pip", "install", "--python", venv, "--constraints", pins.as_uri(), source(tmp_path), cwd=tmp_path
    )

    command = venv / "bin" / "agent-reach"
    env = {"PATH": os.defpath, "AGENT_REACH_HOME": str(home), "UPSTREAM_URL": upstream_url}
    outside = {"cwd": tmp_path, "env": env}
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

    if source is built_wheel:
        # The demo's manifests ship too, and outside a terminal it ends by itself.
        told = run(command, "demo", **outside)
        assert "A lost reply" in told
        assert str(venv.resolve()) in told
