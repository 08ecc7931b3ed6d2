"""`key`."""

from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import run
from agent_reach.cli.options import group
from agent_reach.cli.output import AsJson, emit, table

key = group("key", "The keys that encrypt the database and sign completion URLs.")


@key.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """Show the keys, and how far what is stored has been sealed again."""
    emit(run("key.list"), as_json, _show)


@key.command()
def rotate_data(as_json: AsJson = False) -> None:
    """Seal with a fresh data key. What is stored is sealed again in the background."""
    emit(run("key.rotate-data"), as_json, _show)


@key.command()
def rotate_master(as_json: AsJson = False) -> None:
    """Wrap the data keys under the configured master key.

    First give every node the next key, in master.key or AGENT_REACH_MASTER_KEY, and the present one, in
    master.key.old or AGENT_REACH_OLD_MASTER_KEY.
    """
    emit(run("key.rotate-master"), as_json, _show_move)


@key.command()
def rotate_signing(as_json: AsJson = False) -> None:
    """Sign new tasks' completion URLs with a fresh key. Those that were given out keep working."""
    emit(run("key.rotate-signing"), as_json, _show)


@key.command()
def retire(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="From `key list`.")], as_json: AsJson = False
) -> None:
    """Delete an earlier data key or signing key. It is refused while anything needs it."""
    emit(run("key.retire", key_id=key_id), as_json, _show)


def _show(keys: dict[str, Any]) -> None:
    print(f"Master key: {keys['master_key']}\n")
    table("id", "seals", "created_at", empty="")(keys["data_keys"])
    print(f"\nResealing: {_progress(keys['resealing'])}\n")
    table("id", "signs", "since_at", empty="")(keys["signing_keys"])


def _progress(resealing: dict[str, Any]) -> str:
    said = [
        {
            "waiting": "about to begin.",
            "resealing": "{tables_done} of {tables} tables done, now at {table}. {rows} rows so far.",
            "overwriting": "{rows} rows done. The space that they freed is being overwritten.",
            "done": "done.",
        }[resealing["stage"]].format_map(resealing)
    ]
    if nodes := resealing["nodes_behind"]:
        said.append(f"Nodes that may still seal with an earlier key: {', '.join(nodes)}.")
    if count := resealing["unreadable_rows"]:
        said.append(f"{count} rows are damaged, and open under no key.")
    if large := resealing["too_large_to_rewrite"]:
        said.append(f"Too large to rewrite while serving, so old fragments may remain: {', '.join(large)}.")
    return "\n".join(said)


def _show_move(keys: dict[str, Any]) -> None:
    before, after = keys["previous_master_key"], keys["master_key"]
    if before == after:
        print(f"The data keys are wrapped again under the same master key, {after}.")
    else:
        print(f"The data keys moved from {before} to {after}. Only earlier backups need the old key.")
