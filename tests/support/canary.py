"""A canary that goes to half of the sessions."""

import json

from tests.support.gateway import action


async def split_callers(shop):
    """Serves two versions of the action `stock`. Gives, for each, a session or user id that gets it."""
    for version, options in (("1.0.0", {}), ("1.1.0", {"canary_percent": 50})):
        manifest = {"kind": "http", "name": "stock", "version": version, "base_url": shop.upstream.url}
        text = json.dumps(manifest | {"actions": [action("stock", "GET", description=f"Stock {version}")]})
        body = {"tenant": shop.name, "filename": "stock.json", "text": text}
        await shop.admin("POST", "connectors", body | options)
    callers = {}
    for name in (f"会话 &{number}" for number in range(60)):
        callers[(await shop.invoke("stock", session_id=name)).version] = name
        if len(callers) == 2:
            return callers
    raise AssertionError(callers)
