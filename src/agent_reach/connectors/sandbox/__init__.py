"""Python connectors, run in child processes. The gateway never imports their code.

`child/` is what runs there, `frames` is what the two sides say, and the rest is the gateway's side.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent_reach.connectors.sandbox.connector import KIND
    from agent_reach.connectors.sandbox.describe import describe_file

__all__ = ["KIND", "describe_file"]
_MODULES = {"KIND": "connector", "describe_file": "describe"}


def __getattr__(name: str) -> Any:
    # Lazy, because every child imports this package and should not pay for the gateway's side.
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
