"""No migration begins while a process of an earlier release uses the database, be it busy, idle or frozen.

Release 0.1.0 lists its nodes nowhere, so they are known by their PostgreSQL sessions.
"""

import time
from typing import Any

from sqlalchemy import Connection, text

from agent_reach.store import dialects

# A session outlives its process by a moment.
_PATIENCE = 2.0
# A node asks four times a second.
_QUIET = 1.0
# Where the URL names the sessions, both releases use that name, except while they wait to migrate.
# Behind a pooler the server does not know that it is ours, and a session keeps it when its client has left.
_SESSIONS = text(
    "SELECT pid, coalesce(host(client_addr), 'a local socket') AS address FROM pg_stat_activity "
    "WHERE datname = current_database() AND NOT starts_with(application_name, :own) "
    "AND (starts_with(application_name, 'agent-reach store') OR application_name = "
    "(SELECT nullif(reset_val, '') FROM pg_settings WHERE name = 'application_name') OR (application_name = "
    ":named AND state_change > clock_timestamp() - make_interval(secs => :quiet))) ORDER BY pid"
)


def require_disconnected(connection: Connection) -> None:
    if dialects.is_sqlite(connection):
        return
    # A node that starts from now on waits to read the version, and then finds it too new.
    connection.exec_driver_sql("LOCK TABLE alembic_version")
    give_up = time.monotonic() + _PATIENCE
    driver: Any = connection.connection.dbapi_connection
    named = driver.info.get_parameters().get("application_name")
    wanted = {"own": dialects.APPLICATION, "named": named, "quiet": _QUIET}
    while sessions := connection.execute(_SESSIONS, wanted).all():
        if time.monotonic() > give_up:
            addresses = ", ".join(sorted({each.address for each in sessions}))
            pids = ",".join(str(each.pid) for each in sessions)
            raise dialects.StoreMisconfigured(
                f"an earlier release is still connected to the database, from {addresses}, and two releases "
                "cannot serve side by side: stop every node of it (on Kubernetes, scale to 0), then start "
                "this one again. Nothing was changed. If those nodes are gone for good, end their sessions: "
                f"`SELECT pg_terminate_backend(unnest(ARRAY[{pids}]))`"
            )
        time.sleep(0.1)
        connection.exec_driver_sql("SELECT pg_stat_clear_snapshot()")
