"""Node.js programs, for tests."""

import asyncio
import os
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tests.support.services import missing, program

# The MCP clients, servers and conformance suite that come from npm.
MCP_PEERS = Path(__file__).parents[2] / "tests/mcp"


@cache
def _major_version(path):
    return int(subprocess.check_output([path, "--version"], text=True).lstrip("v").partition(".")[0])


@contextmanager
def node_server(folder, *args):
    """Runs a server until the block ends. Gives the words after `ready` on the line that it prints."""
    if (folder / "package.json").exists() and not (folder / "node_modules").is_dir():
        missing(f"{folder / 'node_modules'}")
    with subprocess.Popen([program("node"), *args], cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line for line in server.stdout if line.startswith("ready ")).split()[1:]
        finally:
            server.kill()


async def node(folder, *args, version=20, env=None):
    """Runs Node.js in a folder whose packages are installed, leaving the event loop free to serve it."""
    path = program("node")
    if _major_version(path) < version:
        missing(f"Node.js {version}")
    if not (folder / "node_modules").is_dir():
        missing(f"{folder / 'node_modules'}")
    return await asyncio.to_thread(
        subprocess.run,
        [path, *map(str, args)],
        cwd=folder,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=150,
    )
