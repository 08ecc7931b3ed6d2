"""What a forked gateway or command finds already imported."""

import gc
from importlib import import_module

for name in ("cli.main", "server.serve", "store.postgres"):
    import_module(f"agent_reach.{name}")
for name in ("alembic.command", "httpx", "sqlalchemy.dialects.sqlite", "tests.support.forked"):
    import_module(name)

# A collection in a fork would otherwise copy every page that it shares.
gc.freeze()
