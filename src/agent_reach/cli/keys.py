"""`key`."""

from typing import Any

from agent_reach.cli.admin_client import AdminClient
from agent_reach.cli.options import group
from agent_reach.cli.output import AsJson, emit, table

key = group("The keys that encrypt the database's secrets.")


@key.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """Show which master key is in use, and the data keys."""
    emit(AdminClient.find().get("keys"), as_json, _show)


@key.command()
def rotate_data(as_json: AsJson = False) -> None:
    """Seal with a fresh data key. The earlier ones still open what they sealed."""
    emit(AdminClient.find().post("keys", "rotate-data"), as_json, _show)


@key.command()
def rotate_master(as_json: AsJson = False) -> None:
    """Wrap the data keys under the configured master key.

    First give every node the next key, in master.key or AGENT_REACH_MASTER_KEY, and the present one, in
    master.key.old or AGENT_REACH_OLD_MASTER_KEY.
    """
    emit(AdminClient.find().post("keys", "rotate-master"), as_json, _show_move)


def _show(keys: dict[str, Any]) -> None:
    print(f"Master key: {keys['master_key']}\n")
    table("id", "seals", "created_at", empty="")(keys["data_keys"])


def _show_move(keys: dict[str, Any]) -> None:
    before, after = keys["previous_master_key"], keys["master_key"]
    if before == after:
        print(f"The data keys are wrapped again under the same master key, {after}.")
    else:
        print(f"The data keys moved from {before} to {after}. Only earlier backups need the old key.")
