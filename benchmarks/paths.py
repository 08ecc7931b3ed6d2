"""What is measured: one row of the table each."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.servers import CUSTOMER_NAME, TICKET_ID

NEW, OLD = "2026-07-28", "2025-11-25"
UNIQUE = "@N@"  # load.lua makes it differ in every request, so that nothing is replayed or refused.


@dataclass(frozen=True)
class CallPath:
    name: str
    server: str
    route: str
    expect: list[str]  # Texts that every reply must hold.
    body: dict[str, Any] | None = None
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def method(self) -> str:
        return "POST" if self.body else "GET"

    @property
    def body_text(self) -> str:
        return json.dumps(self.body) if self.body else ""


def _invoke(name: str, body: dict[str, Any], result: str) -> CallPath:
    expect = ['"status":"success"', '"replayed":false', result]
    return CallPath(name, "gateway", "/v1/invoke", expect, body, {"Content-Type": "application/json"})


def _tools_call(
    name: str, server: str, tool: str, arguments: dict[str, Any], result: str, era: str = NEW
) -> CallPath:
    meta = {
        "io.modelcontextprotocol/protocolVersion": era,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": tool, "arguments": arguments, **({"_meta": meta} if era == NEW else {})}
    headers = {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": era,
        "Mcp-Method": "tools/call",
        "Mcp-Name": tool,
    }
    body = {"jsonrpc": "2.0", "id": UNIQUE, "method": "tools/call", "params": params}
    return CallPath(name, server, "/mcp", ['"isError":false', result], body, headers)


_CUSTOMER = {"customer_id": f"C-{UNIQUE}"}
_TICKET = {"title": f"Printer {UNIQUE} on fire"}

READ = _invoke("Agent-Reach, read", {"action": "customer.query", "params": _CUSTOMER}, CUSTOMER_NAME)
WRITE = _invoke(
    "Agent-Reach, durable write",
    {"action": "ticket.create", "params": _TICKET, "metadata": {"idempotency_key": UNIQUE}},
    TICKET_ID,
)
# Its server has an idp, and sends a user's token with every call.
USER_READ = replace(READ, name="Agent-Reach, read with a user's token", server="users")
MCP_READS = [
    _tools_call(
        f"Agent-Reach, read over MCP {era}", "gateway", "customer__query", _CUSTOMER, CUSTOMER_NAME, era
    )
    for era in (NEW, OLD)
]
# The release's row for each of these.
RELEASED = {
    path.name: replace(path, name=path.name.replace("Agent-Reach", "The release"), server="release")
    for path in (READ, WRITE, *MCP_READS)
}

# By the names that `--only` takes. A group's rows run one after the other in every round.
GROUPS = {
    "read": [READ, RELEASED[READ.name]],
    "write": [WRITE, RELEASED[WRITE.name]],
    "user": [USER_READ, replace(READ, name="Agent-Reach, read with an API key alone")],
    "policy": [
        replace(READ, name="Agent-Reach, read under ten rules", server="policy"),
        replace(READ, name="Agent-Reach, read with no policy"),
    ],
    "mcp": [path for ours in MCP_READS for path in (ours, RELEASED[ours.name])],
    "signed-in": [
        replace(MCP_READS[0], name="Agent-Reach, signed-in user's read over MCP", server="signed-in")
    ],
    "python": [
        _invoke(
            "Agent-Reach, read by a Python connector",
            {"action": "customer.code", "params": _CUSTOMER},
            CUSTOMER_NAME,
        )
    ],
    "fastmcp": [
        _tools_call(f"FastMCP, read over MCP {NEW}", "fastmcp", "customer_query", _CUSTOMER, CUSTOMER_NAME),
        _tools_call(
            f"FastMCP, read over MCP {OLD}", "fastmcp", "customer_query", _CUSTOMER, CUSTOMER_NAME, OLD
        ),
        _tools_call("FastMCP, write with no record", "fastmcp", "ticket_create", _TICKET, TICKET_ID),
    ],
    "nginx": [CallPath("nginx as a plain proxy", "proxy", "/customers/C-1001", [CUSTOMER_NAME])],
}
