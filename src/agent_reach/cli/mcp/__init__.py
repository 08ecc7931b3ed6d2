"""`mcp`: the bridge between a client's standard streams and the gateway."""
