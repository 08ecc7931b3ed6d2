"""What a folder can hold besides connectors, in a module for each. A new module is found by itself."""

import importlib
import pkgutil
from typing import Any

from agent_reach.cli.apply.resource import Resource


def sections() -> dict[str, type[Resource[Any, Any]]]:
    """By their keys in tenant.yaml, in the order in which they are made."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    found = {each.section: each for each in Resource.__subclasses__() if each.section}
    return dict(sorted(found.items(), key=lambda item: item[1].place))
