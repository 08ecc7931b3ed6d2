"""Agent-Reach: the gateway through which AI agents act on real business systems."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agent_reach.protocol.numbers import ExactNumber
    from agent_reach.protocol.replies import Reply, ReplyError, Task
    from agent_reach.sdk.callbacks import verify_callback
    from agent_reach.sdk.client import Client, SyncClient
    from agent_reach.sdk.connector import ActionResult, BaseConnector, Context
    from agent_reach.sdk.connector_files import FileError
    from agent_reach.sdk.errors import GatewayError, GatewayUnreachable, InvalidCallback, RequestRefused
    from agent_reach.sdk.prompts import CALL_BUDGET_INSTRUCTION, CALL_BUDGET_INSTRUCTION_ZH
    from agent_reach.sdk.tool_calls import tool_result

__version__ = "0.2.0"

__all__ = [
    "CALL_BUDGET_INSTRUCTION",
    "CALL_BUDGET_INSTRUCTION_ZH",
    "ActionResult",
    "BaseConnector",
    "Client",
    "Context",
    "ExactNumber",
    "FileError",
    "GatewayError",
    "GatewayUnreachable",
    "InvalidCallback",
    "Reply",
    "ReplyError",
    "RequestRefused",
    "SyncClient",
    "Task",
    "__version__",
    "tool_result",
    "verify_callback",
]

# Loaded on first use, so that the command and each sandbox process pay only for what they need.
_MODULES = {
    "protocol.numbers": ("ExactNumber",),
    "protocol.replies": ("Reply", "ReplyError", "Task"),
    "sdk.callbacks": ("verify_callback",),
    "sdk.client": ("Client", "SyncClient"),
    "sdk.connector": ("ActionResult", "BaseConnector", "Context"),
    "sdk.connector_files": ("FileError",),
    "sdk.errors": ("GatewayError", "GatewayUnreachable", "InvalidCallback", "RequestRefused"),
    "sdk.prompts": ("CALL_BUDGET_INSTRUCTION", "CALL_BUDGET_INSTRUCTION_ZH"),
    "sdk.tool_calls": ("tool_result",),
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
