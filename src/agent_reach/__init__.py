"""Agent-Reach: the gateway through which AI agents act on real business systems."""
