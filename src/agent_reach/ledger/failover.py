"""Noticing that a standby has taken over, and whether it may lack the last commits.

A node's beats prove a loss only if one of them was lost, and only once that node beats again. Until then
another node could send a write a second time.
"""

from collections.abc import Callable

from sqlalchemy import delete, insert, select

from agent_reach.store import dialects
from agent_reach.store.database import Transaction
from agent_reach.store.tables import primary_server


def note_primary(doubt: Callable[[Transaction], object], tx: Transaction) -> None:
    """Keeps in the database which server writes it, so that a standby inherits the note."""
    if (timeline := dialects.timeline(tx.connection)) is None:
        return
    [(synchronous,)] = tx.run("SELECT current_setting('synchronous_standby_names') <> ''")
    current = {"cluster": timeline.cluster, "timeline": timeline.number, "synchronous": synchronous}
    if tx.rows(select(primary_server)) == [current]:
        return
    dialects.lock(tx.connection, ["primary_server"])
    for before in tx.rows(select(primary_server)):
        promoted = before["cluster"] == timeline.cluster and before["timeline"] < timeline.number
        if promoted and not before["synchronous"]:
            doubt(tx)
    tx.change(delete(primary_server))
    tx.change(insert(primary_server), current)
