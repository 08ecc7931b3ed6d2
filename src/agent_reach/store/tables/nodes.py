"""The gateway's processes, past and present."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Table, Text

from agent_reach.store.tables.base import Json, metadata

node = Table(
    "node",
    metadata,
    Column("id", Text, primary_key=True),
    Column("host", Text),
    Column("pid", Integer),
    # The identity of its lock file. Null where no lock can prove its death.
    Column("lock", Text),
    # Only ever grows, so a lower number than its home remembers means an older copy of the database.
    Column("beats", BigInteger, nullable=False),
    Column("open_breakers", Json),
    Column("started_at", Double, nullable=False),
    Column("seen_at", Double, nullable=False),
    Column("ended_at", Double),
    # `stop`, `lock` or `retire`.
    Column("ended_by", Text),
    # The one with which it sealed when it was last heard from.
    Column("data_key", Text),
)

# One row on PostgreSQL, and none on SQLite. See `ledger/failover.py`.
primary_server = Table(
    "primary_server",
    metadata,
    Column("cluster", Text, primary_key=True),
    Column("timeline", BigInteger, nullable=False),
    # Its commits wait for a standby.
    Column("synchronous", Boolean, nullable=False),
)
