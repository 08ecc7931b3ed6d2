"""Clients, `BaseConnector` and test helpers. Import them from `agent_reach`."""
