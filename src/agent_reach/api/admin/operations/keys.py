"""The keys that encrypt the database and sign completion URLs. No route takes or shows a key itself."""

from collections.abc import Awaitable
from typing import TypeVar

from agent_reach.api.admin.operation import operation
from agent_reach.api.base import InPath
from agent_reach.api.services import Services
from agent_reach.credentials.keyring import KeyringView, ResealingView
from agent_reach.credentials.master_keys import MasterKeyError
from agent_reach.credentials.signing_key import SigningKeyView
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.protocol.replies import Refusal

T = TypeVar("T")


class KeysView(KeyringView):
    resealing: ResealingView
    signing_keys: list[SigningKeyView]


class RewrappedKeys(KeysView):
    previous_master_key: str


async def listing(services: Services) -> KeysView:
    resealing, signing = await services.keyring.resealing(), services.signing_keys.describe()
    return {**services.keyring.describe(), "resealing": resealing, "signing_keys": signing}


@operation("key.list", "GET /keys", "admin")
async def list_keys(services: Services, access: OperatorScope) -> KeysView:
    return await listing(services)


@operation("key.rotate-data", "POST /keys/rotate-data", "admin")
async def rotate_data_key(services: Services, access: OperatorScope) -> KeysView:
    """Takes about 2 s. What is stored is then sealed again in the background."""
    await _or_refuse(services.keyring.rotate_data_key())
    return await listing(services)


@operation("key.rotate-master", "POST /keys/rotate-master", "admin")
async def rotate_master_key(services: Services, access: OperatorScope) -> RewrappedKeys:
    """Wraps every data key under the master key that the gateway is configured with."""
    previous = await _or_refuse(services.keyring.rotate_master_key())
    return {**await listing(services), "previous_master_key": previous}


@operation("key.rotate-signing", "POST /keys/rotate-signing", "admin")
async def rotate_signing_key(services: Services, access: OperatorScope) -> KeysView:
    """Completion URLs that were given out keep working."""
    await services.signing_keys.rotate()
    return await listing(services)


@operation("key.retire", "POST /keys/{key_id}/retire", "admin")
async def retire_key(services: Services, access: OperatorScope, key_id: InPath) -> KeysView:
    """Deletes an earlier data key or signing key. It is refused while anything needs it."""
    signs = any(each["id"] == key_id for each in services.signing_keys.describe())
    await (services.signing_keys if signs else services.keyring).retire(key_id)
    return await listing(services)


async def _or_refuse(rotation: Awaitable[T]) -> T:
    try:
        return await rotation
    except MasterKeyError as error:
        raise Refusal("conflict", f"Nothing was rotated: {error}.") from None
