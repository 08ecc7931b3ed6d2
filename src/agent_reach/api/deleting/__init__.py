"""Deleting connectors, apps and tenants."""
