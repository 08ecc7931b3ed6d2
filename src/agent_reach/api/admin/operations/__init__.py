"""Everything that an operator can do, in a module for each resource. A new module is found by itself."""

import importlib
import pkgutil
from typing import Any

from agent_reach.api.admin.operation import Operation


def all_operations() -> list[Operation[..., Any]]:
    modules = (importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    found = (each for module in modules for each in vars(module).values() if isinstance(each, Operation))
    return list({each.name: each for each in found}.values())
