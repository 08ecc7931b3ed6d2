"""The Node.js SDK as users get it: packed, and installed in a new project."""

import asyncio
import json
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.support.services import missing, program

HERE = Path(__file__).parent
SDK = HERE.parents[1] / "sdk-node"

PRELUDE = """
import assert from "node:assert/strict";
import * as sdk from "agent-reach-sdk";
const given = JSON.parse(process.env.GIVEN);
const client = (options) => new sdk.Client({ defaultTenant: process.env.TENANT, ...options });
const reach = client();
const read = async (stream) => {
  const chunks = [];
  for await (const chunk of stream) chunks.push(chunk);
  return [chunks, stream.reply];
};
"""


def npm(*arguments, cwd):
    done = subprocess.run([program("npm"), *arguments, "--offline"], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    for folder in (SDK, HERE):
        if not (folder / "node_modules").exists():
            missing(f"what `npm ci` puts in {folder}")
    root = tmp_path_factory.mktemp("node")
    # Packed from a copy, so that nothing built earlier gets in, and workers do not build over each other.
    source = shutil.copytree(
        SDK, root / "source", ignore=shutil.ignore_patterns("node_modules", "dist", "*.tgz", "LICENSE")
    )
    shutil.copy(SDK.parent / "LICENSE", root)
    (source / "node_modules").symlink_to(SDK / "node_modules")
    npm("pack", cwd=source)
    project = root / "user" / "project"
    project.mkdir(parents=True)
    (project / "package.json").write_text('{"type": "module"}')
    npm("install", "--no-audit", *source.glob("*.tgz"), cwd=project)
    # The providers' packages, where Node finds them without their being the project's.
    (project.parent / "node_modules").symlink_to(HERE / "node_modules")
    return project


class Node:
    """Runs programs in the project, with one app's settings in the environment."""

    def __init__(self, project, url, tenant, app):
        self.project, self._started = project, []
        self.env = os.environ | {
            "AGENT_REACH_URL": url,
            "AGENT_REACH_APP_ID": app["app_id"],
            "AGENT_REACH_APP_SECRET": app["app_secret"],
            "TENANT": tenant,
        }

    async def start(self, code, suffix=".mjs", **env):
        file = self.project / f"{uuid.uuid4().hex}{suffix}"
        file.write_text(code)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(program("node"), file, env=self.env | env, **pipes)
        self._started.append(process)
        return process

    async def output(self, code, suffix=".mjs", **env):
        process = await self.start(code, suffix, **env)
        printed, errors = await process.communicate()
        assert process.returncode == 0, errors.decode()
        return printed.decode()

    async def __call__(self, body, **given):
        """What the body of an async function returns. The process must then end by itself."""
        code = f"{PRELUDE}console.log(sdk.stringify(await (async () => {{\n{body}\n}})() ?? null));"
        return json.loads(await self.output(code, GIVEN=json.dumps(given)))

    async def stop(self):
        for process in self._started:
            if process.returncode is None:
                process.kill()
                await process.communicate()


@pytest.fixture
async def node(project, shop):
    """Calls the real gateway."""
    runner = Node(project, shop.gateway.url, shop.name, shop.app)
    yield runner
    await runner.stop()


@pytest.fixture
async def misled(project, upstream):
    """Calls the scripted `upstream` as if it were a gateway behind a proxy."""
    runner = Node(project, f"{upstream.url}/edge/", "商店", {"app_id": "app-1", "app_secret": "s3cret"})
    yield runner
    await runner.stop()
