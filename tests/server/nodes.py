"""Gateways that share a database, each with a home of its own."""

import copy
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.gateway import Gateway


@contextmanager
def cluster(folder, count, postgres, *args, env=None):
    """They start together, on an empty database. With no `postgres`, one node is on SQLite."""
    env = {
        "AGENT_REACH_MASTER_KEY": secrets.token_hex(32),
        "AGENT_REACH_ADMIN_TOKEN": secrets.token_hex(16),
        **({"AGENT_REACH_DATABASE_URL": postgres.new_database()} if postgres else {}),
        **(env or {}),
    }
    nodes = []
    for number in range(count):
        (own := folder / f"node-{number}").mkdir()
        nodes.append(Gateway(own, *args, env=env, fresh=True))
    try:
        _together(Gateway.start, nodes)
        yield nodes
    finally:
        _together(Gateway.stop, nodes)


def through(shop, node):
    """The same tenant, reached at another node."""
    other = copy.copy(shop)
    other.gateway = node
    return other


async def caught_up(shop, nodes):
    """A node loads the latest changes before it answers an admin request."""
    for node in nodes:
        await through(shop, node).admin("GET", "tenants")


def _together(step, nodes):
    with ThreadPoolExecutor(len(nodes)) as threads:
        list(threads.map(step, nodes))
