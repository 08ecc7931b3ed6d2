"""The keys that encrypt the database and sign completion URLs. No route takes or shows a key itself."""

from collections.abc import Awaitable
from typing import Any

from fastapi import APIRouter

from agent_reach.api.admin.roles import Admin
from agent_reach.api.base import InPath
from agent_reach.api.services import Services
from agent_reach.credentials.master_keys import MasterKeyError
from agent_reach.protocol.replies import Refusal


def add_routes(router: APIRouter, services: Services) -> None:
    keyring, signing_keys = services.keyring, services.signing_keys

    async def listing() -> dict[str, Any]:
        more = {"resealing": await keyring.resealing(), "signing_keys": signing_keys.describe()}
        return keyring.describe() | more

    @router.get("/keys")
    async def list_keys(_: Admin) -> dict[str, Any]:
        return await listing()

    @router.post("/keys/rotate-data")
    async def rotate_data_key(_: Admin) -> dict[str, Any]:
        """Takes about 2 s. What is stored is then sealed again in the background."""
        await _or_refuse(keyring.rotate_data_key())
        return await listing()

    @router.post("/keys/rotate-master")
    async def rotate_master_key(_: Admin) -> dict[str, Any]:
        """Wraps every data key under the master key that the gateway is configured with."""
        return await _or_refuse(keyring.rotate_master_key()) | await listing()

    @router.post("/keys/rotate-signing")
    async def rotate_signing_key(_: Admin) -> dict[str, Any]:
        """Completion URLs that were given out keep working."""
        await signing_keys.rotate()
        return await listing()

    @router.post("/keys/{key_id}/retire")
    async def retire_key(_: Admin, key_id: InPath) -> dict[str, Any]:
        """Deletes an earlier data key or signing key. It is refused while anything needs it."""
        signs = any(each["id"] == key_id for each in signing_keys.describe())
        await (signing_keys if signs else keyring).retire(key_id)
        return await listing()


async def _or_refuse(rotation: Awaitable[dict[str, Any]]) -> dict[str, Any]:
    try:
        return await rotation
    except MasterKeyError as error:
        raise Refusal("conflict", f"Nothing was rotated: {error}.") from None
