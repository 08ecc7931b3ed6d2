"""The peer: FastMCP with hand-written tools on aiohttp, stateless, with JSON replies.

It runs in its own environment: python fastmcp_server.py PORT UPSTREAM_URL UPSTREAM_TOKEN CALLER_TOKEN
"""

import sys
from contextlib import asynccontextmanager
from urllib.parse import quote

import aiohttp
import uvicorn
from fastmcp import FastMCP
from fastmcp.server.auth import StaticTokenVerifier

port, upstream_url, upstream_token, caller_token = sys.argv[1:]
session: aiohttp.ClientSession


@asynccontextmanager
async def lifespan(_):
    global session
    headers = {"Authorization": f"Bearer {upstream_token}"}
    async with aiohttp.ClientSession(upstream_url, headers=headers, raise_for_status=True) as session:
        yield


mcp = FastMCP(
    "shop", lifespan=lifespan, auth=StaticTokenVerifier({caller_token: {"client_id": "bench", "scopes": []}})
)


# The upstream's text goes back as it came, so the peer pays for no parsing and no check of results.
@mcp.tool(output_schema=None)
async def customer_query(customer_id: str) -> str:
    """Look up one customer's name and level by id."""
    async with session.get(f"/customers/{quote(customer_id, safe='')}") as response:
        return await response.text()


@mcp.tool(output_schema=None)
async def ticket_create(title: str) -> str:
    """Open a support ticket."""
    async with session.post("/tickets", json={"title": title}) as response:
        return await response.text()


uvicorn.run(
    mcp.http_app(stateless_http=True, json_response=True),
    host="127.0.0.1",
    port=int(port),
    loop="uvloop",
    http="httptools",
    access_log=False,
    log_level="warning",
)
