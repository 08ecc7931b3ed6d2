"""Connector versions, and the tools that they offer. Private."""
