"""The gateway as an MCP server. Only `sdk.py` imports the `mcp` package, which is slow to load."""
