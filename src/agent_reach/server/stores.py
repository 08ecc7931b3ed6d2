"""Keeping connectors from the gateway's own PostgreSQL, Redis and bucket, which may trust its address."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import zip_longest
from urllib.parse import urlsplit

from sqlalchemy.exc import ArgumentError

from agent_reach.net.addresses import OffLimits
from agent_reach.net.dns import CachedName, Lookup, system_lookup
from agent_reach.net.policy import authority
from agent_reach.observe.logs import log
from agent_reach.store.dialects import database_url

Place = tuple[str, int]

_HERE = "127.0.0.1"
_LOOKUP_LIMIT = 2.0


def postgres_places(url: str, environment: Mapping[str, str] = os.environ) -> list[Place]:
    """Every server that libpq may try. A server on a Unix socket usually listens on loopback too."""
    from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

    try:
        _, given = PGDialect_psycopg().create_connect_args(database_url(url))  # type: ignore[no-untyped-call]
    except (ArgumentError, ValueError):
        return []  # Nor can the gateway connect to it.

    def listed(key: str) -> list[str]:
        return str(given.get(key) or environment.get(f"PG{key.upper()}", "")).split(",")

    hosts = [address or name for address, name in zip_longest(listed("hostaddr"), listed("host"))]
    ports = listed("port")
    return [
        (host if host and host[0] not in "/@" else _HERE, int(port or 5432))
        for host, port in zip(hosts, ports * len(hosts) if len(ports) == 1 else ports, strict=False)
        if not port or port.strip().isdecimal()
    ]


def redis_places(url: str) -> list[Place]:
    with suppress(ValueError):
        if (parts := urlsplit(url)).scheme != "unix":
            return [(parts.hostname or _HERE, parts.port or 6379)]
    return []


class StoreAddresses:
    """Follows their names, which a failover may move."""

    def __init__(self, places: list[Place], off_limits: OffLimits, lookup: Lookup = system_lookup) -> None:
        self._off_limits = off_limits
        self._names = {(host, port): CachedName(host, lookup, _LOOKUP_LIMIT) for host, port in places}

    async def refresh(self) -> None:
        names = self._names
        answers = await asyncio.gather(*[name.addresses() for name in names.values()])
        found = {(each, port) for (_, port), answer in zip(names, answers, strict=True) for each in answer}
        if found != set(self._off_limits.stores):
            self._off_limits.stores = found
            places = sorted(authority(*each) for each in found)
            log.info("the gateway's own stores are closed to connectors", addresses=places)

    async def close(self) -> None:
        for name in self._names.values():
            await name.close()
