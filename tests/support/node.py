"""Node.js programs, for tests."""

import asyncio
import os
import subprocess
from functools import cache
from pathlib import Path

from tests.support.services import missing, program

# The MCP clients, servers and conformance suite that come from npm.
MCP_PEERS = Path(__file__).parents[2] / "tests/mcp"


@cache
def _major_version(path):
    return int(subprocess.check_output([path, "--version"], text=True).lstrip("v").partition(".")[0])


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
