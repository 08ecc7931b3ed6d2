"""The `mcp` kind: an action is one tool of another MCP server, reached over HTTP or stdio.

The official SDK's client is not used. It cannot say whether a request has left, which is what tells a
failed write from an unknown one, and its transports bring their own connections and processes.
"""

from agent_reach.connectors.base import Kind
from agent_reach.connectors.mcp.connector import McpConnector, describe, read_saved
from agent_reach.connectors.mcp.discovery import discover
from agent_reach.connectors.mcp.http_sessions import end_session
from agent_reach.connectors.mcp.manifest import McpManifest
from agent_reach.connectors.mcp.packages import download
from agent_reach.connectors.mcp.pinning import discover_offline

KIND = Kind(
    McpManifest,
    McpConnector,
    discover,
    describe=describe,
    read_saved=read_saved,
    discover_offline=discover_offline,
    end_session=end_session,
    download=download,
)
