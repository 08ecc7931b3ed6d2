"""Calls, added up. `store/stats.py` says which rows there are."""

from sqlalchemy import BigInteger, Column, Integer, Table, Text

from agent_reach.store.tables.base import metadata

STATUSES = (
    *("success", "business_error", "system_error", "unknown", "partial", "rejected"),
    # These are counted in place of their reply's status. `regressed`: rejected, and only because of a canary.
    *("degraded", "replayed", "regressed"),
)
# The upper bounds of the latency histogram, in milliseconds. One more column takes all that is slower.
BOUNDS = (
    *(1, 2, 5, 10, 20, 30, 50, 75, 100, 150, 200, 300, 500, 750, 1000, 1500, 2000, 3000, 5000, 7500),
    *(10_000, 15_000, 30_000, 60_000, 120_000, 300_000, 600_000, 1_800_000, 3_600_000, 21_600_000),
)
SUMS = (*STATUSES, "bytes", "microseconds", *(f"ms_{bound}" for bound in BOUNDS), "ms_more")
NAMES = ("tenant", "app_id", "action", "connector", "version", "mode")

stat = Table(
    "stat",
    metadata,
    Column("grain", Text, primary_key=True),
    # The length of its bucket of time, and when that begins.
    Column("span", Integer, primary_key=True, autoincrement=False),
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    # Empty where it is not known, or the grain leaves it out.
    *(Column(name, Text, primary_key=True) for name in NAMES),
    Column("last_at", BigInteger, nullable=False),
    *(Column(name, BigInteger, nullable=False) for name in SUMS),
    sqlite_with_rowid=False,
)
