"""The keys that encrypt the database's secrets. No route takes or shows a key itself."""

from collections.abc import Awaitable
from typing import Any

from fastapi import APIRouter

from agent_reach.api.admin.roles import Admin
from agent_reach.api.services import Services
from agent_reach.credentials.master_keys import MasterKeyError
from agent_reach.protocol.replies import Refusal


def add_routes(router: APIRouter, services: Services) -> None:
    keyring = services.keyring

    @router.get("/keys")
    async def list_keys(_: Admin) -> dict[str, Any]:
        return keyring.describe()

    @router.post("/keys/rotate-data")
    async def rotate_data_key(_: Admin) -> dict[str, Any]:
        """Takes about 2 s. Earlier data keys go on opening what they sealed."""
        return await _or_refuse(keyring.rotate_data_key())

    @router.post("/keys/rotate-master")
    async def rotate_master_key(_: Admin) -> dict[str, Any]:
        """Wraps every data key under the master key that the gateway is configured with."""
        return await _or_refuse(keyring.rotate_master_key())


async def _or_refuse(rotation: Awaitable[dict[str, Any]]) -> dict[str, Any]:
    try:
        return await rotation
    except MasterKeyError as error:
        raise Refusal("conflict", f"Nothing was rotated: {error}.") from None
