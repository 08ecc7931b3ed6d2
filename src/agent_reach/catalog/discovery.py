"""Completing a manifest with the contracts that its system describes. They are pinned from then on."""

import asyncio
from functools import partial

from agent_reach.catalog.pinning_user import PinningUsers
from agent_reach.connectors.base import Failure, Host
from agent_reach.connectors.kinds import kind_named
from agent_reach.connectors.system_call import SystemCall
from agent_reach.credentials.store import CredentialStore
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.loading import check_manifest, validated
from agent_reach.manifest.models import Manifest

TIME_LIMIT = 45.0


async def discovered(
    credential_store: CredentialStore,
    host: Host,
    written: Manifest,
    filename: str,
    users: PinningUsers | None,
) -> tuple[Manifest, list[str]]:
    """The manifest to store, and warnings for its author. Raises `InvalidConnector`."""
    kind = kind_named(written.kind)
    if kind.discover is None:
        return written, []
    user, accounts = (users and await users.of(host.tenant, written)) or (None, {})
    personal = [
        name for name in written.credential_names() if (host.tenant, name) in credential_store.personal
    ]
    try:
        if kind.download:
            await kind.download(written, host)
        system_call = SystemCall(credential_store, host.tenant, written, TIME_LIMIT, user, accounts)
        # An empty one is nobody's.
        system_call.invocation.accounts = dict.fromkeys(personal, "") | accounts
        found = await system_call.run(partial(kind.discover, written, host))
    except InvalidConnector as error:
        raise InvalidConnector(*(f"{filename}: {problem}" for problem in error.problems)) from None
    if isinstance(found, Failure):
        raise InvalidConnector(f"{filename}: the system could not be asked for its actions. {found.message}")
    if found is None:
        return written, []
    document = system_call.clean(found.document)
    manifest = await asyncio.to_thread(validated, kind.manifest, document, lambda _: filename)
    await asyncio.to_thread(check_manifest, manifest, lambda _: filename)
    return manifest, system_call.clean(found.warnings)
