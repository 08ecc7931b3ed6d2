"""Tells outside systems of the sessions that the gateway has dropped."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from agent_reach.catalog.catalog import Catalog
from agent_reach.connectors.base import Host, Invocation
from agent_reach.connectors.kinds import kind_named
from agent_reach.connectors.state.store import Dropped, SessionStore
from agent_reach.connectors.system_call import SystemCall
from agent_reach.credentials.store import CredentialStore
from agent_reach.manifest.models import Manifest
from agent_reach.net.addresses import OffLimits
from agent_reach.protocol.requests import User

ENDING_INTERVAL = 5.0
_TIME_LIMIT = 3.0


async def end_dropped_sessions(
    store: SessionStore, catalog: Catalog, credential_store: CredentialStore, off_limits: OffLimits
) -> None:
    """Only by a version that is being served: a credential may no longer be meant for another's address."""

    async def end(dropped: Dropped) -> None:
        host = Host(dropped.tenant, off_limits=off_limits)
        user = User(dropped.user_key, "", "") if dropped.user_key else None
        accounts = dropped.content.get("accounts")
        offers = (each for each in catalog.offers(dropped.tenant) if each.name == dropped.connector)
        for manifest in [version.manifest for offer in offers for version in offer.live]:
            if end_session := kind_named(manifest.kind).end_session:
                call = SystemCall(credential_store, dropped.tenant, manifest, _TIME_LIMIT, user, accounts)
                if await call.run(partial(_ended, end_session, manifest, host, dropped)):
                    return

    await asyncio.gather(*map(end, await store.take_due()))


async def _ended(
    end_session: Callable[..., Awaitable[bool]],
    manifest: Manifest,
    host: Host,
    dropped: Dropped,
    invocation: Invocation,
) -> bool:
    return await end_session(manifest, host, invocation, dropped.content)
