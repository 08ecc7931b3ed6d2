"""The schema. A change here needs a migration. Times are Unix seconds on the database's clock.

A new module is found by itself, and its tables are imported from here by their names.
A column that can hold a param, a result, an error or a secret is listed in `store/sealed.py`.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from sqlalchemy import Table

from agent_reach.store.tables.base import metadata

__all__ = ["metadata"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
globals().update({str(name): table for name, table in metadata.tables.items()})

if TYPE_CHECKING:

    def __getattr__(name: str) -> Table: ...
