"""The keys that encrypt the database and sign completion URLs."""

import time

from agent_reach.api.admin.operations import keys as operations
from agent_reach.api.admin.operations.keys import KeysView
from agent_reach.console.language import InputError
from agent_reach.console.page import Context, Done, Link, page
from agent_reach.console.request import PageRequest

_NEEDED = InputError("This key is still needed, by stored rows or by a task that has not ended.")


@page(
    "/keys",
    "keys.html",
    Link("Encryption keys", "administer", 165, "M5 11h14v10H5zM8 11V7a4 4 0 018 0v4", admins=True),
)
async def keys(request: PageRequest) -> Context:
    found = await operations.list_keys(request.actor)
    return {"keys": found, "retirable": _retirable(found)}


@keys.does("rotate-data", runs=operations.rotate_data_key)
async def rotate_data(request: PageRequest) -> Done:
    now = await operations.rotate_data_key(request.actor)
    sealing = next(each["id"] for each in now["data_keys"] if each["seals"])
    return Done("The data key {id} now seals. What is stored is sealed again in the background.", id=sealing)


@keys.does("rotate-signing", runs=operations.rotate_signing_key)
async def rotate_signing(request: PageRequest) -> Done:
    now = await operations.rotate_signing_key(request.actor)
    return Done("The signing key {id} signs for new tasks.", id=now["signing_keys"][-1]["id"])


@keys.does("rotate-master", runs=operations.rotate_master_key)
async def rotate_master(request: PageRequest) -> Done:
    now = await operations.rotate_master_key(request.actor)
    name = now["master_key"]
    if name == now["previous_master_key"]:
        return Done(
            "The master key is still {name}. The data keys were wrapped under it again.",
            tone="plain",
            name=name,
        )
    return Done("The data keys are now wrapped under {name}.", name=name)


@keys.does("retire", runs=operations.retire_key, explains={"conflict": _NEEDED})
async def retire(request: PageRequest) -> Done:
    await operations.retire_key(request.actor, request.form["id"])
    return Done("The key {id} is deleted.", id=request.form["id"])


def _retirable(keys: KeysView) -> list[str]:
    """Earlier data keys once nothing is sealed with them, and the oldest signing key once another signs."""
    resealing, (oldest, *later) = keys["resealing"], keys["signing_keys"]
    resealed = resealing["stage"] in ("overwriting", "done") and not resealing["nodes_behind"]
    ids = [each["id"] for each in keys["data_keys"] if resealed and not each["seals"]]
    return [*ids, oldest["id"]] if later and (later[0]["since_at"] or 0) <= time.time() else ids
