"""Test a Python connector without a gateway. See docs/reference/python-connectors.md."""

from agent_reach.sdk.memory_files import MemoryFiles
from agent_reach.sdk.testing import run_connector

__all__ = ["MemoryFiles", "run_connector"]
