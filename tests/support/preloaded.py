"""What a forked gateway or command finds already imported."""

import gc
from importlib import import_module

from agent_reach.api.admin.operations import all_operations
from agent_reach.connectors.kinds import kind_named

for name in ("cli.main", "server.serve", "store.postgres", "api.oauth.routes", "console.site"):
    import_module(f"agent_reach.{name}")
for kind in ("http", "mcp", "command", "sandbox"):
    import_module(f"agent_reach.connectors.{kind}.connector")
for name in ("alembic.command", "httpx", "sqlalchemy.dialects.sqlite", "tests.support.forked"):
    import_module(name)
for name in ("httpcore", "typer._adapters", "uvicorn.lifespan.off"):
    import_module(name)

all_operations()
kind_named("http").manifest.model_rebuild()

# A collection in a fork would otherwise copy every page that it shares.
gc.freeze()
